//! Maps a stepped job's blocks to hosts, from their measured loads. Each is a pure function, and ties go to
//! the lowest block and then the lowest host.

mod bisect;
mod greedy;
#[allow(unsafe_code, reason = "puts back the signal handlers that METIS replaces")]
mod metis;
mod refine;

use idlegrid_api::spec::Mapper;
use idlegrid_common::SplitMix64;

pub(crate) use self::bisect::straight;
pub(crate) use self::greedy::fill;

/// For each block, its host's place among the hosts.
pub(crate) type Map = Vec<usize>;

/// The load database. Everything in it is for one round.
#[derive(Clone)]
pub(crate) struct Loads {
    /// Each block's seconds at speed 1.
    pub work: Vec<f64>,
    /// Each block's neighbours, lowest first, and the bytes that the two exchange.
    pub links: Vec<Vec<(usize, f64)>>,
    pub hosts: Vec<Worker>,
}

#[derive(Clone, Copy)]
pub(crate) struct Worker {
    pub speed: f64,
    /// Bytes a second.
    pub bandwidth: f64,
    /// The seconds that it loses to neither blocks nor bytes, if it has any block.
    pub background: f64,
}

/// Whether an edge between two hosts counts towards their loads.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Halos {
    Free,
    Counted,
}

impl Loads {
    /// Each host's seconds.
    pub fn times(&self, map: &[usize], edges: Halos) -> Vec<f64> {
        let mut times = vec![None; self.hosts.len()];
        for (block, &host) in map.iter().enumerate() {
            let cut = self.bytes(block, edges, |other| map[other] != host);
            *times[host].get_or_insert(self.hosts[host].background) += self.cost(block, host, cut);
        }
        times.into_iter().map(Option::unwrap_or_default).collect()
    }

    /// What a block exchanges with those of its neighbours that `count`.
    fn bytes(&self, block: usize, edges: Halos, count: impl Fn(usize) -> bool) -> f64 {
        let links = self.links[block].iter().filter(|_| edges == Halos::Counted);
        links.filter(|(other, _)| count(*other)).map(|(_, bytes)| bytes).sum()
    }

    /// What a block and so many bytes take a host.
    fn cost(&self, block: usize, host: usize, bytes: f64) -> f64 {
        self.work[block] / self.hosts[host].speed + bytes / self.hosts[host].bandwidth
    }

    /// Runs some balancers, each from the map that the one before made.
    pub fn balance(&self, pipeline: &[Mapper], start: Map, random: &mut SplitMix64) -> Map {
        let nowhere = || vec![None; self.work.len()];
        pipeline.iter().fold(start, |map, mapper| match mapper {
            Mapper::Greedy => fill(self, nowhere(), Halos::Free),
            Mapper::GreedyComm => fill(self, nowhere(), Halos::Counted),
            Mapper::Refine => refine::refine(self, map, Halos::Free),
            Mapper::RefineComm => refine::refine(self, map, Halos::Counted),
            Mapper::RandCent => map.iter().map(|_| random.pick(self.hosts.len())).collect(),
            Mapper::Metis if self.work.len() < self.hosts.len() => {
                fill(self, nowhere(), Halos::Free)
            }
            Mapper::Metis => metis::partition(self),
            Mapper::RecBisectBf => bisect::breadth_first(self),
        })
    }
}

/// The first of those with the least key.
pub(crate) fn least<T>(all: impl Iterator<Item = T>, key: impl Fn(&T) -> f64) -> Option<T> {
    all.map(|item| (key(&item), item)).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, item)| item)
}
