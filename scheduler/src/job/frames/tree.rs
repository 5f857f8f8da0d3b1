//! The prediction binary tree of Cosenza and others (2008): rectangles of about equal cost.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use idlegrid_common::BlockRange;

/// A path from the root, in binary after a leading 1. The children of `n` are `2n` and `2n + 1`.
type Node = u64;
const ROOT: Node = 1;

/// A node halves its longer side, or its width on a tie, and its first child gets the floor.
/// Tiles are numbered so that each node is a range of them.
pub(super) struct Tree {
    size: [u32; 2],
    leaves: BTreeMap<Node, u64>,
    /// The leaves that have several tiles, by cost.
    divisible: BTreeSet<(u64, Node)>,
    /// The parents of two leaves, by cost.
    twins: BTreeSet<(u64, Node)>,
}

impl Tree {
    /// A tree of one leaf, of `size` tiles across and down. Its cost is its area.
    pub fn new(size: [u32; 2]) -> Self {
        let mut tree = Self {
            size,
            leaves: BTreeMap::new(),
            divisible: BTreeSet::new(),
            twins: BTreeSet::new(),
        };
        tree.insert(ROOT, tree.tiles());
        tree
    }

    pub fn tiles(&self) -> u64 {
        self.tiles_of(ROOT).len()
    }

    fn tiles_of(&self, node: Node) -> BlockRange {
        let mut first = 0;
        let mut size = self.size.map(u64::from);
        for level in (0..node.ilog2()).rev() {
            let side = usize::from(size[1] > size[0]);
            let half = size[side] / 2;
            if node >> level & 1 == 0 {
                size[side] = half;
            } else {
                first += half * size[1 - side];
                size[side] -= half;
            }
        }
        BlockRange::new(first, first + size[0] * size[1])
    }

    fn insert(&mut self, leaf: Node, cost: u64) {
        self.leaves.insert(leaf, cost);
        self.divisible.extend((self.tiles_of(leaf).len() > 1).then_some((cost, leaf)));
        self.twins.extend(self.leaves.get(&(leaf ^ 1)).map(|other| (cost + other, leaf / 2)));
    }

    fn remove(&mut self, leaf: Node) -> u64 {
        let cost = self.leaves.remove(&leaf).unwrap_or(0);
        self.divisible.remove(&(cost, leaf));
        if let Some(other) = self.leaves.get(&(leaf ^ 1)) {
            self.twins.remove(&(cost + other, leaf / 2));
        }
        cost
    }

    fn split(&mut self, leaf: Node) {
        let cost = self.remove(leaf);
        self.insert(2 * leaf, cost / 2);
        self.insert(2 * leaf + 1, cost - cost / 2);
    }

    /// Splits the costliest leaf until there are `leaves` of them, or one for each tile.
    pub fn grow_to(&mut self, leaves: u64) {
        while (self.leaves.len() as u64) < leaves
            && let Some(&(_, leaf)) = self.divisible.last()
        {
            self.split(leaf);
        }
    }

    /// Gives each leaf the cost of its tiles.
    pub fn weigh(&mut self, cost_of: impl Fn(BlockRange) -> u64) {
        self.divisible.clear();
        self.twins.clear();
        for leaf in std::mem::take(&mut self.leaves).into_keys() {
            self.insert(leaf, cost_of(self.tiles_of(leaf)));
        }
    }

    /// Merges the cheapest twins and splits the costliest leaf, while that evens them out.
    pub fn balance(&mut self) {
        while let Some(&(most, leaf)) = self.divisible.last()
            && let Some(&(least, parent)) = self.twins.first()
            && most > least
        {
            let cost = self.remove(2 * parent) + self.remove(2 * parent + 1);
            self.insert(parent, cost);
            self.split(leaf);
        }
    }

    /// Each leaf's tiles and cost.
    pub fn costliest_first(&self) -> Vec<(BlockRange, u64)> {
        let mut leaves: Vec<_> =
            self.leaves.iter().map(|(&leaf, &cost)| (self.tiles_of(leaf), cost)).collect();
        leaves.sort_by_key(|&(tiles, cost)| (Reverse(cost), tiles.start));
        leaves
    }
}

#[cfg(test)]
mod tests {
    use idlegrid_common::{RangeSet, SplitMix64};

    use super::*;

    #[test]
    fn the_cheapest_twins_make_room_for_the_halves_of_the_costliest_leaf() {
        let mut tree = Tree::new([4, 4]);
        tree.grow_to(4);
        tree.weigh(|tiles| [16, 4, 1, 2][tiles.start as usize / 4]);
        tree.balance();
        assert_eq!(tree.leaves, [(0b1_000, 8), (0b1_001, 8), (0b1_01, 4), (0b1_1, 3)].into());
    }

    #[test]
    fn balancing_keeps_the_tiling_the_count_and_the_total_and_never_makes_leaves_less_even() {
        let mut random = SplitMix64::new(1);
        let mut below = |most: u64| random.next_u64() % most;
        for _ in 0..200 {
            let mut tree = Tree::new([0; 2].map(|_| 1 + below(20) as u32));
            let wanted = 1 + below(40);
            tree.grow_to(wanted);
            for _frame in 0..3 {
                let map: Vec<u64> = (0..tree.tiles()).map(|_| 1 << below(12)).collect();
                tree.weigh(|tiles| map[tiles.start as usize..tiles.end as usize].iter().sum());
                let figures = |tree: &Tree| {
                    let costs = || tree.leaves.values().copied();
                    (costs().sum::<u64>(), costs().max(), costs().map(|c| c * c).sum::<u64>())
                };
                let before = figures(&tree);
                tree.balance();
                let after = figures(&tree);
                assert!(after.0 == before.0 && after.1 <= before.1 && after.2 <= before.2);
                let leaves: Vec<_> = tree.costliest_first().iter().map(|leaf| leaf.0).collect();
                assert_eq!(leaves.len() as u64, wanted.min(tree.tiles()));
                assert_eq!(leaves.iter().map(|tiles| tiles.len()).sum::<u64>(), tree.tiles());
                assert_eq!(RangeSet::from(leaves), BlockRange::new(0, tree.tiles()).into());
            }
        }
    }
}
