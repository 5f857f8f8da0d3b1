//! A plan in the making: the devices that jobs want, what is believed of each, and their allowances.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use idlegrid_common::{DeviceId, JobId};

use super::allowances::{Allowance, Consumer, allocate};
use super::caps::Room;
use super::device_state::{DevicePlan, draw, has_short_launches, is_silent, throttle};
use super::efficiency::Estimate;
use super::model::Unit;
use super::{Demand, Power};
use crate::fleet::{Device, Fleet};

/// A working device is replaced only by one that is this many times as efficient.
const INERTIA: f64 = 1.03;
/// A device that others wait for is ranked this many times as efficient, so that it is never replaced.
const PINNED: f64 = 1e6;
/// A stalled device is ranked at this share of its rate.
const STALLED: f64 = 1e-3;

pub(super) struct Planner<'a, D> {
    pub power: &'a Power,
    pub demand: &'a D,
    pub now: Duration,
    online: u64,
    /// The watts that the caps allow at present.
    pub room: Room,
    /// The devices that some job wants, in the order of their ids. The next three lists match it.
    pub devices: Vec<&'a Device>,
    pub consumers: Vec<Consumer>,
    pub allowances: Vec<Allowance>,
    pub plans: Vec<DevicePlan>,
    /// A cache for [`usual_cost`](Self::usual_cost).
    usual_costs: BTreeMap<JobId, Option<f64>>,
}

impl<'a, D: Demand> Planner<'a, D> {
    /// Finds the devices that any of `jobs` wants, and divides `room` among them.
    pub fn new(
        power: &'a Power,
        fleet: &'a Fleet,
        demand: &'a D,
        jobs: &BTreeSet<JobId>,
        room: Room,
        now: Duration,
    ) -> Self {
        let mut planner = Self {
            power,
            demand,
            now,
            online: fleet.len(),
            room,
            devices: Vec::new(),
            consumers: Vec::new(),
            allowances: Vec::new(),
            plans: Vec::new(),
            usual_costs: BTreeMap::new(),
        };
        for device in fleet.devices().filter(|device| !is_silent(device, now)) {
            // An idle device is ranked on the oldest job that wants it, so that the ranking does not
            // change with whose turn it is.
            let mut candidates = device.current_job().into_iter().chain(jobs.iter().copied());
            if let Some(job_id) = candidates.find(|&job_id| demand.wants(device, job_id)) {
                planner.add(device, job_id);
            }
        }
        planner.allowances = allocate(&planner.consumers, &planner.room, &planner.room);
        planner
    }

    /// Adds a device, ranked by its efficiency on a job.
    fn add(&mut self, device: &'a Device, job_id: JobId) {
        let usual = self.usual_cost(job_id);
        let estimate = self.estimate(device, job_id, usual);
        let unit = self.ranked(device, estimate);
        self.devices.push(device);
        self.consumers.push(Consumer {
            // Scaling by the job's usual cost makes devices on different jobs comparable.
            unit: Unit { rate: unit.rate * usual.unwrap_or(1.0), ..unit },
            site: self.power.site(device.id.host),
            throttle: throttle(device),
            has_short_launches: has_short_launches(device, job_id),
        });
        let has_work = !device.leases.is_empty() || self.demand.has_free_blocks(job_id);
        let block_time = usual.map_or(0.0, |_| 1.0 / estimate.rate);
        self.plans
            .push(DevicePlan { block_time: has_work.then_some(block_time), ..DevicePlan::NONE });
    }

    /// The joules that a block of a job takes on its median device, once any has reported.
    pub fn usual_cost(&mut self, job_id: JobId) -> Option<f64> {
        let measure = || self.power.jobs[&job_id].efficiency.usual_cost();
        *self.usual_costs.entry(job_id).or_insert_with(measure)
    }

    pub fn estimate(&self, device: &Device, job_id: JobId, usual_cost: Option<f64>) -> Estimate {
        let relative_cost = self.power.relative_costs.get(&device.id).unwrap_or(&1.0);
        let guess = draw(device).watts / (usual_cost.unwrap_or(1.0) * relative_cost);
        let blocks_for_each = self.demand.blocks(job_id) as f64 / self.online as f64;
        let efficiency = &self.power.jobs[&job_id].efficiency;
        let estimate = efficiency.estimate(device.id, guess, blocks_for_each);
        if self.power.device(device.id).is_stalled(self.now) {
            return Estimate {
                rate: STALLED * estimate.rate,
                optimism: 1.0,
                optimism_at_work: 1.0,
            };
        }
        estimate
    }

    /// A device with the rate by which it is ranked. That favours devices that are awaited, at work,
    /// or little known.
    pub fn ranked(&self, device: &Device, estimate: Estimate) -> Unit {
        let favour = if self.demand.is_awaited(device) {
            PINNED
        } else if device.leases.is_empty() {
            estimate.optimism
        } else {
            INERTIA * estimate.optimism_at_work
        };
        let draw = draw(device);
        let rate = estimate.rate * favour;
        Unit { id: device.id, rate, watts: draw.watts, awake_watts: draw.awake_watts }
    }

    /// Gives a full duty to every device that any of `jobs` wants.
    pub fn run_flat_out(&mut self, jobs: &BTreeSet<JobId>) {
        for (device, plan) in self.devices.iter().zip(&mut self.plans) {
            if jobs.iter().any(|&job_id| self.demand.wants(device, job_id)) {
                plan.duty = 1.0;
                plan.is_flat_out = true;
            }
        }
        self.pass_on_spare_watts();
    }

    /// Gives the watts that paced devices leave unused to flat-out devices that have no allowance.
    fn pass_on_spare_watts(&mut self) {
        let is_left_out =
            |&at: &usize| self.plans[at].is_flat_out && self.allowances[at].duty == 0.0;
        let left_out: Vec<_> = (0..self.consumers.len()).filter(is_left_out).collect();
        if left_out.is_empty() || self.plans.iter().all(|plan| plan.is_flat_out) {
            return;
        }
        let mut room = self.room.clone();
        for ((consumer, plan), allowance) in
            self.consumers.iter().zip(&self.plans).zip(&mut self.allowances)
        {
            if plan.duty > 0.0 && plan.duty < allowance.duty {
                *allowance = consumer.throttle.for_duty(plan.duty, allowance.awake_watts);
            }
            let standby_watts = f64::from(plan.stands_by) * allowance.awake_watts;
            room.take(consumer.site, if plan.duty > 0.0 { allowance.watts } else { standby_watts });
        }
        let consumers: Vec<_> = left_out.iter().map(|&at| self.consumers[at]).collect();
        for (at, allowance) in left_out.into_iter().zip(allocate(&consumers, &room, &self.room)) {
            self.allowances[at] = allowance;
        }
    }

    /// The watts that the plan adds up to, and each device's part.
    pub fn finish(self) -> (f64, BTreeMap<DeviceId, DevicePlan>) {
        let watts = |(plan, allowance): (&DevicePlan, &Allowance)| {
            let share =
                if allowance.duty > 0.0 { (plan.duty / allowance.duty).min(1.0) } else { 0.0 };
            let is_awake = plan.duty > 0.0 || plan.stands_by;
            share * (allowance.watts - allowance.awake_watts)
                + f64::from(is_awake) * allowance.awake_watts
        };
        let budget =
            self.plans.iter().zip(&self.allowances).map(watts).fold(0.0, |sum, it| sum + it);
        let allowed = |(plan, allowance)| DevicePlan { allowance: Some(allowance), ..plan };
        let plans = self.plans.into_iter().zip(self.allowances).map(allowed);
        (budget, self.devices.iter().map(|device| device.id).zip(plans).collect())
    }
}
