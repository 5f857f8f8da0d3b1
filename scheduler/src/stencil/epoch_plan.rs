//! Decides which device has which tiles in the next epoch. It works on a snapshot, away from the
//! scheduler.

use idlegrid_api::spec::{Balancer, Mapper};
use idlegrid_common::protocol::Lease;
use idlegrid_common::stencil::Tiling;
use idlegrid_common::{DeviceId, JobId, LeaseId, Order, RangeSet, SplitMix64};

use super::balancers::{self, Halos, Loads, Map, Worker};
use crate::blocks::block;
use crate::stats::least;

/// The current map is kept, unless another would save this share of the time that is left.
const LEAST_GAIN: f64 = 0.02;

/// Computing and exchanging halos overlap. This share of the shorter of the two is assumed not to.
const UNHIDDEN: f64 = 0.2;

/// How the cost of a superstep is modelled. A map is judged by the model that its balancer uses.
#[derive(Clone, Copy)]
enum Model {
    /// Computing and exchanging halos are added up.
    Summed(Halos),
    /// Halos are exchanged while the inner tiles are computed.
    Overlapped,
}

/// A snapshot of a job and its gang, from when the plan was requested.
pub(crate) struct EpochProblem {
    pub(super) tiling: Tiling,
    pub(super) epoch: u32,
    pub(super) balancer: Balancer,
    /// Sorted, and in the same order as `hosts`.
    pub(super) devices: Vec<DeviceId>,
    pub(super) hosts: Vec<Worker>,
    /// The work of each tile, once an epoch has been measured.
    pub(super) work: Option<Vec<f64>>,
    /// Each tile's device in the last epoch. It is empty before the first.
    pub(super) before: Vec<DeviceId>,
    /// Whether `before` was only for measuring.
    pub(super) was_sample: bool,
    pub(super) seed: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct EpochPlan {
    /// Each tile's device.
    pub(super) map: Vec<DeviceId>,
    /// Whether the map is only for measuring.
    pub(super) is_sample: bool,
    /// The positions of each device that has any.
    pub(super) shares: Vec<(DeviceId, RangeSet)>,
    pub(super) migrations: u64,
}

impl EpochPlan {
    /// Makes a lease of each device's positions.
    pub fn take_leases(
        &mut self,
        job_id: JobId,
        random: &mut SplitMix64,
    ) -> Vec<(DeviceId, Lease)> {
        let lease = |(id, ranges)| (id, Lease { id: LeaseId(random.next_u64()), job_id, ranges });
        self.shares.drain(..).map(lease).collect()
    }
}

impl EpochProblem {
    pub fn solve(&self) -> EpochPlan {
        let map = self.work.as_ref().map_or_else(|| self.sample(), |work| self.balanced(work));
        let mut shares: Vec<_> = self.devices.iter().map(|&id| (id, RangeSet::default())).collect();
        for (position, &host) in (self.tiling.positions(self.epoch).start..).zip(&map) {
            shares[host].1.insert(block(position));
        }
        shares.retain(|(_, share)| !share.is_empty());
        let map: Vec<_> = map.into_iter().map(|host| self.devices[host]).collect();
        let migrations = self.before.iter().zip(&map).filter(|(was, is)| was != is).count() as u64;
        EpochPlan { map, is_sample: self.work.is_none(), shares, migrations }
    }

    /// A map for measuring. Each device gets tiles from all over the tiling, as many as its speed
    /// on earlier jobs suggests.
    fn sample(&self) -> Map {
        let tiles = self.tiling.tiles() as usize;
        let order = Order::scattered(tiles as u64, 1);
        let mut map = vec![0; tiles];
        let whole: f64 = self.hosts.iter().map(|host| host.speed).sum();
        let mut start = 0;
        let mut so_far = 0.0;
        for (place, host) in self.hosts.iter().enumerate() {
            so_far += host.speed;
            let end = ((so_far / whole * tiles as f64).round() as usize).min(tiles);
            (start..end).for_each(|at| map[order.block_at(at as u64).0 as usize] = place);
            start = end;
        }
        map
    }

    fn balanced(&self, work: &[f64]) -> Map {
        let tiling = self.tiling;
        let hosts = self.hosts.clone();
        let link = |(side, other)| (other as usize, 2.0 * tiling.halo_bytes(side) as f64);
        let links = (0..tiling.tiles()).map(|tile| tiling.neighbours(tile).map(link).collect());
        let loads = Loads { work: work.to_vec(), links: links.collect(), hosts };
        let held: Vec<_> =
            self.before.iter().map(|id| self.devices.binary_search(id).ok()).collect();
        let start = match self.was_sample {
            true => (0..work.len()).map(|tile| tile * self.hosts.len() / work.len()).collect(),
            false => balancers::fill(&loads, held.clone(), Halos::Free),
        };
        let random = &mut SplitMix64::new(self.seed);
        let mut balance = |pipeline: &[Mapper], map| loads.balance(pipeline, map, random);
        let is_blind = |mapper: &Mapper| matches!(mapper, Mapper::Greedy | Mapper::Refine);
        let (maps, model) = match &self.balancer {
            Balancer::Combo(pipeline) => {
                let halos =
                    if pipeline.iter().all(is_blind) { Halos::Free } else { Halos::Counted };
                (vec![balance(pipeline, start.clone())], Model::Summed(halos))
            }
            Balancer::Auto => {
                let refiners =
                    [Mapper::Refine, Mapper::RefineComm].into_iter().filter(|_| !self.was_sample);
                let refined = refiners.map(|mapper| balance(&[mapper], start.clone()));
                (refined.chain(self.fresh_maps(&loads)).collect(), Model::Overlapped)
            }
            _ => return start,
        };
        let time_left = |map: &Map| self.time_left(&loads, map, &held, model);
        let best = least(maps.into_iter(), time_left);
        let is_worth_it = |map: &Map| time_left(map) < (1.0 - LEAST_GAIN) * time_left(&start);
        best.filter(|map| self.was_sample || is_worth_it(map)).unwrap_or(start)
    }

    /// Maps made by straight cuts, plain and refined: over all devices, over the faster half, and
    /// so on. On a small tiling, more devices cost more in halos than they give.
    fn fresh_maps(&self, loads: &Loads) -> Vec<Map> {
        let mut chosen: Vec<_> = (0..self.hosts.len()).collect();
        let mut maps = Vec::new();
        while !chosen.is_empty() {
            chosen.sort_unstable();
            let hosts = chosen.iter().map(|&host| self.hosts[host]).collect();
            let loads = Loads { hosts, ..loads.clone() };
            let plain = balancers::straight(&loads, self.tiling.across as usize);
            let refined =
                loads.balance(&[Mapper::RefineComm], plain.clone(), &mut SplitMix64::new(0));
            maps.extend([plain, refined].map(|map| map.iter().map(|&host| chosen[host]).collect()));
            chosen.sort_by(|&a, &b| self.hosts[b].speed.total_cmp(&self.hosts[a].speed));
            chosen.truncate(chosen.len() / 2);
        }
        maps
    }

    /// The seconds until the job ends under a map: the longest download of moved tiles, and then
    /// the supersteps.
    fn time_left(&self, loads: &Loads, map: &Map, held: &[Option<usize>], model: Model) -> f64 {
        let mut fetching = vec![0.0; self.hosts.len()];
        for (&host, _) in map.iter().zip(held).filter(|(host, held)| Some(**host) != **held) {
            fetching[host] += self.tiling.tile_bytes() as f64 / self.hosts[host].bandwidth;
        }
        let longest = |times: Vec<f64>| times.into_iter().fold(0.0, f64::max);
        let superstep = match model {
            Model::Summed(halos) => longest(loads.times(map, halos)),
            Model::Overlapped => {
                let [plain, all] =
                    [Halos::Free, Halos::Counted].map(|halos| loads.times(map, halos));
                let time = |((plain, all), host): ((f64, f64), &Worker)| {
                    let computing = plain - host.background;
                    let bytes = all - plain;
                    let exchanging = if bytes > 0.0 { bytes + host.background } else { 0.0 };
                    computing.max(exchanging) + UNHIDDEN * computing.min(exchanging)
                };
                longest(plain.into_iter().zip(all).zip(&self.hosts).map(time).collect())
            }
        };
        let supersteps = self.tiling.supersteps() - self.tiling.supersteps_of(self.epoch).start;
        longest(fetching) + f64::from(supersteps) * superstep
    }
}
