//! MetisLB.
//!
//! METIS is asked for one bisection at a time. Its own recursion prints to standard output whenever a part
//! comes out empty, as that of a very slow host may.

use std::sync::{Mutex, PoisonError};

use metis::{Graph, Idx, Real};

use super::{Loads, Map, bisect};

/// By how much a part may exceed its share, over all levels.
const IMBALANCE: f64 = 1.1;
/// The weight that the heaviest block gets in the graph.
const TOP_WEIGHT: f64 = 256.0;
/// The bytes of halo that make an edge of weight 1.
const EDGE_UNIT: f64 = 1024.0;

/// METIS keeps its random numbers, and the signal handlers that it displaces, in globals.
static METIS_LOCK: Mutex<()> = Mutex::new(());

pub(super) fn partition(loads: &Loads) -> Map {
    let _guard = METIS_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    let heaviest = loads.work.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let levels = f64::from(loads.hosts.len().next_power_of_two().ilog2().max(1));
    let imbalance = [IMBALANCE.powf(levels.recip()) as Real];
    bisect::recurse(loads, |blocks, speeds| {
        let weight = |&block: &usize| (TOP_WEIGHT * loads.work[block] / heaviest).ceil() as Idx;
        let weights: Vec<_> = blocks.iter().map(weight).collect();
        let mut starts = vec![0];
        let mut others = Vec::new();
        let mut bytes = Vec::new();
        for &block in &blocks {
            for (other, size) in &loads.links[block] {
                let Ok(place) = blocks.binary_search(other) else { continue };
                others.push(place as Idx);
                bytes.push((size / EDGE_UNIT).ceil().max(1.0) as Idx);
            }
            starts.push(others.len() as Idx);
        }
        let share = (speeds[0] / (speeds[0] + speeds[1])).clamp(1e-4, 1.0 - 1e-4) as Real;
        let targets = [share, 1.0 - share];
        let mut sides = vec![0; blocks.len()];
        let cut = Graph::new(1, 2, &starts, &others).ok().and_then(|graph| {
            let graph = graph.set_vwgt(&weights).set_adjwgt(&bytes);
            let graph = graph.set_tpwgts(&targets).set_ubvec(&imbalance);
            with_handlers_kept(|| graph.part_recursive(&mut sides)).ok()
        });
        if cut.is_none() {
            // METIS has run out of memory. Any map gives the right result, only more slowly.
            sides.fill(Idx::from(share < 0.5));
        }
        let on = |side| blocks.iter().zip(&sides).filter(move |(_, its)| **its == side);
        [0, 1].map(|side| on(side).map(|(&block, _)| block).collect())
    })
}

/// Makes a call to METIS and then restores two signal handlers. METIS replaces them while it runs,
/// and puts them back without their flags.
#[cfg(unix)]
fn with_handlers_kept<T>(call: impl FnOnce() -> T) -> T {
    use std::ptr::{null, null_mut};
    let kept = [libc::SIGTERM, libc::SIGABRT].map(|signal| {
        // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills it in.
        unsafe {
            let mut action = std::mem::zeroed();
            libc::sigaction(signal, null(), &raw mut action);
            (signal, action)
        }
    });
    let outcome = call();
    for (signal, action) in kept {
        // SAFETY: the action is the one that was in force a moment ago.
        unsafe { libc::sigaction(signal, &raw const action, null_mut()) };
    }
    outcome
}

#[cfg(not(unix))]
fn with_handlers_kept<T>(call: impl FnOnce() -> T) -> T {
    call()
}
