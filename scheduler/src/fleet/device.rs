//! What the scheduler knows of one device.

use std::time::Duration;

use idlegrid_common::protocol::Lease;
use idlegrid_common::{Abilities, DeviceId, JobId, RangeSet};

use crate::Ticket;
use crate::classes::PlaceInLine;
use crate::power::Supply;
use crate::record::{Effort, Record};
use crate::telemetry::Telemetry;
use crate::verification::Voter;
use crate::work_stealing::RateEstimate;

pub(crate) struct Device {
    pub id: DeviceId,
    pub voter: Voter,
    pub abilities: Abilities,
    /// The run and number of its latest call.
    pub latest_call: (u64, u64),
    /// How many reports that call had. A retry brings the same ones first.
    pub reports_seen: usize,
    /// Oldest first, which is how it computes them.
    pub leases: Vec<Held>,
    pub round_trip: Duration,
    pub telemetry: Telemetry,
    pub power: Supply,
    /// Jobs whose inputs it has.
    pub loaded: Vec<JobId>,
    /// Oldest first.
    pub records: Vec<(JobId, Record)>,
    /// The round in whose crew it counts, and the rate with which it counts there.
    pub post: Option<(JobId, Option<f64>)>,
    /// The round that is charged for its time, and up to when that has been done.
    pub billed: Option<(JobId, Duration)>,
    pub waiting: Option<Waiting>,
    /// When it was last answered, and within what time it was told to call again.
    pub answered_at: Duration,
    pub next_call: Duration,
    /// When it last reported a block, or could first have started after being idle.
    pub progressed_at: Duration,
    /// It has missed that call.
    pub is_late: bool,
    /// Its entry among the scheduler's timers.
    pub deadline: Duration,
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
            power: Supply::default(),
            loaded: Vec::new(),
            records: Vec::new(),
            post: None,
            billed: None,
            waiting: None,
            answered_at: Duration::ZERO,
            next_call: Duration::ZERO,
            progressed_at: Duration::ZERO,
            is_late: false,
            deadline: Duration::ZERO,
        }
    }

    pub fn record(&self, job_id: JobId) -> Option<&Record> {
        self.records.iter().find(|(round, _)| *round == job_id).map(|(_, record)| record)
    }

    pub fn record_mut(&mut self, job_id: JobId) -> &mut Record {
        let at = self.records.iter().position(|(round, _)| *round == job_id).unwrap_or_else(|| {
            self.records.reserve_exact(1);
            self.records.push((job_id, Record::default()));
            self.records.len() - 1
        });
        &mut self.records[at].1
    }

    pub fn rate(&self, job_id: JobId) -> Option<f64> {
        self.record(job_id)?.rate()
    }

    pub fn is_benched(&self, job_id: JobId, now: Duration) -> bool {
        self.record(job_id).is_some_and(|record| record.benched_until > now)
    }

    /// Its place among waiting devices: after all that have not failed, or failed longer ago.
    pub fn place_in_line(&self) -> PlaceInLine {
        let failing = self.records.iter().filter(|(_, record)| record.failures > 0);
        (failing.map(|(_, record)| record.benched_until).max().unwrap_or_default(), self.id)
    }

    /// The round of its newest lease.
    pub fn current_round(&self) -> Option<JobId> {
        self.leases.last().map(|held| held.lease.job_id)
    }

    /// How long it had gone without finishing a block when it was last answered.
    pub fn stall(&self) -> Duration {
        self.answered_at.saturating_sub(self.progressed_at)
    }
}

/// A call that is kept open until there is work.
#[derive(Clone, Copy)]
pub(crate) struct Waiting {
    pub ticket: Ticket,
    pub until: Duration,
}

pub(crate) struct Held {
    pub lease: Lease,
    /// Its blocks that the device has neither reported nor lost.
    pub open: RangeSet,
    /// A block that is now in another lease, but which the device has started and may finish first.
    pub racing: Option<u64>,
    /// The call that granted it, until the device shows that the reply arrived.
    pub granted_in: Option<(u64, u64)>,
    /// What has been reported of it.
    pub done: Effort,
    /// Its blocks that were granted for a second opinion.
    pub checks: RangeSet,
    pub rate_estimate: RateEstimate,
    /// Its entry among its round's stragglers.
    pub due: Option<Duration>,
}

impl Held {
    pub fn new(lease: Lease, open: RangeSet, granted_in: Option<(u64, u64)>) -> Self {
        let (done, checks) = Default::default();
        Self {
            lease,
            open,
            racing: None,
            granted_in,
            done,
            checks,
            rate_estimate: RateEstimate::NONE,
            due: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.racing.is_none()
    }
}
