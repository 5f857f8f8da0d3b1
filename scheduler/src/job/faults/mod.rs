//! Tells blocks that fail on every host from hosts that fail on every block.
//!
//! The blocks of a failed launch become suspect. They are kept for devices that are known to work,
//! and narrowed down as they fail again. A host that fails on them is an *accuser*. It becomes a
//! *witness*, whose failure counts in full, once it has gone on to compute other blocks.
//!
//! A block that is found to fail everywhere is set aside, so that its owner still gets the others.

mod custom_kernel;
mod failed_blocks;

use std::collections::BTreeSet;

use idlegrid_common::{BlockRange, DeviceId, RangeSet};

pub(super) use self::custom_kernel::FleetSize;
use self::custom_kernel::KernelFailures;
use self::failed_blocks::FailedBlocks;
use crate::fleet::Voter;

/// This many voters must agree before a job is given up.
const WITNESSES: usize = 3;
/// This many accusers are enough, if no other blocks are left on which they could show that they
/// work.
const UNPROVEN_WITNESSES: usize = 6;
/// Blocks that have failed twice are tried again in this many pieces.
const PIECES: u64 = 8;
/// Beyond this many suspects, the blocks of a failed launch are leased like any others.
const MAX_SUSPECTS: usize = 16;

/// Why a job cannot be finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The block at this position fails on hosts that are otherwise sound, and the job cannot go on without it.
    Block(u64),
    /// Every block is stored, but for some that fail on hosts that are otherwise sound.
    AllBut {
        /// The position of the one that was found last.
        latest: u64,
        /// How many there are.
        count: u64,
    },
    /// Every device fails. These are the blocks of one such failure.
    Everywhere(BlockRange),
    /// An owner's kernel does not build.
    Build,
    /// Under `quorum`, the results for the block at this position have no majority.
    Disagreement(u64),
}

/// A lease that a device has given up.
pub(super) struct FailedLease {
    pub device: DeviceId,
    pub voter: Voter,
    /// The blocks of the launch, unless it failed before any.
    pub launch: Option<BlockRange>,
    /// The device has failed before, and has reported no result since.
    pub is_repeat: bool,
    /// The device has not failed since its last result, except on these same blocks.
    pub was_sound: bool,
}

struct Suspect {
    range: BlockRange,
    has_failed_twice: bool,
    /// The voters that were sound until they failed on it.
    accusers: BTreeSet<Voter>,
    /// The voters that failed on it, and have computed other blocks since.
    witnesses: BTreeSet<Voter>,
}

#[derive(Default)]
pub(crate) struct Faults {
    suspects: Vec<Suspect>,
    /// The devices whose latest report was a failure.
    failing: BTreeSet<DeviceId>,
    /// The devices that have failed twice in a row, since a block was last stored.
    failing_again: BTreeSet<DeviceId>,
    /// The voters that have had a launch fail, since a block was last stored.
    crashed: BTreeSet<Voter>,
    custom_kernel: KernelFailures,
    pub failed_blocks: FailedBlocks,
    fault: Option<Fault>,
}

impl Faults {
    /// Why the job has failed, if it has.
    pub fn fault(&self) -> Option<Fault> {
        self.fault
    }

    /// Fails the job, unless it has failed already.
    pub fn fail(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
    }

    /// If the job has just failed because of one block, and `can_skip` it, sets that block aside instead.
    /// Returns the block.
    pub(super) fn set_aside(&mut self, can_skip: impl FnOnce(u64) -> bool) -> Option<u64> {
        let Some(Fault::Block(position)) = self.fault else { return None };
        (can_skip(position) && self.failed_blocks.add(position)).then(|| {
            self.fault = None;
            position
        })
    }

    /// Counts a failure against an owner's kernel. Call `on_failure` as well.
    pub(super) fn on_custom_kernel_failure(&mut self, failed: &FailedLease, size: FleetSize) {
        let fault = self.custom_kernel.add((failed.voter, failed.device), failed.launch, size);
        self.fault = self.fault.or(fault);
    }

    /// `online` is how many devices could run the job.
    pub(super) fn on_failure(&mut self, failed: FailedLease, free: &RangeSet, online: u64) {
        let FailedLease { device, voter, launch, is_repeat, was_sound } = failed;
        self.failing.insert(device);
        self.failing_again.extend(is_repeat.then_some(device));
        let Some(range) = launch else { return };
        self.crashed.insert(voter);
        let accuser = was_sound.then_some(voter);
        if let Some(suspect) = self.suspect_in(range) {
            let BlockRange { start, end } = suspect.range;
            suspect.range = BlockRange::new(start.max(range.start), end.min(range.end));
            suspect.has_failed_twice = true;
            suspect.accusers.extend(accuser);
        } else if self.suspects.len() < MAX_SUSPECTS {
            let accusers = accuser.into_iter().collect();
            let witnesses = BTreeSet::new();
            self.suspects.push(Suspect { range, has_failed_twice: false, accusers, witnesses });
        }
        self.judge(self.suspect_blocks(free).len() == free.len());
        if self.failing_again.len() as u64 >= online && self.crashed.len() >= WITNESSES {
            self.fail(Fault::Everywhere(range));
        }
    }

    /// A voter that failed on `range` has since computed other blocks, and so is a witness.
    pub fn confirm(&mut self, range: BlockRange, voter: Voter) {
        if let Some(suspect) = self.suspect_in(range) {
            suspect.witnesses.insert(voter);
            self.judge(false);
        }
    }

    /// A device works again, or has gone.
    pub fn on_recovery(&mut self, device: DeviceId) {
        self.failing.remove(&device);
        self.failing_again.remove(&device);
    }

    pub fn on_stored(&mut self, range: BlockRange, stored: &RangeSet) {
        self.custom_kernel.on_stored(range);
        self.failed_blocks.on_stored(range);
        self.failing_again.clear();
        self.crashed.clear();
        self.suspects.retain(|suspect| !stored.covers(suspect.range));
    }

    /// How many devices besides this one cannot run the job at present.
    pub fn others_failing(&self, device: DeviceId) -> u64 {
        self.failing.len() as u64 - u64::from(self.failing.contains(&device))
    }

    /// The free blocks that are under suspicion.
    pub fn suspect_blocks(&self, free: &RangeSet) -> RangeSet {
        self.suspects.iter().flat_map(|suspect| free.within(suspect.range)).collect()
    }

    /// The suspect blocks to try next. Given a `voter`, it skips those on which that voter's
    /// failure would show nothing new.
    pub fn to_try(&self, free: &RangeSet, voter: Option<Voter>) -> Option<BlockRange> {
        self.suspects.iter().find_map(|Suspect { range, has_failed_twice, accusers, .. }| {
            let has_tried = |voter| accusers.contains(&voter) || accusers.len() >= WITNESSES;
            let is_known = range.len() == 1 && voter.is_some_and(has_tried);
            let first = free.within(*range).next().filter(|_| !is_known)?;
            let size = range.len().div_ceil(if *has_failed_twice { PIECES } else { 1 });
            Some(BlockRange::new(first.start, first.start + first.len().min(size)))
        })
    }

    fn suspect_in(&mut self, range: BlockRange) -> Option<&mut Suspect> {
        self.suspects.iter_mut().find(|suspect| suspect.range.overlaps(range))
    }

    /// Fails the job if enough voters have failed on a single block.
    fn judge(&mut self, is_all_that_is_left: bool) {
        let guilty = self.suspects.iter().find(|Suspect { range, accusers, witnesses, .. }| {
            let is_outvoted = is_all_that_is_left && accusers.len() >= UNPROVEN_WITNESSES;
            range.len() == 1 && (witnesses.len() >= WITNESSES || is_outvoted)
        });
        self.fault = self.fault.or(guilty.map(|suspect| Fault::Block(suspect.range.start)));
    }
}
