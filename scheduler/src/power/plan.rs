//! Making a plan: which devices the caps leave room for, and which of those each deadline uses.
//!
//! A plan looks at every device, so plans are spaced out to stay a small part of the scheduler's time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use idlegrid_common::{DeviceId, JobId, OwnerId};

use super::device_state::{DevicePlan, DeviceState};
use super::planner::Planner;
use super::{Moment, PLAN_EVERY, Power};
use crate::fleet::{Device, Fleet};

/// How many jobs of each phase, and how many deadlines, a plan looks at. A job with any further
/// deadline runs flat out.
const JOBS_CONSIDERED: usize = 32;

/// What a plan needs to know about the open jobs. No answer takes power into account.
pub(crate) trait Demand {
    /// The jobs that want devices most: up to `most` that have blocks to lease, up to `most` that can
    /// be stolen from, and for each class of device the neediest that it can run.
    fn jobs_to_plan(&self, most: usize) -> BTreeSet<JobId>;
    fn is_running(&self, job_id: JobId) -> bool;
    fn owner(&self, job_id: JobId) -> Option<OwnerId>;
    fn blocks(&self, job_id: JobId) -> u64;
    /// What is still to be computed, in blocks of the mean cost.
    fn blocks_left(&self, job_id: JobId) -> u64;
    fn has_free_blocks(&self, job_id: JobId) -> bool;
    fn has_unleased_checks(&self, job_id: JobId) -> bool;
    fn can_run(&self, device: &Device, job_id: JobId) -> bool;
    /// Whether a device may do any of a job's unleased checks.
    fn can_check(&self, device: &Device, job_id: JobId) -> bool;
    /// Whether a job has anything for a device to do.
    fn wants(&self, device: &Device, job_id: JobId) -> bool;
    /// Whether others wait for a device: it is in a gang, or it holds some of a job's last checks.
    fn is_awaited(&self, device: &Device) -> bool;
}

impl Power {
    /// Makes a plan. Returns the waiting devices to wake, each with the job that it is meant for.
    pub fn plan(
        &mut self,
        fleet: &Fleet,
        demand: &impl Demand,
        now: Duration,
    ) -> Vec<(DeviceId, Option<JobId>)> {
        let moment = Moment { now, devices: fleet.len() };
        self.planned_at = Some(now);
        self.load_forecast.count(now, moment.devices);
        let has_more_to_plan = self.is_on() && !self.jobs.is_empty() && moment.devices > 0;
        self.next_plan = has_more_to_plan.then(|| now + moment.plan_spacing(PLAN_EVERY));
        let room = self.caps.room(now, now + self.notice);
        if let Some(freed_at) = self.reservations.recount(room.clone(), now) {
            self.replan_at(freed_at, moment);
        }

        let running = self.deadlines.iter().filter(|&&(_, job_id)| demand.is_running(job_id));
        let deadlines: Vec<_> = running.take(JOBS_CONSIDERED).copied().collect();
        let mut jobs = demand.jobs_to_plan(JOBS_CONSIDERED);
        jobs.extend(deadlines.iter().map(|&(_, job_id)| job_id));
        let mut planner = Planner::new(self, fleet, demand, &jobs, room, now);
        let rivals: Vec<_> = jobs.iter().copied().filter(|&job| !self.is_paced(job)).collect();
        let mut pacings = BTreeMap::new();
        for (due, job_id) in deadlines {
            let others = rivals.iter().filter(|&&rival| rival != job_id);
            let owners: BTreeSet<_> = others.map(|&rival| demand.owner(rival)).collect();
            let share = 1.0 / (1 + owners.len()) as f64;
            pacings.insert(job_id, planner.pace(job_id, due, share));
        }
        jobs.retain(|job_id| pacings.get(job_id).is_none_or(|pacing| !pacing.is_paced));
        planner.run_flat_out(&jobs);
        let (budget, plans) = planner.finish();
        self.pacings = pacings;
        self.budget = budget;
        self.adopt(&plans, fleet, now)
    }

    /// Gives each device its part of a plan. Returns the waiting devices that now have a duty, or that
    /// a cap has begun or ceased to keep idle.
    fn adopt(
        &mut self,
        plans: &BTreeMap<DeviceId, DevicePlan>,
        fleet: &Fleet,
        now: Duration,
    ) -> Vec<(DeviceId, Option<JobId>)> {
        let mut to_wake = Vec::new();
        for device in fleet.devices() {
            let plan = plans.get(&device.id).copied().unwrap_or(DevicePlan::NONE);
            let is_capped_out = plan.is_capped_out();
            let has_duty = plan.duty > 0.0 && !is_capped_out;
            if device.waiting.is_some() && (has_duty || is_capped_out != device.is_capped_out) {
                to_wake.push((device.id, plan.job_id));
            }
            let state = self.devices.entry(device.id).or_insert(DeviceState::UNPLANNED);
            state.set_plan(plan, device, now);
        }
        to_wake
    }
}
