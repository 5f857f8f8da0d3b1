//! Deletes unused blobs, without deleting one that a new row is about to refer to.
//!
//! Code that writes or looks up a blob keeps a [`BlobGuard`] until its row is stored. To delete a blob, the
//! server marks it, asks the database whether any row refers to it, and then deletes it if it is still
//! marked. A guarded blob cannot be marked, and a new guard removes the mark.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use idlegrid_common::Digest;
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::Blobs;

/// The guards and the deletion mark, which all clones of a store share.
#[derive(Clone, Default)]
pub(super) struct Guards {
    state: Arc<Mutex<State>>,
    /// The blob whose deletion can no longer be stopped, but has not finished in the bucket.
    deleting: watch::Sender<Option<Digest>>,
}

#[derive(Default)]
struct State {
    /// How many guards each guarded blob has.
    counts: HashMap<Digest, usize>,
    /// The blob that is marked for deletion.
    marked: Option<Digest>,
    /// Recently written blobs. The rows that were to refer to them may never have been stored.
    written: HashSet<Digest>,
}

/// Keeps a blob from being deleted until this is dropped.
pub struct BlobGuard {
    pub digest: Digest,
    guards: Guards,
}

impl Guards {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has(&self, digest: Digest) -> bool {
        self.state().counts.contains_key(&digest)
    }

    pub async fn deletion_is_over(&self, digest: Digest) {
        self.deleting.subscribe().wait_for(|&deleting| deleting != Some(digest)).await.ok();
    }
}

/// A deletion that is under way. Dropping it wakes those who wait for it.
struct Deletion {
    digest: Digest,
    guards: Guards,
}

impl Drop for Deletion {
    fn drop(&mut self) {
        self.guards.deleting.send_replace(None);
    }
}

impl Drop for BlobGuard {
    fn drop(&mut self) {
        let mut state = self.guards.state();
        if let Some(count @ 2..) = state.counts.remove(&self.digest) {
            state.counts.insert(self.digest, count - 1);
        }
    }
}

impl Blobs {
    /// Keeps a blob from being deleted, and removes any deletion mark from it.
    pub fn guard(&self, digest: Digest) -> BlobGuard {
        let mut state = self.guards.state();
        *state.counts.entry(digest).or_default() += 1;
        state.marked.take_if(|marked| *marked == digest);
        BlobGuard { digest, guards: self.guards.clone() }
    }

    /// Guards a blob that is about to be written, and records it for [`written`](Self::written).
    pub(super) fn guard_new(&self, digest: Digest) -> BlobGuard {
        let guard = self.guard(digest);
        self.guards.state().written.insert(digest);
        guard
    }

    /// The recently written blobs that are no longer guarded.
    pub fn written(&self) -> Vec<Digest> {
        let State { written, counts, .. } = &*self.guards.state();
        written.iter().filter(|digest| !counts.contains_key(digest)).copied().collect()
    }

    /// Takes blobs off the list of [`written`](Self::written) ones, unless they have been guarded again.
    pub fn forget_written(&self, digests: &[Digest]) {
        let State { written, counts, .. } = &mut *self.guards.state();
        for digest in digests.iter().filter(|digest| !counts.contains_key(digest)) {
            written.remove(digest);
        }
    }

    /// Marks a blob for deletion, in place of any that was marked. Returns false if it is guarded.
    pub fn mark_for_deletion(&self, digest: Digest) -> bool {
        let mut state = self.guards.state();
        state.marked = (!state.counts.contains_key(&digest)).then_some(digest);
        state.marked.is_some()
    }

    /// Deletes the marked blob. Returns false if a guard has removed the mark.
    ///
    /// `record` must store a blob's number of spent keys in the database, and retry until it succeeds.
    pub async fn delete_marked<F: Future<Output = ()>>(
        &self,
        record: impl Fn(Digest, u64) -> F,
    ) -> Result<bool> {
        let blobs = self.clone();
        let Some(deletion) = spawn_blocking(move || blobs.delete_file()).await?? else {
            return Ok(false);
        };
        let Some(bucket) = &self.bucket else { return Ok(true) };
        let digest = deletion.digest;
        let key = bucket.key(digest);
        let spent = bucket.spent_keys(digest);
        record(digest, spent + 1).await;
        bucket.change_spent_keys(|all| _ = all.insert(digest, spent + 1));
        bucket.delete(&key).await?;
        record(digest, spent).await;
        bucket.change_spent_keys(|all| {
            _ = if spent > 0 { all.insert(digest, spent) } else { all.remove(&digest) }
        });
        Ok(true)
    }

    fn delete_file(&self) -> io::Result<Option<Deletion>> {
        // Deleting a large file is slow, so under the lock it is only renamed.
        let trash = self.drafts().join("condemned");
        let mut state = self.guards.state();
        let Some(digest) = state.marked.take() else { return Ok(None) };
        self.guards.deleting.send_replace(Some(digest));
        let deletion = Deletion { digest, guards: self.guards.clone() };
        let moved = std::fs::rename(self.path(digest), &trash);
        drop(state);
        match moved {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Some(deletion)),
            moved => moved.and_then(|()| std::fs::remove_file(trash)).map(|()| Some(deletion)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_blob_is_not_deleted_if_it_is_guarded_before_or_after_it_is_marked() {
        let folder = tempfile::tempdir().unwrap();
        let blobs = Blobs::open(None, folder.path(), false).await.unwrap();
        blobs.clear_drafts().unwrap();
        let delete = async || blobs.delete_marked(async |_, _| {}).await.unwrap();
        let guard = blobs.put("x".into()).await.unwrap();
        let digest = guard.digest;
        let second = blobs.guard(guard.digest);
        drop(guard);
        assert!(!blobs.mark_for_deletion(digest));
        drop(second);

        assert!(blobs.mark_for_deletion(digest));
        drop(blobs.guard(digest));
        assert!(!delete().await && blobs.content(digest).await.is_ok());
        assert!(blobs.mark_for_deletion(digest) && delete().await);
        assert!(blobs.content(digest).await.is_err());
    }
}
