//! A device's side of the protocol: which leases it holds, what to compute next, and when to call
//! the server.
//!
//! It is pure, like the scheduler: the caller passes in the time since its start, and does the I/O.
//! The agent and the simulator both drive it. Read [`LeaseTable`] first.

mod block_inputs;
mod duty_cycle;
mod launch_size;
mod result_queue;
mod tasks;
mod telemetry;
#[cfg(test)]
mod tests;
mod wavefront;

use std::sync::Arc;
use std::time::Duration;

pub use self::duty_cycle::DutyCycle;
pub use self::launch_size::{LAUNCH_TIME, LaunchSize, UNWANTED_LAUNCH_LIMIT};
use self::result_queue::ResultQueue;
pub use self::tasks::SuspendedTasks;
pub use self::telemetry::Telemetry;
pub use self::wavefront::Wavefront;
use idlegrid_common::protocol::{
    Claim, DeviceInfo, Failure, Grant, SyncReply, SyncRequest, VERSION,
};
use idlegrid_common::{Backoff, BlockRange, JobId, LeaseId, RangeSet, Work};

/// How many slices are prefetched. More would be wasted when work stealing takes their blocks away.
pub const AHEAD_SLICES: usize = 16;
/// A device with this many leases unfinished or undelivered asks for no more. It is above the server's
/// limit, which counts only the unfinished ones.
const MAX_HELD_LEASES: usize = 8;
/// A server cannot make a device fall silent for longer than this.
const MAX_CALL_INTERVAL: Duration = Duration::from_secs(300);

/// A server cannot make a device that has nothing to do call more often than this.
const MIN_IDLE_POLL: Duration = Duration::from_secs(1);
/// The result of a task is sent within this time of the last reply, since its owner may be reading along.
const TASK_RESULT_DELAY: Duration = Duration::from_millis(500);

/// Blocks of one lease that the device has been given to compute.
#[derive(Clone, Debug)]
pub struct Run {
    /// The lease.
    pub lease: LeaseId,
    /// Whose blocks they are.
    pub job_id: JobId,
    /// The blocks.
    pub range: BlockRange,
}

/// What a device was doing when it had to give a job up.
#[derive(Clone, Copy)]
pub enum Stage<'a> {
    /// Getting its inputs, or anything else that says nothing about the kernel.
    Preparing,
    /// Compiling its kernel.
    Building,
    /// Computing these blocks.
    Computing(&'a Run),
    /// Starting its program, which cannot run on this PC at all.
    Starting,
}

struct HeldLease {
    grant: Grant,
    unstarted: RangeSet,
    running: RangeSet,
    /// The tasks that stay frozen while the device is away.
    suspended: RangeSet,
    /// The time for one block of this job, as last measured.
    block_time: Option<Duration>,
}

impl HeldLease {
    fn empty(grant: Grant) -> Self {
        let [unstarted, running, suspended] = Default::default();
        Self { grant, unstarted, running, suspended, block_time: None }
    }

    /// Forgets the blocks that are not computed, so that the next call no longer claims them.
    fn give_up(&mut self) {
        self.unstarted = RangeSet::default();
        self.running = RangeSet::default();
    }

    fn is_computed(&self) -> bool {
        self.unstarted.is_empty() && self.running.is_empty()
    }
}

/// The leases and undelivered results of one device.
pub struct LeaseTable {
    /// The measurements that the device's calls report, for placement.
    pub telemetry: Telemetry,
    /// When the device may launch.
    pub duty_cycle: DutyCycle,
    device: DeviceInfo,
    run: u64,
    /// How many calls have been answered.
    replies: u64,
    held: Vec<HeldLease>,
    result_queue: ResultQueue,
    failures: Vec<Failure>,
    /// The call that is under way.
    call: Option<Call>,
    round_trip: Option<Duration>,
    /// When the server expects the next call.
    call_by: Duration,
    replied_at: Duration,
    /// After a failed call, nothing is sent until then.
    retry_at: Option<Duration>,
    backoff: Backoff,
    /// The server had no more work when last asked.
    was_refused_work: bool,
}

struct Call {
    began: Duration,
    failures: usize,
    wants_work: bool,
    has_no_payload: bool,
}

impl LeaseTable {
    /// A table with no leases. `run` identifies it to the server, and must be random.
    pub fn new(device: DeviceInfo, run: u64) -> Self {
        Self {
            telemetry: Telemetry::default(),
            duty_cycle: DutyCycle::default(),
            device,
            run,
            replies: 0,
            held: Vec::new(),
            result_queue: ResultQueue::default(),
            failures: Vec::new(),
            call: None,
            round_trip: None,
            call_by: Duration::ZERO,
            replied_at: Duration::ZERO,
            retry_at: None,
            backoff: Backoff::new(run),
            was_refused_work: false,
        }
    }

    /// The jobs with blocks still to compute, oldest lease first. A job comes once for each of its
    /// leases.
    pub fn jobs(&self) -> impl Iterator<Item = (JobId, &Arc<Work>)> {
        let open = self.held.iter().filter(|held| !held.is_computed());
        open.map(|held| (held.grant.lease.job_id, &held.grant.work))
    }

    /// The blocks that are yet to be started, in the order in which they will be.
    pub fn upcoming(&self) -> impl Iterator<Item = (JobId, &Arc<Work>, BlockRange)> {
        self.held.iter().flat_map(|HeldLease { grant, unstarted, .. }| {
            unstarted.iter().map(|range| (grant.lease.job_id, &grant.work, range))
        })
    }

    /// The oldest lease with blocks still to compute.
    pub fn current(&self) -> Option<&Grant> {
        self.held.iter().find(|held| !held.is_computed()).map(|held| &held.grant)
    }

    /// Whether any finished blocks have yet to be acknowledged.
    pub fn has_undelivered(&self) -> bool {
        !self.result_queue.is_empty()
    }

    /// Starts the next blocks. Given a job and a range, `limit` says how many blocks to take, or 0
    /// if they are not ready. Nothing starts while too many results wait to be sent.
    pub fn start(&mut self, limit: impl Fn(JobId, BlockRange) -> u64) -> Option<Run> {
        if self.result_queue.is_overflowing() {
            return None;
        }
        self.held.iter_mut().filter(|held| held.grant.work.tiling().is_none()).find_map(|held| {
            let lease = &held.grant.lease;
            let limit = limit(lease.job_id, held.unstarted.iter().next()?);
            let range = held.unstarted.take_first(limit)?;
            held.running.insert(range);
            Some(Run { lease: lease.id, job_id: lease.job_id, range })
        })
    }

    /// Whether any block of a started run is still wanted.
    pub fn is_wanted(&self, run: &Run) -> bool {
        self.held.iter().any(|held| {
            let is_epoch = held.grant.work.tiling().is_some() && !held.is_computed();
            held.grant.lease.id == run.lease
                && (is_epoch || held.running.within(run.range).next().is_some())
        })
    }

    /// Records a launch that has ended `now`, wanted or not. Returns its time plus the sleep that
    /// the volunteer's share requires.
    pub fn on_launch(&mut self, job_id: JobId, busy: Duration, now: Duration) -> Duration {
        let cost = self.duty_cycle.on_launch(busy, now);
        self.telemetry.on_launch(job_id, cost);
        cost
    }

    /// Takes the results of a run that kept the device `busy`.
    pub fn finish(&mut self, run: &Run, busy: Duration, results: &[u8]) {
        if !self.is_wanted(run) {
            return;
        }
        let held = self.held.iter().find(|held| held.grant.lease.id == run.lease);
        let bytes = held.map_or(0, |held| run.range.len() * held.grant.work.block_slice_bytes());
        self.telemetry.on_computed(run.job_id, run.range.len(), busy);
        // A device is no faster than the download of its slices.
        let busy = busy.max(self.telemetry.supply_time(bytes));
        self.result_queue.push(run.lease, run.range, busy, results);
        for held in self.held.iter_mut().filter(|held| held.grant.lease.job_id == run.job_id) {
            held.block_time = Some(busy.div_f64(run.range.len() as f64));
            if held.grant.lease.id == run.lease {
                held.running.remove(run.range);
            }
        }
    }

    /// Gives up the unfinished blocks of a job. The next call tells the server why.
    pub fn fail(&mut self, job_id: JobId, stage: Stage, message: &str) {
        for held in self
            .held
            .iter_mut()
            .filter(|held| held.grant.lease.job_id == job_id && !held.is_computed())
        {
            held.give_up();
            let lease = held.grant.lease.id;
            let message = message.to_owned();
            let range = match stage {
                Stage::Computing(run) if run.lease == lease => Some(run.range),
                _ => None,
            };
            let in_build = matches!(stage, Stage::Building);
            let cannot_run = matches!(stage, Stage::Starting);
            self.failures.push(Failure { lease, message, range, in_build, cannot_run });
        }
    }

    /// Puts started blocks back in the queue, because their results will not come. It applies to the leases
    /// whose work passes `test`.
    pub fn restart(&mut self, test: impl Fn(&Work) -> bool) {
        for held in self.held.iter_mut().filter(|held| test(&held.grant.work)) {
            held.unstarted.extend(std::mem::take(&mut held.running).iter());
        }
    }

    /// When to call next; `None` while a call is under way.
    pub fn call_due(&self) -> Option<Duration> {
        if self.call.is_some() {
            return None;
        }
        let out_of_work = self.held.iter().all(HeldLease::is_computed);
        let urgent = !self.failures.is_empty()
            || self.result_queue.is_full()
            || (out_of_work && !self.result_queue.is_empty())
            || (self.wants_work() && !self.was_refused_work);
        let usual = match self.device.index.is_slot() && !self.result_queue.is_empty() {
            true => self.call_by.min(self.replied_at + TASK_RESULT_DELAY),
            false => self.call_by,
        };
        Some(self.retry_at.unwrap_or(if urgent { Duration::ZERO } else { usual }))
    }

    /// Whether the unstarted blocks would be finished before a new lease and its first slices could
    /// arrive.
    fn wants_work(&self) -> bool {
        let lead =
            2.0 * (self.round_trip.unwrap_or_default() + self.telemetry.slice_time).as_secs_f64();
        let left: Option<f64> = (self.held.iter().filter(|held| !held.is_computed()))
            .map(|held| Some(held.block_time?.as_secs_f64() * held.unstarted.len() as f64))
            .sum();
        self.held.len() < MAX_HELD_LEASES
            && !self.result_queue.is_backed_up()
            && left.is_some_and(|left| left <= lead)
    }

    /// Makes the next call's message and payload. Any call under way is thereby abandoned.
    pub fn begin_call(&mut self, now: Duration, loaded: Vec<JobId>) -> (SyncRequest, Vec<u8>) {
        let wants_work = self.wants_work();
        let (reports, payload) = self.result_queue.send();
        let claims = self.held.iter().map(|held| Claim {
            lease: held.grant.lease.clone(),
            mac: held.grant.mac,
            open: (held.unstarted.iter().chain(held.running.iter()))
                .chain(self.result_queue.unsent(held.grant.lease.id))
                .collect(),
        });
        let mut request = SyncRequest {
            version: VERSION,
            device: self.device.clone(),
            run: self.run,
            call: self.replies,
            claims: claims.collect(),
            reports,
            failures: self.failures.clone(),
            loaded,
            wants_work,
            takes_short_grants: true,
            round_trip: self.round_trip.unwrap_or_default().into(),
            longest_launch: self.duty_cycle.longest.into(),
            ..SyncRequest::default()
        };
        self.telemetry.fill_in(&mut request);
        let failures = self.failures.len();
        let has_no_payload = payload.is_empty();
        self.call = Some(Call { began: now, failures, wants_work, has_no_payload });
        (request, payload)
    }

    /// Takes in the reply to the call under way.
    pub fn on_reply(&mut self, now: Duration, mut reply: SyncReply) {
        let Some(call) = self.call.take() else { return };
        reply.expand_grants(|job_id| {
            self.held.iter().map(|held| &held.grant).find(|grant| grant.lease.job_id == job_id)
        });
        let took = now.saturating_sub(call.began).saturating_sub(reply.waited.into());
        self.round_trip = Some(self.round_trip.map_or(took, |usual| (usual * 3 + took) / 4));
        self.replies += 1;
        self.retry_at = None;
        self.replied_at = now;
        self.backoff.reset();
        self.call_by = now + Duration::from(reply.next_call).min(MAX_CALL_INTERVAL);
        self.was_refused_work = call.wants_work && reply.grants.is_empty();
        self.failures.drain(..call.failures);
        self.result_queue.delivered(took);
        self.telemetry.on_reply(reply.wants_inventory);
        self.duty_cycle.on_reply(now, reply.duty, self.held.iter().all(HeldLease::is_computed));
        if call.has_no_payload {
            self.telemetry.latency = took;
        }

        for held in &mut self.held {
            let kept = reply.kept.iter().find(|kept| kept.lease == held.grant.lease.id);
            let keep = |set: &RangeSet| {
                kept.map(|kept| set.intersection(&kept.ranges)).unwrap_or_default()
            };
            held.unstarted = keep(&held.unstarted);
            held.running = keep(&held.running);
        }
        for grant in reply.grants.into_iter().take(MAX_HELD_LEASES) {
            self.add_lease(grant);
        }

        let had_leases = !self.held.is_empty();
        self.held.retain(|held| {
            let id = held.grant.lease.id;
            !held.is_computed()
                || self.result_queue.unsent(id).next().is_some()
                || self.failures.iter().any(|failure| failure.lease == id)
        });
        if had_leases && self.held.is_empty() {
            // The server long-polls only a call that claims nothing, so make one at once.
            self.was_refused_work = false;
        } else if self.held.is_empty() {
            self.call_by = self.call_by.max(call.began + MIN_IDLE_POLL);
        }
    }

    /// Notes that the call under way got no reply. All that it carried is sent again.
    pub fn on_no_reply(&mut self, now: Duration) {
        self.call = None;
        self.result_queue.undelivered();
        self.retry_at = Some(now + self.backoff.next_delay());
    }

    /// Gives up all blocks that are neither computed nor suspended. Returns the calls that deliver the rest, to be
    /// made in order.
    pub fn into_last_calls(mut self) -> Vec<(SyncRequest, Vec<u8>)> {
        for held in &mut self.held {
            held.give_up();
            held.running = std::mem::take(&mut held.suspended);
        }
        self.result_queue.use_least_budget();
        let mut calls = Vec::new();
        loop {
            let (request, payload) = self.begin_call(Duration::ZERO, Vec::new());
            self.result_queue.forget_sent();
            self.failures.clear();
            self.replies += 1;
            // Until the last call, the claims keep finished blocks from being leased to others.
            let leaving = self.result_queue.is_empty();
            calls.push((SyncRequest { leaving, wants_work: false, ..request }, payload));
            if leaving {
                return calls;
            }
        }
    }

    fn add_lease(&mut self, grant: Grant) {
        let lease = &grant.lease;
        if self.held.iter().any(|held| held.grant.lease.id == lease.id) {
            return;
        }
        let unstarted = match grant.work.check().and_then(|()| block_inputs::check(&grant)) {
            Ok(()) => {
                lease.ranges.intersection(&BlockRange::new(0, grant.work.order.blocks).into())
            }
            Err(error) => {
                let message = error.to_string();
                self.failures.push(Failure {
                    lease: lease.id,
                    message,
                    range: None,
                    in_build: false,
                    cannot_run: false,
                });
                RangeSet::default()
            }
        };
        if !grant.items.is_empty() {
            self.telemetry.on_download(lease.job_id, grant.items.0.len() as u64, None);
        }
        let block_time = self
            .held
            .iter()
            .filter(|held| held.grant.lease.job_id == lease.job_id)
            .find_map(|held| held.block_time);
        self.held.push(HeldLease { unstarted, block_time, ..HeldLease::empty(grant) });
    }
}
