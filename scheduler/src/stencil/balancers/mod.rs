//! The balancers, which map a stepped job's blocks to hosts from their measured loads. Each is a
//! pure function. Ties go to the lowest block, and then to the lowest host.

mod bisect;
mod greedy;
#[allow(unsafe_code, reason = "puts back the signal handlers that METIS replaces")]
mod metis;
mod refine;
#[cfg(test)]
mod tests;

use idlegrid_api::spec::Mapper;
use idlegrid_common::SplitMix64;

pub(crate) use self::bisect::straight;
pub(crate) use self::greedy::fill;

/// For each block, the index of its host.
pub(crate) type Map = Vec<usize>;

/// The load database. Every figure in it is for one superstep.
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
    /// The seconds of overhead that it has if it has any block, whatever its blocks and bytes.
    pub background: f64,
}

/// Whether the halos that two hosts exchange count towards their loads.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Halos {
    Free,
    Counted,
}

impl Loads {
    /// The seconds that a superstep takes each host.
    pub fn times(&self, map: &[usize], halos: Halos) -> Vec<f64> {
        let mut times = vec![None; self.hosts.len()];
        for (block, &host) in map.iter().enumerate() {
            let cut = self.bytes(block, halos, |other| map[other] != host);
            *times[host].get_or_insert(self.hosts[host].background) += self.cost(block, host, cut);
        }
        times.into_iter().map(Option::unwrap_or_default).collect()
    }

    /// The bytes that a block exchanges with those of its neighbours that `count`.
    fn bytes(&self, block: usize, halos: Halos, count: impl Fn(usize) -> bool) -> f64 {
        let links = self.links[block].iter().filter(|_| halos == Halos::Counted);
        links.filter(|(other, _)| count(*other)).map(|(_, bytes)| bytes).sum()
    }

    /// The seconds that a block and `bytes` of halos take a host.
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
