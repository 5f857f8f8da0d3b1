//! The dispatcher's side of a commit, and of a comparison: results go in, and verdicts come out.

use std::sync::Arc;

use idlegrid_common::protocol::Receipt;
use idlegrid_common::{AttemptId, BlockRange, DeviceId, JobId, Likeness};
use idlegrid_scheduler::{Comparison, Delivery, Event, Judgement, Offer, Verdict};

use super::spawned_items::SpawnBatch;
use super::task_tracker::Consequences;
use super::{DispatchState, Dispatcher, FollowUp, OpenJob};
use crate::store::{ATTEMPTS_PER_SNAPSHOT, NewAttempt, StoredResult};

impl Dispatcher {
    /// Waits until there may be verdicts to commit. Only the committer may call this.
    pub async fn wait_for_verdicts(&self) {
        self.has_verdicts.notified().await;
    }

    /// Takes the waiting verdicts, and decides for which blocks each attempt would be accepted. The verdicts must
    /// be stored ahead of the attempts, and the outcome reported before any more attempts are judged.
    pub fn judge<'a>(
        &self,
        attempts: impl Iterator<Item = &'a NewAttempt>,
    ) -> (Vec<Verdict>, Vec<Judgement>) {
        let mut state = self.lock();
        let judgements = state.scheduler.judge(attempts.map(|attempt| offer(&state, attempt)));
        (std::mem::take(&mut state.verdicts), judgements)
    }

    /// Tells the scheduler of attempts that have been committed, and returns the devices' receipts. An id is `None`
    /// if the store added no row, because it had the attempt already or the job is gone.
    pub fn on_committed(
        self: &Arc<Self>,
        attempts: &[(&NewAttempt, &Judgement)],
        ids: Vec<Option<AttemptId>>,
    ) -> Vec<Receipt> {
        let state = &mut *self.lock();
        let record = |(&(attempt, judged), id)| self.record_attempt(state, attempt, judged, id);
        attempts.iter().zip(ids).map(record).collect()
    }

    fn record_attempt(
        self: &Arc<Self>,
        state: &mut DispatchState,
        attempt: &NewAttempt,
        judged: &Judgement,
        id: Option<AttemptId>,
    ) -> Receipt {
        let &NewAttempt { job_id, host, range, ref result, .. } = attempt;
        let Judgement { accepted, checks, earned, unpaid, retried } =
            id.map(|_| judged.clone()).unwrap_or_default();
        let receipt = if accepted.is_empty() { Receipt::Duplicate } else { Receipt::Accepted };
        state.storage_failure = None;
        if let Some(job) = state.jobs.get_mut(&job_id) {
            job.attempts_since_snapshot += 1;
            *job.workers.entry(host).or_default() += range.len() - earned - retried.len();
            if earned > 0 {
                job.failures.on_progress();
            }
            if id.is_some() {
                state.telemetry.on_stored(
                    &mut job.telemetry,
                    &job.stored,
                    &job.work,
                    attempt,
                    judged,
                );
            }
        }
        let Some(id) = id else { return receipt };
        self.metrics.blocks_accepted.inc_by(accepted.len());
        self.metrics.blocks_repeated.inc_by(range.len() - accepted.len());
        let device = DeviceId { host, index: attempt.device.index };
        self.add_spawned(
            state,
            job_id,
            &SpawnBatch { id, device, range, accepted: &accepted, result },
        );
        self.track_tasks(state, attempt, judged);
        self.deliver(
            state,
            job_id,
            Delivery { id, host, range, accepted, checks, is_void: false, unpaid },
        );
        receipt
    }

    /// Tells the scheduler of an attempt that was read back from the store. It may know of the attempt already.
    pub fn replay_delivery(self: &Arc<Self>, job_id: JobId, delivery: Delivery) {
        self.deliver(&mut self.lock(), job_id, delivery);
    }

    /// Adds the items of an attempt that was read back from the store, unless the job has them already.
    pub fn replay_spawn_batch(self: &Arc<Self>, job_id: JobId, batch: &SpawnBatch) {
        self.add_spawned(&mut self.lock(), job_id, batch);
    }

    /// Puts verdicts that could not be stored back at the head of the queue.
    pub fn requeue_verdicts(&self, verdicts: Vec<Verdict>) {
        self.lock().verdicts.splice(..0, verdicts);
        self.has_verdicts.notify_one();
    }

    /// Makes the status of every open job say that the server cannot store results.
    pub fn on_storage_failure(&self, error: &anyhow::Error) {
        let cause = error.root_cause();
        self.lock().storage_failure =
            Some(format!("the server cannot store results, and will go on when it can: {cause}"));
    }

    /// Tells the scheduler how a comparison came out.
    pub fn on_compared(self: &Arc<Self>, asked: Comparison, outcome: Vec<(BlockRange, Likeness)>) {
        self.handle(&mut self.lock(), Event::Compared(asked, outcome));
    }

    /// The jobs that have had enough attempts for another attempt snapshot since this was last called.
    pub fn take_jobs_to_snapshot(&self) -> Vec<JobId> {
        let mut due = Vec::new();
        // A stepped job needs no snapshots, since its old attempts are deleted at each checkpoint.
        for (&id, job) in self.lock().jobs.iter_mut().filter(|(_, job)| job.epochs.is_none()) {
            if job.attempts_since_snapshot >= ATTEMPTS_PER_SNAPSHOT {
                job.attempts_since_snapshot %= ATTEMPTS_PER_SNAPSHOT;
                due.push(id);
            }
        }
        due
    }

    /// Logs a verdict, and queues it for the next commit.
    pub(super) fn queue_verdict(&self, state: &mut DispatchState, verdict: Verdict) {
        match &verdict {
            Verdict::Struck(host, standing) if standing.is_quarantined() => {
                tracing::warn!("host {host} has been wrong more than once, and is in quarantine");
            }
            Verdict::Struck(host, _) => {
                tracing::warn!("host {host} was wrong on a block, and has a strike")
            }
            Verdict::Revoked { job_id, host, blocks, .. } if !blocks.is_empty() => {
                tracing::info!(
                    "job {job_id}: {} blocks of host {host} are done again",
                    blocks.len()
                );
                if let Some(frames) = state.jobs.get(job_id).and_then(|job| job.frames.as_ref()) {
                    frames.on_revoked(blocks);
                }
                if let Some(tasks) = state.jobs.get_mut(job_id).and_then(|job| job.tasks.as_mut()) {
                    tasks.on_revoked(blocks);
                }
            }
            _ => {}
        }
        if state.verdicts.is_empty() {
            self.has_verdicts.notify_one();
        }
        state.verdicts.push(verdict);
    }

    fn deliver(self: &Arc<Self>, state: &mut DispatchState, job_id: JobId, delivery: Delivery) {
        if let Some(job) = state.jobs.get_mut(&job_id) {
            if job.spawned_items.as_ref().is_some_and(|items| items.fault().is_some()) {
                // The items that this attempt spawned were not added, so the job must not appear complete.
                return;
            }
            if let Some(frames) = &mut job.frames {
                frames.on_stored(&delivery);
            }
            if let Some(epochs) = &mut job.epochs {
                epochs.on_stored(&delivery);
            }
        }
        self.handle(state, Event::Stored(job_id, delivery));
    }

    /// If an attempt is of tasks, acts on their failures.
    fn track_tasks(
        self: &Arc<Self>,
        state: &mut DispatchState,
        attempt: &NewAttempt,
        judged: &Judgement,
    ) {
        let NewAttempt {
            job_id,
            host,
            failed_tasks: Some(failed),
            result: StoredResult::Inline(result),
            ..
        } = attempt
        else {
            return;
        };
        let Some(OpenJob { stored, tasks: Some(tracker), .. }) = state.jobs.get_mut(job_id) else {
            return;
        };
        let Consequences { events, stop, is_quota_check_due } =
            tracker.on_stored(*host, failed, judged, result.len() as u64);
        // A job with no other tasks is about to end anyway.
        if let Some(cause) = stop.filter(|_| stored.is_open || tracker.failed.len() < stored.blocks)
        {
            self.fail(*job_id, cause);
        }
        if is_quota_check_due {
            self.follow_up(FollowUp::CheckQuota(*job_id));
        }
        for event in events {
            self.handle(state, Event::Tasks(*job_id, event));
        }
    }

    /// If the job is a spawning one, adds the items that an attempt spawned, and tells the scheduler of them.
    fn add_spawned(self: &Arc<Self>, state: &mut DispatchState, job_id: JobId, batch: &SpawnBatch) {
        let items = state.jobs.get_mut(&job_id).and_then(|job| job.spawned_items.as_mut());
        let Some(items) = items.filter(|items| items.fault().is_none()) else { return };
        let before = items.blocks();
        items.add(batch);
        let new_blocks = items.blocks() - before;
        if let Some(fault) = items.fault() {
            self.fail(job_id, fault.to_owned());
        } else if new_blocks > 0 {
            self.handle(state, Event::Spawned(job_id, batch.device, new_blocks));
        }
    }
}

fn offer(state: &DispatchState, attempt: &NewAttempt) -> Offer {
    let retriable = attempt.failed_tasks.as_ref().and_then(|failed| {
        Some(state.jobs.get(&attempt.job_id)?.tasks.as_ref()?.retriable(failed))
    });
    let device = DeviceId { host: attempt.host, index: attempt.device.index };
    Offer {
        job_id: attempt.job_id,
        range: attempt.range,
        device,
        lease: attempt.lease,
        retriable: retriable.unwrap_or_default(),
    }
}
