//! Getting a blob back: from the folder if it is there, and else from the bucket.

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

const COPY_LIFE: Duration = Duration::from_secs(3600);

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
                false => fs::remove_file(path).map(|()| false),
            },
        };
        Ok(spawn_blocking(check).await??)
    }

    /// The whole blob; `None` if it is lost or damaged, which no retry will mend.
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

    /// The bucket, once no deletion of this blob is under way there.
    pub(super) async fn bucket_for(&self, digest: Digest) -> Option<&Bucket> {
        let bucket = self.bucket.as_deref()?;
        self.guards.deletion_is_over(digest).await;
        Some(bucket)
    }

    /// A blob's bytes in a draft, unless they are lost or damaged.
    pub(super) async fn draft_of(&self, from: &Blobs, digest: Digest) -> Result<Option<Content>> {
        let Some(pieces) = from.read_original(digest).await? else { return Ok(None) };
        let draft = write_stream(pieces, Draft::on_disk(&self.drafts())).await?.finish();
        Ok((draft.digest()? == digest).then_some(draft))
    }

    /// Makes the copy afresh. Returns false, and leaves none, if the bucket has no sound original.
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

    /// Returns whether there is a copy, which then counts as used.
    fn touch(&self, digest: Digest) -> bool {
        let file = File::options().write(true).open(self.path(digest));
        file.and_then(|file| file.set_modified(SystemTime::now())).is_ok()
    }

    pub(super) fn drop_copy(&self, digest: Digest) {
        if self.bucket.is_some() {
            fs::remove_file(self.path(digest)).ok();
        }
    }

    /// Deletes the copies that have lapsed, but for those that are held or `needed`.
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

pub fn lost(blob: impl std::fmt::Display) -> String {
    format!("blob {blob} is missing from the store")
}
