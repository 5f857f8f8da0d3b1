//! The devices that are online, and what has been measured of them.

mod classes;
mod device;
mod lease;
mod record;
mod telemetry;
mod workers;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Duration;

use idlegrid_common::protocol::SyncRequest;
use idlegrid_common::{AccountId, DeviceId, HostId, JobId};

pub(crate) use self::classes::Classes;
pub(crate) use self::device::{Assignment, Device, WaitingCall, call_spacing};
pub(crate) use self::lease::{CopyEstimate, HeldLease};
pub(crate) use self::record::{Effort, Record};
pub(crate) use self::telemetry::Link;
pub(crate) use self::workers::Workers;

/// A source of independent opinions. All hosts of one volunteer are one voter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Voter {
    Volunteer(AccountId),
    Trusted(HostId),
    Server,
}

/// The table of online devices, with its indices.
///
/// A device is changed by [taking](Self::take) it out, which removes it from every index. It is
/// then [indexed](Self::index) and [put](Self::put) back, unless it has gone.
#[derive(Default)]
pub(crate) struct Fleet {
    devices: BTreeMap<DeviceId, Box<Device>>,
    /// For each device that has said that it is leaving, the run of its agent that said so.
    departed: BTreeMap<DeviceId, u64>,
    classes: Classes,
    /// Each device's next deadline.
    timers: BTreeSet<(Duration, DeviceId)>,
}

impl Fleet {
    /// How many devices are online, not counting any that is taken out.
    pub fn len(&self) -> u64 {
        self.devices.len() as u64
    }

    /// How many devices are online, counting one that is taken out.
    pub fn len_with_taken(&self) -> u64 {
        self.len() + 1
    }

    pub fn get(&self, id: DeviceId) -> Option<&Device> {
        self.devices.get(&id).map(|device| &**device)
    }

    /// In the order of their ids.
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.devices.values().map(|device| &**device)
    }

    pub fn devices_of(&self, host: HostId) -> impl Iterator<Item = DeviceId> {
        self.devices.range(DeviceId::all_of(host)).map(|(&id, _)| id)
    }

    /// Whether a device has a call open that waits for work.
    pub fn is_waiting(&self, id: DeviceId) -> bool {
        self.get(id).is_some_and(|device| device.waiting.is_some())
    }

    pub fn classes(&self) -> &Classes {
        &self.classes
    }

    /// Whether a call is out of date, because a later call of the same run has arrived before it.
    pub fn is_overtaken(&self, id: DeviceId, request: &SyncRequest) -> bool {
        let is_later = |(run, call)| run == request.run && call > request.call;
        self.get(id).is_some_and(|device| is_later(device.latest_call))
            || self.departed.get(&id) == Some(&request.run)
    }

    /// Notes that a run of a device's agent has ended, so that its delayed calls are ignored.
    pub fn on_departure(&mut self, id: DeviceId, run: u64) {
        self.departed.insert(id, run);
    }

    /// Counts a device that is taken out in the class of its abilities.
    pub fn join_class(&mut self, device: &Device) -> bool {
        self.classes.join(device)
    }

    /// Stops counting a device that is taken out. Returns whether it was the last of its class.
    pub fn leave_class(&mut self, device: &Device) -> bool {
        self.classes.leave(device)
    }

    /// Gives a device an empty record for a job, unless it has one. No index depends on that.
    pub fn start_record(&mut self, id: DeviceId, job_id: JobId) {
        if let Some(device) = self.devices.get_mut(&id) {
            device.record_mut(job_id);
        }
    }

    pub fn take(&mut self, id: DeviceId) -> Option<Box<Device>> {
        let device = self.devices.remove(&id)?;
        self.timers.remove(&(device.deadline, id));
        if device.waiting.is_some() {
            self.classes.unlist(&device);
        }
        Some(device)
    }

    /// Enters a device that is about to be put back in the timers, and in its class's lists.
    pub fn index(&mut self, device: &Device) {
        if device.waiting.is_some() {
            self.classes.list(device);
        }
        self.timers.insert((device.deadline, device.id));
    }

    pub fn put(&mut self, device: Box<Device>) {
        self.devices.insert(device.id, device);
    }

    /// The earliest deadline, and the device that has it.
    pub fn next_deadline(&self) -> Option<(Duration, DeviceId)> {
        self.timers.first().copied()
    }

    #[cfg(test)]
    pub fn timer_count(&self) -> u64 {
        self.timers.len() as u64
    }
}

/// The first member of a set after `last`, or the very first. It walks a set that changes meanwhile.
pub(crate) fn next_after<T: Copy + Ord>(set: &BTreeSet<T>, last: Option<T>) -> Option<T> {
    set.range((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)).next().copied()
}
