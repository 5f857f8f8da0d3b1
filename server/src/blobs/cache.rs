//! With a bucket, the folder has only copies: of what is read at will, and of what has lately been made.

use std::collections::HashSet;
use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use idlegrid_common::Digest;
use idlegrid_files::{Content, Draft, Place};
use tokio::task::spawn_blocking;

use super::bucket::Bucket;
use super::{Blobs, write_stream};

/// A copy goes when nothing has asked for it for this long.
const COPY_LIFE: Duration = Duration::from_secs(3600);

impl Blobs {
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
    pub(super) async fn fetch(&self, digest: Digest) -> Result<bool> {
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
    pub(super) fn touch(&self, digest: Digest) -> bool {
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
