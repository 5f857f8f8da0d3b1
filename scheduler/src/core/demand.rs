//! Answers the power planner's questions about the jobs.

use std::collections::BTreeSet;
use std::time::Duration;

use idlegrid_common::{JobId, OwnerId};

use super::job_table::JobTable;
use crate::fleet::{Device, Fleet, HeldLease};
use crate::job::JobState;
use crate::power::Demand;
use crate::stencil::GangRoster;

pub(super) struct JobDemand<'a> {
    pub jobs: &'a JobTable,
    pub fleet: &'a Fleet,
    pub gangs: &'a GangRoster,
    pub now: Duration,
}

impl Demand for JobDemand<'_> {
    fn jobs_to_plan(&self, most: usize) -> BTreeSet<JobId> {
        let neediest = self.jobs.wanting().take(most);
        let for_each_class = self.fleet.classes().abilities().filter_map(|abilities| {
            let fits = |job: &JobState| abilities.meets(&job.needs);
            self.jobs.wanting().find(|&job_id| self.jobs.get(job_id).is_some_and(fits))
        });
        let stealable = self.jobs.stealable().iter().copied().take(most);
        neediest.chain(for_each_class).chain(stealable).collect()
    }

    fn is_running(&self, job_id: JobId) -> bool {
        self.jobs.is_running(job_id)
    }

    fn owner(&self, job_id: JobId) -> Option<OwnerId> {
        self.jobs.owner(job_id)
    }

    fn blocks(&self, job_id: JobId) -> u64 {
        self.jobs.get(job_id).map_or(0, |job| job.ledger.blocks())
    }

    fn blocks_left(&self, job_id: JobId) -> u64 {
        self.jobs.get(job_id).map_or(0, JobState::blocks_left)
    }

    fn has_free_blocks(&self, job_id: JobId) -> bool {
        self.jobs.get(job_id).is_some_and(|job| !job.free.is_empty())
    }

    fn has_unleased_checks(&self, job_id: JobId) -> bool {
        self.jobs.get(job_id).is_some_and(|job| job.ledger.unleased() > 0)
    }

    fn can_run(&self, device: &Device, job_id: JobId) -> bool {
        self.jobs.get(job_id).is_some_and(|job| job.admits(device, self.fleet.classes(), self.now))
    }

    fn can_check(&self, device: &Device, job_id: JobId) -> bool {
        self.jobs.get(job_id).is_some_and(|job| job.ledger.has_check_for(device.voter))
    }

    fn wants(&self, device: &Device, job_id: JobId) -> bool {
        self.jobs.get(job_id).is_some_and(|job| {
            job.admits(device, self.fleet.classes(), self.now)
                && job.is_running()
                && (!job.free.is_empty()
                    || job.gang.is_some()
                    || !job.leases_by_finish.is_empty()
                    || device.current_job() == Some(job_id)
                    || job.has_work_for(device.voter))
        })
    }

    fn is_awaited(&self, device: &Device) -> bool {
        let is_last_check = |held: &HeldLease| {
            !held.checks.is_empty()
                && self.jobs.get(held.lease.job_id).is_some_and(|job| job.free.is_empty())
        };
        self.gangs.job_of(device.id).is_some() || device.leases.iter().any(is_last_check)
    }
}
