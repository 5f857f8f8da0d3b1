//! Deletes jobs, when their owners ask or their time is up, and then the rows and blobs that they leave behind.
//!
//! An *orphan* is a blob that may no longer be needed. The store lists orphans, and the collector deletes each one
//! that no row refers to.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_common::{AccountId, Digest, JobId};
use tokio::sync::{Mutex, Notify};

use super::{Partials, Previews};
use crate::background::{retry, run_to_completion};
use crate::blobs::{Blobs, Sender};
use crate::dispatch::Dispatcher;
use crate::identity::Identity;
use crate::settings::SettingsCache;
use crate::store::Store;

/// The longest time between two collections.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// The first pause after a collection that had to leave blobs which were in use. Each further one is twice as long.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// How many newly written blobs are looked up in one query.
const BLOBS_AT_ONCE: usize = 500;

pub struct GarbageCollector {
    pub store: Arc<Store>,
    pub blobs: Blobs,
    pub identity: Identity,
    pub dispatcher: Arc<Dispatcher>,
    pub settings: Arc<SettingsCache>,
    pub previews: Arc<Previews>,
    pub partials: Arc<Partials>,
    /// Notified when there may be something to delete.
    pub wake: Arc<Notify>,
    /// Held while orphans are listed or resolved. Without it, a blob that is listed again while it is being
    /// resolved would be struck off the list.
    pub orphan_lock: Mutex<()>,
}

impl GarbageCollector {
    pub async fn run(self: Arc<Self>) {
        let mut retry_after = SHORTEST_PAUSE;
        loop {
            let retention = self.settings.job_retention();
            let retentions = retention.into_iter().chain(self.settings.history_retention());
            let mut pause = retentions.fold(LONGEST_PAUSE, Duration::min);
            match self.collect(retention).await {
                Ok(0) => {}
                // Blobs were in use, or pinned by a backup. A backup is another process, and cannot wake the collector.
                Ok(_) => pause = pause.min(retry_after),
                Err(error) => {
                    tracing::warn!("cannot delete old jobs and files: {error:#}");
                    // The disk may be full, and then what is to be deleted should go soon.
                    pause = pause.min(self.dispatcher.timing().lease_timeout);
                }
            }
            retry_after = match tokio::time::timeout(pause, self.wake.notified()).await {
                Ok(()) => SHORTEST_PAUSE,
                Err(_) => LONGEST_PAUSE.min(2 * retry_after),
            };
        }
    }

    /// Deletes a job that has ended.
    pub async fn delete_job(self: &Arc<Self>, id: JobId) -> Result<()> {
        let this = Arc::clone(self);
        run_to_completion(async move {
            this.mark_deleted(id).await?;
            this.wake.notify_one();
            Ok(())
        })
        .await
    }

    /// Deletes a file that an account has uploaded, in whole or in part. Returns false if a job uses the file, or
    /// the account has no such file.
    pub async fn delete_upload(
        self: &Arc<Self>,
        account: AccountId,
        digest: Digest,
    ) -> Result<bool> {
        let this = Arc::clone(self);
        run_to_completion(async move {
            let _orphans = this.orphan_lock.lock().await;
            let is_released = this.store.release_file(account, digest).await?;
            if is_released {
                this.blobs.drop_partial(Sender::Account(account), digest);
                this.wake.notify_one();
            }
            Ok(is_released)
        })
        .await
    }

    /// Deletes a stepped job's attempts below the position `first_needed`.
    pub(super) async fn drop_checkpoints(&self, id: JobId, first_needed: u64) {
        let _orphans = self.orphan_lock.lock().await;
        match self.store.drop_attempts_before(id, first_needed).await {
            Ok(()) => self.wake.notify_one(),
            Err(error) => tracing::warn!("cannot delete old checkpoints: {error:#}"),
        }
    }

    /// Lists blobs for a later collection.
    pub(super) async fn add_orphans(&self, blobs: &[Digest]) -> Result<()> {
        let _orphans = self.orphan_lock.lock().await;
        self.store.add_orphans(blobs).await
    }

    /// Marks a job as deleted. Its rows and blobs go in the next collection.
    async fn mark_deleted(&self, id: JobId) -> Result<()> {
        let _orphans = self.orphan_lock.lock().await;
        if self.store.delete_job(id).await? {
            tracing::info!("job {id} was deleted");
        }
        self.previews.forget(id);
        self.partials.forget(id);
        Ok(())
    }

    /// Returns how many orphans could not be deleted yet.
    pub(super) async fn collect(&self, retention: Option<Duration>) -> Result<usize> {
        // Stop as soon as the setting changes, so that an admin who set too short a time can save what is left.
        let is_unchanged = || retention == self.settings.job_retention();
        while let Some(age) = retention.filter(|_| is_unchanged()) {
            let old = self.store.jobs_older_than(age).await?;
            if old.is_empty() {
                break;
            }
            for id in old {
                if !is_unchanged() {
                    break;
                }
                self.mark_deleted(id).await?;
            }
        }
        self.partials.forget_expired();
        self.store.release_unused_files().await?;
        while self.store.purge_some().await? {}
        while self.store.prune_some(self.settings.history_retention()).await? {}
        let inputs =
            self.dispatcher.state().jobs.values().flat_map(|job| job.work.files()).collect();
        self.blobs.trim_cache(inputs).await?;
        // A commit or a submission that failed leaves behind blobs that no row refers to.
        for some in self.blobs.written().chunks(BLOBS_AT_ONCE) {
            let _orphans = self.orphan_lock.lock().await;
            self.store.add_orphans(&self.store.unused_among(some).await?).await?;
            self.blobs.forget_written(some);
        }
        self.delete_orphans().await
    }

    async fn delete_orphans(&self) -> Result<usize> {
        let mut after = None;
        let mut left = 0;
        loop {
            let _orphans = self.orphan_lock.lock().await;
            let mut resolved = Vec::new();
            let orphans = self.store.orphans(after).await?;
            let Some(&last) = orphans.last() else { return Ok(left) };
            self.identity.check(&self.blobs).await?;
            for blob in orphans {
                match self.resolve_orphan(blob).await? {
                    true => resolved.push(blob),
                    false => left += 1,
                }
            }
            self.store.forget_orphans(&resolved).await?;
            after = Some(last);
        }
    }

    /// Deletes an orphan, unless a row refers to it. Returns false if that cannot be decided yet.
    async fn resolve_orphan(&self, blob: Digest) -> Result<bool> {
        if !self.blobs.mark_for_deletion(blob) {
            return Ok(false);
        }
        if self.store.uses(blob).await? {
            return Ok(true);
        }
        if self.store.is_pinned().await? {
            return Ok(false);
        }
        let record =
            |blob, spent| retry("note a deletion", move || self.store.set_spent_keys(blob, spent));
        self.blobs.delete_marked(record).await
    }
}
