//! Finds the best way to turn a binary tree into an eight-wide one, by dynamic programming (Ylitie, Karras and
//! Laine, 2017).
//!
//! Filling each node greedily from the top leaves the lowest nodes half empty, and a ray then visits more of them.

use idlegrid_kernels::pathtrace::LANES;

use super::split::{self, Item, Summary};

/// A run of items, split in two again and again until each part is a leaf.
pub struct BinaryTree<S> {
    /// The number of its items.
    pub length: usize,
    pub summary: S,
    /// `None` in a leaf.
    halves: Option<Box<[Self; 2]>>,
    /// For 1 to 8 lanes of a wide node: the least cost of the wide nodes that hold this tree, if it may take
    /// that many lanes, and how many of them its first half then takes. With 0, it takes one lane as a whole.
    plans: [(f32, usize); LANES],
}

impl<S: Summary> BinaryTree<S> {
    /// Builds the tree, and puts the items in the order of its leaves. A wide node costs its split priority.
    pub fn new<T: Item<K, Summary = S>, const K: usize>(items: &mut [T], summary: S) -> Self {
        let length = items.len();
        let Some(node_cost) = summary.split_priority() else {
            return Self { length, summary, halves: None, plans: [(0.0, 0); LANES] };
        };
        let (at, [first, second]) = split::cut(items);
        let (left, right) = items.split_at_mut(at);
        let halves = [Self::new(left, first), Self::new(right, second)];
        let whole = (node_cost + best_division(&halves, LANES).0, 0);
        let mut plans = [whole; LANES];
        for lanes in 2..=LANES {
            let divided = best_division(&halves, lanes);
            plans[lanes - 1] = if divided.0 <= whole.0 { divided } else { whole };
        }
        Self { length, summary, halves: Some(Box::new(halves)), plans }
    }

    /// The subtrees that become the children of this tree's wide node, in order.
    pub fn wide_children(&self) -> Vec<&Self> {
        let mut children = Vec::new();
        match &self.halves {
            Some(halves) => divide(halves, LANES, best_division(halves, LANES).1, &mut children),
            None => children.push(self),
        }
        children
    }

    /// The levels of wide nodes that the tree needs.
    pub fn wide_levels(&self) -> u32 {
        let nodes = self.wide_children().into_iter().filter(|child| child.halves.is_some());
        1 + nodes.map(Self::wide_levels).max().unwrap_or(0)
    }
}

/// The least cost of two trees that share some lanes, and how many of those the first takes.
fn best_division<S>([left, right]: &[BinaryTree<S>; 2], lanes: usize) -> (f32, usize) {
    let cost = |first: usize| (left.plans[first - 1].0 + right.plans[lanes - first - 1].0, first);
    (2..lanes).map(cost).fold(cost(1), |best, other| if other.0 < best.0 { other } else { best })
}

fn divide<'a, S>(
    halves: &'a [BinaryTree<S>; 2],
    lanes: usize,
    first: usize,
    children: &mut Vec<&'a BinaryTree<S>>,
) {
    for (half, lanes) in halves.iter().zip([first, lanes - first]) {
        match (&half.halves, half.plans[lanes - 1].1) {
            (Some(quarters), first @ 1..) => divide(quarters, lanes, first, children),
            _ => children.push(half),
        }
    }
}
