//! Placement: which of a job's blocks a device gets by preference.
//!
//! A policy fills a queue for each device. A device that asks takes the front of its own queue, then
//! blocks that are in no queue, and then the back of the queue that would finish last.
//!
//! Each placed job has a [`Placer`], and [`CacheInventories`] has what the hosts have cached. Plans
//! are slow, so a placer hands out a [`QueueProblem`] and is later given its [`QueuePlan`].

mod bundles;
mod delay_scheduling;
mod dlapgf;
mod gather;
mod inventories;
mod queue_plan;
mod queues;
mod recipient;
mod replanning;
mod ring;
mod seeds;
mod shas;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use idlegrid_api::spec::{Placement, Seeding};
use idlegrid_common::{BlockRange, DeviceId, JobId, RangeSet, SplitMix64};

pub(crate) use self::bundles::Bundles;
use self::delay_scheduling::Delay;
pub(crate) use self::inventories::CacheInventories;
pub(crate) use self::queue_plan::{QueuePlan, QueueProblem};
use self::queues::Queues;
pub(crate) use self::recipient::Recipient;
pub use self::ring::Ring;
use crate::blocks::{Costs, block};
use crate::fleet::Device;

/// The most ranges in a chunk.
const MAX_RANGES: usize = 128;
/// The most devices that have a queue. Any others take what those leave.
const MAX_QUEUES: usize = 512;

/// What fills the queues.
#[derive(Clone, Debug)]
pub(crate) enum Policy {
    /// A loop's blocks are planned in advance.
    Loop { bundles: Arc<Bundles>, placement: Placement, has_dlapgf: bool },
    /// A spawning job's items are queued as they appear, and moved by a seed balancer.
    Seeds(Seeding),
}

/// The placement of one job.
pub(crate) struct Placer {
    job_id: JobId,
    policy: Policy,
    queues: Queues,
    /// Nothing is leased until the first plan has come, which takes milliseconds.
    is_ready: bool,
    /// A plan has been requested, and has not come yet.
    is_planning: bool,
    /// A device has come, gone, or been measured since the last plan.
    is_stale: bool,
    delay: Delay,
    /// The earliest time for the next full plan, and the pause that was left after the last one.
    replan_at: Duration,
    replan_pause: Duration,
    /// When the balancer next runs.
    balance_at: Duration,
    /// Each device's number of groups on the ring, which is fixed when it joins.
    ring_groups: BTreeMap<DeviceId, u32>,
    /// The relative speed that gets the usual number of groups on the ring.
    reference_speed: Option<f64>,
}

impl Placer {
    pub fn new(job_id: JobId, policy: Policy) -> Self {
        Self {
            job_id,
            is_ready: matches!(policy, Policy::Seeds(_)),
            policy,
            queues: Queues::default(),
            is_planning: false,
            is_stale: true,
            delay: Delay::Never,
            replan_at: Duration::ZERO,
            replan_pause: Duration::ZERO,
            balance_at: Duration::ZERO,
            ring_groups: BTreeMap::new(),
            reference_speed: None,
        }
    }

    /// Starts from the blocks that are free when the job is opened.
    pub fn resume(&mut self, free: &RangeSet) {
        self.queues.unqueued.clone_from(free);
        // With nothing free no plan is requested, yet verification may still free some blocks.
        self.is_ready |= free.is_empty();
    }

    /// Whether blocks may be leased.
    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// How many times a block has been moved between devices.
    pub fn migrations(&self) -> u64 {
        self.queues.migrations
    }

    /// The job's bundles, unless it is a spawning job.
    pub fn bundles(&self) -> Option<&Bundles> {
        if let Policy::Loop { bundles, .. } = &self.policy { Some(bundles) } else { None }
    }

    /// Whether the job has sliced inputs, so that hosts' caches matter to it.
    pub fn has_slices(&self) -> bool {
        self.bundles().is_some_and(|bundles| !bundles.inputs.is_empty())
    }

    /// Asks for a new plan, since more is now known about a device.
    pub fn mark_stale(&mut self) {
        self.is_stale = true;
    }

    pub fn on_leave(&mut self, id: DeviceId) {
        self.is_stale |= self.queues.dissolve(id);
        self.ring_groups.remove(&id);
    }

    /// Leased blocks are free again.
    pub fn on_release(&mut self, blocks: BlockRange) {
        self.queues.unqueued.insert(blocks);
    }

    /// Queues the blocks that `parent`'s results have spawned.
    pub fn on_spawn(&mut self, blocks: BlockRange, parent: DeviceId, random: &mut SplitMix64) {
        if matches!(self.policy, Policy::Seeds(Seeding::Random)) && self.queues.loads().len() > 0 {
            let all: Vec<_> = self.queues.loads().map(|(id, _)| id).collect();
            for at in blocks.start..blocks.end {
                self.queues.change(all[random.pick(all.len())], |queue| queue.push_back(block(at)));
            }
        } else if self.queues.get(parent).is_some() {
            self.queues.change(parent, |queue| queue.push_back(blocks));
        } else {
            self.queues.unqueued.insert(blocks);
        }
    }

    /// Describes a device for [`choose`](Self::choose). The slices of its leases count as on their way.
    pub fn recipient(&self, device: &Device, inventories: &CacheInventories) -> Recipient {
        let cached = self.bundles().map(|bundles| inventories.of(device.id.host, bundles));
        let mut recipient = Recipient::new(device, self.job_id, cached.unwrap_or_default());
        if let Some(bundles) = self.bundles() {
            for held in device.leases.iter().filter(|held| held.lease.job_id == self.job_id) {
                recipient.fetch_all(bundles, &held.open);
            }
        }
        recipient
    }

    /// Picks free blocks that weigh about `size`, or fewer if they would need more than `most_bytes`
    /// downloaded. It may find none, since a block that was suspect when its turn came is in no queue.
    pub fn choose(
        &mut self,
        mut recipient: Recipient,
        free: &RangeSet,
        costs: &Costs,
        size: u64,
        most_bytes: f64,
    ) -> RangeSet {
        let id = recipient.id;
        self.is_stale |= self.queues.get(id).is_none() && self.queues.loads().len() < MAX_QUEUES;
        self.queues.change(id, |queue| queue.rate = recipient.rate.unwrap_or(queue.rate));
        let mut chunk = RangeSet::default();
        let mut left = size;
        let mut bytes = 0;
        let mut is_stealing = false;
        while let room @ 1.. = MAX_RANGES.saturating_sub(chunk.iter().count())
            && left > 0
        {
            // A device that has found blocks of its own does not top them up by stealing. By the time
            // that it has computed them, it may not need to.
            let own = self.next_own(&recipient, free, left).map(|range| (id, range));
            let may_steal = chunk.is_empty() || is_stealing;
            let Some((owner, range)) =
                own.or_else(|| may_steal.then(|| self.steal(&recipient, left)).flatten())
            else {
                break;
            };
            let open = free.within(range).collect::<RangeSet>().difference(&chunk);
            let new = self.bundles().map_or(0, |bundles| recipient.fetch_all(bundles, &open));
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
        if self.queues.loads().len() > MAX_QUEUES {
            self.queues.dissolve(id);
        }
        chunk
    }

    /// Takes the front of a device's queue, or else unqueued blocks: a whole bundle of a loop, or at
    /// most `most` spawned items.
    fn next_own(
        &mut self,
        recipient: &Recipient,
        free: &RangeSet,
        most: u64,
    ) -> Option<BlockRange> {
        let queues = &mut self.queues;
        if let Some(range) = queues.change(recipient.id, |queue| queue.take(0)) {
            return Some(range);
        }
        let Policy::Loop { bundles, placement, .. } = &self.policy else {
            return queues.unqueued.take_first(most);
        };
        if *placement == Placement::Cached && bundles.share_slices {
            queues.unqueued = queues.unqueued.intersection(free);
            for range in gather::next(bundles, &queues.unqueued, recipient.clone()) {
                queues.unqueued.remove(range);
                queues.change(recipient.id, |queue| queue.push_back(range));
            }
            return queues.change(recipient.id, |queue| queue.take(0));
        }
        let start = queues.unqueued.iter().next()?.start;
        queues.unqueued.take_first(bundles.ranges[bundles.at(start)].end - start)
    }

    /// Takes blocks from another device's queue, and says whose they were. A bundle is taken whole,
    /// or two hosts would download its slices.
    fn steal(&mut self, recipient: &Recipient, most: u64) -> Option<(DeviceId, BlockRange)> {
        match &self.policy {
            Policy::Loop { bundles, .. } => self.queues.steal(u64::MAX, |range| {
                recipient.lacks(bundles, bundles.at(range.start)).next().is_none()
            }),
            Policy::Seeds(_) => self.queues.steal(most, |_| false),
        }
    }
}
