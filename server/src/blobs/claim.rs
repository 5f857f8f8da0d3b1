//! The file in a blob store that says whose it is. See [`identity`](crate::identity).

use anyhow::{Context, Result};
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt};

use super::{Blobs, if_found};

const OWNER_FILE: &str = "idlegrid.owner";

impl Blobs {
    /// Where they are, as `--blobs` would say it.
    pub fn place(&self) -> String {
        self.bucket().map_or_else(|| self.folder.display().to_string(), str::to_owned)
    }

    pub async fn owner(&self) -> Result<Option<String>> {
        let (store, key) = self.owner_file();
        let read = async {
            let Some(file) = if_found(store.get(&key).await)? else { return Ok(None) };
            anyhow::Ok(Some(String::from_utf8_lossy(&file.bytes().await?).trim().to_owned()))
        };
        read.await.with_context(|| format!("cannot use {}", self.place()))
    }

    /// Writes only a change, so that a server can start on a full disk.
    pub async fn set_owner(&self, owner: &str) -> Result<()> {
        if self.owner().await?.as_deref() != Some(owner) {
            let (store, key) = self.owner_file();
            let writing = store.put(&key, format!("{owner}\n").into());
            writing.await.with_context(|| format!("cannot write to {}", self.place()))?;
        }
        Ok(())
    }

    fn owner_file(&self) -> (&dyn ObjectStore, Key) {
        match &self.bucket {
            Some(bucket) => bucket.file(OWNER_FILE),
            None => (&*self.local, OWNER_FILE.into()),
        }
    }
}
