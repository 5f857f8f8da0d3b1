//! When a job's queues are planned again, from what, and how a plan is applied.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use idlegrid_api::spec::{Placement, Seeding};
use idlegrid_common::{DeviceId, Packed, RangeSet, SplitMix64};

use super::inventories::CachedSlices;
use super::queue_plan::Participant;
use super::shas::Runner;
use super::{
    Bundles, CacheInventories, Delay, MAX_QUEUES, Placer, Policy, QueuePlan, QueueProblem, Ring,
    seeds,
};
use crate::blocks::Costs;
use crate::fleet::{Device, Link};
use crate::stats::median;

/// The pause after each full plan doubles, from the shortest to the longest.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);
const DLAPGF_EVERY: Duration = Duration::from_secs(5);
const SEEDS_EVERY: Duration = Duration::from_millis(500);

/// A plan that is due. Pass it to [`Placer::snapshot`].
#[must_use]
pub(crate) struct Replan {
    bundles: Arc<Bundles>,
    /// The policy by which to place the blocks afresh, if that is due.
    placement: Option<Placement>,
    runs_dlapgf: bool,
}

impl Placer {
    /// Runs a spawning job's balancer if it is due. For a loop, returns the plan that is due, if any.
    pub fn rebalance(&mut self, now: Duration, random: &mut SplitMix64) -> Option<Replan> {
        match &self.policy {
            &Policy::Seeds(seeding) if now >= self.balance_at => {
                self.balance_at = now + SEEDS_EVERY;
                self.balance_seeds(seeding, random);
                None
            }
            Policy::Loop { bundles, placement, has_dlapgf } if !self.is_planning => {
                let is_full = self.is_stale && now >= self.replan_at;
                let runs_dlapgf = *has_dlapgf && now >= self.balance_at;
                if is_full {
                    self.is_stale = false;
                    self.replan_pause =
                        (self.replan_pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                    self.replan_at = now + self.replan_pause;
                }
                if runs_dlapgf {
                    self.balance_at = now + DLAPGF_EVERY;
                }
                self.is_planning = is_full || runs_dlapgf;
                self.is_planning.then(|| Replan {
                    bundles: Arc::clone(bundles),
                    placement: is_full.then_some(*placement),
                    runs_dlapgf,
                })
            }
            _ => None,
        }
    }

    fn balance_seeds(&mut self, seeding: Seeding, random: &mut SplitMix64) {
        let (ids, mut loads): (Vec<_>, Vec<_>) = self.queues.loads().unzip();
        let shifts = match seeding {
            Seeding::Random => Vec::new(),
            Seeding::Neighbor(layout) => seeds::level(layout, &mut loads),
            Seeding::Spray => seeds::spray(&mut loads, random),
        };
        for seeds::Shift { from, to, items } in shifts {
            self.queues.shift(ids[from], ids[to], items);
        }
    }

    /// Copies all that a plan needs. `devices` are those that may run the job, in the order of their ids.
    pub fn snapshot(
        &mut self,
        Replan { bundles, placement, runs_dlapgf }: Replan,
        devices: Vec<&Device>,
        inventories: &CacheInventories,
        free: &RangeSet,
        costs: &Costs,
    ) -> QueueProblem {
        let devices = best_devices(devices, inventories, &bundles);
        let all = || devices.iter().map(|&(device, _)| device);
        let measured = |device: &Device| device.record(self.job_id)?.speed;
        let usual_speed = median(all().filter_map(measured));
        let usual_relative = median(all().map(|device| device.telemetry.relative_speed));
        let usual_link = Link::typical(all());
        let reference = self.reference_speed.or(usual_relative);
        let participant = |(device, cached): (&Device, CachedSlices)| {
            let id = device.id;
            let relative_speed = device.telemetry.relative_speed;
            // Until any device is measured, a bundle is taken to last a second.
            let guess = usual_speed.unwrap_or(bundles.ranges[0].len() as f64)
                * (relative_speed / usual_relative.unwrap_or(1.0));
            let speed = measured(device).unwrap_or(guess);
            let own = device.leases.iter().filter(|held| held.lease.job_id == self.job_id);
            let busy = costs.weigh(own.flat_map(|held| held.open.iter())) / speed;
            let Link { latency, bandwidth } = device.telemetry.link_or(usual_link);
            let groups = self.ring_groups.get(&id).copied();
            Participant {
                id,
                runner: Runner {
                    speed,
                    latency,
                    bandwidth,
                    busy,
                    cached: Packed::default(),
                    queue: Vec::new(),
                },
                cached,
                queue: self.queues.get(id).map(|own| own.ranges.clone().into()).unwrap_or_default(),
                groups: groups.unwrap_or(Ring::groups(relative_speed / reference.unwrap_or(1.0))),
                is_new: groups.is_none(),
            }
        };
        let participants: Vec<_> = devices.into_iter().map(participant).collect();
        if placement.is_some() {
            self.reference_speed = reference;
            self.ring_groups = participants.iter().map(|it| (it.id, it.groups)).collect();
        }
        QueueProblem {
            bundles,
            costs: costs.clone(),
            free: free.clone(),
            placement: placement.unwrap_or(Placement::None),
            runs_dlapgf,
            participants,
        }
    }

    /// Replaces the queues. Blocks that have been leased since the snapshot are skipped in their turn.
    /// `free` blocks are free now, and `online` looks up a device that is still online.
    pub fn apply<'a>(
        &mut self,
        plan: QueuePlan,
        free: u64,
        online: impl Fn(DeviceId) -> Option<&'a Device>,
    ) {
        let old = std::mem::take(&mut self.queues);
        let queues = &mut self.queues;
        queues.migrations = old.migrations + plan.migrations;
        queues.unqueued = old.unqueued;
        queues.unqueued.extend(plan.unqueued.iter());
        for (id, speed, ranges) in plan.queues {
            ranges.iter().for_each(|&range| queues.unqueued.remove(range));
            queues.change(id, |queue| {
                queue.rate = online(id).and_then(|it| it.rate(self.job_id)).unwrap_or(speed);
                ranges.into_iter().for_each(|range| queue.push_back(range));
            });
            if online(id).is_none() {
                queues.dissolve(id);
            }
        }
        let is_mostly_cached = 2 * queues.unqueued.len() < free;
        if let Policy::Loop { bundles, placement: Placement::Cached, .. } = &self.policy
            && !self.is_ready
            && is_mostly_cached
            && self.has_slices()
            && !bundles.share_slices
        {
            self.delay = Delay::Pending;
        }
        self.is_ready = true;
        self.is_planning = false;
    }
}

/// The devices that get a queue, each with its cached slices. If there are too many, those with a
/// known cache are preferred, and then the fastest.
fn best_devices<'a>(
    devices: Vec<&'a Device>,
    inventories: &CacheInventories,
    bundles: &Bundles,
) -> Vec<(&'a Device, CachedSlices)> {
    let mut best: Vec<_> =
        devices.into_iter().map(|it| (it, inventories.of(it.id.host, bundles))).collect();
    if best.len() > MAX_QUEUES {
        best.sort_by_key(|(device, cached)| {
            Reverse((cached.iter().any(Option::is_some), device.telemetry.relative_speed.to_bits()))
        });
        best.truncate(MAX_QUEUES);
        best.sort_by_key(|(device, _)| device.id);
    }
    best
}
