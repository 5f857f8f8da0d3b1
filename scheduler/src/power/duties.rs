//! Carries the plan out, as each device calls.

use std::time::Duration;

use idlegrid_common::protocol::{Duty, LONG_POLL};
use idlegrid_common::{DeviceId, JobId};

use super::allowances::Allowance;
use super::device_state::{
    DevicePlan, DeviceState, draw, has_short_launches, permit_life, throttle,
};
use super::{Moment, PLAN_EVERY, Power};
use crate::Obstacle;
use crate::fleet::{Device, Effort};

/// What a device is told about its power.
pub(crate) struct Permit {
    pub duty: Duty,
    /// How soon it must call again. It is never later than it was going to.
    pub next_call: Duration,
}

impl Power {
    fn is_capped(&self, id: DeviceId) -> bool {
        self.caps.cover(self.site(id.host))
    }

    /// Why the plan does not let a device have more of a job; `None` if it does.
    pub fn refusal(&self, id: DeviceId, job_id: JobId) -> Option<Obstacle> {
        let is_capped = self.is_capped(id);
        let is_paced = self.is_paced(job_id);
        if !is_capped && !is_paced {
            return None;
        }
        let plan = &self.device(id).plan;
        if plan.allowance.is_none() {
            return Some(Obstacle::Starting);
        }
        if is_capped && plan.is_capped_out() {
            let planned_at = self.planned_at.unwrap_or_default();
            let span = planned_at..planned_at + self.notice;
            return Some(Obstacle::Capped(self.caps.scope(self.site(id.host), span)));
        }
        match plan.job_id {
            chosen if !is_paced || chosen == Some(job_id) => None,
            Some(_) => Some(Obstacle::EarlierDeadline),
            None => Some(Obstacle::NotNeeded),
        }
    }

    /// Whether the caps let a device start on a lease now.
    pub fn can_start(&self, device: &Device, now: Duration) -> bool {
        !self.is_capped(device.id) || self.available(device, now).duty > 0.0
    }

    /// The share of its time that the caps leave a device.
    pub fn allowed_duty(&self, id: DeviceId) -> f64 {
        self.device(id).plan.allowed_duty()
    }

    /// Whether a job wants a device, and more efficient devices use up a cap.
    pub fn is_capped_out(&self, id: DeviceId) -> bool {
        self.device(id).plan.is_capped_out()
    }

    /// As much of a capped device's allowance as other devices have stopped reserving.
    fn available(&self, device: &Device, now: Duration) -> Allowance {
        let wanted = self.device(device.id).plan.allowance.unwrap_or_default();
        let room = self.reservations.room_for(device.id, self.site(device.id.host));
        let latest_job = device.records.last().map(|&(job_id, _)| job_id);
        if now < self.old_permits_end {
            Allowance::default()
        } else if room + 1e-6 >= wanted.watts {
            wanted
        } else if latest_job.is_some_and(|job_id| has_short_launches(device, job_id)) {
            throttle(device).within(room, wanted.awake_watts)
        } else {
            Allowance::default()
        }
    }

    /// The device's job, if that job is paced and no longer needs the device. A device that holds
    /// checks, or a lease that it has not yet acknowledged, stays.
    pub fn job_to_leave(&self, device: &Device) -> Option<JobId> {
        let job_id = device.current_job().filter(|&job_id| self.is_paced(job_id))?;
        let plan = &self.device(device.id).plan;
        let can_leave =
            device.leases.iter().all(|held| held.checks.is_empty() && held.granted_in.is_none());
        (plan.job_id != Some(job_id) && plan.allowance.is_some() && can_leave).then_some(job_id)
    }

    /// Whether a device must give up all its leases, because a cap has no room for it.
    pub fn must_stop(&self, device: &Device) -> bool {
        self.is_capped(device.id) && self.is_capped_out(device.id)
    }

    /// Decides the duty of a device that is being answered or kept waiting, and reserves its watts.
    /// Returns `None` while the budget is off.
    pub fn issue_permit(&mut self, device: &Device, moment: Moment) -> Option<Permit> {
        if !self.is_on() {
            self.devices.remove(&device.id);
            return None;
        }
        let &DeviceState { plan, wanted_duty, .. } = self.device(device.id);
        let is_paced =
            !plan.is_flat_out && device.current_job().is_some_and(|job_id| self.is_paced(job_id));
        let share = if is_paced { wanted_duty } else { 1.0 };
        let duty = Duty { share, valid_for: None, stands_by: plan.stands_by };
        let mut permit = Permit { duty, next_call: device.next_call };
        if self.is_capped(device.id) {
            self.reserve(device, &plan, &mut permit, moment);
        }
        if !device.leases.is_empty() {
            let state = self.devices.entry(device.id).or_insert(DeviceState::UNPLANNED);
            state.on_told(permit.duty.share, device, moment.now + permit.next_call);
        }
        Some(permit)
    }

    /// Cuts a permit down to the watts that are available under the caps, and reserves those.
    fn reserve(&mut self, device: &Device, plan: &DevicePlan, permit: &mut Permit, moment: Moment) {
        // The notice of a falling cap must hold two calls, even in a fleet whose heartbeat is stretched.
        permit.next_call = permit.next_call.min(self.notice / 2);
        let allowance = self.available(device, moment.now);
        if allowance.duty < 1.0 {
            // What the other devices leave changes often, and a device hears of it only in a reply.
            permit.next_call = permit.next_call.min(PLAN_EVERY.max(device.round_trip * 4));
        }
        let life = permit_life(device, permit.next_call);
        let heard =
            moment.now + device.round_trip + self.device(device.id).wind_down(device, false);
        if device.leases.is_empty() {
            let watts = f64::from(plan.stands_by) * allowance.awake_watts;
            self.renew_reservation(device.id, heard, watts, heard + LONG_POLL, moment);
        } else {
            self.renew_reservation(device.id, heard, allowance.watts, heard + life, moment);
        }
        permit.duty.share = permit.duty.share.min(allowance.duty);
        permit.duty.stands_by &= allowance.duty > 0.0;
        permit.duty.valid_for = Some(life.into());
    }

    /// Ends the reservation of a device that has said that it is leaving. Call it before `on_leave`.
    pub fn withdraw_reservation(&mut self, device: &Device, moment: Moment) {
        if self.is_capped(device.id) {
            let stopped = moment.now + self.device(device.id).wind_down(device, true);
            self.renew_reservation(device.id, stopped, 0.0, moment.now, moment);
        }
    }

    fn renew_reservation(
        &mut self,
        id: DeviceId,
        heard: Duration,
        watts: f64,
        until: Duration,
        moment: Moment,
    ) {
        self.reservations.renew(id, self.site(id.host), heard, watts, until);
        if watts == 0.0 {
            self.replan_at(heard, moment);
        }
    }

    /// Measures a device's efficiency from a report. Its blocks arrived `stretch` times more slowly
    /// than `effort` states, part of which the device's duty explains.
    pub fn on_report(
        &mut self,
        device: &Device,
        job_id: JobId,
        effort: Effort,
        stretch: f64,
        moment: Moment,
    ) {
        let mut least_duty = 1.0;
        if let Some(state) = self.devices.get_mut(&device.id) {
            state.on_report();
            least_duty = state.least_duty;
        }
        let effort = Effort { seconds: effort.seconds * (stretch * least_duty).max(1.0), ..effort };
        let Some(job) = self.jobs.get_mut(&job_id) else { return };
        let was_little_known = job.efficiency.measure(device.id, effort, draw(device).watts);
        if was_little_known {
            self.replan_soon(moment);
        }
    }
}
