//! Shares a loop's free tasks out among the devices' queues. It works on a copy, apart from the scheduler.

use std::collections::BTreeMap;
use std::sync::Arc;

use idlegrid_api::spec::Placement;
use idlegrid_common::{BlockRange, DeviceId, Packed, RangeSet, SliceId};

use super::ring::Ring;
use super::shas::{Runner, Task};
use super::tasks::{Shelves, Tasks};
use super::{dlapgf, shas};
use crate::Costs;
use crate::balancers::least;

/// How things stood when the plan was requested.
pub(crate) struct Situation {
    pub tasks: Arc<Tasks>,
    pub costs: Costs,
    pub free: RangeSet,
    /// By which to place afresh, if at all.
    pub placement: Placement,
    pub is_adjusted: bool,
    pub seats: Vec<Seat>,
}

/// A device that could work on the loop.
pub(crate) struct Seat {
    pub id: DeviceId,
    /// With no files and no queue yet.
    pub runner: Runner,
    pub shelves: Shelves,
    pub queue: Vec<BlockRange>,
    /// Its groups on the ring, and whether they are new there.
    pub groups: u32,
    pub is_new: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Shares {
    /// Each with its device's speed.
    pub queues: Vec<(DeviceId, f64, Vec<BlockRange>)>,
    pub loose: RangeSet,
    pub migrations: u64,
}

impl Situation {
    pub fn share_out(&self) -> Shares {
        let tasks: Vec<_> = (0..self.tasks.ranges.len()).map(|at| self.task(at)).collect();
        let open: Vec<_> = (0..tasks.len()).filter(|&at| tasks[at].work > 0.0).collect();
        let mut before = vec![None; tasks.len()];
        let mut runners = Vec::new();
        for (place, seat) in self.seats.iter().enumerate() {
            let queued = seat.queue.iter().map(|range| self.tasks.at(range.start));
            let is_its = |&at: &usize| tasks[at].work > 0.0 && before[at].replace(place).is_none();
            let queue = queued.filter(is_its).collect();
            runners.push(Runner { cached: self.cached(seat), queue, ..seat.runner });
        }
        if matches!(self.placement, Placement::Ring | Placement::Shas) {
            runners.iter_mut().for_each(|runner| runner.queue.clear());
        }
        match self.placement {
            Placement::Auto | Placement::None => {}
            Placement::Ring => self.by_ring(&open, &before, &mut runners),
            Placement::Shas => shas::assign(&tasks, &open, &mut runners),
            Placement::Cached => {
                let loose = open.into_iter().filter(|&at| before[at].is_none());
                to_holders(&tasks, loose, &mut runners);
            }
        }
        if self.is_adjusted {
            dlapgf::adjust(&tasks, &mut runners);
        }

        let mut shares = Shares { queues: Vec::new(), loose: self.free.clone(), migrations: 0 };
        for (place, (seat, runner)) in self.seats.iter().zip(runners).enumerate() {
            let mut ranges = Vec::new();
            for task in runner.queue {
                let has_moved = before[task].is_some_and(|was| was != place);
                for range in self.free.within(self.tasks.ranges[task]) {
                    shares.migrations += range.len() * u64::from(has_moved);
                    shares.loose.remove(range);
                    ranges.push(range);
                }
            }
            shares.queues.push((seat.id, runner.speed, ranges));
        }
        shares
    }

    fn task(&self, at: usize) -> Task {
        let Tasks { ranges, slices, inputs, .. } = &*self.tasks;
        let file = |&slice: &SliceId| (self.tasks.file(slice), inputs[slice.input].slice_bytes);
        let work = self.costs.weigh(self.free.within(ranges[at]));
        Task { work, files: slices[at].iter().map(file).collect() }
    }

    fn cached(&self, seat: &Seat) -> Packed {
        let cache_inventories =
            seat.shelves.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?)));
        let slices = cache_inventories.flat_map(|(input, cache_inventory)| {
            let numbers =
                (0..self.tasks.inputs[input].slices).filter(|&number| cache_inventory.has(number));
            numbers.map(move |number| SliceId { input, number })
        });
        slices.map(|slice| self.tasks.file(slice)).collect()
    }

    /// Keys stay where they are, unless their node has gone or a new one owns them.
    fn by_ring(&self, open: &[usize], before: &[Option<usize>], runners: &mut [Runner]) {
        let node = |&Seat { id: DeviceId { host, index }, groups, .. }: &Seat| {
            (if index.0 == 0 { host.to_string() } else { format!("{host}.{index}") }, groups)
        };
        let ring = Ring::new(&self.seats.iter().map(node).collect::<Vec<_>>());
        let mut by_key = BTreeMap::<&[u8], Vec<usize>>::new();
        open.iter()
            .for_each(|&at| by_key.entry(self.tasks.keys[at].as_bytes()).or_default().push(at));
        let stays = |(key, tasks): (&&[u8], &Vec<usize>)| {
            let is_claimed = ring.owner(key).is_some_and(|owner| self.seats[owner].is_new);
            tasks.iter().rev().find_map(|&at| before[at]).filter(|_| !is_claimed)
        };
        let mut owners: Vec<_> = by_key.iter().map(stays).collect();
        ring.place(&Vec::from_iter(by_key.keys().copied()), &mut owners);
        for (tasks, owner) in by_key.into_values().zip(owners) {
            owner.into_iter().for_each(|owner| runners[owner].queue.extend(&tasks));
        }
        runners.iter_mut().for_each(|runner| runner.queue.sort_unstable());
    }
}

/// Queues each task with the runner that would end it soonest, of those that have all its files. Tasks that
/// few have go first, since the others can then fill the gaps.
fn to_holders(tasks: &[Task], loose: impl Iterator<Item = usize>, runners: &mut [Runner]) {
    let holders = |at: usize| {
        let holds = |&place: &usize| tasks[at].missing(&runners[place].cached) == 0;
        (at, (0..runners.len()).filter(holds).collect::<Vec<_>>())
    };
    let mut loose: Vec<_> = loose.map(holders).collect();
    loose.sort_by_key(|(_, holders)| holders.len());
    let queued = |runner: &Runner| runner.queue.iter().map(|&at| tasks[at].work).sum();
    let mut work: Vec<f64> = runners.iter().map(queued).collect();
    for (at, holders) in loose {
        let ends = |&place: &usize| (work[place] + tasks[at].work) / runners[place].speed;
        if let Some(place) = least(holders.into_iter(), ends) {
            work[place] += tasks[at].work;
            runners[place].queue.push(at);
        }
    }
}
