//! Files by content: uploads, kernel inputs, large results and outputs.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use idlegrid_common::Digest;
use object_store::local::LocalFileSystem;
use object_store::{ObjectStore, ObjectStoreExt};
use url::Url;

/// How much of a download is in memory at a time.
const PIECE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Blobs(Arc<dyn ObjectStore>);

impl Blobs {
    /// Opens the store at `place`, or else inside the data folder.
    pub fn open(place: Option<&str>, data: &Path) -> Result<Self> {
        let folder = match place {
            None => data.join("blobs"),
            Some(url) if url.contains("://") => {
                (Url::parse(url).ok().filter(|url| url.scheme() == "file"))
                    .and_then(|url| url.to_file_path().ok())
                    .ok_or_else(|| {
                        anyhow!("blobs can be kept only in a folder: give a path or a file:// URL")
                    })?
            }
            Some(path) => PathBuf::from(path),
        };
        let unusable = || format!("cannot keep blobs in {}", folder.display());
        std::fs::create_dir_all(&folder).with_context(unusable)?;
        // A row must never point at a blob that a power cut could take.
        Ok(Self(Arc::new(
            LocalFileSystem::new_with_prefix(&folder).with_context(unusable)?.with_fsync(true),
        )))
    }

    /// Returns once the blob is durable.
    pub async fn put(&self, contents: Bytes) -> Result<Digest> {
        let hashed = contents.clone();
        let digest = tokio::task::spawn_blocking(move || Digest::of(&hashed)).await?;
        self.0.put(&key(digest), contents.into()).await?;
        Ok(digest)
    }

    /// The whole blob; `None` if it is lost or damaged, which no retry will mend.
    pub async fn get(&self, digest: Digest) -> Result<Option<Bytes>> {
        match self.0.get(&key(digest)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => {
                Ok(Some(found?.bytes().await?).filter(|contents| Digest::of(contents) == digest))
            }
        }
    }

    pub async fn size(&self, digest: Digest) -> Result<u64> {
        Ok(self.0.head(&key(digest)).await?.size)
    }

    /// Part of a blob, piece by piece.
    pub fn stream(
        &self,
        digest: Digest,
        range: Range<u64>,
    ) -> impl Stream<Item = Result<Bytes>> + use<> {
        let (store, end) = (Arc::clone(&self.0), range.end);
        stream::iter(range.step_by(PIECE_BYTES)).then(move |start| {
            let (store, piece) = (Arc::clone(&store), start..end.min(start + PIECE_BYTES as u64));
            async move {
                let contents = store.get_range(&key(digest), piece.clone()).await?;
                ensure!(
                    contents.len() as u64 == piece.end - piece.start,
                    "blob {digest} has shrunk"
                );
                Ok(contents)
            }
        })
    }
}

fn key(digest: Digest) -> object_store::path::Path {
    let name = digest.to_string();
    [&name[..2], &name].into_iter().collect()
}
