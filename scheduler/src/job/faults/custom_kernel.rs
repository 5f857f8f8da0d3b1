//! Decides that an owner's kernel is at fault.
//!
//! A built-in kernel is presumed sound, and the hosts on which it fails are doubted. An owner's
//! kernel is not: its job fails once it has failed on a few hosts, or on all that could run it.

use std::collections::{BTreeMap, BTreeSet};

use idlegrid_common::{BlockRange, DeviceId};

use super::{Fault, WITNESSES};
use crate::fleet::Voter;

/// Failures are tracked for this many single blocks. Any more count only against the kernel as a
/// whole.
const MAX_BLOCKS: usize = 64;

/// How many devices could show whether a kernel works.
#[derive(Clone, Copy)]
pub(crate) struct FleetSize {
    /// The online devices that can run the job.
    pub able: u64,
    /// The devices that are working on the job.
    pub working: u64,
}

#[derive(Default)]
struct FailedDevices(BTreeSet<(Voter, DeviceId)>);

impl FailedDevices {
    fn len(&self) -> u64 {
        self.0.len() as u64
    }

    /// Adds a device. Returns whether the set now has enough voters, or every able device.
    fn add(&mut self, device: (Voter, DeviceId), size: FleetSize) -> bool {
        self.0.insert(device);
        let mut last = None;
        let mut voters = self.0.iter().filter(|(voter, _)| last.replace(voter) != Some(voter));
        voters.nth(WITNESSES - 1).is_some() || self.len() >= size.able
    }
}

#[derive(Default)]
pub(super) struct KernelFailures {
    /// The devices that have failed in any way, since a block was last stored.
    on_anything: FailedDevices,
    /// The devices that have failed on each single block.
    by_block: BTreeMap<u64, FailedDevices>,
}

impl KernelFailures {
    /// Notes that a device could not compute `launch` or, with `None`, could not build the kernel.
    /// Returns a fault if the job should now fail.
    pub fn add(
        &mut self,
        device: (Voter, DeviceId),
        launch: Option<BlockRange>,
        size: FleetSize,
    ) -> Option<Fault> {
        let is_general = self.on_anything.add(device, size);
        if let Some(BlockRange { start, .. }) = launch.filter(|range| range.len() == 1)
            && (self.by_block.len() < MAX_BLOCKS || self.by_block.contains_key(&start))
            && self.by_block.entry(start).or_default().add(device, size)
        {
            return Some(Fault::Block(start));
        }
        // Most of the workers must have failed, since a few broken hosts fail sooner than many
        // sound ones succeed.
        (is_general && 2 * self.on_anything.len() > size.working)
            .then_some(launch.map_or(Fault::Build, Fault::Everywhere))
    }

    pub fn on_stored(&mut self, range: BlockRange) {
        self.on_anything.0.clear();
        self.by_block.retain(|block, _| !(range.start..range.end).contains(block));
    }
}
