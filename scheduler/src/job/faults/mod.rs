//! Tells blocks that fail on every host from hosts that fail on every block.
//!
//! The blocks of a failed launch are set aside for devices that are known to work, and narrowed
//! down as they fail again. A host's word against them counts once it has computed other blocks.

use std::collections::BTreeSet;

use idlegrid_common::{BlockRange, DeviceId, RangeSet};

use crate::complaints::Complaints;
use crate::verification::Voter;

/// This many hosts, each trusted or of another volunteer, must agree before a job is given up.
pub(crate) const WITNESSES: usize = 3;
/// With no other blocks left on which to show that they work, this many must.
const UNPROVEN_WITNESSES: usize = 6;
/// Blocks that have failed twice are tried again in this many pieces.
const PIECES: u64 = 8;
/// Beyond this many suspects, the blocks of a failed launch are leased like any others.
const MAX_SUSPECTS: usize = 16;

/// Why a round cannot be finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The block at this position fails on hosts that are otherwise sound.
    Block(u64),
    /// Every device fails, and one did on these blocks.
    Everywhere(BlockRange),
    /// An owner's kernel does not build.
    Build,
    /// Under `quorum`, the results for the block at this position have no majority.
    Disagreement(u64),
}

/// A lease that a device has given up.
pub(crate) struct Failed {
    pub device: DeviceId,
    pub voter: Voter,
    /// The blocks of the launch, unless it failed before any.
    pub launch: Option<BlockRange>,
    /// It has reported nothing since its last failure.
    pub is_repeat: bool,
    /// Any such failures were on these same blocks.
    pub was_sound: bool,
}

struct Suspect {
    range: BlockRange,
    has_failed_twice: bool,
    /// Hosts that were sound until they failed on it, and those that have been sound since.
    accusers: BTreeSet<Voter>,
    witnesses: BTreeSet<Voter>,
}

#[derive(Default)]
pub(crate) struct Faults {
    suspects: Vec<Suspect>,
    /// Devices whose latest news was a failure.
    failing: BTreeSet<DeviceId>,
    /// Since a block was last stored: devices that have failed again, and hosts whose launches have.
    hopeless: BTreeSet<DeviceId>,
    crashed: BTreeSet<Voter>,
    pub complaints: Complaints,
    pub verdict: Option<Fault>,
}

impl Faults {
    /// `online` devices are there to try.
    pub fn on_failure(&mut self, failed: Failed, free: &RangeSet, online: u64) {
        let Failed { device, voter, launch, is_repeat, was_sound } = failed;
        self.failing.insert(device);
        self.hopeless.extend(is_repeat.then_some(device));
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
        self.judge(self.set_aside(free).len() == free.len());
        if self.hopeless.len() as u64 >= online && self.crashed.len() >= WITNESSES {
            self.verdict.get_or_insert(Fault::Everywhere(range));
        }
    }

    /// A host that failed on `range` has computed other blocks.
    pub fn confirm(&mut self, range: BlockRange, host: Voter) {
        if let Some(suspect) = self.suspect_in(range) {
            suspect.witnesses.insert(host);
            self.judge(false);
        }
    }

    /// A device works again, or has gone.
    pub fn on_recovery(&mut self, device: DeviceId) {
        self.failing.remove(&device);
        self.hopeless.remove(&device);
    }

    pub fn on_stored(&mut self, range: BlockRange, stored: &RangeSet) {
        self.complaints.on_stored(range);
        self.hopeless.clear();
        self.crashed.clear();
        self.suspects.retain(|suspect| !stored.covers(suspect.range));
    }

    /// How many devices besides this one cannot run the round at present.
    pub fn others_failing(&self, device: DeviceId) -> u64 {
        self.failing.len() as u64 - u64::from(self.failing.contains(&device))
    }

    /// The free blocks that are under suspicion.
    pub fn set_aside(&self, free: &RangeSet) -> RangeSet {
        self.suspects.iter().flat_map(|suspect| free.within(suspect.range)).collect()
    }

    /// Suspect blocks to try next. Given a `host`, only where its trying would tell something new.
    pub fn to_try(&self, free: &RangeSet, host: Option<Voter>) -> Option<BlockRange> {
        self.suspects.iter().find_map(|Suspect { range, has_failed_twice, accusers, .. }| {
            let has_said_it = |host| accusers.contains(&host) || accusers.len() >= WITNESSES;
            let is_old_news = range.len() == 1 && host.is_some_and(has_said_it);
            let first = free.within(*range).next().filter(|_| !is_old_news)?;
            let size = range.len().div_ceil(if *has_failed_twice { PIECES } else { 1 });
            Some(BlockRange::new(first.start, first.start + first.len().min(size)))
        })
    }

    fn suspect_in(&mut self, range: BlockRange) -> Option<&mut Suspect> {
        self.suspects.iter_mut().find(|suspect| suspect.range.overlaps(range))
    }

    fn judge(&mut self, is_all_that_is_left: bool) {
        let guilty = self.suspects.iter().find(|Suspect { range, accusers, witnesses, .. }| {
            let is_outvoted = is_all_that_is_left && accusers.len() >= UNPROVEN_WITNESSES;
            range.len() == 1 && (witnesses.len() >= WITNESSES || is_outvoted)
        });
        self.verdict = self.verdict.or(guilty.map(|suspect| Fault::Block(suspect.range.start)));
    }
}
