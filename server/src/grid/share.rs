//! A job's claim on the grid: its priority, its deadline, and whether it is paused.

use std::sync::Arc;
use std::time::Duration;

use idlegrid_common::JobId;
use idlegrid_common::api::{JobChange, JobState, JobStatus};
use idlegrid_scheduler::{Due, Event, Share};

use super::{Grid, to_the_end};
use crate::refusal::Refusal;
use crate::store::{Job, now_ms};

/// What an owner can do to a job that has not ended. Doing it twice is the same as once.
pub enum Change {
    Pause,
    Resume,
    Terms(JobChange),
}

impl Grid {
    pub(super) fn share_of(&self, job: &Job) -> Share {
        let due = job.due_ms.map(|due| {
            let span = Duration::from_millis(due.saturating_sub(now_ms()));
            Due { at: self.epoch.elapsed() + span, span }
        });
        let is_paused = job.state == JobState::Paused;
        Share { owner: job.spec.owner.id(), priority: job.spec.priority, is_paused, due }
    }

    /// Returns once the change is durable.
    pub async fn change(self: &Arc<Self>, id: JobId, change: Change) -> Result<JobStatus, Refusal> {
        if let Change::Terms(JobChange { deadline: Some(Some(_)), .. }) = change
            && let Some(job) = self.live().jobs.get(&id)
        {
            job.stored
                .spec
                .kind
                .flow()
                .check_deadline()
                .map_err(|error| Refusal::Conflict(error.to_string()))?;
        }
        let grid = Arc::clone(self);
        to_the_end(async move {
            let _turn = grid.changes.lock().await;
            let Some(mut job) = grid.live().jobs.get(&id).map(|job| job.stored.clone()) else {
                return Ok(());
            };
            match change {
                Change::Pause => job.state = JobState::Paused,
                Change::Resume => job.state = JobState::Queued,
                Change::Terms(JobChange { priority, deadline }) => {
                    job.spec.priority = priority.unwrap_or(job.spec.priority);
                    if let Some(deadline) = deadline {
                        job.due_ms = deadline.as_ref().map(|deadline| deadline.due_ms(now_ms()));
                        job.spec.deadline = deadline;
                    }
                }
            }
            grid.store.change_job(&job).await?;
            let (mut live, shared) = (grid.live(), Event::Shared(id, grid.share_of(&job)));
            live.jobs.entry(id).and_modify(|open| open.stored = job);
            grid.handle(&mut live, shared);
            Ok(())
        })
        .await?;
        match self.status(id, Duration::ZERO).await? {
            JobStatus { state, .. } if state.is_final() => {
                Err(Refusal::Conflict(format!("job {id} cannot be changed: it is already {state}")))
            }
            status => Ok(status),
        }
    }
}
