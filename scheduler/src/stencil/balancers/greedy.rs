//! GreedyLB and GreedyCommLB.

use super::{Halos, Loads, Map};
use crate::stats::least;

/// Places the blocks that have no host, heaviest first, each where it would end soonest.
pub(crate) fn fill(loads: &Loads, mut map: Vec<Option<usize>>, halos: Halos) -> Map {
    let mut times: Vec<_> = loads.hosts.iter().map(|host| host.background).collect();
    let mut blocks: Vec<_> = (0..map.len()).collect();
    // Blocks that already have a host go first, so that their hosts are charged for them.
    let rank = |block: usize| if map[block].is_some() { f64::MAX } else { loads.work[block] };
    blocks.sort_by(|&a, &b| rank(b).total_cmp(&rank(a)));
    let given = std::mem::replace(&mut map, vec![None; blocks.len()]);
    for block in blocks {
        let ends = |&host: &usize| {
            let cut = loads.bytes(block, halos, |other| map[other].is_some_and(|its| its != host));
            times[host] + loads.cost(block, host, cut)
        };
        let host = given[block].or_else(|| least(0..times.len(), ends)).unwrap_or_default();
        times[host] = ends(&host);
        for &(other, bytes) in loads.links[block].iter().filter(|_| halos == Halos::Counted) {
            if let Some(its) = map[other].filter(|&its| its != host) {
                times[its] += bytes / loads.hosts[its].bandwidth;
            }
        }
        map[block] = Some(host);
    }
    map.into_iter().flatten().collect()
}
