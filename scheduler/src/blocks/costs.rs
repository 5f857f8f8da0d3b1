//! What a job's blocks are expected to cost, counted in blocks of the mean cost.

use std::sync::Arc;

use idlegrid_common::{BlockRange, RangeSet};

/// A job's blocks, with its cost map if it has one.
#[derive(Clone, Debug)]
pub struct Costs {
    blocks: u64,
    /// The cost of all blocks before each position. Without a map each costs 1. A map that is
    /// shorter than the loop is repeated.
    sums: Option<Arc<[u64]>>,
}

impl Costs {
    /// Blocks that are taken to cost the same.
    pub fn even(blocks: u64) -> Self {
        Self { blocks, sums: None }
    }

    /// Blocks with these costs, in any unit, by position. A cost of 0 counts as 1.
    pub fn mapped(costs: impl IntoIterator<Item = u32>) -> Self {
        let mut sums = vec![0];
        for cost in costs {
            sums.push(sums[sums.len() - 1] + u64::from(cost.max(1)));
        }
        Self { blocks: sums.len() as u64 - 1, sums: Some(sums.into()) }
    }

    /// A loop of `blocks` blocks, over which these costs repeat.
    pub fn repeated_over(self, blocks: u64) -> Self {
        Self { blocks, ..self }
    }

    /// How many blocks there are.
    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.sums.is_some()
    }

    /// If there is a map: its prefix sums, how many blocks it covers, and their total cost.
    fn map(&self) -> Option<(&[u64], u64, u64)> {
        let sums = self.sums.as_deref().filter(|sums| sums.len() > 1)?;
        Some((sums, sums.len() as u64 - 1, sums[sums.len() - 1]))
    }

    fn before(&self, position: u64) -> u64 {
        let position = position.min(self.blocks);
        let Some((sums, period, whole)) = self.map() else { return position };
        position / period * whole + sums[(position % period) as usize]
    }

    /// The cost of `range` in the map's own unit.
    fn raw(&self, range: BlockRange) -> u64 {
        self.before(range.end).saturating_sub(self.before(range.start))
    }

    fn total(&self) -> u128 {
        self.before(self.blocks).max(1).into()
    }

    fn mean(&self) -> f64 {
        self.before(self.blocks) as f64 / self.blocks as f64
    }

    /// The first position before which the blocks cost at least `raw`, or else the end of the loop.
    fn reaching(&self, raw: u128) -> u64 {
        let first = |(sums, period, whole): (&[u64], u64, u64)| {
            let laps = raw / u128::from(whole);
            let rest = (raw % u128::from(whole)) as u64;
            laps * u128::from(period) + sums.partition_point(|&sum| sum < rest) as u128
        };
        self.map().map_or(raw, first).min(self.blocks.into()) as u64
    }

    pub(crate) fn weigh(&self, ranges: impl IntoIterator<Item = BlockRange>) -> f64 {
        ranges.into_iter().map(|range| self.raw(range)).sum::<u64>() as f64 / self.mean()
    }

    /// The shortest prefix of `set` that weighs at least `size`, within its first `ranges` ranges.
    pub(crate) fn front(&self, set: &RangeSet, size: u64, ranges: usize) -> RangeSet {
        let mut wanted = (u128::from(size) * self.total()).div_ceil(self.blocks.into());
        let pieces = set.iter().take(ranges).map_while(|range| {
            let end = self.reaching(u128::from(self.before(range.start)) + wanted);
            let piece = BlockRange::new(range.start, end.min(range.end));
            wanted = wanted.saturating_sub(self.raw(piece).into());
            (!piece.is_empty()).then_some(piece)
        });
        pieces.collect()
    }

    /// The longest suffix of `set` that weighs at most `size`.
    pub(crate) fn back(&self, set: &RangeSet, size: f64) -> RangeSet {
        let mut allowed = (size * self.mean()) as u64;
        let mut taken = RangeSet::default();
        for range in set.iter().rev() {
            let start = self.reaching(self.before(range.end).saturating_sub(allowed).into());
            taken.insert(BlockRange::new(start.max(range.start), range.end));
            let Some(rest) = allowed.checked_sub(self.raw(range)) else { break };
            allowed = rest;
        }
        taken
    }

    /// The first cut after `start`, among those that make `parts` parts of equal cost.
    pub(crate) fn next_cut(&self, parts: u64, start: u64) -> u64 {
        let cut = u128::from(parts) * u128::from(self.before(start)) / self.total() + 1;
        self.reaching((cut * self.total()).div_ceil(parts.into()))
    }
}

/// A set of blocks that keeps track of their total cost.
pub(crate) struct WeightedSet {
    costs: Costs,
    blocks: RangeSet,
    raw: u64,
}

impl WeightedSet {
    pub fn new(costs: &Costs) -> Self {
        Self { costs: costs.clone(), blocks: RangeSet::default(), raw: 0 }
    }

    /// Weighs its blocks by another map.
    pub fn recount(&mut self, costs: &Costs) {
        self.raw = self.blocks.iter().map(|range| costs.raw(range)).sum();
        self.costs = costs.clone();
    }

    pub fn insert(&mut self, range: BlockRange) {
        self.raw += self.costs.raw(range) - self.raw_within(range);
        self.blocks.insert(range);
    }

    pub fn remove(&mut self, range: BlockRange) {
        self.raw -= self.raw_within(range);
        self.blocks.remove(range);
    }

    /// How many blocks of the mean cost it amounts to, rounded up.
    pub fn size(&self) -> u64 {
        (u128::from(self.raw) * u128::from(self.costs.blocks)).div_ceil(self.costs.total()) as u64
    }

    fn raw_within(&self, range: BlockRange) -> u64 {
        self.blocks.within(range).map(|part| self.costs.raw(part)).sum()
    }
}

impl std::ops::Deref for WeightedSet {
    type Target = RangeSet;

    fn deref(&self) -> &RangeSet {
        &self.blocks
    }
}

#[cfg(test)]
mod tests {
    use idlegrid_common::SplitMix64;

    use super::*;

    const EXAMPLE: [u32; 10] = [1, 1, 1, 1, 4, 6, 5, 1, 1, 3];

    fn cuts(costs: &Costs, parts: u64) -> Vec<u64> {
        let next = |&cut: &u64| (cut < costs.blocks).then(|| costs.next_cut(parts, cut));
        std::iter::successors(Some(0), next).collect()
    }

    #[test]
    fn equal_cost_parts_tile_the_loop_and_exceed_their_share_by_one_block_at_most() {
        assert_eq!(cuts(&Costs::mapped(EXAMPLE), 3), [0, 5, 7, 10]);
        let mut random = SplitMix64::new(1);
        for parts in 1..40 {
            let map: Vec<u32> = (0..30).map(|_| 1 << (random.next_u64() % 8)).collect();
            let costs = Costs::mapped(map.clone());
            let most = costs.total() as u64 / parts + u64::from(*map.iter().max().unwrap());
            let cuts = cuts(&costs, parts);
            assert!(cuts.len() as u64 <= parts + 1 && cuts.is_sorted_by(|a, b| a < b));
            assert!(cuts.windows(2).all(|cut| costs.raw(BlockRange::new(cut[0], cut[1])) <= most));
        }
    }

    #[test]
    fn a_repeated_map_is_the_same_as_one_that_is_written_out() {
        let short = Costs::mapped(EXAMPLE).repeated_over(30);
        let long = Costs::mapped(EXAMPLE.repeat(3));
        assert!((0..33).all(|at| short.before(at) == long.before(at)));
        assert!((0..80).all(|raw| short.reaching(raw) == long.reaching(raw)));
    }

    #[test]
    fn sizes_count_blocks_of_the_mean_cost() {
        let costs = Costs::mapped(EXAMPLE);
        let set = |ranges: &[(u64, u64)]| -> RangeSet {
            ranges.iter().map(|&(start, end)| BlockRange::new(start, end)).collect()
        };
        let mut free = WeightedSet::new(&costs);
        free.insert(BlockRange::new(0, 10));
        free.remove(BlockRange::new(2, 5));
        // The mean is 2.4, and 18 of 24 are left.
        assert_eq!(free.size(), 8);
        assert_eq!(costs.front(&free, 4, 1), set(&[(0, 2)]));
        assert_eq!(costs.front(&free, 4, 8), set(&[(0, 2), (5, 7)]));
        assert_eq!(costs.back(&free, 4.0), set(&[(7, 10)]));
        assert_eq!(costs.back(&free, 7.2), set(&[(1, 2), (5, 10)]));
    }
}
