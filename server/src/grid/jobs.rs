//! A job's status, and its end.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_api::spec::JobSpec;
use idlegrid_api::{Checking, Due, JobState, JobStatus, Prospect};
use idlegrid_common::JobId;
use idlegrid_common::protocol::indented;
use idlegrid_scheduler::{Event, Progress, Stall};

use super::{Grid, Live, failures, tidy, to_the_end};
use crate::api_error::ApiError;
use crate::store::{Ending, Job, JobEnergy, JobFilter, Person, now_ms};

const FLAGGED: &str = "a host that gave unchecked blocks to this result has been found wrong; \
                       run the job again to be sure";

fn explain(stall: Stall, id: JobId) -> String {
    let why = match stall {
        Stall::Unchecked(blocks) => format!(
            "{blocks} of its blocks wait to be checked by another volunteer, or another trusted host"
        ),
        Stall::Disputed(blocks) => format!(
            "hosts disagree on {blocks} of its blocks, and there is no majority. One of them may be faulty, or \
             the kernel may not give the same result every time"
        ),
    };
    format!("{why}. To take the result as it is, use `idlegrid jobs accept {id}`")
}

pub fn no_such_job(id: JobId) -> ApiError {
    ApiError::NotFound(format!("there is no job {id}"))
}

/// That a job runs is known only from its leases and its blocks.
pub(super) fn state_of(job: &Job, progress: Option<Progress>) -> JobState {
    let has_started = progress.is_some_and(|progress| progress.started);
    if job.state == JobState::Queued && has_started { JobState::Running } else { job.state }
}

impl Live {
    fn why_waiting(&self, job: &Job, progress: Progress, obstacle: Option<&str>) -> Option<String> {
        let is_failing = self.jobs.get(&job.id).is_some_and(|job| job.failures.summary().is_some());
        let why = match obstacle {
            _ if job.state == JobState::Paused => "it is paused",
            Some(obstacle) => obstacle,
            None if progress.stored == progress.blocks => {
                "every block is in, and the result is being checked and put together"
            }
            None if is_failing => "devices have failed on it, and will try again shortly",
            None if progress.devices > 0 => return None,
            None if self.scheduler.is_capped_out() => {
                "the caps on power leave no room for any device"
            }
            None if self.scheduler.devices_online() > 0 => {
                "every device that can run it is on another job; it gets one when its owner's share and its priority allow"
            }
            None if self.fleet.is_anybody_resting() => {
                "no PC is free: those that are switched on are in use, or paused"
            }
            None => "no PC is connected",
        };
        Some(why.into())
    }
}

impl Grid {
    /// To anybody but its owner and the admins, a job does not exist. With a `uid`, it must be that job.
    pub async fn allow_job(
        &self,
        person: &Person,
        id: JobId,
        uid: Option<&str>,
    ) -> Result<(), ApiError> {
        if person.scope().is_none() && uid.is_none() {
            return Ok(());
        }
        let facts = |job: &Job| (job.account, self.uid(job));
        let open = self.live().jobs.get(&id).map(|job| facts(&job.stored));
        let found = match open {
            None => self.store.job(id).await?.as_ref().map(facts),
            known => known,
        };
        let is_visible = |(account, _): &_| person.scope().is_none_or(|own| own == *account);
        match (found.filter(is_visible), uid) {
            (Some(_), None) => Ok(()),
            (Some((_, own)), Some(uid)) if own == uid => Ok(()),
            (None, None) => Err(no_such_job(id)),
            (_, Some(_)) => Err(ApiError::Gone(format!(
                "your job {id} is gone: it was deleted, or the grid was restored from a backup without it"
            ))),
        }
    }

    fn uid(&self, job: &Job) -> String {
        self.identity.id.keyed([job.id.0, job.submitted_ms]).to_string()[..32].into()
    }

    /// The job's status, once it has ended or `wait` has passed.
    pub async fn status(&self, id: JobId, wait: Duration) -> Result<JobStatus, ApiError> {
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
        let job = self.store.job(id).await?.ok_or_else(|| no_such_job(id))?;
        Ok(self.describe(job))
    }

    /// Cancelling twice is the same as once.
    pub async fn cancel(self: &Arc<Self>, id: JobId) -> Result<JobStatus, ApiError> {
        let grid = Arc::clone(self);
        to_the_end(async move { grid.end(id, &Ending::Cancelled).await }).await?;
        let status = self.status(id, Duration::ZERO).await?;
        match status.state {
            JobState::Cancelled => Ok(status),
            state => Err(ApiError::Conflict(format!(
                "job {id} cannot be cancelled: it is already {state}"
            ))),
        }
    }

    /// Stores a job's end, unless it has one, and then withdraws its rounds.
    pub(super) async fn end(self: &Arc<Self>, id: JobId, ending: &Ending) -> Result<()> {
        // So that nobody is paid for blocks that have been revoked.
        self.commit_verdicts().await?;
        let _turn = self.noting.lock().await;
        let closing = self.live().closing(id, matches!(ending, Ending::Done(..)));
        if self.store.end_job(id, ending, &closing).await? {
            match ending {
                Ending::Done(..) => tracing::info!("job {id} is done"),
                Ending::Failed(error) => {
                    tracing::warn!("job {id} failed: {}", indented(error));
                }
                Ending::Cancelled => tracing::info!("job {id} was cancelled"),
            }
        }
        let mut live = self.live();
        if live.rounds.remove(&id).is_some() {
            self.handle(&mut live, Event::Closed(id));
        }
        if let Some(job) = live.jobs.remove(&id) {
            job.ended.cancel();
        }
        self.views.forget(id);
        Ok(())
    }

    /// At most `limit` jobs with ids below `before`, newest first.
    pub async fn find_jobs(
        &self,
        filter: &JobFilter,
        before: u64,
        limit: u32,
    ) -> Result<Vec<JobStatus>> {
        let open_state =
            filter.state.filter(|state| matches!(state, JobState::Queued | JobState::Running));
        let mut ids = self
            .store
            .find_jobs(filter, before, if open_state.is_some() { u32::MAX } else { limit })
            .await?;
        if let Some(state) = open_state {
            let live = self.live();
            let state_now =
                |id| Some(state_of(&live.jobs.get(&id)?.stored, live.scheduler.progress(id)));
            ids = ids
                .into_iter()
                .filter(|&id| state_now(id) == Some(state))
                .take(limit as usize)
                .collect();
        }
        Ok(self.store.jobs(&ids).await?.into_iter().map(|job| self.describe(job)).collect())
    }

    /// A stored job, with what the scheduler knows of it.
    pub fn describe(&self, job: Job) -> JobStatus {
        let live = self.live();
        let progress = live.scheduler.progress(job.id).filter(|_| !job.state.is_final());
        let doubts = job.checking.into_iter().flat_map(Checking::warnings);
        let doubts = doubts.chain(job.is_flagged.then(|| FLAGGED.to_owned()));
        let stall = progress.and_then(|progress| progress.stall);
        let obstacle = (live.storage_failure.clone().filter(|_| progress.is_some()))
            .or_else(|| Some(explain(stall?, job.id)))
            .or_else(|| failures::obstacle(live.scheduler.lacks(job.id)));
        let blocks = progress.map_or(job.blocks, |progress| progress.blocks);
        let life = tidy::life(&live.settings).map(|life| life.as_millis() as u64);
        let drawn =
            live.jobs.get(&job.id).map(|job| JobEnergy { joules: job.history.joules, oead: None });
        let spent = job.spent.or(drawn).unwrap_or_default();
        let asked = job.spec.deadline.as_ref().map(ToString::to_string).unwrap_or_default();
        let prospect = |at_ms| match (job.state, job.ended_ms) {
            (JobState::Done, Some(ended)) if ended <= at_ms => Prospect::OnTime,
            (JobState::Done, _) => Prospect::Late,
            (_, Some(_)) => Prospect::Unknown,
            (_, None) if now_ms() > at_ms => Prospect::Late,
            (_, None) => live.scheduler.prospect(job.id),
        };
        JobStatus {
            id: job.id,
            uid: self.uid(&job),
            hosts: job.hosts(),
            awaits_check: stall.is_some(),
            name: job.name.as_ref().map_or_else(|| job.spec.title(), ToString::to_string),
            state: state_of(&job, progress),
            waiting: progress
                .and_then(|progress| live.why_waiting(&job, progress, obstacle.as_deref())),
            finish: job.finish,
            due: job.due_ms.map(|at_ms| Due { asked, at_ms, prospect: prospect(at_ms) }),
            energy: spent.joules.energy().priced(&live.power_settings),
            oead: spent.oead,
            formats: job.spec.formats().into(),
            expires_ms: job.ended_ms.zip(life).map(|(ended, life)| ended + life),
            progress: progress.map_or(job.blocks_stored, |progress| progress.stored) as f64
                / blocks as f64,
            blocks,
            seconds_left: progress
                .and_then(|progress| progress.time_left)
                .map(|left| left.as_secs_f64()),
            devices: progress.map_or(0, |progress| progress.devices),
            spec: JobSpec { deadline: None, hosts: None, ..job.spec },
            warnings: job.warnings.into_iter().chain(doubts).collect(),
            arrays: job.arrays,
            checking: job.checking.map(Checking::report),
            flagged: job.is_flagged,
            error: job.error,
            obstacle,
            trouble: live.jobs.get(&job.id).and_then(|job| job.failures.summary()),
            submitted_ms: job.submitted_ms,
            ended_ms: job.ended_ms,
        }
    }
}
