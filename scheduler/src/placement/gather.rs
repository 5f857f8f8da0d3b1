//! For tasks that share slices, as a matrix product's tiles do: which loose ones a device takes on next.
//!
//! It fetches the slices that open up the most tasks. Its part of a product so grows as a square, whose area
//! is work and whose sides are traffic.

use std::collections::HashMap;

use idlegrid_common::{BlockRange, RangeSet, SliceId, SplitMix64};

use super::{Taker, Tasks};

/// The loose blocks that need no more than the next few slices.
pub(super) fn next(tasks: &Tasks, loose: &RangeSet, mut taker: Taker) -> Vec<BlockRange> {
    let spans = loose.iter().flat_map(|range| tasks.at(range.start)..=tasks.at(range.end - 1));
    let mut open: Vec<_> = spans.map(|task| (task, taker.lacks(tasks, task).count())).collect();
    open.dedup();
    let fewest = open.iter().map(|&(_, lacking)| lacking).min();
    open.retain(|&(_, lacking)| Some(lacking) == fewest);

    let mut opens_up = HashMap::<SliceId, u64>::new();
    for slice in open.iter().flat_map(|&(task, _)| taker.lacks(tasks, task)) {
        *opens_up.entry(slice).or_default() += 1;
    }
    // Ties fall differently for each device, so that they start far apart.
    let lot = |task: usize| SplitMix64::new(taker.id.host.0 << 32 ^ task as u64).next_u64();
    let worth =
        |&task: &usize| (taker.lacks(tasks, task).map(|it| opens_up[&it]).sum::<u64>(), lot(task));
    let best = open.iter().map(|&(task, _)| task).max_by_key(worth);
    best.into_iter().for_each(|task| _ = taker.fetch(tasks, task));
    open.retain(|&(task, _)| taker.lacks(tasks, task).next().is_none());
    open.into_iter().flat_map(|(task, _)| loose.within(tasks.ranges[task])).collect()
}
