//! Deletes jobs, at their owner's wish or when their time is up, and then what they leave behind.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_api::{GridSettings, SettingsChange};
use idlegrid_common::{AccountId, Digest, JobId};

use super::{Grid, retry, to_the_end};
use crate::api_error::ApiError;

const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const WRITTEN_AT_ONCE: usize = 500;

/// How long a job is kept once it has ended.
pub fn life(settings: &GridSettings) -> Option<Duration> {
    span(settings.keep_days)
}

fn span(days: Option<f64>) -> Option<Duration> {
    Duration::try_from_secs_f64(days? * 24.0 * 3600.0).ok()
}

impl Grid {
    pub async fn delete(self: &Arc<Self>, id: JobId) -> Result<(), ApiError> {
        let state = self.status(id, Duration::ZERO).await?.state;
        if !state.is_final() {
            return Err(ApiError::Conflict(format!("job {id} is {state}; cancel it first")));
        }
        let grid = Arc::clone(self);
        Ok(to_the_end(async move { grid.hide(id).await.map(|()| grid.untidy.notify_one()) })
            .await?)
    }

    /// Returns them as they are then.
    pub async fn change_settings(self: &Arc<Self>, change: SettingsChange) -> Result<GridSettings> {
        let grid = Arc::clone(self);
        to_the_end(async move {
            let _turn = grid.changes.lock().await;
            let settings = grid.settings().with(change);
            grid.store.set_settings(&settings).await?;
            grid.live().settings = settings.clone();
            grid.untidy.notify_one();
            Ok(settings)
        })
        .await
    }

    /// Lets go of a file that an account has sent, or begun to. Returns false if a job uses it, or there is none.
    pub async fn delete_upload(
        self: &Arc<Self>,
        account: AccountId,
        digest: Digest,
    ) -> Result<bool> {
        let grid = Arc::clone(self);
        to_the_end(async move {
            let _turn = grid.orphan_lock.lock().await;
            let is_released = grid.store.release_file(account, digest).await?;
            if is_released {
                grid.blobs.drop_partial(account, digest);
                grid.untidy.notify_one();
            }
            Ok(is_released)
        })
        .await
    }

    pub fn settings(&self) -> GridSettings {
        self.live().settings.clone()
    }

    pub(super) async fn keep_tidy(self: Arc<Self>) {
        loop {
            let settings = self.settings();
            let life = life(&settings);
            if let Err(error) = self.tidy(life).await {
                tracing::warn!("cannot delete old jobs and files: {error:#}");
            }
            let pause = life
                .into_iter()
                .chain(span(settings.history_days))
                .fold(LONGEST_PAUSE, Duration::min);
            tokio::time::timeout(pause, self.untidy.notified()).await.ok();
        }
    }

    async fn hide(&self, id: JobId) -> Result<()> {
        let _turn = self.orphan_lock.lock().await;
        if self.store.delete_job(id).await? {
            tracing::info!("job {id} was deleted");
        }
        self.views.forget(id);
        Ok(())
    }

    async fn tidy(&self, life: Option<Duration>) -> Result<()> {
        // An admin who has set too short a time can still save what is left.
        while let Some(age) = life.filter(|_| life == self::life(&self.settings())) {
            let old = self.store.jobs_older_than(age).await?;
            if old.is_empty() {
                break;
            }
            for id in old.into_iter().take_while(|_| life == self::life(&self.settings())) {
                self.hide(id).await?;
            }
        }
        self.store.release_unused_files().await?;
        while self.store.purge_some().await? {}
        while self.store.prune_some(span(self.settings().history_days)).await? {}
        let inputs = self.live().rounds.values().flat_map(|work| work.files()).collect();
        self.blobs.trim_cache(inputs).await?;
        // A commit or a submission that was refused leaves its blobs behind.
        let written = self.blobs.take_written();
        for some in written.chunks(WRITTEN_AT_ONCE) {
            let _turn = self.orphan_lock.lock().await;
            self.store.add_orphans(&self.store.unused_among(some).await?).await?;
        }
        let mut after = None;
        loop {
            let _turn = self.orphan_lock.lock().await;
            let mut settled = Vec::new();
            let orphans = self.store.orphans(after).await?;
            let Some(&last) = orphans.last() else { return Ok(()) };
            self.identity.check(&self.blobs).await?;
            for blob in orphans {
                settled.extend(self.settle_orphan(blob).await?.then_some(blob));
            }
            self.store.forget_orphans(&settled).await?;
            after = Some(last);
        }
    }

    /// Deletes a blob unless a row names it. Returns false if that has to wait.
    async fn settle_orphan(&self, blob: Digest) -> Result<bool> {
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
