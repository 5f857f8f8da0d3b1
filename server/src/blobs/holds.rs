//! Deleting a blob without taking it from somebody who is about to name it in a row.
//!
//! Whoever writes or looks up a blob holds it until that row is stored. A blob is condemned before the
//! store is asked whether anything uses it, and a hold from then on reprieves it.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use idlegrid_common::Digest;

use super::Blobs;

#[derive(Clone, Default)]
pub(super) struct Holds(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    counts: HashMap<Digest, usize>,
    condemned: Option<Digest>,
}

/// A blob that is not deleted while this lasts.
pub struct Held {
    pub digest: Digest,
    holds: Holds,
}

impl Holds {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut state = self.holds.state();
        if let Some(count @ 2..) = state.counts.remove(&self.digest) {
            state.counts.insert(self.digest, count - 1);
        }
    }
}

impl Blobs {
    pub fn hold(&self, digest: Digest) -> Held {
        let mut state = self.holds.state();
        *state.counts.entry(digest).or_default() += 1;
        state.condemned.take_if(|condemned| *condemned == digest);
        Held { digest, holds: self.holds.clone() }
    }

    /// Returns false if the blob is held. Only one is condemned at a time.
    pub fn condemn(&self, digest: Digest) -> bool {
        let mut state = self.holds.state();
        state.condemned = (!state.counts.contains_key(&digest)).then_some(digest);
        state.condemned.is_some()
    }

    /// Returns false if it has been reprieved. It blocks.
    pub fn delete_condemned(&self) -> io::Result<bool> {
        // Freeing a large file takes long, so under the lock it is only moved.
        let (bin, mut state) = (self.drafts().join("condemned"), self.holds.state());
        let Some(digest) = state.condemned.take() else { return Ok(false) };
        let moved = std::fs::rename(self.path(digest), &bin);
        drop(state);
        match moved {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
            moved => moved.and_then(|()| std::fs::remove_file(bin)).map(|()| true),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_blob_outlives_any_hold_that_overlaps_its_trial() {
        let folder = tempfile::tempdir().unwrap();
        let blobs = Blobs::open(None, folder.path(), false).unwrap();
        let held = blobs.put("x".into()).await.unwrap();
        let (digest, second) = (held.digest, blobs.hold(held.digest));
        drop(held);
        assert!(!blobs.condemn(digest));
        drop(second);

        assert!(blobs.condemn(digest));
        drop(blobs.hold(digest));
        assert!(!blobs.delete_condemned().unwrap() && blobs.content(digest).is_ok());
        assert!(blobs.condemn(digest) && blobs.delete_condemned().unwrap());
        assert!(blobs.content(digest).is_err());
    }
}
