//! Operations on the store as a whole: listing, verifying and copying it, and recording which grid owns it.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use idlegrid_common::Digest;
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use super::{Blobs, if_found};

/// The file in the store that names the one database which may use it.
const OWNER_FILE: &str = "idlegrid.owner";

impl Blobs {
    pub async fn is_empty(&self) -> Result<bool> {
        Ok(self.list(Duration::ZERO).await?.is_empty())
    }

    /// The size of every blob that is at least this old.
    pub async fn list(&self, age: Duration) -> Result<HashMap<Digest, u64>> {
        match &self.bucket {
            Some(bucket) => blobs_among(bucket.list(), age, |digest| bucket.key(digest)).await,
            None => self.list_folder(age).await,
        }
    }

    pub(super) async fn list_folder(&self, age: Duration) -> Result<HashMap<Digest, u64>> {
        // List only the 256 folders of blobs, and never other files that the admin keeps here.
        let prefixes: Vec<_> = (0..=u8::MAX).map(|byte| format!("{byte:02x}").into()).collect();
        let prefixes: Vec<_> =
            prefixes.iter().map(|prefix| self.local.list(Some(prefix))).collect();
        blobs_among(futures_util::stream::iter(prefixes).flatten().boxed(), age, super::key).await
    }

    /// Reads a whole blob, and returns whether it exists and matches its hash. It changes nothing.
    pub async fn verify(&self, digest: Digest) -> Result<bool> {
        let Some(mut pieces) = self.read_original(digest).await? else { return Ok(false) };
        let mut hasher = blake3::Hasher::new();
        while let Some(piece) = pieces.try_next().await? {
            hasher.update(&piece);
        }
        Ok(hasher.finalize() == digest.0)
    }

    /// Copies a blob from another store, unless this one has it intact. Returns false if neither has it
    /// intact.
    pub async fn copy_from(&self, other: &Self, digest: Digest) -> Result<bool> {
        if self.verify(digest).await? {
            return Ok(true);
        }
        let Some(draft) = self.draft_of(other, digest).await? else { return Ok(false) };
        self.keep(draft).await?;
        self.drop_copy(digest);
        Ok(true)
    }

    /// Deletes a blob's file, ignoring guards. Use it only on a folder that no server is using.
    pub fn discard(&self, digest: Digest) -> Result<()> {
        Ok(std::fs::remove_file(self.path(digest))?)
    }

    /// Where the store is, in the form that `--blobs` takes.
    pub fn place(&self) -> String {
        self.bucket().map_or_else(|| self.folder.display().to_string(), str::to_owned)
    }

    /// The text of the owner file, if there is one.
    pub async fn owner(&self) -> Result<Option<String>> {
        let (store, key) = self.owner_file();
        let read = async {
            let Some(file) = if_found(store.get(&key).await)? else { return Ok(None) };
            anyhow::Ok(Some(String::from_utf8_lossy(&file.bytes().await?).trim().to_owned()))
        };
        read.await.with_context(|| format!("cannot use {}", self.place()))
    }

    /// Sets the text of the owner file. It writes nothing if that is unchanged, so that a server can start
    /// on a full disk.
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

/// The size of each of `files` that is a blob under its current key, and is at least `age` old.
async fn blobs_among(
    mut files: BoxStream<'static, object_store::Result<ObjectMeta>>,
    age: Duration,
    key_of: impl Fn(Digest) -> Key,
) -> Result<HashMap<Digest, u64>> {
    let mut blobs = HashMap::new();
    while let Some(file) = files.try_next().await? {
        let name = file.location.filename().and_then(|name| name.split('.').next());
        if let Some(digest) = name.and_then(|name| Digest::try_from(name.to_owned()).ok())
            && key_of(digest) == file.location
            && SystemTime::from(file.last_modified).elapsed().unwrap_or_default() >= age
        {
            blobs.insert(digest, file.size);
        }
    }
    Ok(blobs)
}
