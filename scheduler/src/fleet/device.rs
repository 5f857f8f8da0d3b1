//! What the scheduler knows about one device.

use std::time::Duration;

use idlegrid_common::protocol::{Kept, Report, SyncRequest};
use idlegrid_common::{Abilities, DeviceId, JobId, LeaseId, RangeSet};

use super::classes::QueuePosition;
use super::telemetry::Telemetry;
use super::{HeldLease, Record, Voter};
use crate::blocks::{block, first_block};
use crate::{LARGE_FLEET, Ticket};

/// A longer round trip than this is not believed.
const MAX_ROUND_TRIP: Duration = Duration::from_secs(60);
/// A chunk, or a pause between calls, lasts at least this many round trips.
const MIN_ROUND_TRIPS: u32 = 4;
/// The shortest pause between calls, which is about one launch.
const MIN_SPACING: Duration = Duration::from_millis(40);
/// The pause between calls is at least this for each device online, which bounds the server's load.
const SPACING_PER_DEVICE: Duration = Duration::from_micros(100);
/// Each device beyond [`LARGE_FLEET`] adds more to the pause, because it has to connect for every call.
const SPACING_PER_FURTHER_DEVICE: Duration = Duration::from_micros(350);

/// The least time that a device should leave between calls, when `online` devices are calling.
pub(crate) fn call_spacing(round_trip: Duration, online: u64) -> Duration {
    let online = u32::try_from(online).unwrap_or(u32::MAX);
    let fleet = SPACING_PER_DEVICE * online.min(LARGE_FLEET)
        + SPACING_PER_FURTHER_DEVICE * online.saturating_sub(LARGE_FLEET);
    round_trip.saturating_mul(MIN_ROUND_TRIPS).max(MIN_SPACING).max(fleet)
}

pub(crate) struct Device {
    pub id: DeviceId,
    pub voter: Voter,
    pub abilities: Abilities,
    /// The run of its agent, and the number of its latest call in that run.
    pub latest_call: (u64, u64),
    /// How many reports the latest call had. A retry of that call starts with the same ones.
    reports_seen: usize,
    /// Oldest first, which is the order in which it computes them.
    pub leases: Vec<HeldLease>,
    pub round_trip: Duration,
    pub telemetry: Telemetry,
    /// The jobs whose inputs it has loaded.
    pub loaded: Vec<JobId>,
    /// How it has done on each job, oldest first.
    pub records: Vec<(JobId, Record)>,
    pub assignment: Option<Assignment>,
    /// The job that is charged for its time, and the time up to which that job has paid.
    pub billed: Option<(JobId, Duration)>,
    pub waiting: Option<WaitingCall>,
    /// It is waiting, and a power cap leaves it nothing. Such a device is left out of the lists of
    /// waiting devices, or every offer of work would have to skip it.
    pub is_capped_out: bool,
    /// When it first called, or came back after leaving.
    pub joined_at: Duration,
    /// When it was last answered.
    pub answered_at: Duration,
    /// How soon after `answered_at` it was told to call again.
    pub next_call: Duration,
    /// When it last reported a block, or could first have started one after being idle.
    pub progressed_at: Duration,
    /// It has not called by the time that it was given.
    pub is_late: bool,
    /// When the scheduler must next look at it.
    pub deadline: Duration,
}

/// The job among whose [`Workers`](super::Workers) a device is counted.
#[derive(Clone, Copy)]
pub(crate) struct Assignment {
    pub job_id: JobId,
    /// The rate with which it was counted.
    pub rate: Option<f64>,
}

/// A call that is kept open until there is work.
#[derive(Clone, Copy)]
pub(crate) struct WaitingCall {
    pub ticket: Ticket,
    pub until: Duration,
}

impl Device {
    pub fn new(id: DeviceId, voter: Voter, abilities: Abilities) -> Self {
        Self {
            id,
            voter,
            abilities,
            latest_call: (0, 0),
            reports_seen: 0,
            leases: Vec::new(),
            round_trip: Duration::ZERO,
            telemetry: Telemetry::UNKNOWN,
            loaded: Vec::new(),
            records: Vec::new(),
            assignment: None,
            billed: None,
            waiting: None,
            is_capped_out: false,
            joined_at: Duration::ZERO,
            answered_at: Duration::ZERO,
            next_call: Duration::ZERO,
            progressed_at: Duration::ZERO,
            is_late: false,
            deadline: Duration::ZERO,
        }
    }

    /// The first device of a trusted host.
    #[cfg(test)]
    pub fn of_host(host: u64) -> Self {
        let host = idlegrid_common::HostId(host);
        let id = DeviceId { host, index: idlegrid_common::DeviceIndex(0) };
        Self::new(id, Voter::Trusted(host), Abilities::default())
    }

    /// Notes a call. Returns its reports, without those that an earlier try of the same call brought.
    pub fn on_call<'a>(&mut self, request: &'a SyncRequest, now: Duration) -> &'a [Report] {
        let call = (request.run, request.call);
        let seen = if call == self.latest_call { self.reports_seen } else { 0 };
        if self.leases.is_empty() {
            self.progressed_at = now;
        }
        self.latest_call = call;
        self.reports_seen = seen.max(request.reports.len());
        self.answered_at = now;
        self.is_late = false;
        self.round_trip = Duration::from(request.round_trip).min(MAX_ROUND_TRIP);
        self.loaded.clone_from(&request.loaded);
        self.telemetry.note_power(request);
        request.reports.get(seen..).unwrap_or_default()
    }

    pub fn record(&self, job_id: JobId) -> Option<&Record> {
        self.records.iter().find(|(job, _)| *job == job_id).map(|(_, record)| record)
    }

    /// Its record for a job, which is created if there is none.
    pub fn record_mut(&mut self, job_id: JobId) -> &mut Record {
        let at = self.records.iter().position(|(job, _)| *job == job_id).unwrap_or_else(|| {
            self.records.reserve_exact(1);
            self.records.push((job_id, Record::default()));
            self.records.len() - 1
        });
        &mut self.records[at].1
    }

    /// Its blocks a second on a job, once it has reported any.
    pub fn rate(&self, job_id: JobId) -> Option<f64> {
        self.record(job_id)?.rate()
    }

    /// Whether it is kept off a job because it has just failed on it.
    pub fn is_backing_off(&self, job_id: JobId, now: Duration) -> bool {
        self.record(job_id).is_some_and(|record| record.backoff_until > now)
    }

    /// Its place among waiting devices: behind all that have not failed, or that failed longer ago.
    pub(super) fn queue_position(&self) -> QueuePosition {
        let failing = self.records.iter().filter(|(_, record)| record.failures > 0);
        (failing.map(|(_, record)| record.backoff_until).max().unwrap_or_default(), self.id)
    }

    /// Whether it has no blocks left to compute.
    pub fn is_idle(&self) -> bool {
        self.leases.iter().all(HeldLease::is_empty)
    }

    /// The job of its newest lease.
    pub fn current_job(&self) -> Option<JobId> {
        self.leases.last().map(|held| held.lease.job_id)
    }

    /// The job that it works on, or last worked on.
    pub fn assigned_job(&self) -> Option<JobId> {
        self.assignment.map(|assignment| assignment.job_id)
    }

    /// How long it had gone without finishing a block when it was last answered.
    pub fn stall(&self) -> Duration {
        self.answered_at.saturating_sub(self.progressed_at)
    }

    /// The blocks that it should still compute, of each lease that it is known to have received.
    pub fn kept(&self) -> Vec<Kept> {
        let received = self.leases.iter().filter(|held| held.granted_in.is_none());
        let kept = |held: &HeldLease| Kept {
            lease: held.lease.id,
            ranges: held.open.iter().chain(held.copied_block.map(block)).collect(),
        };
        received.map(kept).collect()
    }

    /// Removes blocks that another device has stolen from a lease. If the block that this device is
    /// computing was the last, it may still finish that block.
    pub fn lose_blocks(&mut self, lease: LeaseId, blocks: &RangeSet) {
        let is_running = self.leases.first().is_some_and(|held| held.lease.id == lease);
        for held in self.leases.iter_mut().filter(|held| held.lease.id == lease) {
            let first = first_block(&held.open);
            held.open = held.open.difference(blocks);
            if is_running && held.open.is_empty() {
                held.copied_block = held.copied_block.or(first.map(|first| first.start));
            }
        }
    }

    /// Forgets the leases in which nothing is left to compute, unless their grant may be repeated.
    pub fn drop_empty_leases(&mut self, now: Duration) {
        let is_over = |held: &HeldLease| held.is_empty() && held.granted_in.is_none();
        if let Some(first) = self.leases.first().filter(|held| is_over(held)) {
            // The time since its last result was wasted, and its next block starts now.
            let job_id = first.lease.job_id;
            let stall = self.stall();
            if let Some((_, record)) = self.records.iter_mut().find(|(job, _)| *job == job_id) {
                record.waste(stall);
            }
            self.progressed_at = now;
        }
        self.leases.retain(|held| !is_over(held));
    }
}
