//! What a device's call, or its silence, means for its leases.

use std::time::Duration;

use idlegrid_common::protocol::{Claim, Failure, LONG_POLL, Lease, Report, SyncRequest};
use idlegrid_common::{Abilities, DeviceId, HostId};

use super::Scheduler;
use super::agenda::FollowUp;
use crate::events::{Answer, Effect};
use crate::fleet::{Device, WaitingCall};
use crate::job::busy_seconds;
use crate::verification::Standing;
use crate::{MAX_LEASES, Obstacle, Ticket};

/// A device's records are kept for at most this many jobs.
const MAX_RECORDS: usize = 32;

impl Scheduler {
    pub(super) fn on_call(&mut self, ticket: Ticket, host: HostId, request: &SyncRequest) {
        let id = DeviceId { host, index: request.device.index };
        let standing = self.standing(host);
        if standing.is_quarantined() || self.fleet.is_overtaken(id, request) {
            return self.answer_with_nothing(ticket);
        }
        let is_new = self.fleet.get(id).is_none();
        let mut device = self.take_caller(id, standing, &request.abilities);
        if let Some(abandoned) = device.waiting.take() {
            self.answer_with_nothing(abandoned.ticket);
        }
        if request.leaving {
            for claim in &request.claims {
                if let Some(job) = self.jobs.get_mut(claim.lease.job_id) {
                    job.on_suspension(&device, claim, self.now);
                }
            }
            self.record_telemetry(&mut device, request);
            self.power.withdraw_reservation(&device, self.moment());
            self.drop_device(&mut device);
            self.fleet.on_departure(id, request.run);
            return self.answer_with_nothing(ticket);
        }
        self.record_progress(&mut device, request);
        self.record_telemetry(&mut device, request);
        let granted = self.renew_leases(&mut device, request);
        self.bill(&mut device);

        let fleet_size = self.fleet_size();
        let is_idle = request.wants_work && request.claims.is_empty() && granted.is_empty();
        let wait =
            if is_idle { LONG_POLL } else { self.pacer.next_call(&device, &self.jobs, fleet_size) };
        let wait = super::pacing::stagger(wait, is_new, fleet_size, &mut self.random);
        if is_idle {
            device.waiting = Some(WaitingCall { ticket, until: self.now + wait });
            self.set_duty(&mut device);
        } else {
            device.next_call = wait;
            let wants_inventory = self.wants_inventory(&device);
            let duty = self.set_duty(&mut device);
            let next_call = device.next_call;
            let answer = Answer { kept: device.kept(), granted, next_call, wants_inventory, duty };
            self.effects.push(Effect::Answer(ticket, answer));
        }
        let job_id = device.current_job();
        self.put_device(device);
        if let Some(job_id) = job_id {
            self.update_placement(job_id);
        }
    }

    fn answer_with_nothing(&mut self, ticket: Ticket) {
        self.effects.push(Effect::Answer(ticket, Answer::default()));
    }

    /// Takes out the device that is calling, or creates it, and updates its abilities.
    fn take_caller(&mut self, id: DeviceId, standing: Standing, stated: &Abilities) -> Box<Device> {
        let abilities = Abilities { trust: standing.volunteer.is_none(), ..stated.clone() };
        let Some(mut device) = self.take_device(id) else {
            let mut device = Box::new(Device::new(id, standing.voter(id.host), abilities));
            device.joined_at = self.now;
            self.join_class(&device);
            self.power.on_join(self.moment());
            return device;
        };
        if device.abilities != abilities {
            self.leave_class(&device);
            device.abilities = abilities;
            self.join_class(&device);
        }
        device
    }

    /// Learns from the reports and failures in a call.
    fn record_progress(&mut self, device: &mut Device, request: &SyncRequest) {
        self.pacer.on_call(device, request.run, self.now);
        let reports = device.on_call(request, self.now);
        self.record_reports(device, request, reports);
        for failure in &request.failures {
            self.record_failure(device, failure);
        }
        device.records.retain(|&(job_id, _)| self.jobs.get(job_id).is_some());
        let excess = device.records.len().saturating_sub(MAX_RECORDS);
        for (job_id, _) in device.records.drain(..excess) {
            self.change_job(job_id, |job| job.on_leave(device.id));
        }
    }

    fn record_reports(&mut self, device: &mut Device, request: &SyncRequest, reports: &[Report]) {
        let job_of = |report: &Report| request.claim(report.lease).map(|it| it.lease.job_id);
        // A device is only as fast as its results arrive, so the times that it states are stretched
        // to fill the time that has passed. A job's first report is exempt, as it includes the load.
        let elapsed = self.now.saturating_sub(device.progressed_at).as_secs_f64();
        let stretch = (elapsed / reports.iter().map(busy_seconds).sum::<f64>()).max(1.0);
        let was_loading = reports.iter().filter_map(job_of).any(|job| device.rate(job).is_none());
        let stretch = if was_loading { 1.0 } else { stretch };

        for report in reports {
            let Some(job_id) = job_of(report) else { continue };
            let Some(job) = self.jobs.get_mut(job_id) else { continue };
            let effort = job.on_report(device, report, stretch, self.now);
            if let Some(range) = device.record_mut(job_id).failed_on.take() {
                self.change_job(job_id, |job| job.faults.confirm(range, device.voter));
            }
            self.power.on_report(device, job_id, effort, stretch, self.moment());
        }
        for at in 0..device.leases.len() {
            let held = &mut device.leases[at];
            let job_id = held.lease.job_id;
            if request.claim(held.lease.id).is_some_and(|claim| claim.open.is_empty())
                && let Some(job) = self.jobs.get_mut(job_id)
                && held.done.blocks > 0.0
            {
                let chunk = std::mem::take(&mut held.done);
                job.on_chunk_done(device, chunk);
            }
        }
    }

    fn record_failure(&mut self, device: &mut Device, failure: &Failure) {
        // A repeated call finds the lease gone, so each failure counts once.
        let Some(held) = device.leases.iter().find(|held| held.lease.id == failure.lease) else {
            return;
        };
        let job_id = held.lease.job_id;
        let Some(job) = self.jobs.get_mut(job_id) else { return };
        if let Some(tasks) = job.tasks.as_mut().filter(|_| failure.cannot_run) {
            return tasks.exclude(device.id.host, Obstacle::CannotRun);
        }
        if job.needs.cpu_first {
            // A CPU's driver may be unable to run the job, so GPUs get it too from now on.
            job.needs.cpu_first = false;
            self.agenda.add(FollowUp::Offer, job_id);
        }
        let able = self.fleet.classes().able(&job.needs);
        let launch =
            failure.range.filter(|&range| !range.is_empty() && held.lease.ranges.covers(range));
        let now = self.now;
        self.change_job(job_id, |job| job.on_failure(device, launch, failure.in_build, able, now));
    }

    /// Learns from the measurements in a call. Record the call's reports first.
    fn record_telemetry(&mut self, device: &mut Device, request: &SyncRequest) {
        device.telemetry.measure_link(request);
        let mut is_new =
            self.inventories.update(device.id.host, &request.cache_inventories, self.now);
        for &usage in &request.usage {
            if let Some(job) = self.jobs.get_mut(usage.job_id)
                && device.record(usage.job_id).is_some()
            {
                is_new |= job.on_usage(device, usage, self.now);
                if let Some(placer) = job.placer.as_mut().filter(|_| is_new) {
                    placer.mark_stale();
                }
            }
        }
    }

    /// Decides which leases a calling device keeps, and returns those to grant it.
    fn renew_leases(&mut self, device: &mut Device, request: &SyncRequest) -> Vec<Lease> {
        let mut granted = self.reconcile_claims(device, request);
        if self.enforce_power_plan(device) {
            granted.clear();
        }
        let is_allowed = |&job_id: &_| self.power.refusal(device.id, job_id).is_none();
        let last_job = device.assigned_job().filter(is_allowed);
        self.jobs.assign(device, device.current_job().or(last_job));
        if let Some(job_id) = self.gangs.job_of(device.id) {
            if let Some(lease) = self.lease_tiles(device, job_id) {
                granted = vec![lease];
            }
        } else if granted.is_empty() && device.leases.len() < MAX_LEASES {
            granted.extend(match request.wants_work {
                true => self.grant(device, None),
                false => self.preempt(device),
            });
        }
        granted
    }

    /// Brings a device's leases into line with its claims. Returns the leases to grant again,
    /// because the reply that granted them was lost.
    fn reconcile_claims(&mut self, device: &mut Device, request: &SyncRequest) -> Vec<Lease> {
        let mut granted = Vec::new();
        for held in &mut device.leases {
            let claim = request.claim(held.lease.id);
            let tasks = self.jobs.get(held.lease.job_id).and_then(|job| job.tasks.as_ref());
            let is_excluded = tasks.is_some_and(|tasks| tasks.exclusion(device.id.host).is_some());
            let is_running = self.jobs.is_running(held.lease.job_id) && !is_excluded;
            if claim.is_none() && held.granted_in == Some(device.latest_call) && is_running {
                granted.push(held.lease.clone());
                continue;
            }
            let claim = claim.filter(|_| is_running);
            let claimed = claim.map(|it| held.open.intersection(&it.open)).unwrap_or_default();
            let open = self.change_job(held.lease.job_id, |job| {
                job.release(device.voter, &held.open.difference(&claimed));
                job.still_wanted(device.voter, &claimed)
            });
            held.open = open.unwrap_or_default();
            held.copied_block = None;
            held.granted_in = None;
        }
        let unfinished = request.claims.iter().filter(|claim| !claim.open.is_empty());
        for (place, claim @ Claim { lease, .. }) in unfinished.enumerate() {
            let job = self.jobs.get_mut(lease.job_id);
            if job.is_some_and(|job| job.adopt(device, claim, place)) {
                self.relist(lease.job_id);
            }
        }
        device.drop_empty_leases(self.now);
        granted
    }

    pub(super) fn on_hang_up(&mut self, id: DeviceId, ticket: Ticket) {
        let waiting = self.fleet.get(id).and_then(|device| device.waiting);
        if waiting.is_some_and(|waiting| waiting.ticket == ticket)
            && let Some(mut device) = self.take_device(id)
        {
            self.drop_device(&mut device);
        }
    }

    /// Answers a waiting call with no work. The device stays online, and asks again after a heartbeat.
    pub(super) fn end_wait(&mut self, id: DeviceId, ticket: Ticket) {
        let Some(mut device) = self.take_device(id) else { return };
        if device.waiting.take_if(|call| call.ticket == ticket).is_some() {
            let fleet_size = self.fleet_size();
            let wait = self.timing.for_fleet(fleet_size).heartbeat;
            let is_new = device.joined_at == device.answered_at;
            device.next_call = super::pacing::stagger(wait, is_new, fleet_size, &mut self.random);
            let duty = self.set_duty(&mut device);
            let answer = Answer { next_call: device.next_call, duty, ..Answer::default() };
            self.effects.push(Effect::Answer(ticket, answer));
        }
        self.put_device(device);
    }

    pub(super) fn on_dismissal(&mut self, host: HostId) {
        let ids: Vec<_> = self.fleet.devices_of(host).collect();
        for id in ids {
            let Some(mut device) = self.take_device(id) else { continue };
            if let Some(call) = device.waiting.take() {
                self.answer_with_nothing(call.ticket);
            }
            self.drop_device(&mut device);
        }
    }

    /// A device's timer has fired: its waiting call or its backoff is over, it is late, or its
    /// leases have expired.
    pub(super) fn on_deadline(&mut self, id: DeviceId) {
        if self.fleet.is_waiting(id) {
            self.wake(id, None);
            return;
        }
        let Some(mut device) = self.take_device(id) else { return };
        if self.now < self.expiry(&device) {
            device.is_late = true;
            return self.put_device(device);
        }
        if !device.leases.is_empty() {
            self.pacer.on_vanish();
            self.effects.push(Effect::Expired(id));
        }
        self.drop_device(&mut device);
    }

    /// When a device's leases expire, unless it calls.
    pub(super) fn expiry(&self, device: &Device) -> Duration {
        device.answered_at + self.timing.lease_timeout_after(device.next_call)
    }
}
