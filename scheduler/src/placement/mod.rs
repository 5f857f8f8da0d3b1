//! Which of a loop's blocks a device gets by preference.
//!
//! A policy fills a queue for each device. One that asks takes the front of its own, then blocks that are
//! meant for nobody, and then the back of the queue that would finish last.

mod delay_scheduling;
pub(crate) mod dlapgf;
mod gather;
mod queues;
mod revise;
mod ring;
pub(crate) mod seeds;
mod sharing_out;
pub(crate) mod shas;
mod taker;
mod tasks;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use idlegrid_api::spec::{Placement, Seeding};
use idlegrid_common::{BlockRange, DeviceId, RangeSet, SplitMix64};

use self::delay_scheduling::DelayScheduling;
use self::queues::Queues;
pub use self::ring::Ring;
pub(crate) use self::sharing_out::{Shares, Situation};
pub(crate) use self::taker::Taker;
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
    delay_scheduling: DelayScheduling,
    /// A device has come, gone, or been measured since the last plan.
    pub is_stale: bool,
    /// When it may next place afresh, and how long it will then wait; and when it next balances.
    replan: (Duration, Duration),
    balance_at: Duration,
    /// Each device's groups on the ring, which are fixed when it joins, and the strength that has the usual number.
    groups: BTreeMap<DeviceId, u32>,
    reference: Option<f64>,
}

impl Placer {
    pub fn new(policy: Policy) -> Self {
        let is_ready = matches!(policy, Policy::Seeds(_));
        let (queues, replan, balance_at, groups, reference) = Default::default();
        Self {
            policy,
            queues,
            is_ready,
            is_asking: false,
            delay_scheduling: DelayScheduling::Never,
            is_stale: true,
            replan,
            balance_at,
            groups,
            reference,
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
        mut taker: Taker,
        (free, costs): (&RangeSet, &Costs),
        size: u64,
        most_bytes: f64,
    ) -> RangeSet {
        let id = taker.id;
        self.is_stale |= self.queues.get(id).is_none() && self.queues.loads().len() < MAX_SEATS;
        self.queues.change(id, |queue| queue.rate = taker.rate.unwrap_or(queue.rate));
        let mut chunk = RangeSet::default();
        let mut left = size;
        let mut bytes = 0;
        let mut is_stealing = false;
        while let room @ 1.. = MAX_RANGES.saturating_sub(chunk.iter().count())
            && left > 0
        {
            // It steals only if it has nothing else, since it may not need to once this is done.
            let own = self.next_own(&taker, free, left).map(|range| (id, range));
            let may_steal = chunk.is_empty() || is_stealing;
            let Some((owner, range)) =
                own.or_else(|| may_steal.then(|| self.steal(&taker, left)).flatten())
            else {
                break;
            };
            let open = free.within(range).collect::<RangeSet>().difference(&chunk);
            let new = self.tasks().map_or(0, |tasks| taker.fetch_all(tasks, &open));
            bytes += new;
            if new > 0 && bytes as f64 > most_bytes && !chunk.is_empty() {
                self.queues.change(owner, |queue| match owner == id {
                    true => queue.push_front(range),
                    false => queue.push_back(range),
                });
                break;
            }
            is_stealing |= owner != id;
            self.queues.migrations += open.len() * u64::from(owner != id);
            let taken = costs.front(&open, left, room);
            let end = taken.iter().next_back().map_or(range.end, |last| last.end);
            self.queues.change(id, |queue| queue.push_front(BlockRange::new(end, range.end)));
            left = left.saturating_sub(costs.weigh(taken.iter()).ceil() as u64);
            chunk.extend(taken.iter());
        }
        if self.queues.loads().len() > MAX_SEATS {
            self.queues.dissolve(id);
        }
        chunk
    }

    /// The front of a device's queue, or else loose blocks: a whole task, or at most so many.
    fn next_own(&mut self, taker: &Taker, free: &RangeSet, most: u64) -> Option<BlockRange> {
        let queues = &mut self.queues;
        if let Some(range) = queues.change(taker.id, |queue| queue.take(0)) {
            return Some(range);
        }
        let Policy::Loop { tasks, placement, .. } = &self.policy else {
            return queues.loose.take_first(most);
        };
        if *placement == Placement::Cached && tasks.share_slices {
            queues.loose = queues.loose.intersection(free);
            for range in gather::next(tasks, &queues.loose, taker.clone()) {
                queues.loose.remove(range);
                queues.change(taker.id, |queue| queue.push_back(range));
            }
            return queues.change(taker.id, |queue| queue.take(0));
        }
        let start = queues.loose.iter().next()?.start;
        queues.loose.take_first(tasks.ranges[tasks.at(start)].end - start)
    }

    /// A task is taken whole, or two hosts would fetch its slices.
    fn steal(&mut self, taker: &Taker, most: u64) -> Option<(DeviceId, BlockRange)> {
        match &self.policy {
            Policy::Loop { tasks, .. } => self
                .queues
                .steal(u64::MAX, |it| taker.lacks(tasks, tasks.at(it.start)).next().is_none()),
            Policy::Seeds(_) => self.queues.steal(most, |_| false),
        }
    }
}
