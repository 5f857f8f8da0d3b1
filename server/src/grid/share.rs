//! A job's claim on the grid: its priority, and whether it is paused.

use std::sync::Arc;
use std::time::Duration;

use idlegrid_common::JobId;
use idlegrid_common::api::{JobState, JobStatus};
use idlegrid_common::spec::Priority;
use idlegrid_scheduler::{Event, Share};

use super::{Grid, to_the_end};
use crate::refusal::Refusal;
use crate::store::Job;

/// What an owner can do to a job that has not ended. Doing it twice is the same as once.
#[derive(Clone, Copy)]
pub enum Change {
    Pause,
    Resume,
    Priority(Priority),
}

pub(super) fn share_of(job: &Job) -> Share {
    let is_paused = job.state == JobState::Paused;
    Share { owner: job.spec.owner.id(), priority: job.spec.priority, is_paused }
}

impl Grid {
    /// Returns once the change is durable.
    pub async fn change(self: &Arc<Self>, id: JobId, change: Change) -> Result<JobStatus, Refusal> {
        let grid = Arc::clone(self);
        to_the_end(async move {
            let _turn = grid.changes.lock().await;
            let Some(mut job) = grid.live().jobs.get(&id).map(|job| job.stored.clone()) else {
                return Ok(());
            };
            match change {
                Change::Pause => job.state = JobState::Paused,
                Change::Resume => job.state = JobState::Queued,
                Change::Priority(priority) => job.spec.priority = priority,
            }
            grid.store.change_job(&job).await?;
            let (mut live, shared) = (grid.live(), Event::Shared(id, share_of(&job)));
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
