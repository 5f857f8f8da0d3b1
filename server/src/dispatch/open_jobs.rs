//! The jobs that have not ended: opening, changing and closing them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use idlegrid_api::JobState;
use idlegrid_api::spec::{Hosts, JobKind, JobSpec, Verify};
use idlegrid_common::protocol::Lease;
use idlegrid_common::{HostId, JobId, Needs, Work};
use idlegrid_jobs::Referee;
use idlegrid_scheduler::{
    Arrangement, Checks, Costs, Delivery, Due, Event, JobSetup, Share, TaskEvent, TaskSetup,
};
use tokio_util::sync::CancellationToken;

use super::epochs::Epochs;
use super::failures::Failures;
use super::frames::{self, FrameTracker};
use super::spawned_items::SpawnedItems;
use super::task_tracker::{OnFailure, StoredTasks, TaskTracker};
use super::{DispatchState, Dispatcher, FollowUp};
use crate::store::{FinalStats, Job, Price, now_ms};
use crate::telemetry::{History, JobTelemetry, TrackedJob};
use crate::verification::Unpriced;

/// All that the server keeps in memory of an open job, apart from the scheduler's own state.
pub struct OpenJob {
    /// Its row in the store.
    pub stored: Job,
    pub work: Arc<Work>,
    pub failures: Failures,
    pub telemetry: JobTelemetry,
    /// Cancelled once the job's end is stored.
    pub ended: CancellationToken,
    /// Only for an animation.
    pub frames: Option<FrameTracker>,
    /// Only for a stepped job.
    pub epochs: Option<Epochs>,
    /// Only for a spawning job.
    pub spawned_items: Option<SpawnedItems>,
    /// Only for a job of tasks.
    pub tasks: Option<TaskTracker>,
    /// The hosts that have had a lease on it, each with the number of blocks that it has sent unasked.
    pub(super) workers: HashMap<HostId, u64>,
    /// About how many of its attempts are in no attempt snapshot.
    pub(super) attempts_since_snapshot: usize,
}

impl OpenJob {
    /// Notes that a host has been granted a lease, or has shown a genuine one.
    pub(super) fn on_lease(&mut self, host: HostId, lease: &Lease) {
        self.workers.entry(host).or_default();
        if let Some(tracker) = &mut self.tasks {
            tracker.on_lease(host, &lease.ranges);
        }
    }
}

impl TrackedJob for OpenJob {
    fn telemetry(&mut self) -> &mut JobTelemetry {
        &mut self.telemetry
    }

    fn has_worker(&self, host: HostId) -> bool {
        self.workers.contains_key(&host)
    }
}

/// How far a job has come when it is opened.
#[derive(Default)]
pub struct JobProgress {
    pub deliveries: Vec<Delivery>,
    pub history: History,
    pub spawned_items: Option<SpawnedItems>,
    pub tasks: StoredTasks,
}

impl Dispatcher {
    /// Offers a stored job to devices. Calls that wait for work are answered at once.
    pub fn open(
        self: &Arc<Self>,
        job: Job,
        work: Work,
        costs: Option<Costs>,
        JobProgress { deliveries, history, spawned_items, tasks }: JobProgress,
    ) {
        let job_id = job.id;
        let is_blender = matches!(job.spec.kind, JobKind::Blender(_));
        let on_failure = match &job.spec.kind {
            JobKind::Command(spec) => Some(OnFailure {
                retries: spec.retries,
                // Failures that have not been checked must not end the job.
                stop_early: spec.stop_early && !job.spec.holds_results_back(),
            }),
            _ => is_blender.then(OnFailure::default),
        };
        let mut tasks = on_failure.map(|on_failure| {
            let accepted = deliveries.iter().flat_map(|it| it.accepted.iter()).collect();
            TaskTracker::new(on_failure, tasks, &accepted)
        });
        let task_setup = tasks.as_mut().zip(work.command()).map(|(tracker, command)| TaskSetup {
            open_with: job.is_open.then_some(job.blocks),
            most_in_lease: tracker.most_in_lease(0),
            runs_once: command.access.has_side_effects(),
            is_revocable: job.spec.holds_results_back(),
        });
        let count = if tasks.is_some() && !job.is_open { job.blocks } else { work.order.blocks };
        let costs = costs.map_or(Costs::even(count), |costs| costs.repeated_over(count));
        let JobSpec { rule, placement, ref balancer, .. } = job.spec;
        let spawned = spawned_items.as_ref().map_or(0, SpawnedItems::blocks);
        let blocks = Box::new(JobSetup {
            arrangement: Arrangement::new(&work, rule, placement, balancer, spawned),
            group_size: work.order.group_size,
            block_bytes: work.block_slice_bytes() + work.result_bytes() as u64,
            needs: Needs { is_private: job.hosts() == Hosts::Trusted, ..work.needs.clone() },
            frames: frames::for_scheduler(&job.spec, &work),
            checks: Checks {
                verify: job.spec.verify,
                server_can_compute: Referee::can_compute(&job.spec.kind, &work),
                key: self.signer.checking_key(),
            },
            tasks: task_setup,
            ..JobSetup::new(costs, rule, job.spec.rule_params.clone())
        });
        let work = Arc::new(work);
        let (frames, animation) = FrameTracker::new(job_id, &job.spec, &work, &deliveries).unzip();
        if let Some(animation) = animation {
            self.follow_up(FollowUp::MakeFrames(Box::new(animation)));
        }
        let fault = spawned_items.as_ref().and_then(SpawnedItems::fault).map(str::to_owned);
        let share = self.share_of(&job);
        let is_metered = job.spec.kind.is_module()
            && job.hosts() == Hosts::Any
            && Referee::can_compute(&job.spec.kind, &work);
        let pricing = is_metered.then(|| (Arc::clone(&work), job.blocks));
        let ended = CancellationToken::new();
        let open = OpenJob {
            telemetry: JobTelemetry::new(history, job.submitted_ms),
            stored: job,
            failures: Failures::default(),
            ended: ended.clone(),
            frames,
            epochs: work.tiling().map(|tiling| Epochs::new(tiling, &deliveries)),
            spawned_items,
            tasks,
            workers: HashMap::new(),
            attempts_since_snapshot: deliveries.len(),
            work,
        };
        let opened = Event::Opened { job_id, blocks, share, stored: deliveries };
        let mut state = self.lock();
        state.storage_failure = None;
        state.jobs.insert(job_id, open);
        match fault {
            None => self.handle(&mut state, opened),
            Some(fault) => self.fail(job_id, fault),
        }
        if is_blender {
            self.follow_up(FollowUp::CollectFromBlender(job_id));
        } else if let Some((work, tasks)) = pricing {
            self.follow_up(FollowUp::Price(Unpriced { id: job_id, work, tasks, ended }));
        }
    }

    /// Takes a price that has been stored.
    pub fn set_price(&self, id: JobId, price: Price) {
        if let Some(job) = self.lock().jobs.get_mut(&id) {
            job.stored.price = price;
        }
    }

    /// Replaces an open job's row by one that has been stored, and tells the scheduler of its new terms.
    pub fn update(self: &Arc<Self>, job: Job) {
        let id = job.id;
        let events = [
            Some(Event::ShareChanged(id, self.share_of(&job))),
            (job.hosts() == Hosts::Any).then_some(Event::OpenedToVolunteers(id)),
            (job.spec.verify == Verify::None).then_some(Event::Waived(id)),
            (!job.is_open).then_some(Event::Tasks(id, TaskEvent::Closed)),
        ];
        let mut state = self.lock();
        if let Some(open) = state.jobs.get_mut(&id) {
            open.stored = job;
        }
        for event in events.into_iter().flatten() {
            self.handle(&mut state, event);
        }
    }

    /// Offers `count` tasks that have been added to an open job and stored. `largest` is the size of their largest
    /// item.
    pub fn add_tasks(self: &Arc<Self>, id: JobId, count: u64, largest: u64) {
        let mut state = self.lock();
        let Some(OpenJob { stored, tasks: Some(tracker), .. }) = state.jobs.get_mut(&id) else {
            return;
        };
        stored.blocks += count;
        let added = TaskEvent::Added { count, most_in_lease: tracker.most_in_lease(largest) };
        self.handle(&mut state, Event::Tasks(id, added));
    }

    /// Has a job ended without a result, as soon as that can be stored. It does not take the lock.
    pub fn fail(&self, id: JobId, cause: String) {
        self.follow_up(FollowUp::Fail(id, cause));
    }

    /// The figures to store with a job's end. `is_done` is false if it failed or was cancelled.
    pub fn final_stats(&self, id: JobId, is_done: bool) -> FinalStats {
        let DispatchState { scheduler, jobs, telemetry, .. } = &mut *self.lock();
        let Some(job) = jobs.get_mut(&id) else { return FinalStats::default() };
        telemetry.final_stats(&mut job.telemetry, &job.stored, &job.work, scheduler, is_done)
    }

    /// Forgets a job whose end has been stored, and wakes the calls that wait for that.
    pub fn close(self: &Arc<Self>, id: JobId) {
        let mut state = self.lock();
        // The job stays in the map for this event, whose effects may end its epoch.
        if state.jobs.contains_key(&id) {
            self.handle(&mut state, Event::Closed(id));
        }
        if let Some(job) = state.jobs.remove(&id) {
            job.ended.cancel();
        }
        self.job_changes.send_replace(());
    }

    /// Records that a job's inputs were found intact, after a [`FollowUp::CheckInputs`].
    pub fn on_inputs_checked(&self, id: JobId) {
        if let Some(job) = self.lock().jobs.get_mut(&id) {
            job.failures.end_input_check();
        }
    }

    /// Adds bytes of halos to a stepped job's traffic.
    pub fn count_uploaded(&self, id: JobId, bytes: u64) {
        if let Some(job) = self.lock().jobs.get_mut(&id) {
            job.telemetry.history.traffic.uploaded += bytes;
        }
    }

    fn share_of(&self, job: &Job) -> Share {
        let due = job.due_ms.map(|due| {
            let span = Duration::from_millis(due.saturating_sub(now_ms()));
            Due { at: self.now() + span, span }
        });
        let is_paused = job.state == JobState::Paused;
        Share { owner: job.spec.owner.id(), priority: job.spec.priority, is_paused, due }
    }
}
