//! Changing a job or a device, while keeping every index that lists it up to date.

use std::time::Duration;

use idlegrid_common::{DeviceId, JobId};

use super::Scheduler;
use super::agenda::FollowUp;
use super::pacing::late_at;
use super::work_stealing::{NEVER, forecasts};
use crate::MAX_LEASES;
use crate::events::Effect;
use crate::fleet::{Device, HeldLease};
use crate::job::{Change, JobState};

/// A lease's finish is clamped to this many seconds, so that only a late device's is [`NEVER`].
const LATEST_FINISH: f64 = 1e15;

impl Scheduler {
    /// Changes a job, if it is open, and does what follows from the change.
    pub(super) fn change_job<T>(
        &mut self,
        job_id: JobId,
        edit: impl FnOnce(&mut JobState) -> T,
    ) -> Option<T> {
        let (outcome, change) = self.jobs.get_mut(job_id)?.change(edit);
        self.on_job_changed(job_id, change);
        Some(outcome)
    }

    pub(super) fn on_job_changed(&mut self, job_id: JobId, change: Change) {
        for position in change.newly_failed {
            self.effects.push(Effect::BlockFailed(job_id, position));
            // It may have been the last block that the job was waiting for.
            self.agenda.add(FollowUp::Verify, job_id);
        }
        if let Some(fault) = change.new_fault {
            self.effects.push(Effect::Failed(job_id, fault));
        }
        if change.is_stepped {
            self.agenda.add(FollowUp::AdvanceEpoch, job_id);
        }
        if change.has_more_to_lease {
            self.agenda.add(FollowUp::Offer, job_id);
        }
        self.relist(job_id);
    }

    /// Brings the indices into line with a job's phase.
    pub(super) fn relist(&mut self, job_id: JobId) {
        if self.jobs.relist(job_id, self.fleet.len_with_taken()) {
            self.agenda.add(FollowUp::Offer, job_id);
            self.power.replan_soon(self.moment());
        }
    }

    /// Takes a device out of the fleet and of every index, so that it can be changed. Follow with
    /// [`put_device`](Self::put_device) or [`drop_device`](Self::drop_device).
    pub(super) fn take_device(&mut self, id: DeviceId) -> Option<Box<Device>> {
        let mut device = self.fleet.take(id)?;
        if device.waiting.is_some() {
            self.list_as_warm(&device, false);
        }
        for held in &mut device.leases {
            if let Some(finish) = held.finish.take()
                && let Some(job) = self.jobs.get_mut(held.lease.job_id)
            {
                job.leases_by_finish.remove(&(finish, id, held.lease.id));
            }
        }
        Some(device)
    }

    /// Puts a device back into the fleet and the indices, and sets its timer.
    pub(super) fn put_device(&mut self, mut device: Box<Device>) {
        let is_stealable = self.list_leases(&mut device);
        device.deadline = match device.waiting {
            None if is_stealable && !device.is_late => late_at(&device).min(self.expiry(&device)),
            None => self.expiry(&device),
            Some(waiting) => {
                device.is_capped_out = self.power.is_capped_out(device.id);
                self.list_as_warm(&device, !device.is_capped_out);
                let backoffs = device.records.iter().map(|(_, record)| record.backoff_until);
                backoffs.filter(|&end| end > self.now).fold(waiting.until, Duration::min)
            }
        };
        self.fleet.index(&device);
        if let Some(job_id) = self.eligibility().gang_to_join(&device) {
            self.agenda.add(FollowUp::AdvanceEpoch, job_id);
        }
        self.fleet.put(device);
    }

    /// Forgets a device that was taken out, and frees all that it held.
    pub(super) fn drop_device(&mut self, device: &mut Device) {
        self.leave_class(device);
        self.power.on_leave(device.id, self.moment());
        self.jobs.assign(device, None);
        self.revoke_leases(device, |_| true);
        self.bill(device);
        for &(job_id, _) in &device.records {
            self.change_job(job_id, |job| job.on_leave(device.id));
        }
    }

    /// Takes some leases back from a device that is taken out, and frees their blocks.
    pub(super) fn revoke_leases(&mut self, device: &mut Device, pick: impl Fn(&HeldLease) -> bool) {
        for held in device.leases.extract_if(.., |held| pick(held)) {
            self.change_job(held.lease.job_id, |job| job.release(device.voter, &held.open));
        }
    }

    /// Adds a device to its class. The first of a class may be able to run jobs that were set aside.
    pub(super) fn join_class(&mut self, device: &Device) {
        if self.fleet.join_class(device) {
            let online = self.fleet.len_with_taken();
            self.jobs.put_back(|job| device.abilities.meets(&job.needs), online);
        }
    }

    /// Takes a device out of its class. If it was the last CPU of that class, GPUs may now get the
    /// jobs that prefer CPUs, so those are offered again.
    pub(super) fn leave_class(&mut self, device: &Device) {
        let was_last = self.fleet.leave_class(device);
        if was_last && !device.abilities.gpu {
            for job in self.jobs.iter().filter(|job| job.needs.cpu_first) {
                self.agenda.add(FollowUp::Offer, job.id);
                self.agenda.add(FollowUp::AdvanceEpoch, job.id);
            }
        }
    }

    /// Lists a device's leases by when they should finish, in the jobs that have work stealing.
    /// Returns whether it listed any.
    fn list_leases(&mut self, device: &mut Device) -> bool {
        let mut finishes = [NEVER; MAX_LEASES];
        if !device.is_late {
            for (finish, forecast) in finishes.iter_mut().zip(forecasts(&self.jobs, device)) {
                *finish = Duration::from_secs_f64(forecast.finish.min(LATEST_FINISH));
            }
        }
        let mut has_listed = false;
        for (held, finish) in device.leases.iter_mut().zip(finishes) {
            if !held.open.is_empty()
                && let Some(job) = self.jobs.get_mut(held.lease.job_id)
                && job.has_work_stealing
            {
                job.leases_by_finish.insert((finish, device.id, held.lease.id));
                held.finish = Some(finish);
                has_listed = true;
                if job.listed_as.is_stealable {
                    self.agenda.add(FollowUp::Offer, job.id);
                }
            }
        }
        has_listed
    }

    /// Adds a device to, or removes it from, the waiting lists of the jobs whose inputs it has.
    fn list_as_warm(&mut self, device: &Device, is_waiting: bool) {
        let worked_on = device.records.iter().map(|&(job_id, _)| job_id);
        for job_id in device.loaded.iter().copied().chain(worked_on) {
            if let Some(job) = self.jobs.get_mut(job_id) {
                job.list_as_warm(device, is_waiting);
            }
        }
    }
}
