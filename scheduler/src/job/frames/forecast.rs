//! What the blocks of the coming frames will cost, from the time that those of earlier ones took.

use idlegrid_common::{BlockRange, RangeSet};

use super::Learning;
use super::tree::Tree;
use crate::blocks::Costs;

/// The value that a block of the mean cost has in a cost map.
const MEAN: f64 = 65_536.0;
/// One report changes a cost by at most this factor, since hosts state their own times.
const MAX_STEP: f64 = 16.0;
/// No block's cost is further from the mean than this factor.
const MAX_SPREAD: f64 = 1024.0;
const LEAVES_PER_WORKER: u64 = 8;
/// The most separate ranges in a chunk of leaves.
const MAX_RANGES: usize = 64;

pub(crate) struct Forecast {
    /// The cost of each block of a frame, in blocks of the mean cost.
    costs: Vec<f32>,
    tree: Option<Tree>,
    /// The tiles of the tree's leaves, costliest first.
    queue: Vec<BlockRange>,
    /// The frame that is being handed out, and how many leaves of `queue` it has used up.
    cursor: (u64, usize),
    /// How many blocks have been reported since the last map.
    measured: u64,
}

impl Forecast {
    pub fn new(how: Learning, blocks: u64, first_guess: &Costs) -> Self {
        let cost = |at| first_guess.weigh([BlockRange::new(at, at + 1)]) as f32;
        let tree = if let Learning::Tree(tiles) = how { Some(Tree::new(tiles)) } else { None };
        Self {
            costs: (0..blocks).map(cost).collect(),
            tree,
            queue: Vec::new(),
            cursor: (0, 0),
            measured: 0,
        }
    }

    /// Shares the `work` that some blocks took among them, in proportion to their old costs.
    pub fn measure(&mut self, range: BlockRange, work: f64) {
        let blocks = self.costs.len() as u64;
        let places =
            || (range.start..range.end).take(blocks as usize).map(|at| (at % blocks) as usize);
        let laps = (range.len() as f64 / blocks as f64).max(1.0);
        let expected = laps * places().map(|at| f64::from(self.costs[at])).sum::<f64>();
        let ratio = (work / expected).clamp(1.0 / MAX_STEP, MAX_STEP);
        // With a tree, the measurement counts in full. Without one, a cost moves halfway.
        let factor = if self.tree.is_some() { ratio } else { ratio.midpoint(1.0) };
        for at in places() {
            let cost = f64::from(self.costs[at]) * factor;
            self.costs[at] = cost.clamp(1.0 / MAX_SPREAD, MAX_SPREAD) as f32;
        }
        self.measured += range.len();
    }

    /// A new cost map for a frame, once a frame's worth of blocks has been measured. A new map
    /// costs time for each block and each lease, so a large fleet waits until it has measured a
    /// block for each worker.
    pub fn next_map(&mut self, workers: u64) -> Option<Costs> {
        let blocks = self.costs.len() as u64;
        if self.measured < blocks.max(workers) {
            return None;
        }
        self.measured = 0;
        self.adapt_tree(workers);
        let mean = self.costs.iter().copied().map(f64::from).sum::<f64>() / blocks as f64;
        self.costs.iter_mut().for_each(|cost| *cost /= mean as f32);
        Some(Costs::mapped(self.costs.iter().map(|&cost| (f64::from(cost) * MEAN) as u32)))
    }

    /// Gives each leaf its measured work, balances the tree, and spreads each leaf's cost evenly.
    fn adapt_tree(&mut self, workers: u64) {
        let Some(tree) = &mut self.tree else { return };
        let tiles = tree.tiles() as usize;
        let costs = &mut self.costs;
        let span = |leaf: BlockRange| leaf.start as usize..leaf.end as usize;
        tree.grow_to(LEAVES_PER_WORKER * workers);
        tree.weigh(|leaf| {
            let own = costs.chunks_exact(tiles).flat_map(|pass| &pass[span(leaf)]);
            (own.copied().map(f64::from).sum::<f64>() * MEAN) as u64
        });
        tree.balance();
        let leaves = tree.costliest_first();
        let passes = (costs.len() / tiles) as f64;
        for &(leaf, cost) in &leaves {
            let each = (cost.max(1) as f64 / MEAN / passes / leaf.len() as f64) as f32;
            costs.chunks_exact_mut(tiles).for_each(|pass| pass[span(leaf)].fill(each));
        }
        self.queue = leaves.into_iter().map(|(leaf, _)| leaf).collect();
        self.cursor.1 = 0;
    }

    /// If there is a tree, a chunk of the earliest frames' `free` leaves, costliest first. It has
    /// as many as fit into `size`, and at least one.
    pub fn leaves(&mut self, free: &RangeSet, costs: &Costs, size: u64, workers: u64) -> RangeSet {
        let mut chunk = RangeSet::default();
        let mut weight = 0.0;
        let Some(tiles) = self.tree.as_ref().map(Tree::tiles) else { return chunk };
        if self.queue.is_empty() {
            self.adapt_tree(workers);
        }
        let blocks = self.costs.len() as u64;
        let first = free.iter().next().map_or(0, |range| range.start / blocks);
        if self.cursor.0 != first {
            self.cursor = (first, 0);
        }
        while self.cursor.0 * blocks < costs.blocks() {
            let frame = self.cursor.0;
            let leaf = self.queue[self.cursor.1];
            let passes = (frame * blocks..(frame + 1) * blocks).step_by(tiles as usize);
            let in_pass = |at| free.within(BlockRange::new(at + leaf.start, at + leaf.end));
            let own: Vec<_> = passes.flat_map(in_pass).take(MAX_RANGES).collect();
            weight += costs.weigh(own.iter().copied());
            let is_full = weight > size as f64 || chunk.iter().count() + own.len() > MAX_RANGES;
            if is_full && !chunk.is_empty() {
                break;
            }
            chunk.extend(own.iter().copied());
            if is_full || own.len() == MAX_RANGES {
                // Some of this leaf may be left.
                break;
            }
            self.cursor = match self.cursor.1 + 1 {
                next if next < self.queue.len() => (frame, next),
                // Blocks of this frame that have been given back since go first.
                _ if chunk.is_empty() => return chunk,
                _ => (frame + 1, 0),
            };
        }
        chunk
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cost_moves_halfway_to_its_share_of_the_work_and_an_exact_prediction_changes_nothing() {
        // In blocks of the mean cost, which is 2, these are 0.5 and 1.5, and work of 6 is 3.
        let mut forecast = Forecast::new(Learning::Map, 2, &Costs::mapped([1, 3]));
        forecast.measure(BlockRange::new(2, 4), 2.0);
        assert_eq!(forecast.costs, [0.5, 1.5]);
        forecast.measure(BlockRange::new(4, 6), 3.0);
        assert_eq!(forecast.costs, [1.25 / 2.0, 3.75 / 2.0]);
    }
}
