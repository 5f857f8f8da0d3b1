//! Which device may work on which job.

use std::time::Duration;

use idlegrid_common::JobId;

use super::job_table::JobTable;
use crate::Obstacle;
use crate::fleet::{Device, Fleet};
use crate::job::JobState;
use crate::power::Power;
use crate::stencil::GangRoster;

/// A read-only view that combines abilities, fair shares, the power plan and the gangs.
pub(super) struct Eligibility<'a> {
    pub jobs: &'a JobTable,
    pub fleet: &'a Fleet,
    pub gangs: &'a GangRoster,
    pub power: &'a Power,
    pub now: Duration,
    pub heartbeat: Duration,
}

impl Eligibility<'_> {
    /// Why a device is unable to run a job, or the power plan does not allow it; `None` if it may.
    pub fn refusal(&self, device: &Device, job: &JobState) -> Option<Obstacle> {
        job.refusal(device, self.fleet.classes(), self.now)
            .or_else(|| self.power.refusal(device.id, job.id))
    }

    /// Whether the job is open, and there is no [refusal](Self::refusal).
    pub fn may_run(&self, device: &Device, job_id: JobId) -> bool {
        self.jobs.get(job_id).is_some_and(|job| self.refusal(device, job).is_none())
    }

    /// Whether a job has unleased blocks that it would give to a device now.
    pub fn has_work(&self, device: &Device, job_id: JobId) -> bool {
        self.jobs.get(job_id).is_some_and(|job| {
            job.has_work_for(device.voter)
                && !job.withholds_from(device, self.fleet.classes(), self.now)
        })
    }

    /// Whether fair sharing lets `job_id` have a device, although `neediest` wants one.
    pub fn may_keep(&self, job_id: JobId, neediest: JobId) -> bool {
        self.jobs.may_keep(job_id, neediest, self.fleet.len_with_taken())
    }

    /// Of the jobs that have work for a device, the one that is furthest behind its share. Also returns
    /// the jobs ahead of it that no online device can run.
    pub fn neediest(&self, device: &Device) -> (Option<JobId>, Vec<JobId>) {
        let mut unrunnable = Vec::new();
        for job in self.jobs.wanting().filter_map(|job_id| self.jobs.get(job_id)) {
            match self.refusal(device, job) {
                None if self.has_work(device, job.id) => return (Some(job.id), unrunnable),
                Some(_) if !self.fleet.classes().abilities().any(|it| it.meets(&job.needs)) => {
                    unrunnable.push(job.id);
                }
                _ => {}
            }
        }
        (None, unrunnable)
    }

    /// The job to lease from. If fair sharing allows, that is the job that the device is on, or else
    /// one whose inputs it has loaded. Otherwise it is `neediest`.
    pub fn preferred_job(&self, device: &Device, neediest: JobId) -> JobId {
        let mut warm = device.assigned_job().into_iter().chain(device.loaded.iter().copied());
        let is_fit = |&job_id: &JobId| {
            self.has_work(device, job_id)
                && self.may_run(device, job_id)
                && self.may_keep(job_id, neediest)
        };
        warm.find(is_fit).unwrap_or(neediest)
    }

    /// Whether fair sharing lets a stepped job have a device, against every other job that wants it.
    pub fn deserves(&self, job_id: JobId, device: &Device) -> bool {
        let wants_it = |&other: &JobId| {
            self.may_run(device, other)
                && (other == job_id
                    || self.has_work(device, other)
                    || self.gangs.lacks_devices(other))
        };
        self.jobs.wanting().find(wants_it).is_none_or(|first| self.may_keep(job_id, first))
    }

    /// Whether a device may join the next gang of a stepped job.
    pub fn may_join_gang(&self, device: &Device, job_id: JobId) -> bool {
        // A device that joins drops the block that it is computing. It must be making progress, or a
        // job with long loads or long blocks would never get a block done.
        let may_leave = |own| {
            !self.may_keep(own, job_id)
                && device.rate(own).is_some()
                && device.stall() < self.heartbeat
        };
        self.gangs.job_of(device.id).is_none()
            && !device.is_late
            && self.may_run(device, job_id)
            && self.deserves(job_id, device)
            && device.current_job().filter(|&own| self.jobs.is_running(own)).is_none_or(may_leave)
    }

    /// The neediest stepped job that has no gang and that a device can run, if the device may join it.
    pub fn gang_to_join(&self, device: &Device) -> Option<JobId> {
        if !self.gangs.any_lacks_devices() || self.gangs.job_of(device.id).is_some() {
            return None;
        }
        let is_open = |&job: &JobId| self.gangs.lacks_devices(job) && self.may_run(device, job);
        self.jobs.wanting().find(is_open).filter(|&job_id| self.may_join_gang(device, job_id))
    }
}
