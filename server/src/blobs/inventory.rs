//! A whole store at a time, for backups and checks.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use idlegrid_common::Digest;
use object_store::{ObjectMeta, ObjectStore};

use super::Blobs;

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
        // Whatever else the admin keeps in the folder is not even looked at.
        let prefixes: Vec<_> = (0..=u8::MAX).map(|byte| format!("{byte:02x}").into()).collect();
        let prefixes: Vec<_> =
            prefixes.iter().map(|prefix| self.local.list(Some(prefix))).collect();
        blobs_among(futures_util::stream::iter(prefixes).flatten().boxed(), age, super::key).await
    }

    /// Reads a blob through, and changes nothing. Returns whether it is there and has its hash.
    pub async fn verify(&self, digest: Digest) -> Result<bool> {
        let Some(mut pieces) = self.read_original(digest).await? else { return Ok(false) };
        let mut hasher = blake3::Hasher::new();
        while let Some(piece) = pieces.try_next().await? {
            hasher.update(&piece);
        }
        Ok(hasher.finalize() == digest.0)
    }

    /// Makes sure of a blob of another store. Returns false if neither has it sound.
    pub async fn copy_from(&self, other: &Self, digest: Digest) -> Result<bool> {
        if self.verify(digest).await? {
            return Ok(true);
        }
        let Some(draft) = self.draft_of(other, digest).await? else { return Ok(false) };
        self.keep(draft).await?;
        self.drop_copy(digest);
        Ok(true)
    }

    /// For a folder that no server is using.
    pub fn discard(&self, digest: Digest) -> Result<()> {
        Ok(std::fs::remove_file(self.path(digest))?)
    }
}

async fn blobs_among(
    mut files: BoxStream<'static, object_store::Result<ObjectMeta>>,
    age: Duration,
    key_of: impl Fn(Digest) -> object_store::path::Path,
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
