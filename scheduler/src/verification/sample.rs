//! Which of a host's blocks are checked.
//!
//! Each block of a volunteer's host has a secret pseudo-random number, its *lot*, and the sample is
//! the blocks with the lowest lots. It is drawn after the results are in, so nothing that a host is
//! sent depends on it. It grows with the job, slowly at first, because a block that is drawn early
//! may be displaced by a later one with a lower lot.
//!
//! A trusted host may be faulty, but does not cheat. A few of its blocks are drawn as they arrive.

use std::collections::{BTreeMap, BTreeSet};

use idlegrid_common::{Digest, HostId, JobId, RangeSet, SplitMix64};

use super::Standing;
use crate::fleet::Voter;

/// Mixed into each host's key. Changing it would draw new samples for jobs that are open during an upgrade.
const SAMPLE_KEY_VERSION: u64 = 0;
/// The smallest samples. A sample of 70 catches a host that spoils a tenth of its blocks 9,994
/// times in 10,000.
const LEAST_IF_PROVEN: u64 = 70;
const LEAST_IF_NEW: u64 = 100;
/// Samples grow to this size, as long as all of them together are at most one block in
/// `BLOCKS_PER_CHECK`.
const USUAL_SAMPLE: u64 = 280;
const BLOCKS_PER_CHECK: u64 = 19;
/// The size of every sample once a cheat has been caught in the job, since cheats seldom come
/// alone.
const LARGEST_SAMPLE: u64 = 4 * USUAL_SAMPLE;
/// One block is drawn from a trusted host's first this many groups, then one from the next twice as
/// many, and so on.
pub(super) const TRUSTED_GAP: u64 = 256;

/// The size of a sample in a job of `blocks` blocks, to which `hosts` volunteers' hosts have
/// delivered.
pub(super) fn sample_size(blocks: u64, hosts: u64, has_cheat: bool) -> u64 {
    if has_cheat {
        LARGEST_SAMPLE
    } else {
        (blocks / BLOCKS_PER_CHECK / hosts.max(1)).min(USUAL_SAMPLE)
    }
}

/// A host that has delivered something for a job.
pub(super) struct Author {
    pub voter: Voter,
    /// The blocks for which its attempt is the accepted one.
    pub given: RangeSet,
    /// The least size of its sample; 0 unless it is a volunteer's host under spot checks.
    pub quota: u64,
    /// It has been found wrong while the job was open, so all that it delivers is checked.
    pub is_on_probation: bool,
    /// How many times it has been outvoted in the job without being blamed.
    pub overrulings: u32,
    /// The voters that have given an opinion on any of its blocks.
    pub witnesses: BTreeSet<Voter>,
    /// How many blocks of the job were left at its first delivery.
    span: u64,
    key: [u64; 2],
    /// The lot and position of each of its blocks with the lowest lots, and whether it has been
    /// drawn.
    lowest: BTreeMap<(u64, u64), bool>,
    /// For a trusted host: how many more of its blocks pass before the next is drawn.
    countdown: Option<u64>,
    /// How many of its blocks have been drawn.
    pub drawn: u64,
}

impl Author {
    pub fn new(voter: Voter, span: u64) -> Self {
        Self {
            voter,
            given: RangeSet::default(),
            quota: 0,
            is_on_probation: false,
            overrulings: 0,
            witnesses: BTreeSet::new(),
            span,
            key: [0; 2],
            lowest: BTreeMap::new(),
            countdown: None,
            drawn: 0,
        }
    }

    pub fn start_sampling(&mut self, key: Digest, job_id: JobId, host: HostId, standing: Standing) {
        self.quota = match standing.volunteer {
            None => 0,
            Some(_) if standing.is_proven() => LEAST_IF_PROVEN,
            Some(_) => LEAST_IF_NEW,
        };
        let own = key.keyed([job_id.0, SAMPLE_KEY_VERSION, host.0]);
        let words = own.0.as_bytes().as_chunks().0;
        self.key = [0, 1].map(|at| u64::from_le_bytes(words[at]));
    }

    /// Adds accepted blocks, and keeps those with the lowest lots for the sample.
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
                if self.lowest.len() as u64 > LARGEST_SAMPLE {
                    self.lowest.pop_last();
                }
                highest = self.highest_lot();
            }
        }
    }

    fn highest_lot(&self) -> u64 {
        let last =
            self.lowest.last_key_value().filter(|_| self.lowest.len() as u64 >= LARGEST_SAMPLE);
        last.map_or(u64::MAX, |(&(lot, _), _)| lot)
    }

    pub fn put_on_probation(&mut self) {
        self.is_on_probation = true;
        self.lowest.clear();
    }

    /// Draws the positions that are newly due for a sample of `size`, when `left` blocks of the job
    /// are still to come.
    pub fn draw(&mut self, left: u64, size: u64) -> Vec<u64> {
        let progress = 1.0 - left.min(self.span) as f64 / self.span.max(1) as f64;
        let target = (size.max(self.quota) as f64 * progress * progress).ceil().max(1.0);
        let due = self.lowest.iter_mut().take(target as usize).filter(|(_, is_drawn)| !**is_drawn);
        let positions: Vec<_> = due
            .map(|(&(_, position), is_drawn)| {
                *is_drawn = true;
                position
            })
            .collect();
        self.drawn += positions.len() as u64;
        positions
    }

    /// Draws one of the blocks that a trusted host has just delivered, if one is due. With
    /// `is_due`, the host's first check comes from these blocks.
    pub fn draw_trusted(
        &mut self,
        blocks: &RangeSet,
        group_size: u64,
        is_due: bool,
    ) -> Option<u64> {
        let mut random = SplitMix64::new(self.key[0] ^ self.drawn);
        let gap = TRUSTED_GAP.saturating_mul(group_size).saturating_mul(1 << self.drawn.min(40));
        let first = if is_due { blocks.len() } else { gap };
        let mut countdown = self.countdown.unwrap_or_else(|| random.next_u64() % first);
        for range in blocks.iter() {
            if countdown < range.len() {
                self.drawn += 1;
                self.countdown = Some(gap.saturating_add(random.next_u64() % gap));
                return Some(range.start + countdown);
            }
            countdown -= range.len();
        }
        self.countdown = Some(countdown);
        None
    }
}
