//! Decides that an owner's kernel is at fault.
//!
//! A built-in kernel is presumed sound and its hosts are doubted (see `faults`). An owner's kernel
//! has no such credit: the word of a few hosts ends its job, or of all that could run it.

use std::collections::{BTreeMap, BTreeSet};

use idlegrid_common::{BlockRange, DeviceId};

use crate::faults::{Fault, WITNESSES};
use crate::verification::Voter;

/// Beyond this many blocks, complaints count only against the kernel as a whole.
const MAX_BLOCKS: usize = 64;

/// Who could speak for a round.
#[derive(Clone, Copy)]
pub(crate) struct Jury {
    /// Devices online that can run it.
    pub able: u64,
    /// Devices that are working on it.
    pub crew: u64,
}

#[derive(Default)]
struct Voices(BTreeSet<(Voter, DeviceId)>);

impl Voices {
    fn len(&self) -> u64 {
        self.0.len() as u64
    }

    /// Adds a device, and returns whether they are now several voters, or all that there are.
    fn add(&mut self, device: (Voter, DeviceId), jury: Jury) -> bool {
        self.0.insert(device);
        let mut last = None;
        let mut voters = self.0.iter().filter(|(voter, _)| last.replace(voter) != Some(voter));
        voters.nth(WITNESSES - 1).is_some() || self.len() >= jury.able
    }
}

#[derive(Default)]
pub(crate) struct Complaints {
    /// Since a block was last stored.
    of_anything: Voices,
    of_blocks: BTreeMap<u64, Voices>,
}

impl Complaints {
    /// A device could not compute these blocks or, with none, build the kernel.
    pub fn hear(
        &mut self,
        device: (Voter, DeviceId),
        launch: Option<BlockRange>,
        jury: Jury,
    ) -> Option<Fault> {
        let is_general = self.of_anything.add(device, jury);
        if let Some(BlockRange { start, .. }) = launch.filter(|range| range.len() == 1)
            && (self.of_blocks.len() < MAX_BLOCKS || self.of_blocks.contains_key(&start))
            && self.of_blocks.entry(start).or_default().add(device, jury)
        {
            return Some(Fault::Block(start));
        }
        // A few broken hosts fail sooner than many sound ones succeed.
        (is_general && 2 * self.of_anything.len() > jury.crew)
            .then_some(launch.map_or(Fault::Build, Fault::Everywhere))
    }

    pub fn on_stored(&mut self, range: BlockRange) {
        self.of_anything.0.clear();
        self.of_blocks.retain(|block, _| !(range.start..range.end).contains(block));
    }
}
