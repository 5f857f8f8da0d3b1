//! Which of a loop's blocks a device gets by preference.
//!
//! A policy fills a queue for each device. One that asks takes the front of its own, then blocks that are
//! meant for nobody, and then the back of the queue that would finish last.

pub(crate) mod dlapgf;
mod queues;
mod revise;
mod ring;
pub(crate) mod seeds;
mod sharing_out;
pub(crate) mod shas;
mod tasks;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use idlegrid_common::spec::{Placement, Seeding};
use idlegrid_common::{BlockRange, DeviceId, RangeSet, SplitMix64};

use self::queues::Queues;
pub use self::ring::Ring;
pub(crate) use self::sharing_out::{Shares, Situation};
pub(crate) use self::tasks::{Shelves, Tasks};
use crate::Costs;

/// The most ranges in a chunk.
const MAX_RANGES: usize = 128;
/// The most devices that blocks are queued for. Any others take what those leave.
const MAX_SEATS: usize = 512;

/// What fills the queues.
#[derive(Clone, Debug)]
pub(crate) enum Policy {
    Loop { tasks: Arc<Tasks>, placement: Placement, has_dlapgf: bool },
    Seeds(Seeding),
}

pub(crate) struct Placer {
    policy: Policy,
    pub queues: Queues,
    /// Nothing is leased until the first plan has come, which takes milliseconds.
    pub is_ready: bool,
    is_asking: bool,
    /// A device has come, gone, or been measured since the last plan.
    pub is_stale: bool,
    /// When it may next place afresh, and how long it will then wait; and when it next balances.
    replan: (Duration, Duration),
    balance_at: Duration,
    /// Each device's groups on the ring, which are fixed when it joins.
    groups: BTreeMap<DeviceId, u32>,
}

/// The device that asks, as far as the choice of its blocks goes.
pub(crate) struct Taker {
    pub id: DeviceId,
    pub rate: Option<f64>,
    pub shelves: Shelves,
    /// The bytes a second of its line.
    pub bandwidth: Option<f64>,
}

impl Placer {
    pub fn new(policy: Policy, free: &RangeSet) -> Self {
        let mut queues = Queues::default();
        queues.loose = free.clone();
        let (is_ready, (replan, balance_at, groups)) =
            (matches!(policy, Policy::Seeds(_)), Default::default());
        Self {
            policy,
            queues,
            is_ready,
            is_asking: false,
            is_stale: true,
            replan,
            balance_at,
            groups,
        }
    }

    pub fn tasks(&self) -> Option<&Tasks> {
        if let Policy::Loop { tasks, .. } = &self.policy { Some(tasks) } else { None }
    }

    pub fn on_leave(&mut self, id: DeviceId) {
        self.is_stale |= self.queues.dissolve(id);
        self.groups.remove(&id);
    }

    /// Queues the blocks that a device's have spawned.
    pub fn sow(&mut self, blocks: BlockRange, parent: DeviceId, random: &mut SplitMix64) {
        if matches!(self.policy, Policy::Seeds(Seeding::Random)) && self.queues.loads().len() > 0 {
            let all: Vec<_> = self.queues.loads().map(|(id, _)| id).collect();
            for at in blocks.start..blocks.end {
                let block = BlockRange::new(at, at + 1);
                self.queues.change(all[random.pick(all.len())], |queue| queue.push_back(block));
            }
        } else if self.queues.get(parent).is_some() {
            self.queues.change(parent, |queue| queue.push_back(blocks));
        } else {
            self.queues.loose.insert(blocks);
        }
    }

    /// Free blocks that weigh about `size`, or fewer if they would need more than `most_bytes` fetched. It may
    /// find none, since a block that was set aside when its turn came is in no queue.
    pub fn choose(
        &mut self,
        taker: &Taker,
        (free, costs): (&RangeSet, &Costs),
        size: u64,
        mut most_bytes: f64,
    ) -> RangeSet {
        let (id, queues) = (taker.id, &mut self.queues);
        let tasks = if let Policy::Loop { tasks, .. } = &self.policy { Some(tasks) } else { None };
        let missing = |at| tasks.into_iter().flat_map(move |all| all.missing(at, &taker.shelves));
        self.is_stale |= queues.get(id).is_none() && queues.loads().len() < MAX_SEATS;
        queues.change(id, |queue| queue.rate = taker.rate.unwrap_or(queue.rate));

        let (mut chunk, mut left, mut fetched) = (RangeSet::default(), size, BTreeSet::new());
        let (mut ranges, mut is_stealing) = (0, false);
        while left > 0 && ranges < MAX_RANGES {
            let loose = |queues: &mut Queues| {
                let start = queues.loose.iter().next()?.start;
                let most = tasks.map_or(left, |all| all.ranges[all.at(start)].end - start);
                queues.loose.take_first(most)
            };
            let (owner, range) =
                match queues.change(id, |queue| queue.take(0)).or_else(|| loose(queues)) {
                    Some(range) => (id, range),
                    None if chunk.is_empty() || is_stealing => {
                        // A task is taken whole, or two hosts would fetch its slices.
                        let most = if tasks.is_some() { u64::MAX } else { left };
                        let is_at_hand = |range: BlockRange| {
                            tasks.is_some() && missing(range.start).next().is_none()
                        };
                        let Some(stolen) = queues.steal(most, is_at_hand) else { break };
                        is_stealing = true;
                        stolen
                    }
                    None => break,
                };
            let open: RangeSet = free.within(range).collect::<RangeSet>().difference(&chunk);
            if open.is_empty() {
                continue;
            }
            let new = missing(range.start).filter(|&(slice, _)| fetched.insert(slice));
            most_bytes -= new.map(|(_, bytes)| bytes as f64).sum::<f64>();
            if most_bytes < 0.0 && !chunk.is_empty() {
                queues.change(owner, |queue| match owner == id {
                    true => queue.push_front(range),
                    false => queue.push_back(range),
                });
                break;
            }
            queues.migrations += open.len() * u64::from(owner != id);
            let taken = costs.front(&open, left, MAX_RANGES - ranges);
            let end = taken.iter().next_back().map_or(range.end, |last| last.end);
            queues.change(id, |queue| queue.push_front(BlockRange::new(end, range.end)));
            left = left.saturating_sub(costs.weigh(taken.iter()).ceil() as u64);
            chunk.extend(taken.iter());
            ranges = chunk.iter().count();
        }
        if queues.loads().len() > MAX_SEATS {
            queues.dissolve(id);
        }
        chunk
    }
}
