//! Tasks that are frozen on a device whose user has come back.
//!
//! Such a task is free, so that nothing is lost if its device never returns. But it is leased last, and the
//! device takes it up again by claiming its old lease.

use std::collections::BTreeMap;
use std::time::Duration;

use idlegrid_common::protocol::LONGEST_SUSPENSION;
use idlegrid_common::{DeviceId, RangeSet};

use crate::blocks::block;
use crate::fleet::Device;

/// Once a PC is idle again, each of its slots has claimed its suspended task within this time.
const RETURN_TIME: Duration = Duration::from_secs(10);

struct Suspension {
    device: DeviceId,
    /// How long the task had run.
    ran_for: Duration,
    since: Duration,
}

impl Suspension {
    fn has_expired(&self, now: Duration) -> bool {
        now >= self.since + LONGEST_SUSPENSION
    }

    /// Whether a device that asks for work shows that the task has been killed: its own device is back without
    /// it, or its host has been back for a while.
    fn is_disproved_by(&self, asker: &Device, now: Duration) -> bool {
        let is_host_back = asker.id.host == self.device.host && asker.joined_at > self.since;
        asker.id == self.device || (is_host_back && now >= asker.joined_at + RETURN_TIME)
    }
}

/// The suspended tasks of a job, by position.
#[derive(Default)]
pub(crate) struct Suspensions(BTreeMap<u64, Suspension>);

impl Suspensions {
    pub fn add(&mut self, position: u64, device: DeviceId, ran_for: Duration, now: Duration) {
        self.0.insert(position, Suspension { device, ran_for, since: now });
    }

    /// If a device had suspended this task, forgets that, and returns how long the task had run.
    pub fn resume(&mut self, position: u64, device: DeviceId) -> Option<Duration> {
        self.0.get(&position).filter(|suspension| suspension.device == device)?;
        self.0.remove(&position).map(|suspension| suspension.ran_for)
    }

    /// Forgets the tasks that their devices have given up by now.
    pub fn expire(&mut self, now: Duration) {
        self.0.retain(|_, suspension| !suspension.has_expired(now));
    }

    /// The tasks among those that are `free` which are still suspended, as far as a device that asks for work shows.
    pub fn among(&self, free: &RangeSet, asker: &Device, now: Duration) -> RangeSet {
        let current =
            self.0.iter().filter(|(_, it)| !it.has_expired(now) && !it.is_disproved_by(asker, now));
        current.map(|(&position, _)| block(position)).filter(|&task| free.covers(task)).collect()
    }
}
