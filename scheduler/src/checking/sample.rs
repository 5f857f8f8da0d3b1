//! Which of a host's blocks are checked.
//!
//! Each block has a secret lot, and the sample is those with the lowest. It is drawn after the results
//! are in, so nothing that a host is sent depends on it. It grows with the job, slowly at first,
//! because a block that is drawn early may be displaced by a later one with a lower lot.

use std::collections::{BTreeMap, BTreeSet};

use idlegrid_common::{Digest, HostId, RangeSet, RoundId, SplitMix64};

use super::{Party, Standing};

/// These catch a host that spoils a tenth of its blocks 9,994 times in 10,000.
const PROVEN_QUOTA: u64 = 70;
const NEW_QUOTA: u64 = 4 * PROVEN_QUOTA;
/// At most one block in this many is drawn, apart from each host's first.
pub(super) const BLOCKS_PER_CHECK: u64 = 5;
/// Quotas are planned to fill this much of that, which leaves room for displaced blocks.
pub(super) const PLANNED_SHARE: f64 = 0.8;

/// A host that has delivered something in a round.
pub(super) struct Author {
    pub party: Party,
    /// The blocks for which its attempt is the accepted one.
    pub given: RangeSet,
    /// The size of its sample in a large job; 0 if it is not sampled.
    pub quota: u64,
    /// It has been found wrong while the round was open, and all that it gives is checked.
    pub is_on_probation: bool,
    pub convictions: u32,

    /// Who has given an opinion on any of its blocks.
    pub witnesses: BTreeSet<Party>,
    /// The blocks that were left when it came.
    span: u64,
    key: [u64; 2],
    /// The lots and positions of its `quota` lowest blocks, and whether each has been drawn.
    lowest: BTreeMap<(u64, u64), bool>,
    pub drawn: u64,
}

impl Author {
    pub fn new(party: Party, span: u64) -> Self {
        Self {
            party,
            given: RangeSet::default(),
            quota: 0,
            is_on_probation: false,
            convictions: 0,

            witnesses: BTreeSet::new(),
            span,
            key: [0; 2],
            lowest: BTreeMap::new(),
            drawn: 0,
        }
    }

    pub fn start_sampling(&mut self, key: Digest, of: RoundId, host: HostId, standing: Standing) {
        self.quota = if standing.is_proven() { PROVEN_QUOTA } else { NEW_QUOTA };
        let own = key.keyed([of.job.0, of.round.0.into(), host.0]);
        let words = own.0.as_bytes().as_chunks().0;
        self.key = [0, 1].map(|at| u64::from_le_bytes(words[at]));
    }

    pub fn give(&mut self, blocks: &RangeSet) {
        self.given.extend(blocks.iter());
        if self.quota == 0 || self.is_on_probation {
            return;
        }
        let mut highest = self.highest_lot();
        for position in blocks.iter().flat_map(|range| range.start..range.end) {
            let mix = |state, key: &u64| SplitMix64::new(state ^ key).next_u64();
            let lot = self.key.iter().fold(position, mix);
            if lot <= highest {
                self.lowest.insert((lot, position), false);
                if self.lowest.len() as u64 > self.quota {
                    self.lowest.pop_last();
                }
                highest = self.highest_lot();
            }
        }
    }

    fn highest_lot(&self) -> u64 {
        let last = self.lowest.last_key_value().filter(|_| self.lowest.len() as u64 >= self.quota);
        last.map_or(u64::MAX, |(&(lot, _), _)| lot)
    }

    pub fn put_on_probation(&mut self) {
        self.is_on_probation = true;
        self.lowest.clear();
    }

    /// The positions that are newly due, with `left` blocks of the round to come and quotas cut to
    /// `scale`. There are at most `room`, unless it has had none yet.
    pub fn draw(&mut self, left: u64, scale: f64, room: u64) -> Vec<u64> {
        let progress = 1.0 - left.min(self.span) as f64 / self.span.max(1) as f64;
        let target = (self.quota as f64 * scale * progress * progress).ceil().max(1.0);
        let due = self.lowest.iter_mut().take(target as usize).filter(|(_, is_drawn)| !**is_drawn);
        let due = due.take(room.max((self.drawn == 0).into()) as usize);
        let positions: Vec<_> = due
            .map(|(&(_, position), is_drawn)| {
                *is_drawn = true;
                position
            })
            .collect();
        self.drawn += positions.len() as u64;
        positions
    }
}
