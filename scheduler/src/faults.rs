//! Tells blocks that fail on every host from hosts that fail on every block.
//!
//! The blocks of a failed launch are set aside for devices that are known to work, and narrowed
//! down as they fail again. A host's word against them counts once it has computed other blocks.

use std::collections::BTreeSet;

use idlegrid_common::{BlockRange, DeviceId, HostId, RangeSet};

/// This many hosts must agree before a job is given up.
pub const WITNESSES: usize = 3;
/// Blocks that have failed twice are tried again in this many pieces.
const PIECES: u64 = 8;
/// Beyond this many suspects, the blocks of a failed launch are leased like any others.
const MAX_SUSPECTS: usize = 16;

/// Why a round cannot be finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The block at this position fails on hosts that compute others.
    Block(u64),
    /// Every device fails, and one did on these blocks.
    Everywhere(BlockRange),
}

struct Suspect {
    range: BlockRange,
    has_failed_twice: bool,
    /// Hosts that have failed on it, and those of them whose word counts.
    accusers: BTreeSet<HostId>,
    witnesses: BTreeSet<HostId>,
}

#[derive(Default)]
pub(crate) struct Faults {
    suspects: Vec<Suspect>,
    /// Devices whose launches keep failing, since a block was last stored.
    failing: BTreeSet<DeviceId>,
    pub verdict: Option<Fault>,
}

impl Faults {
    /// A launch of `range` has failed on `host`.
    pub fn accuse(&mut self, range: BlockRange, host: HostId) {
        if let Some(suspect) = self.suspect_in(range) {
            let BlockRange { start, end } = suspect.range;
            suspect.range = BlockRange::new(start.max(range.start), end.min(range.end));
            suspect.has_failed_twice = true;
            suspect.accusers.insert(host);
            self.judge();
        } else if self.suspects.len() < MAX_SUSPECTS {
            let (accusers, witnesses) = ([host].into(), BTreeSet::new());
            self.suspects.push(Suspect { range, has_failed_twice: false, accusers, witnesses });
        }
    }

    /// The host that failed on `range` is otherwise sound.
    pub fn confirm(&mut self, range: BlockRange, host: HostId) {
        if let Some(suspect) = self.suspect_in(range) {
            suspect.witnesses.insert(host);
            self.judge();
        }
    }

    /// A device has failed more than once in a row, while `online` are there to try.
    pub fn keep_failing(&mut self, device: DeviceId, range: BlockRange, online: u64) {
        self.failing.insert(device);
        if self.failing.len() as u64 >= online {
            let hosts: BTreeSet<_> = self.failing.iter().map(|device| device.host).collect();
            self.verdict =
                self.verdict.or((hosts.len() >= WITNESSES).then_some(Fault::Everywhere(range)));
        }
    }

    pub fn on_leave(&mut self, device: DeviceId) {
        self.failing.remove(&device);
    }

    pub fn on_stored(&mut self, stored: &RangeSet) {
        self.failing.clear();
        self.suspects.retain(|suspect| !stored.covers(suspect.range));
    }

    /// The free blocks that are under suspicion.
    pub fn set_aside(&self, free: &RangeSet) -> RangeSet {
        self.suspects.iter().flat_map(|suspect| free.within(suspect.range)).collect()
    }

    /// Suspect blocks to try next. Given a `host`, only where its trying would tell something new.
    pub fn to_try(&self, free: &RangeSet, host: Option<HostId>) -> Option<BlockRange> {
        self.suspects.iter().find_map(|Suspect { range, has_failed_twice, accusers, .. }| {
            let has_said_it = |host| accusers.contains(&host) || accusers.len() >= WITNESSES;
            let is_old_news = range.len() == 1 && host.is_some_and(has_said_it);
            let first = free.within(*range).next().filter(|_| !is_old_news)?;
            let size = range.len().div_ceil(if *has_failed_twice { PIECES } else { 1 });
            Some(BlockRange::new(first.start, first.start + first.len().min(size)))
        })
    }

    fn suspect_in(&mut self, range: BlockRange) -> Option<&mut Suspect> {
        let overlaps = |other: BlockRange| other.start < range.end && range.start < other.end;
        self.suspects.iter_mut().find(|suspect| overlaps(suspect.range))
    }

    fn judge(&mut self) {
        let is_proven =
            |suspect: &&Suspect| suspect.range.len() == 1 && suspect.witnesses.len() >= WITNESSES;
        let guilty = self.suspects.iter().find(is_proven);
        self.verdict = self.verdict.or(guilty.map(|suspect| Fault::Block(suspect.range.start)));
    }
}
