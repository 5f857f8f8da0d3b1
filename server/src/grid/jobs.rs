//! What an owner does with a job: submit it, ask after it, cancel it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use idlegrid_apps::{Prepared, Upload};
use idlegrid_common::api::{JobState, JobStatus};
use idlegrid_common::protocol::indented;
use idlegrid_common::spec::JobSpec;
use idlegrid_common::{JobId, RangeSet, RoundId};
use idlegrid_scheduler::{Costs, Event};
use tokio::task::spawn_blocking;

use super::{Grid, failures, to_the_end};
use crate::refusal::Refusal;
use crate::store::{Ending, Job, NewJob};

impl Grid {
    /// Returns once the job is durable and on offer.
    pub async fn submit(
        self: &Arc<Self>,
        spec: JobSpec,
        upload: Upload,
    ) -> Result<JobStatus, Refusal> {
        let (files, drafts) = (upload.clone(), self.blobs.drafts());
        let preparing = spawn_blocking(move || idlegrid_apps::prepare(spec, &files, &drafts));
        let Prepared { spec, work, files, costs, warnings } =
            preparing.await.map_err(anyhow::Error::from)??;
        // A sliced input may be the uploaded file itself, and must be moved only once.
        let (mut uploads, mut distinct) = (Vec::new(), HashMap::new());
        for (name, file) in upload.files() {
            let digest = file.digest().map_err(anyhow::Error::from)?;
            uploads.push((name.to_owned(), digest));
            distinct.insert(digest, file.clone());
        }
        distinct.extend(work.files().zip(files));
        try_join_all(distinct.into_values().map(|file| self.blobs.keep(file))).await?;
        let cost_map = match &costs {
            Some(costs) => Some(
                self.blobs.put(costs.iter().flat_map(|cost| cost.to_le_bytes()).collect()).await?,
            ),
            None => None,
        };

        let grid = Arc::clone(self);
        let job = to_the_end(async move {
            let job = grid
                .store
                .add_job(NewJob {
                    spec: &spec,
                    work: &work,
                    warnings: &warnings,
                    uploads: &uploads,
                    cost_map,
                })
                .await?;
            tracing::info!("job {} submitted: {:?}, {} blocks", job.id, spec.title(), job.blocks);
            grid.open(
                job.clone(),
                RoundId::first(job.id),
                work,
                costs.map(Costs::mapped),
                RangeSet::default(),
            );
            Ok(job)
        });
        Ok(self.describe(job.await?))
    }

    /// The job's status, once it has ended or `wait` has passed.
    pub async fn status(&self, id: JobId, wait: Duration) -> Result<JobStatus, Refusal> {
        let ended = self.live().jobs.get(&id).map(|job| job.ended.clone());
        if let Some(ended) = ended {
            tokio::time::timeout(wait, self.stop.run_until_cancelled(ended.cancelled())).await.ok();
            let job = self.live().jobs.get(&id).map(|job| job.stored.clone());
            if let Some(status) = job.map(|job| self.describe(job))
                && !ended.is_cancelled()
            {
                return Ok(status);
            }
        }
        let job = self
            .store
            .job(id)
            .await?
            .ok_or_else(|| Refusal::NotFound(format!("there is no job {id}")))?;
        Ok(self.describe(job))
    }

    /// Cancelling twice is the same as once.
    pub async fn cancel(self: &Arc<Self>, id: JobId) -> Result<JobStatus, Refusal> {
        let grid = Arc::clone(self);
        to_the_end(async move { grid.end(id, &Ending::Cancelled).await }).await?;
        let status = self.status(id, Duration::ZERO).await?;
        match status.state {
            JobState::Cancelled => Ok(status),
            state => Err(Refusal::Conflict(format!(
                "job {id} cannot be cancelled: it is already {state}"
            ))),
        }
    }

    /// Stores a job's end, unless it has one, and then withdraws its rounds.
    pub(super) async fn end(self: &Arc<Self>, id: JobId, ending: &Ending) -> Result<()> {
        let stored = self
            .live()
            .scheduler
            .progress(RoundId::first(id))
            .map_or(0, |progress| progress.stored);
        if self.store.end_job(id, ending, stored).await? {
            match ending {
                Ending::Done(_) => tracing::info!("job {id} is done"),
                Ending::Failed(error) => {
                    tracing::warn!("job {id} failed: {}", indented(error));
                }
                Ending::Cancelled => tracing::info!("job {id} was cancelled"),
            }
        }
        let mut live = self.live();
        for (of, _) in live.rounds.extract_if(RoundId::all_of(id), |_, _| true).collect::<Vec<_>>()
        {
            self.handle(&mut live, Event::Closed(of));
        }
        if let Some(job) = live.jobs.remove(&id) {
            job.ended.cancel();
        }
        Ok(())
    }

    /// A stored job, with what the scheduler knows of it.
    pub fn describe(&self, job: Job) -> JobStatus {
        let live = self.live();
        let progress =
            live.scheduler.progress(RoundId::first(job.id)).filter(|_| !job.state.is_final());
        JobStatus {
            id: job.id,
            state: if job.state == JobState::Queued
                && progress.is_some_and(|progress| progress.started)
            {
                JobState::Running
            } else {
                job.state
            },
            progress: progress.map_or(job.blocks_stored, |progress| progress.stored) as f64
                / job.blocks as f64,
            blocks: job.blocks,
            seconds_left: progress
                .and_then(|progress| progress.time_left)
                .map(|left| left.as_secs_f64()),
            devices: progress.map_or(0, |progress| progress.devices),
            spec: job.spec,
            warnings: job.warnings,
            error: job.error,
            obstacle: (live.storage_failure.clone().filter(|_| progress.is_some()))
                .or_else(|| failures::obstacle(live.scheduler.lacks(RoundId::first(job.id)))),
            trouble: live.jobs.get(&job.id).and_then(|job| job.failures.summary()),
            submitted_ms: job.submitted_ms,
            ended_ms: job.ended_ms,
        }
    }
}
