//! Divides a loop's free bundles among the devices' queues. It works on a snapshot, away from the
//! scheduler.

use std::collections::BTreeMap;
use std::sync::Arc;

use idlegrid_api::spec::Placement;
use idlegrid_common::{BlockRange, DeviceId, Packed, RangeSet, SliceId};

use super::bundles::Bundles;
use super::inventories::CachedSlices;
use super::ring::Ring;
use super::shas::{Bundle, Runner};
use super::{dlapgf, shas};
use crate::blocks::Costs;
use crate::stats::least;

/// A snapshot of a job and its devices, from when the plan was requested.
pub(crate) struct QueueProblem {
    pub bundles: Arc<Bundles>,
    pub costs: Costs,
    pub free: RangeSet,
    /// The policy by which to place the bundles afresh. With `None`, the queues are kept.
    pub placement: Placement,
    pub runs_dlapgf: bool,
    pub participants: Vec<Participant>,
}

/// A device that could work on the loop.
pub(crate) struct Participant {
    pub id: DeviceId,
    /// Its speed and link. The runner's own cache and queue are still empty.
    pub runner: Runner,
    pub cached: CachedSlices,
    pub queue: Vec<BlockRange>,
    /// Its number of groups on the ring.
    pub groups: u32,
    /// Whether it has joined the ring since the last plan.
    pub is_new: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct QueuePlan {
    /// Each device, with its speed and its queue.
    pub queues: Vec<(DeviceId, f64, Vec<BlockRange>)>,
    pub unqueued: RangeSet,
    pub migrations: u64,
}

impl QueueProblem {
    pub fn solve(&self) -> QueuePlan {
        let bundles: Vec<_> = (0..self.bundles.ranges.len()).map(|at| self.bundle(at)).collect();
        let open: Vec<_> = (0..bundles.len()).filter(|&at| bundles[at].work > 0.0).collect();
        let mut before = vec![None; bundles.len()];
        let mut runners = Vec::new();
        for (place, participant) in self.participants.iter().enumerate() {
            let queued = participant.queue.iter().map(|range| self.bundles.at(range.start));
            let is_own =
                |&at: &usize| bundles[at].work > 0.0 && before[at].replace(place).is_none();
            let queue = queued.filter(is_own).collect();
            runners.push(Runner {
                cached: self.cached_files(participant),
                queue,
                ..participant.runner
            });
        }
        if matches!(self.placement, Placement::Ring | Placement::Shas) {
            runners.iter_mut().for_each(|runner| runner.queue.clear());
        }
        match self.placement {
            Placement::Auto | Placement::None => {}
            Placement::Ring => self.by_ring(&open, &before, &mut runners),
            Placement::Shas => shas::assign(&bundles, &open, &mut runners),
            Placement::Cached => {
                let unqueued = open.into_iter().filter(|&at| before[at].is_none());
                to_holders(&bundles, unqueued, &mut runners);
            }
        }
        if self.runs_dlapgf {
            dlapgf::adjust(&bundles, &mut runners);
        }

        let mut plan = QueuePlan { queues: Vec::new(), unqueued: self.free.clone(), migrations: 0 };
        for (place, (participant, runner)) in self.participants.iter().zip(runners).enumerate() {
            let mut ranges = Vec::new();
            for bundle in runner.queue {
                let has_moved = before[bundle].is_some_and(|was| was != place);
                for range in self.free.within(self.bundles.ranges[bundle]) {
                    plan.migrations += range.len() * u64::from(has_moved);
                    plan.unqueued.remove(range);
                    ranges.push(range);
                }
            }
            plan.queues.push((participant.id, runner.speed, ranges));
        }
        plan
    }

    fn bundle(&self, at: usize) -> Bundle {
        let Bundles { ranges, slices, inputs, .. } = &*self.bundles;
        let file = |&slice: &SliceId| (self.bundles.file(slice), inputs[slice.input].slice_bytes);
        let work = self.costs.weigh(self.free.within(ranges[at]));
        Bundle { work, files: slices[at].iter().map(file).collect() }
    }

    fn cached_files(&self, participant: &Participant) -> Packed {
        let known =
            participant.cached.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?)));
        let slices = known.flat_map(|(input, inventory)| {
            let numbers =
                (0..self.bundles.inputs[input].slices).filter(|&number| inventory.has(number));
            numbers.map(move |number| SliceId { input, number })
        });
        slices.map(|slice| self.bundles.file(slice)).collect()
    }

    /// Queues bundles by the ring. A key stays where it is, unless its node has gone or a new node
    /// owns it.
    fn by_ring(&self, open: &[usize], before: &[Option<usize>], runners: &mut [Runner]) {
        let node = |&Participant { id: DeviceId { host, index }, groups, .. }: &Participant| {
            (if index.0 == 0 { host.to_string() } else { format!("{host}.{index}") }, groups)
        };
        let ring = Ring::new(&self.participants.iter().map(node).collect::<Vec<_>>());
        let mut by_key = BTreeMap::<&[u8], Vec<usize>>::new();
        open.iter()
            .for_each(|&at| by_key.entry(self.bundles.keys[at].as_bytes()).or_default().push(at));
        let stays = |(key, bundles): (&&[u8], &Vec<usize>)| {
            let is_claimed = ring.owner(key).is_some_and(|owner| self.participants[owner].is_new);
            bundles.iter().rev().find_map(|&at| before[at]).filter(|_| !is_claimed)
        };
        let mut owners: Vec<_> = by_key.iter().map(stays).collect();
        ring.place(&Vec::from_iter(by_key.keys().copied()), &mut owners);
        for (bundles, owner) in by_key.into_values().zip(owners) {
            if let Some(owner) = owner {
                runners[owner].queue.extend(&bundles);
            }
        }
        runners.iter_mut().for_each(|runner| runner.queue.sort_unstable());
    }
}

/// Queues each bundle with the runner that would finish it soonest, of those that have all its
/// files. Bundles that few runners have go first, since the others can then fill the gaps.
fn to_holders(bundles: &[Bundle], unqueued: impl Iterator<Item = usize>, runners: &mut [Runner]) {
    let holders = |at: usize| {
        let holds = |&place: &usize| bundles[at].missing(&runners[place].cached) == 0;
        (at, (0..runners.len()).filter(holds).collect::<Vec<_>>())
    };
    let mut unqueued: Vec<_> = unqueued.map(holders).collect();
    unqueued.sort_by_key(|(_, holders)| holders.len());
    let queued = |runner: &Runner| runner.queue.iter().map(|&at| bundles[at].work).sum();
    let mut work: Vec<f64> = runners.iter().map(queued).collect();
    for (at, holders) in unqueued {
        let ends = |&place: &usize| (work[place] + bundles[at].work) / runners[place].speed;
        if let Some(place) = least(holders.into_iter(), ends) {
            work[place] += bundles[at].work;
            runners[place].queue.push(at);
        }
    }
}
