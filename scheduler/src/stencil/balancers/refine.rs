//! RefineLB and RefineCommLB: they move blocks off the most loaded host until it is near the mean
//! load, the *level*.

use std::collections::BTreeSet;

use super::{Halos, Loads, Map};
use crate::stats::least;

/// How far over the level a host may be, without and with halos.
const TOLERANCES: [f64; 2] = [1.05, 1.003];
/// When no move is left, the tolerance grows by this much. Once it is over 2, it grows by this
/// share.
const RELAXATION: f64 = 0.01;

struct Move {
    block: usize,
    receiver: usize,
    /// The donor's time and the receiver's time after the move.
    times: (f64, f64),
}

struct Refiner<'a> {
    loads: &'a Loads,
    halos: Halos,
    map: Map,
    times: Vec<f64>,
    blocks_of: Vec<BTreeSet<usize>>,
}

pub(super) fn refine(loads: &Loads, map: Map, halos: Halos) -> Map {
    let mut blocks_of = vec![BTreeSet::new(); loads.hosts.len()];
    for (block, &host) in map.iter().enumerate() {
        blocks_of[host].insert(block);
    }
    let mut state = Refiner { loads, halos, times: loads.times(&map, halos), map, blocks_of };
    let mut tolerance = TOLERANCES[usize::from(halos == Halos::Counted)];
    let speeds = || loads.hosts.iter().map(|host| host.speed);
    while let Some(donor) = least(0..loads.hosts.len(), |&host| -state.times[host]) {
        let load: f64 = speeds().zip(&state.times).map(|(speed, time)| speed * time).sum();
        let level = load / speeds().sum::<f64>();
        if state.times[donor] <= tolerance * level || !level.is_normal() {
            break;
        }
        let Some(Move { block, receiver, times }) = state.best_move(donor, level, tolerance) else {
            tolerance += RELAXATION * if tolerance > 2.0 { tolerance } else { 1.0 };
            continue;
        };
        state.blocks_of[donor].remove(&block);
        state.blocks_of[receiver].insert(block);
        state.map[block] = receiver;
        (state.times[donor], state.times[receiver]) = times;
    }
    state.map
}

impl Refiner<'_> {
    /// What a block adds to a host's time. The halos that it exchanges with that host's other
    /// blocks no longer count.
    fn adds(&self, block: usize, host: usize) -> f64 {
        let bytes =
            |is_own| self.loads.bytes(block, self.halos, |at| (self.map[at] == host) == is_own);
        let is_alone = self.blocks_of[host].len() == usize::from(self.map[block] == host);
        let background = if is_alone { self.loads.hosts[host].background } else { 0.0 };
        background + self.loads.cost(block, host, bytes(false) - bytes(true))
    }

    fn best_move(&self, donor: usize, level: f64, tolerance: f64) -> Option<Move> {
        let receivers: Vec<_> =
            (0..self.times.len()).filter(|&host| self.times[host] < level).collect();
        let mut best: Option<Move> = None;
        for &block in &self.blocks_of[donor] {
            let left = self.times[donor] - self.adds(block, donor);
            if left >= self.times[donor] || best.as_ref().is_some_and(|best| left > best.times.0) {
                continue;
            }
            let each =
                receivers.iter().map(|&host| (host, self.times[host] + self.adds(block, host)));
            if let Some((receiver, time)) = least(each, |(_, time)| *time)
                && time <= tolerance * level
                && best.as_ref().is_none_or(|best| (left, time) < best.times)
            {
                best = Some(Move { block, receiver, times: (left, time) });
            }
        }
        best
    }
}
