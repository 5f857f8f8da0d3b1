//! Reads blobs: from the folder if they are there, and otherwise from the bucket.
//!
//! With a bucket the folder is a cache. It holds copies of the blobs that need random access, and of those
//! that were written recently.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use idlegrid_common::Digest;
use idlegrid_files::{Content, Draft, Place};
use object_store::ObjectStoreExt;
use tokio::task::spawn_blocking;

use super::bucket::Bucket;
use super::{Blobs, if_found, key, write_stream};

/// A cached copy is deleted when it has not been used for this long.
const COPY_LIFE: Duration = Duration::from_secs(3600);

type Pieces = BoxStream<'static, Result<Bytes>>;

impl Blobs {
    /// A blob as a local file, for random access. Returns `None` if it is missing.
    pub async fn find(&self, digest: Digest) -> Result<Option<Content>> {
        if self.bucket.is_some() && !self.touch(digest) {
            self.fetch(digest).await?;
        }
        match Content::of_file(self.path(digest), Some(digest)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    /// Like [`find`](Self::find), but a missing blob is an error.
    pub async fn content(&self, digest: Digest) -> Result<Content> {
        self.find(digest).await?.with_context(|| lost(digest))
    }

    /// Whether a blob exists and matches its hash. A damaged file in the folder is deleted, so that the blob
    /// can be uploaded again.
    pub async fn is_intact(&self, digest: Digest) -> Result<bool> {
        if self.bucket.is_some() {
            return self.fetch(digest).await;
        }
        let path = self.path(digest);
        let check = move || match Content::of_file(path.clone(), None) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            content => match content?.digest()? == digest {
                true => Ok(true),
                false => fs::remove_file(path).map(|()| false),
            },
        };
        Ok(spawn_blocking(check).await??)
    }

    /// Reads a whole blob. Returns `None` if it is missing or damaged, in which case a retry will not help.
    pub async fn get(&self, digest: Digest) -> Result<Option<Bytes>> {
        let is_intact = |contents: &Bytes| Digest::of(contents) == digest;
        if let Some(found) = if_found(self.local.get(&key(digest)).await)?
            && let Some(contents) = Some(found.bytes().await?).filter(is_intact)
        {
            return Ok(Some(contents));
        }
        if self.bucket.is_none() {
            return Ok(None);
        }
        let Some(pieces) = self.read_original(digest).await? else { return Ok(None) };
        Ok(Some(pieces.try_collect::<Vec<_>>().await?.concat().into()).filter(is_intact))
    }

    /// A blob's size, or `None` if it is missing.
    pub async fn size(&self, digest: Digest) -> Result<Option<u64>> {
        match self.size_in_folder(digest).await? {
            None => self.original_size(digest).await,
            size => Ok(size),
        }
    }

    /// Like [`size`](Self::size), but ignores the cache.
    pub async fn original_size(&self, digest: Digest) -> Result<Option<u64>> {
        match self.bucket_for(digest).await {
            Some(bucket) => bucket.size(digest).await,
            None => self.size_in_folder(digest).await,
        }
    }

    async fn size_in_folder(&self, digest: Digest) -> Result<Option<u64>> {
        Ok(if_found(self.local.head(&key(digest)).await)?.map(|metadata| metadata.size))
    }

    /// Streams a range of a blob. Nothing is read until the stream is polled.
    pub fn stream(&self, digest: Digest, range: Range<u64>) -> Pieces {
        let blobs = self.clone();
        let opening = async move {
            anyhow::Ok(match blobs.key_in_bucket(digest).filter(|_| !blobs.touch(digest)) {
                Some(key) => blobs.stream_key(key, range),
                None => blobs.stream_file(digest, range),
            })
        };
        stream::once(opening).try_flatten().boxed()
    }

    /// A blob's key in the bucket, with which a follower can send it by [`stream_key`](Self::stream_key).
    pub fn key_in_bucket(&self, digest: Digest) -> Option<String> {
        Some(self.bucket.as_ref()?.key(digest).into())
    }

    /// Streams a range of the bucket's object that has this key.
    pub fn stream_key(&self, key: String, range: Range<u64>) -> Pieces {
        if range.is_empty() {
            return stream::empty().boxed();
        }
        let bucket = self.bucket.clone();
        let opening = async move {
            let bucket = bucket.context("there is no bucket")?;
            let key = object_store::path::Path::parse(key)?;
            bucket.read(&key, Some(range)).await?.with_context(|| lost(&key))
        };
        stream::once(opening).try_flatten().boxed()
    }

    fn stream_file(&self, digest: Digest, range: Range<u64>) -> Pieces {
        let local = Arc::clone(&self.local);
        let end = range.end;
        let step = self.piece_bytes;
        let read = move |start: u64| {
            let local = Arc::clone(&local);
            let piece = start..end.min(start + step as u64);
            async move {
                let contents = local.get_range(&key(digest), piece.clone()).await?;
                ensure!(
                    contents.len() as u64 == piece.end - piece.start,
                    "blob {digest} has shrunk"
                );
                Ok(contents)
            }
        };
        stream::iter(range.step_by(step)).then(read).boxed()
    }

    /// Streams a whole blob, ignoring the cache. Returns `None` if it is missing.
    pub(super) async fn read_original(&self, digest: Digest) -> Result<Option<Pieces>> {
        match self.bucket_for(digest).await {
            Some(bucket) => bucket.read(&bucket.key(digest), None).await,
            None => {
                Ok(self.size_in_folder(digest).await?.map(|size| self.stream_file(digest, 0..size)))
            }
        }
    }

    /// The bucket, if there is one. First waits for any deletion of this blob that is under way.
    pub(super) async fn bucket_for(&self, digest: Digest) -> Option<&Bucket> {
        let bucket = self.bucket.as_deref()?;
        self.guards.deletion_is_over(digest).await;
        Some(bucket)
    }

    /// Copies a blob of the store `from` into a draft. Returns `None` if it is missing or damaged.
    pub(super) async fn draft_of(&self, from: &Blobs, digest: Digest) -> Result<Option<Content>> {
        let Some(pieces) = from.read_original(digest).await? else { return Ok(None) };
        let draft = write_stream(pieces, Draft::on_disk(&self.drafts())).await?.finish();
        Ok((draft.digest()? == digest).then_some(draft))
    }

    /// Downloads a blob into the cache. If the bucket has no intact blob, deletes any cached copy and
    /// returns false.
    async fn fetch(&self, digest: Digest) -> Result<bool> {
        let Some(draft) = self.draft_of(self, digest).await? else {
            self.drop_copy(digest);
            return Ok(false);
        };
        match &draft.place {
            Place::Draft(file) => self.move_in(file, digest)?,
            _ => self.put_in_folder(digest, draft.bytes()?).await?,
        }
        Ok(true)
    }

    /// Marks a cached copy as used now. Returns false if there is none.
    fn touch(&self, digest: Digest) -> bool {
        let file = File::options().write(true).open(self.path(digest));
        file.and_then(|file| file.set_modified(SystemTime::now())).is_ok()
    }

    pub(super) fn drop_copy(&self, digest: Digest) {
        if self.bucket.is_some() {
            fs::remove_file(self.path(digest)).ok();
        }
    }

    /// Deletes the cached copies that have expired, except those that are guarded or `needed`.
    pub async fn trim_cache(&self, needed: HashSet<Digest>) -> Result<()> {
        if self.bucket.is_none() {
            return Ok(());
        }
        let lapsed = self.list_folder(COPY_LIFE).await?;
        let blobs = self.clone();
        let unwanted = lapsed.into_keys().filter(move |digest| !needed.contains(digest));
        let trim =
            move || unwanted.filter(|&it| !blobs.guards.has(it)).for_each(|it| blobs.drop_copy(it));
        Ok(spawn_blocking(trim).await?)
    }
}

/// The error message for a missing blob.
pub fn lost(blob: impl std::fmt::Display) -> String {
    format!("blob {blob} is missing from the store")
}
