//! The seed balancers, which move a spawning job's queued items. Hosts are ranked from 0, and a
//! load is a count of items.

use std::collections::{BTreeMap, BTreeSet};

use idlegrid_api::spec::Layout;
use idlegrid_common::SplitMix64;

/// A host sprays once its load is `SPRAY_FACTOR` times the sum of the average load and
/// `SPRAY_SLACK`.
const SPRAY_FACTOR: f64 = 1.2;
const SPRAY_SLACK: f64 = 10.0;

/// A move of items from the back of one queue to the back of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shift {
    pub from: usize,
    pub to: usize,
    pub items: u64,
}

pub(crate) fn neighbours(layout: Layout, rank: usize, hosts: usize) -> BTreeSet<usize> {
    let around = |reach: usize| {
        (1..=reach).flat_map(move |by| [rank + by, rank + hosts - by % hosts]).map(|at| at % hosts)
    };
    let mesh = |digits: u32| {
        let base = (1..).find(|base: &usize| base.pow(digits) >= hosts).unwrap_or(1);
        let along = move |step: usize| {
            let digit = rank / step % base;
            [(digit > 0).then(|| rank - step), (digit + 1 < base).then_some(rank + step)]
        };
        (0..digits).flat_map(move |place| along(base.pow(place))).flatten()
    };
    let mut ranks: BTreeSet<_> = match layout {
        Layout::Ring => around(1).collect(),
        Layout::Dense => around(((hosts as f64).sqrt() / 2.0).ceil() as usize).collect(),
        Layout::Mesh2d => mesh(2).collect(),
        Layout::Mesh3d => mesh(3).collect(),
    };
    ranks.retain(|&other| other != rank && other < hosts);
    ranks
}

/// Each host in turn fills its neighbours, the lightest first, up to their common level.
pub(crate) fn level(layout: Layout, loads: &mut [u64]) -> Vec<Shift> {
    let mut shifts = Vec::new();
    for from in 0..loads.len() {
        let mut near = Vec::from_iter(neighbours(layout, from, loads.len()));
        let all = loads[from] + near.iter().map(|&at| loads[at]).sum::<u64>();
        let level = 1 + all / (1 + near.len() as u64);
        near.sort_by_key(|&at| loads[at]);
        for to in near.into_iter().take(if loads[from] > level + 1 { usize::MAX } else { 0 }) {
            let items = (loads[from] - level).min(level.saturating_sub(loads[to]));
            loads[from] -= items;
            loads[to] += items;
            shifts.extend((items > 0).then_some(Shift { from, to, items }));
        }
    }
    shifts
}

/// Each host that is far above the average load sends its excess to random others.
pub(crate) fn spray(loads: &mut [u64], random: &mut SplitMix64) -> Vec<Shift> {
    let average = loads.iter().sum::<u64>() as f64 / loads.len() as f64;
    let mut shifts = Vec::new();
    for from in 0..loads.len() {
        if (loads[from] as f64) < SPRAY_FACTOR * (average + SPRAY_SLACK) {
            continue;
        }
        let mut counts = BTreeMap::new();
        for _ in 0..(loads[from] as f64 - average) as u64 {
            let other = random.pick(loads.len() - 1);
            *counts.entry(other + usize::from(other >= from)).or_default() += 1;
        }
        for (to, items) in counts {
            loads[from] -= items;
            loads[to] += items;
            shifts.push(Shift { from, to, items });
        }
    }
    shifts
}
