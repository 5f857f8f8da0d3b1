//! What an owner can change of a job that has not ended.

use std::sync::Arc;
use std::time::Duration;

use idlegrid_api::spec::{Flow, Hosts, Verify};
use idlegrid_api::{JobChange, JobState, JobStatus};
use idlegrid_common::JobId;
use idlegrid_scheduler::{Due, Event, Share};

use super::{Grid, to_the_end};
use crate::api_error::ApiError;
use crate::store::{Job, now_ms};

/// What an owner can do to a job that has not ended. Doing it twice is the same as once.
pub enum Change {
    Pause,
    Resume,
    /// Its results are taken as they are, with no more checks.
    Accept,
    Terms(JobChange),
}

impl Change {
    fn check(&self, job: &Job) -> Result<(), ApiError> {
        let flow = job.spec.kind.flow();
        let cause = match self {
            Self::Accept if flow != Flow::Loop => "this kind of job is never checked".to_owned(),
            Self::Terms(JobChange { hosts: Some(Hosts::Trusted), .. })
                if job.hosts() == Hosts::Any =>
            {
                "hosts: volunteers may have its data already; cancel it to stop them".to_owned()
            }
            Self::Terms(JobChange { deadline: Some(Some(_)), .. })
                if let Err(error) = flow.check_deadline() =>
            {
                error.to_string()
            }
            _ => return Ok(()),
        };
        Err(ApiError::Conflict(cause))
    }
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
    pub async fn change(
        self: &Arc<Self>,
        id: JobId,
        change: Change,
    ) -> Result<JobStatus, ApiError> {
        let was_open =
            self.live().jobs.get(&id).map(|job| change.check(&job.stored)).transpose()?.is_some();
        let grid = Arc::clone(self);
        to_the_end(async move {
            let _turn = grid.changes.lock().await;
            let Some(mut job) = grid.live().jobs.get(&id).map(|job| job.stored.clone()) else {
                return Ok(());
            };
            match change {
                Change::Pause => job.state = JobState::Paused,
                Change::Resume => job.state = JobState::Queued,
                Change::Accept => job.spec.verify = Verify::None,
                Change::Terms(JobChange { priority, deadline, hosts }) => {
                    job.spec.hosts = hosts.filter(|&it| it == Hosts::Any).or(job.spec.hosts);
                    job.spec.priority = priority.unwrap_or(job.spec.priority);
                    if let Some(deadline) = deadline {
                        job.due_ms = deadline.as_ref().map(|deadline| deadline.due_ms(now_ms()));
                        job.spec.deadline = deadline;
                    }
                }
            }
            grid.store.change_job(&job).await?;
            let job_id = id;
            let events = [
                Some(Event::Shared(id, grid.share_of(&job))),
                (job.hosts() == Hosts::Any).then_some(Event::OpenedToVolunteers(job_id)),
                (job.spec.verify == Verify::None).then_some(Event::Waived(job_id)),
            ];
            let mut live = grid.live();
            live.jobs.entry(id).and_modify(|open| open.stored = job);
            for event in events.into_iter().flatten() {
                grid.handle(&mut live, event);
            }
            Ok(())
        })
        .await?;
        match self.status(id, Duration::ZERO).await? {
            // Accepting may have ended it.
            status if status.state == JobState::Done && was_open => Ok(status),
            JobStatus { state, .. } if state.is_final() => Err(ApiError::Conflict(format!(
                "job {id} cannot be changed: it is already {state}"
            ))),
            status => Ok(status),
        }
    }
}
