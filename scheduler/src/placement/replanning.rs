//! When a round's queues are planned again, and from what.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use idlegrid_api::spec::{Placement, Seeding};
use idlegrid_common::{JobId, Packed};

use super::sharing_out::Seat;
use super::shas::Runner;
use super::{DelayScheduling, MAX_SEATS, Placer, Policy, Ring, Shares, Situation, Tasks, seeds};
use crate::device::Device;
use crate::planning_request::Problem;
use crate::telemetry::{median, usual_line};
use crate::{Effect, PlanningRequest, Scheduler};

/// After a plan, the next waits at least this long: at first, and however often that has been doubled.
const REPLAN: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(16));
const DLAPGF_EVERY: Duration = Duration::from_secs(5);
const SEEDS_EVERY: Duration = Duration::from_millis(500);

impl Scheduler {
    /// Does what is due of a round's placing. Its devices' calls bring this about, so a round that nobody
    /// works on costs nothing.
    pub(crate) fn revise(&mut self, job_id: JobId) {
        self.consider_delay(job_id);
        let now = self.now;
        let round = self.rounds.get_mut(&job_id);
        let round = round.filter(|round| !round.free.is_empty());
        let Some(placer) = round.and_then(|round| round.placer.as_mut()) else { return };
        match &placer.policy {
            &Policy::Seeds(seeding) if now >= placer.balance_at => {
                placer.balance_at = now + SEEDS_EVERY;
                let (ids, mut loads): (Vec<_>, Vec<_>) = placer.queues.loads().unzip();
                let shifts = match seeding {
                    Seeding::Random => Vec::new(),
                    Seeding::Neighbor(layout) => seeds::level(layout, &mut loads),
                    Seeding::Spray => seeds::spray(&mut loads, &mut self.random),
                };
                for seeds::Shift { from, to, tasks } in shifts {
                    placer.queues.shift(ids[from], ids[to], tasks);
                }
            }
            Policy::Loop { tasks, placement, has_dlapgf } if !placer.is_asking => {
                let is_placed = placer.is_stale && now >= placer.replan.0;
                let is_adjusted = *has_dlapgf && now >= placer.balance_at;
                if is_placed {
                    let wait = (placer.replan.1 * 2).clamp(REPLAN.0, REPLAN.1);
                    (placer.is_stale, placer.replan) = (false, (now + wait, wait));
                } else if !is_adjusted {
                    return;
                }
                if is_adjusted {
                    placer.balance_at = now + DLAPGF_EVERY;
                }
                placer.is_asking = true;
                let placement = if is_placed { *placement } else { Placement::None };
                let tasks = Arc::clone(tasks);
                let round = &self.rounds[&job_id];
                let costs = round.costs.clone();
                let free = (*round.free).clone();
                let seats = self.seats(job_id, &tasks, is_placed);
                let situation = Situation { tasks, costs, free, placement, is_adjusted, seats };
                self.effects
                    .push(Effect::Plan(PlanningRequest::new(job_id, Problem::Loop(situation))));
            }
            _ => {}
        }
    }

    fn seats(&mut self, job_id: JobId, tasks: &Tasks, is_placed: bool) -> Vec<Seat> {
        let able = self.devices.values().filter(|device| self.may_run(device, job_id));
        let mut able: Vec<_> =
            able.map(|it| (&**it, self.cache_inventories.of(it.id.host, tasks))).collect();
        if able.len() > MAX_SEATS {
            able.sort_by_key(|(device, shelves)| {
                Reverse((shelves.iter().any(Option::is_some), device.telemetry.strength.to_bits()))
            });
            able.truncate(MAX_SEATS);
            able.sort_by_key(|(device, _)| device.id);
        }
        let measured = |device: &Device| device.record(job_id)?.speed;
        let usual_speed = median(able.iter().filter_map(|(device, _)| measured(device)));
        let usual_strength = median(able.iter().map(|(device, _)| device.telemetry.strength));
        let usual_line = usual_line(able.iter().map(|(device, _)| *device));
        let round = &self.rounds[&job_id];
        let Some(Placer { queues, groups, reference, .. }) = &round.placer else {
            return Vec::new();
        };
        let reference = reference.or(usual_strength);
        let weight = |device: &Device| device.telemetry.strength / reference.unwrap_or(1.0);
        let seat = |(device, shelves): (&Device, _)| {
            let id = device.id;
            let strength = device.telemetry.strength / usual_strength.unwrap_or(1.0);
            // Until anybody is measured, a task is taken to last a second.
            let guess = usual_speed.unwrap_or(tasks.ranges[0].len() as f64) * strength;
            let speed = measured(device).unwrap_or(guess);
            let own = device.leases.iter().filter(|held| held.lease.job_id == job_id);
            let busy = round.costs.weigh(own.flat_map(|held| held.open.iter())) / speed;
            let (latency, bandwidth) = device.telemetry.line_or(usual_line);
            let cached = Packed::default();
            let queue = Vec::new();
            Seat {
                id,
                runner: Runner { speed, latency, bandwidth, busy, cached, queue },
                shelves,
                queue: queues.get(id).map(|own| own.ranges.clone().into()).unwrap_or_default(),
                groups: groups.get(&id).copied().unwrap_or(Ring::groups(weight(device))),
                is_new: !groups.contains_key(&id),
            }
        };
        let seats: Vec<_> = able.into_iter().map(seat).collect();
        if let Some(placer) = self.rounds.get_mut(&job_id).and_then(|round| round.placer.as_mut())
            && is_placed
        {
            placer.reference = reference;
            placer.groups = seats.iter().map(|seat| (seat.id, seat.groups)).collect();
        }
        seats
    }

    /// Replaces a round's queues. Blocks that have been leased meanwhile are passed over in their turn.
    pub(crate) fn on_shares(&mut self, job_id: JobId, shares: Shares) {
        let Some(round) = self.rounds.get_mut(&job_id) else { return };
        let Some(placer) = &mut round.placer else { return };
        let old = std::mem::take(&mut placer.queues);
        let queues = &mut placer.queues;
        (queues.loose, queues.migrations) = (old.loose, old.migrations + shares.migrations);
        queues.loose.extend(shares.loose.iter());
        for (id, speed, ranges) in shares.queues {
            ranges.iter().for_each(|&range| queues.loose.remove(range));
            queues.change(id, |queue| {
                queue.rate = self.devices.get(&id).and_then(|it| it.rate(job_id)).unwrap_or(speed);
                ranges.into_iter().for_each(|range| queue.push_back(range));
            });
            if !self.devices.contains_key(&id) {
                queues.dissolve(id);
            }
        }
        let is_warm = 2 * queues.loose.len() < round.free.len();
        let is_by_cache = matches!(&placer.policy, Policy::Loop { tasks, placement: Placement::Cached, .. } if !tasks.inputs.is_empty() && !tasks.share_slices);
        if is_warm && is_by_cache && !placer.is_ready {
            placer.delay_scheduling = DelayScheduling::Due;
        }
        (placer.is_ready, placer.is_asking) = (true, false);
        self.to_offer.insert(job_id);
    }
}
