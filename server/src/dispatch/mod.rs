//! The dispatcher: the scheduler, the open jobs and the calls that wait for work, behind one lock.
//!
//! All of this is soft state, which is rebuilt at each start. The [`Dispatcher`] does no I/O. What needs I/O leaves
//! it through the channels in [`Outputs`], so it depends on none of the parts that do that work.

mod calls;
mod cap_schedule;
mod copies;
mod epochs;
mod failures;
mod fleet_size;
mod frames;
mod hosts;
mod mailboxes;
mod open_jobs;
mod power_caps;
mod results;
mod signer;
mod spawned_items;
mod task_tracker;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use idlegrid_common::protocol::RunningTask;
use idlegrid_common::{DeviceId, Digest, JobId};
use idlegrid_scheduler::{
    Answer, Comparison, Effect, Event, PlanningRequest, Scheduler, Ticket, Timing, Verdict,
};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::Instant;

use self::copies::Copies;
pub use self::epochs::Epochs;
pub use self::failures::LOST_INPUT;
pub use self::fleet_size::restore_fleet_size;
pub use self::frames::{Animation, FrameEvent, OutputPart};
pub use self::mailboxes::Mailboxes;
pub use self::open_jobs::{JobProgress, OpenJob};
pub use self::power_caps::PowerCaps;
use self::signer::Signer;
pub use self::spawned_items::{SpawnedItems, for_each_spawn_batch};
pub use self::task_tracker::StoredTasks;
use crate::background::Spawner;
use crate::metrics::Metrics;
use crate::store::TelemetryBatch;
use crate::telemetry::{Telemetry, TelemetrySource, cap_at};

pub struct Dispatcher {
    /// Never held across an `await`.
    state: Mutex<DispatchState>,
    signer: Signer,
    timing: Timing,
    /// The zero of the scheduler's clock.
    started_at: Instant,
    /// Whether hosts may have leases from before this start.
    may_have_leases: bool,
    /// When the timer next fires. It is never later than the scheduler's next deadline.
    next_tick: watch::Sender<Option<Instant>>,
    /// Changes when a job is added, started or ended, or has a new notification.
    pub job_changes: watch::Sender<()>,
    /// Notified when an admin enables a host.
    host_enabled: Notify,
    /// Notified when there are verdicts to commit.
    has_verdicts: Notify,
    follow_ups: mpsc::UnboundedSender<FollowUp>,
    pair_comparisons: mpsc::UnboundedSender<Comparison>,
    server_comparisons: mpsc::UnboundedSender<Comparison>,
    module_comparisons: mpsc::UnboundedSender<Comparison>,
    spawner: Spawner,
    metrics: Arc<Metrics>,
}

/// What is behind the dispatcher's lock. Code outside this folder can only read it.
pub struct DispatchState {
    pub scheduler: Scheduler,
    pub jobs: HashMap<JobId, OpenJob>,
    pub telemetry: Telemetry,
    /// Why results could not be stored. It is cleared when something is stored again.
    pub storage_failure: Option<String>,
    /// The calls that wait for the scheduler's answer.
    calls: HashMap<Ticket, oneshot::Sender<Answer>>,
    tickets_issued: u64,
    copies: Copies,
    /// The verdicts for the next commit.
    verdicts: Vec<Verdict>,
    /// The job of the task that each slot is running.
    running_tasks: BTreeMap<DeviceId, JobId>,
}

impl DispatchState {
    /// Records the task that a device is running, with its job, in place of any earlier one.
    fn set_running(&mut self, device: DeviceId, task: Option<(JobId, RunningTask)>) {
        let before = match &task {
            Some((job_id, _)) => self.running_tasks.insert(device, *job_id),
            None => self.running_tasks.remove(&device),
        };
        let changes = before.map(|job_id| (job_id, None)).into_iter();
        for (job_id, task) in changes.chain(task.map(|(job_id, task)| (job_id, Some(task)))) {
            if let Some(tracker) = self.jobs.get_mut(&job_id).and_then(|job| job.tasks.as_mut()) {
                tracker.set_running(device, task);
            }
        }
    }
}

/// Work on a job that the dispatcher has decided on, and that needs I/O.
pub enum FollowUp {
    /// Every block is stored and checked, so the job's outputs are to be made.
    Finish(JobId),
    /// The job is to end without a result, for this cause.
    Fail(JobId, String),
    /// A device has failed on the job, perhaps because the server has lost an input.
    CheckInputs(JobId),
    /// A job's tasks have stored more, perhaps more than its owner's quota allows.
    CheckQuota(JobId),
    /// A stepped job no longer needs its attempts below this position.
    DropCheckpoints(JobId, u64),
    /// An animation has opened, and its frames are to be made as they end.
    MakeFrames(Box<Animation>),
    /// A Blender job has opened, and its tasks' results are to be made into frames.
    CollectFromBlender(JobId),
    /// A WebAssembly job has opened to volunteers, and what its tasks earn is to be measured.
    Price(crate::verification::Unpriced),
}

/// The dispatcher's requests to the other parts.
///
/// The channels need no bound. A job that waits for its comparisons has no work to give, so it asks for no more.
pub struct Outputs {
    pub follow_ups: mpsc::UnboundedReceiver<FollowUp>,
    /// Comparisons of two hosts' results.
    pub pair_comparisons: mpsc::UnboundedReceiver<Comparison>,
    /// Comparisons of a host's result with one that the server must compute.
    pub server_comparisons: mpsc::UnboundedReceiver<Comparison>,
    /// Such comparisons for WebAssembly tasks, which may take minutes.
    pub module_comparisons: mpsc::UnboundedReceiver<Comparison>,
}

impl Dispatcher {
    /// Makes a dispatcher with no jobs. `lease_key` signs leases. `may_have_leases` says whether agents may hold
    /// leases from before this start.
    pub fn new(
        timing: Timing,
        lease_key: Digest,
        may_have_leases: bool,
        spawner: Spawner,
        metrics: Arc<Metrics>,
    ) -> anyhow::Result<(Arc<Self>, Outputs)> {
        let state = DispatchState {
            scheduler: Scheduler::new(timing, getrandom::u64()?),
            jobs: HashMap::new(),
            telemetry: Telemetry::default(),
            storage_failure: None,
            calls: HashMap::new(),
            tickets_issued: 0,
            copies: Copies::default(),
            verdicts: Vec::new(),
            running_tasks: BTreeMap::new(),
        };
        let (follow_up_sender, follow_ups) = mpsc::unbounded_channel();
        let (pair_sender, pair_comparisons) = mpsc::unbounded_channel();
        let (server_sender, server_comparisons) = mpsc::unbounded_channel();
        let (module_sender, module_comparisons) = mpsc::unbounded_channel();
        let dispatcher = Arc::new(Self {
            state: Mutex::new(state),
            signer: Signer(lease_key),
            timing,
            started_at: Instant::now(),
            may_have_leases,
            next_tick: watch::Sender::new(None),
            job_changes: watch::Sender::new(()),
            host_enabled: Notify::new(),
            has_verdicts: Notify::new(),
            follow_ups: follow_up_sender,
            pair_comparisons: pair_sender,
            server_comparisons: server_sender,
            module_comparisons: module_sender,
            spawner,
            metrics,
        });
        Ok((
            dispatcher,
            Outputs { follow_ups, pair_comparisons, server_comparisons, module_comparisons },
        ))
    }

    /// Takes the lock, in order to read. Every agent's call waits until the guard is dropped.
    pub fn state(&self) -> impl Deref<Target = DispatchState> {
        self.lock()
    }

    pub fn timing(&self) -> Timing {
        self.timing
    }

    /// The time on the scheduler's clock.
    pub fn now(&self) -> Duration {
        self.started_at.elapsed()
    }

    /// Gives the scheduler a tick at each of its deadlines.
    pub async fn run_timer(self: Arc<Self>) {
        let mut next_tick = self.next_tick.subscribe();
        loop {
            let next = *next_tick.borrow_and_update();
            tokio::select! {
                _ = next_tick.changed() => {}
                () = tokio::time::sleep_until(next.unwrap_or(self.started_at)), if next.is_some() => {
                    let mut state = self.lock();
                    self.next_tick.send_replace(None);
                    self.handle(&mut state, Event::Tick);
                }
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, DispatchState> {
        self.state.lock().unwrap_or_else(|poisoned| {
            // The panic may have left the scheduler's state half changed.
            self.spawner.abort("the scheduler has crashed, and the log says where".into());
            poisoned.into_inner()
        })
    }

    fn follow_up(&self, follow_up: FollowUp) {
        // The receiver is gone only if the server is stopping.
        self.follow_ups.send(follow_up).ok();
    }

    /// Gives the scheduler an event, and carries out the effects that it returns.
    fn handle(self: &Arc<Self>, state: &mut DispatchState, event: Event) {
        for effect in state.scheduler.handle(event, self.now()) {
            self.apply(state, effect);
        }
        // Most events only postpone the next deadline. An early tick does no harm, so the timer is left alone.
        let Some(deadline) = state.scheduler.next_deadline() else { return };
        let deadline = self.started_at + deadline;
        self.next_tick.send_if_modified(|tick| {
            let is_sooner = tick.is_none_or(|tick| deadline < tick);
            if is_sooner {
                *tick = Some(deadline);
            }
            is_sooner
        });
    }

    fn apply(self: &Arc<Self>, state: &mut DispatchState, effect: Effect) {
        match effect {
            Effect::Answer(ticket, answer) => {
                // If the caller has hung up, its retry gets the same answer.
                if let Some(caller) = state.calls.remove(&ticket) {
                    caller.send(answer).ok();
                }
            }
            Effect::FrameEnded(job_id, frame) => {
                if let Some(frames) = state.jobs.get(&job_id).and_then(|job| job.frames.as_ref()) {
                    frames.on_end(frame);
                }
            }
            Effect::Finished(job_id) => self.follow_up(FollowUp::Finish(job_id)),
            Effect::BlockFailed(job_id, position) => {
                if let Some(job) = state.jobs.get_mut(&job_id) {
                    job.failures.on_block_failed(position, &job.stored.spec, &job.work);
                }
            }
            Effect::Failed(job_id, fault) => {
                if let Some(job) = state.jobs.get(&job_id) {
                    self.fail(job_id, job.failures.explain(fault, &job.stored.spec, &job.work));
                }
            }
            Effect::Compare(comparison) => {
                let has_tasks =
                    state.jobs.get(&comparison.job_id).is_some_and(|job| job.tasks.is_some());
                let queue = match comparison.other {
                    Some(_) => &self.pair_comparisons,
                    None if has_tasks => &self.module_comparisons,
                    None => &self.server_comparisons,
                };
                queue.send(comparison).ok();
            }
            Effect::Plan(request) => self.spawner.spawn(Arc::clone(self).solve(request)),
            Effect::EpochBegan(job_id, leases) => {
                if let Some(epochs) =
                    state.jobs.get_mut(&job_id).and_then(|job| job.epochs.as_mut())
                    && let Some(first_needed) = epochs.begin(&leases)
                {
                    self.follow_up(FollowUp::DropCheckpoints(job_id, first_needed));
                }
            }
            Effect::EpochEnded(job_id) => {
                if let Some(epochs) =
                    state.jobs.get_mut(&job_id).and_then(|job| job.epochs.as_mut())
                {
                    epochs.end();
                }
            }
            Effect::Decided(verdict) => self.queue_verdict(state, verdict),
            Effect::Expired(device) => {
                state.telemetry.on_expiry(&mut state.jobs, device);
                state.set_running(device, None);
                self.metrics.devices_expired.inc();
                let DeviceId { host, index } = device;
                tracing::warn!("host {host}, device {index} fell silent; its leases have expired");
            }
        }
    }

    /// Solves a planning request on another thread, so that no call waits for it.
    async fn solve(self: Arc<Self>, request: PlanningRequest) {
        let job_id = request.job_id;
        match tokio::task::spawn_blocking(move || request.solve()).await {
            Ok(solution) => self.handle(&mut self.lock(), Event::Planned(solution)),
            Err(error) if error.is_panic() => {
                self.fail(job_id, format!("its blocks cannot be placed: {error}"))
            }
            Err(_) => {}
        }
    }
}

impl TelemetrySource for Dispatcher {
    fn sample_power_budget(&self) {
        let DispatchState { scheduler, jobs, telemetry, .. } = &mut *self.lock();
        // A grid with no jobs records nothing, so that it does not write to the database while it is idle.
        if let Some(budget) = scheduler.power_budget().filter(|_| !jobs.is_empty()) {
            telemetry.meter.set_budget(budget, cap_at(scheduler.caps().grid.as_ref(), self.now()));
        }
    }

    fn take_batch(&self, max_hosts: usize) -> TelemetryBatch {
        let DispatchState { jobs, telemetry, .. } = &mut *self.lock();
        telemetry.take_batch(jobs, max_hosts)
    }

    fn restore_batch(&self, batch: &TelemetryBatch) {
        let DispatchState { jobs, telemetry, .. } = &mut *self.lock();
        telemetry.restore_batch(jobs, batch);
    }
}
