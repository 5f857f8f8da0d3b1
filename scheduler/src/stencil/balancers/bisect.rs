//! Recursive bisection: the hosts are halved, and the blocks are shared between the halves by speed.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use super::{Loads, Map};
use crate::stats::least;

type Halves = [Vec<usize>; 2];

/// Bisects until each part has one host. `split` is given at least two blocks, sorted, and the
/// speeds of both sides.
pub(super) fn recurse(loads: &Loads, mut split: impl FnMut(Vec<usize>, [f64; 2]) -> Halves) -> Map {
    let mut map = vec![0; loads.work.len()];
    let mut left = vec![(0..loads.hosts.len(), Vec::from_iter(0..map.len()))];
    while let Some((hosts, mut blocks)) = left.pop() {
        if hosts.len() == 1 || blocks.len() <= 1 {
            let fastest = least(hosts, |&host| -loads.hosts[host].speed).unwrap_or_default();
            blocks.into_iter().for_each(|block| map[block] = fastest);
            continue;
        }
        let middle = hosts.start + hosts.len() / 2;
        let sides = [hosts.start..middle, middle..hosts.end];
        let speed = |side: Range<usize>| loads.hosts[side].iter().map(|host| host.speed).sum();
        blocks.sort_unstable();
        let halves = split(blocks, sides.clone().map(speed));
        left.extend(sides.into_iter().zip(halves));
    }
    map
}

/// RecBisectBfLB: the sides grow from the two heaviest blocks.
pub(super) fn breadth_first(loads: &Loads) -> Map {
    recurse(loads, |mut blocks, speeds| {
        let mut free = BTreeSet::from_iter(blocks.iter().copied());
        blocks.sort_by(|&a, &b| loads.work[b].total_cmp(&loads.work[a]));
        let mut queues = [0, 1].map(|side| VecDeque::from([blocks[side]]));
        let mut halves = Halves::default();
        let mut work = [0.0; 2];
        loop {
            let side = usize::from(work[1] / speeds[1] < work[0] / speeds[0]);
            let queued = std::iter::from_fn(|| queues[side].pop_front()).find(|at| free.remove(at));
            let Some(block) = queued.or_else(|| free.pop_first()) else { return halves };
            queues[side].extend(loads.links[block].iter().map(|&(other, _)| other));
            halves[side].push(block);
            work[side] += loads.work[block];
        }
    })
}

/// For a tiling with `across` blocks in a row: each cut goes straight across the longer side. That
/// leaves short borders, which move only a little when the loads change.
pub(crate) fn straight(loads: &Loads, across: usize) -> Map {
    recurse(loads, |mut blocks, speeds| {
        let place = |block: usize| [block % across, block / across];
        let extent = |axis: usize| {
            let along = || blocks.iter().map(|&block| place(block)[axis]);
            along().max().unwrap_or(0) - along().min().unwrap_or(0)
        };
        if extent(0) > extent(1) {
            blocks.sort_by_key(|&block| place(block));
        }
        let whole: f64 = blocks.iter().map(|&block| loads.work[block]).sum();
        let mut room = whole * speeds[0] / (speeds[0] + speeds[1]);
        let fits = |&&block: &&usize| {
            room -= loads.work[block];
            room > -loads.work[block] / 2.0
        };
        let rest = blocks.split_off(blocks.iter().take_while(fits).count());
        [blocks, rest]
    })
}
