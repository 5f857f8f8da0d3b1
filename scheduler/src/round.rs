//! The state of one round of one job.

use std::collections::BTreeSet;
use std::time::Duration;

use idlegrid_common::spec::Rule;
use idlegrid_common::{BlockRange, DeviceId, RangeSet};

use crate::Progress;
use crate::rules::{self, Ask, ChunkRule};

/// Each block is stored, free, or in some lease. A lease may still list stored blocks; it is
/// trimmed when its device next calls, so that storing never searches the leases.
pub(crate) struct RoundState {
    pub blocks: u64,
    pub stored: RangeSet,
    pub free: RangeSet,
    rule: Box<dyn ChunkRule>,
    pub crew: Crew,
    /// Device time leased to it, counted from the scheduler's level.
    pub service: Duration,
    pub was_leased: bool,
    /// Waiting devices that have its inputs.
    pub waiting_warm: BTreeSet<DeviceId>,
}

impl RoundState {
    pub fn new(blocks: u64, rule: Rule, service: Duration) -> Self {
        Self {
            blocks,
            stored: RangeSet::default(),
            free: BlockRange::new(0, blocks).into(),
            rule: rules::new(rule),
            crew: Crew::default(),
            service,
            was_leased: false,
            waiting_warm: BTreeSet::new(),
        }
    }

    /// Returns whether these blocks were the last.
    pub fn store(&mut self, blocks: &RangeSet) -> bool {
        let was_finished = self.stored.len() == self.blocks;
        for range in blocks.within(BlockRange::new(0, self.blocks)) {
            self.stored.insert(range);
            self.free.remove(range);
        }
        !was_finished && self.stored.len() == self.blocks
    }

    /// Takes leased blocks back.
    pub fn release(&mut self, blocks: &RangeSet) {
        self.free.extend(blocks.difference(&self.stored).iter());
    }

    /// Takes those of `wanted` that are free.
    pub fn take_these(&mut self, wanted: &RangeSet) -> RangeSet {
        let taken = wanted.intersection(&self.free);
        taken.iter().for_each(|range| self.free.remove(range));
        self.was_leased |= !taken.is_empty();
        taken
    }

    /// Takes the next chunk, as the rule sizes it.
    pub fn take_chunk(&mut self, ask: &Ask) -> RangeSet {
        let size = self.rule.size(ask).max(1);
        let mut chunk = RangeSet::default();
        for _ in 0..self.rule.max_ranges() {
            chunk.extend(self.free.take_first(size - chunk.len()));
        }
        self.was_leased = true;
        chunk
    }

    pub fn progress(&self) -> Progress {
        let stored = self.stored.len();
        Progress {
            stored,
            started: self.was_leased || stored > 0,
            devices: self.crew.devices,
            time_left: Duration::try_from_secs_f64(
                (self.blocks - stored) as f64 / self.crew.total_rate(),
            )
            .ok(),
        }
    }
}

/// The devices whose latest lease is of this round.
#[derive(Default)]
pub(crate) struct Crew {
    devices: u64,
    measured: u64,
    measured_rate: f64,
}

impl Crew {
    pub fn add(&mut self, rate: Option<f64>) {
        self.devices += 1;
        self.measured += u64::from(rate.is_some());
        self.measured_rate += rate.unwrap_or(0.0);
    }

    pub fn remove(&mut self, rate: Option<f64>) {
        self.devices -= 1;
        self.measured -= u64::from(rate.is_some());
        // Rounding must not leave a rate behind with nobody to own it.
        self.measured_rate = if self.measured == 0 {
            0.0
        } else {
            (self.measured_rate - rate.unwrap_or(0.0)).max(0.0)
        };
    }

    /// Devices that have not reported yet count as average.
    pub fn total_rate(&self) -> f64 {
        self.measured_rate * self.devices as f64 / self.measured.max(1) as f64
    }
}
