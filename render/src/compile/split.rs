//! Divides items among the children of an eight-wide node, for both the BVH and the light tree.
//!
//! Ready-made builders do not price a leaf by the packet, nor promise the depth that the kernel's
//! fixed stack needs.

use idlegrid_kernels::pathtrace::LANES;

const BINS: usize = 16;

/// An item of a tree. It has `KEYS` keys, along any of which a group may be split.
pub trait Item<const KEYS: usize> {
    type Summary: Summary;

    fn summary(&self) -> Self::Summary;
    fn keys(&self) -> [f32; KEYS];
}

/// The combined bounds and weight of a group of items.
pub trait Summary: Copy {
    const EMPTY: Self;

    fn merge(self, other: Self) -> Self;
    /// What it costs to keep these items together; a split minimises the sum over both sides.
    fn cost(&self) -> f32;
    /// Of a node's children, the one with the highest priority is split next. `None` for a leaf.
    fn split_priority(&self) -> Option<f32>;
}

/// Partitions `items` into at most eight runs, one for each child. If there are at most `8^levels`
/// items, each run fits a subtree of `levels - 1` levels.
pub fn children<T: Item<K>, const K: usize>(
    items: &mut [T],
    levels: u32,
) -> Vec<(&mut [T], T::Summary)> {
    // Median splits guarantee the depth limit where the cost heuristic makes no headway.
    let must_halve = items.len() as u64 > (LANES as u64).pow(levels.saturating_sub(1));
    let summary = summarise(items);
    let mut runs = vec![(items, summary)];
    while runs.len() < LANES {
        let split_priority = |(run, summary): &(&mut [T], T::Summary)| {
            summary
                .split_priority()
                .map(|split_priority| if must_halve { run.len() as f32 } else { split_priority })
        };
        let candidates =
            runs.iter().enumerate().filter_map(|(index, run)| Some((index, split_priority(run)?)));
        let Some((index, _)) = candidates.max_by(|a, b| a.1.total_cmp(&b.1)) else { break };
        let (run, _) = runs.swap_remove(index);
        let (at, summaries) = if must_halve { halve(run) } else { cut(run) };
        let (left, right) = run.split_at_mut(at);
        runs.extend([left, right].into_iter().zip(summaries));
    }
    runs
}

/// Partitions two items or more into two runs. Returns the length of the first, and the summaries of both.
pub fn cut<T: Item<K>, const K: usize>(items: &mut [T]) -> (usize, [T::Summary; 2]) {
    cheapest_cut(items).unwrap_or_else(|| halve(items))
}

pub fn summarise<T: Item<K>, const K: usize>(items: &[T]) -> T::Summary {
    items.iter().fold(T::Summary::EMPTY, |summary, item| summary.merge(item.summary()))
}

/// The least value of each key, and the width of its range.
fn key_ranges<T: Item<K>, const K: usize>(items: &[T]) -> ([f32; K], [f32; K]) {
    let mut low = [f32::INFINITY; K];
    let mut high = [f32::NEG_INFINITY; K];
    for keys in items.iter().map(Item::keys) {
        for k in 0..K {
            low[k] = if keys[k] < low[k] { keys[k] } else { low[k] };
            high[k] = if keys[k] > high[k] { keys[k] } else { high[k] };
        }
    }
    (low, std::array::from_fn(|k| high[k] - low[k]))
}

/// Cuts at the median of the widest of the first three keys, which are the position.
fn halve<T: Item<K>, const K: usize>(items: &mut [T]) -> (usize, [T::Summary; 2]) {
    let (_, widths) = key_ranges(items);
    let key = (0..3).max_by(|&a, &b| widths[a].total_cmp(&widths[b])).unwrap_or(0);
    let at = items.len() / 2;
    items.select_nth_unstable_by(at, |a, b| a.keys()[key].total_cmp(&b.keys()[key]));
    (at, [summarise(&items[..at]), summarise(&items[at..])])
}

/// Binned splitting: partitions the items at the cheapest boundary between bins, over all keys.
/// Returns the size of the first part and both parts' summaries, or `None` if all keys are equal.
fn cheapest_cut<T: Item<K>, const K: usize>(items: &mut [T]) -> Option<(usize, [T::Summary; 2])> {
    let (low, widths) = key_ranges(items);
    let scales = widths.map(|width| if width > 0.0 { BINS as f32 / width } else { 0.0 });
    let bin_of = |keys: &[f32; K], k: usize| {
        (((keys[k] - low[k]) * scales[k]) as u32 as usize).min(BINS - 1)
    };
    let mut bins = [[T::Summary::EMPTY; BINS]; K];
    let mut filled = [0u32; K];
    for item in items.iter() {
        let keys = item.keys();
        let summary = item.summary();
        for k in 0..K {
            let bin = bin_of(&keys, k);
            bins[k][bin] = bins[k][bin].merge(summary);
            filled[k] |= 1 << bin;
        }
    }

    let mut best: Option<(f32, usize, usize, [T::Summary; 2])> = None;
    for (k, bins) in bins.iter().enumerate() {
        let mut from = *bins;
        (0..BINS - 1).rev().for_each(|bin| from[bin] = from[bin].merge(from[bin + 1]));
        let mut below = T::Summary::EMPTY;
        for bin in (0..BINS - 1).filter(|bin| filled[k] >> bin & 1 == 1 && filled[k] >> bin > 1) {
            below = below.merge(bins[bin]);
            let cost = below.cost() + from[bin + 1].cost();
            if best.is_none_or(|(least, ..)| cost < least) {
                best = Some((cost, k, bin, [below, from[bin + 1]]));
            }
        }
    }

    let (_, k, last_left, summaries) = best?;
    let mut at = 0;
    for index in 0..items.len() {
        if bin_of(&items[index].keys(), k) <= last_left {
            items.swap(at, index);
            at += 1;
        }
    }
    Some((at, summaries))
}
