//! What the scheduler knows of one device.

use std::collections::BTreeMap;
use std::time::Duration;

use idlegrid_common::protocol::Lease;
use idlegrid_common::{JobId, RangeSet, RoundId};

use crate::Ticket;

/// A measurement loses half of its weight over this much later computing.
const HALF_LIFE_SECONDS: f64 = 10.0;
/// Blocks a second. Claims outside this range would wreck the sums of rates.
const RATES: (f64, f64) = (1e-6, 1e9);
const FIRST_BENCH: Duration = Duration::from_millis(500);
const LONGEST_BENCH: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(crate) struct Device {
    /// The run and number of its latest call.
    pub latest_call: (u64, u64),
    pub leases: Vec<Held>,
    pub round_trip: Duration,
    /// Jobs whose inputs it has.
    pub loaded: Vec<JobId>,
    pub records: BTreeMap<RoundId, Record>,
    /// The round in whose crew it counts, and the rate with which it counts there.
    pub post: Option<(RoundId, Option<f64>)>,
    pub waiting: Option<Waiting>,
    /// Its entry among the scheduler's timers.
    pub deadline: Duration,
}

impl Device {
    pub fn rate(&self, of: RoundId) -> Option<f64> {
        self.records.get(&of)?.rate()
    }

    pub fn is_benched(&self, of: RoundId, now: Duration) -> bool {
        self.records.get(&of).is_some_and(|record| record.benched_until > now)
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
    /// Its blocks that the device has neither reported nor handed back.
    pub open: RangeSet,
    /// The call that granted it, until the device shows that the reply arrived.
    pub granted_in: Option<(u64, u64)>,
}

/// How a device has done on one round.
#[derive(Default)]
pub(crate) struct Record {
    blocks: f64,
    seconds: f64,
    pub largest_chunk: u64,
    failures: u32,
    pub benched_until: Duration,
}

impl Record {
    fn rate(&self) -> Option<f64> {
        (self.blocks > 0.0).then(|| (self.blocks / self.seconds).clamp(RATES.0, RATES.1))
    }

    pub fn measure(&mut self, blocks: u64, busy: Duration) {
        let kept = 0.5f64.powf(busy.as_secs_f64() / HALF_LIFE_SECONDS);
        self.blocks = self.blocks * kept + blocks as f64;
        self.seconds = self.seconds * kept + busy.as_secs_f64();
        self.failures = 0;
    }

    /// Keeps the device off the round for a time that doubles with each failure in a row.
    pub fn bench(&mut self, now: Duration) {
        self.benched_until =
            now + FIRST_BENCH.saturating_mul(2u32.saturating_pow(self.failures)).min(LONGEST_BENCH);
        self.failures = self.failures.saturating_add(1);
    }
}
