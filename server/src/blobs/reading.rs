//! Getting a blob back: from the folder if it is there, and else from the bucket.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use idlegrid_common::Digest;
use idlegrid_files::Content;
use object_store::ObjectStoreExt;
use tokio::task::spawn_blocking;

use super::{Blobs, if_found, key};

type Pieces = BoxStream<'static, Result<Bytes>>;

impl Blobs {
    /// A blob, to be read at will; `None` if it is lost.
    pub async fn find(&self, digest: Digest) -> Result<Option<Content>> {
        if self.bucket.is_some() && !self.touch(digest) {
            self.fetch(digest).await?;
        }
        match Content::of_file(self.path(digest), Some(digest)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    /// The same, for one whose loss is an error like any other.
    pub async fn content(&self, digest: Digest) -> Result<Content> {
        self.find(digest).await?.with_context(|| lost(digest))
    }

    /// Whether a blob is there and has its hash. A damaged one can then be sent again.
    pub async fn is_intact(&self, digest: Digest) -> Result<bool> {
        if self.bucket.is_some() {
            return self.fetch(digest).await;
        }
        let path = self.path(digest);
        let check = move || match Content::of_file(path.clone(), None) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            content => match content?.digest()? == digest {
                true => Ok(true),
                false => std::fs::remove_file(path).map(|()| false),
            },
        };
        Ok(spawn_blocking(check).await??)
    }

    /// The whole blob; `None` if it is lost or damaged, which no retry will mend.
    pub async fn get(&self, digest: Digest) -> Result<Option<Bytes>> {
        let is_sound = |contents: &Bytes| Digest::of(contents) == digest;
        if let Some(found) = if_found(self.local.get(&key(digest)).await)?
            && let Some(contents) = Some(found.bytes().await?).filter(is_sound)
        {
            return Ok(Some(contents));
        }
        let Some(bucket) = self.bucket_for(digest).await else { return Ok(None) };
        let Some(pieces) = bucket.read(&bucket.key(digest), None).await? else { return Ok(None) };
        Ok(Some(pieces.try_collect::<Vec<_>>().await?.concat().into()).filter(is_sound))
    }

    /// `None` if it is lost.
    pub async fn size(&self, digest: Digest) -> Result<Option<u64>> {
        match self.size_in_folder(digest).await? {
            None => self.original_size(digest).await,
            size => Ok(size),
        }
    }

    /// The same, whatever copy there is.
    pub async fn original_size(&self, digest: Digest) -> Result<Option<u64>> {
        match self.bucket_for(digest).await {
            Some(bucket) => bucket.size(digest).await,
            None => self.size_in_folder(digest).await,
        }
    }

    async fn size_in_folder(&self, digest: Digest) -> Result<Option<u64>> {
        Ok(if_found(self.local.head(&key(digest)).await)?.map(|metadata| metadata.size))
    }

    /// Part of a blob, piece by piece. Nothing is read until the first is asked for.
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

    /// By this another server can send it.
    pub fn key_in_bucket(&self, digest: Digest) -> Option<String> {
        Some(self.bucket.as_ref()?.key(digest).into())
    }

    /// Part of what the bucket has under a key.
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

    /// All of it, and never from a copy.
    pub(super) async fn read_original(&self, digest: Digest) -> Result<Option<Pieces>> {
        match self.bucket_for(digest).await {
            Some(bucket) => bucket.read(&bucket.key(digest), None).await,
            None => {
                Ok(self.size_in_folder(digest).await?.map(|size| self.stream_file(digest, 0..size)))
            }
        }
    }
}

pub fn lost(blob: impl std::fmt::Display) -> String {
    format!("blob {blob} is missing from the store")
}
