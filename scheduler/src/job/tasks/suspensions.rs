//! Tasks that are frozen on a device whose user has come back.
//!
//! Such a task is free, so that nothing is lost if its device never returns. But it is leased last, and the
//! device takes it up again by claiming its old lease.

use std::collections::BTreeMap;
use std::time::Duration;

use idlegrid_common::protocol::LONGEST_SUSPENSION;
use idlegrid_common::{DeviceId, RangeSet};

use crate::blocks::block;

struct Suspension {
    device: DeviceId,
    /// How long the task had run.
    ran_for: Duration,
    until: Duration,
}

/// The suspended tasks of a job, by position.
#[derive(Default)]
pub(crate) struct Suspensions(BTreeMap<u64, Suspension>);

impl Suspensions {
    pub fn add(&mut self, position: u64, device: DeviceId, ran_for: Duration, now: Duration) {
        self.0.insert(position, Suspension { device, ran_for, until: now + LONGEST_SUSPENSION });
    }

    /// If a device had suspended this task, forgets that, and returns how long the task had run.
    pub fn resume(&mut self, position: u64, device: DeviceId) -> Option<Duration> {
        self.0.get(&position).filter(|suspension| suspension.device == device)?;
        self.0.remove(&position).map(|suspension| suspension.ran_for)
    }

    /// Forgets the tasks that their devices have given up by now.
    pub fn expire(&mut self, now: Duration) {
        self.0.retain(|_, suspension| suspension.until > now);
    }

    /// The suspended tasks among those that are `free`.
    pub fn among(&self, free: &RangeSet, now: Duration) -> RangeSet {
        let current = self.0.iter().filter(|(_, suspension)| suspension.until > now);
        current.map(|(&position, _)| block(position)).filter(|&task| free.covers(task)).collect()
    }
}
