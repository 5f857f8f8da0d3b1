//! Says why a job has no device, and why a device has no job. It changes nothing.

use std::collections::BTreeMap;

use idlegrid_common::{DeviceId, JobId, Lack};

use super::eligibility::Eligibility;
use crate::fleet::Device;
use crate::job::JobState;
use crate::{Obstacle, Occupation};

/// How many jobs of each phase are looked at to explain why a device has no work.
const JOBS_EXAMINED: usize = 16;
/// How many of the devices that can run a job are looked at to explain why it has none.
const DEVICES_EXAMINED: usize = 1000;

/// A read-only view of the scheduler.
pub struct Explanation<'a>(pub(super) Eligibility<'a>);

impl Explanation<'_> {
    /// Whether a device holds work; `None` if it is not online. It is quicker than [`Self::occupation`].
    pub fn is_working(&self, id: DeviceId) -> Option<bool> {
        Some(self.jobs_held(self.0.fleet.get(id)?).next().is_some())
    }

    /// What a device is doing; `None` if it is not online.
    pub fn occupation(&self, id: DeviceId) -> Option<Occupation> {
        let jobs = self.0.jobs;
        let device = self.0.fleet.get(id)?;
        if let Some(job_id) = self.jobs_held(device).next() {
            return Some(Occupation::Working(job_id));
        }
        let stealable = jobs.stealable().iter().copied().take(JOBS_EXAMINED);
        let candidates =
            jobs.wanting().chain(jobs.unrunnable()).take(JOBS_EXAMINED).chain(stealable);
        let obstacles = candidates
            .filter_map(|job_id| Some((self.obstacle(device, jobs.get(job_id)?)?, job_id)));
        let is_for_it = |&(obstacle, _): &_| obstacle != Obstacle::Lacks(Lack::OtherDevice);
        Some(match obstacles.filter(is_for_it).min() {
            None | Some((Obstacle::Starting | Obstacle::NothingLeft, _)) => Occupation::Waiting,
            Some((obstacle, job_id)) => Occupation::KeptFrom(job_id, obstacle),
        })
    }

    /// How many online devices each obstacle keeps from a job; `None` if a device works on it, or it is not
    /// running. Devices beyond those that are examined are counted under the commonest obstacle.
    pub fn obstacles(&self, job_id: JobId) -> Option<BTreeMap<Obstacle, u64>> {
        let job = self.0.jobs.get(job_id).filter(|job| job.is_running())?;
        let classes = self.0.fleet.classes();
        let mut counts = BTreeMap::new();
        let able = classes.able_devices(&job.needs).filter_map(|id| self.0.fleet.get(id));
        for device in able.take(DEVICES_EXAMINED) {
            *counts.entry(self.obstacle(device, job)?).or_default() += 1;
        }
        let lacks = classes.lacks(&job.needs);
        let counted: u64 = counts.values().chain(lacks.values()).sum();
        let unexamined = self.0.fleet.len().saturating_sub(counted);
        // A device that is between two leases still counts among the job's workers.
        if job.workers.count() > 0 && (unexamined > 0 || counts.contains_key(&Obstacle::Starting)) {
            return None;
        }
        if let Some(commonest) = counts.values_mut().max() {
            *commonest += unexamined;
        }
        let lacks = lacks.into_iter().filter(|&(lack, _)| lack != Lack::OtherDevice);
        counts.extend(lacks.map(|(lack, devices)| (Obstacle::Lacks(lack), devices)));
        Some(counts)
    }

    /// The running jobs for which a device holds a lease, or a place in a gang.
    fn jobs_held(&self, device: &Device) -> impl Iterator<Item = JobId> {
        let leased = device.leases.iter().map(|held| held.lease.job_id);
        leased.chain(self.0.gangs.job_of(device.id)).filter(|&job| self.0.jobs.is_running(job))
    }

    /// What keeps a device from a running job; `None` if it works on it.
    fn obstacle(&self, device: &Device, job: &JobState) -> Option<Obstacle> {
        if self.jobs_held(device).any(|held| held == job.id) {
            return None;
        }
        let refusal = self.0.refusal(device, job).filter(|&it| it != Obstacle::Starting);
        let has_blocks = !job.free.is_empty() || job.gang.is_some();
        Some(refusal.unwrap_or_else(|| match self.jobs_held(device).next() {
            _ if !has_blocks && job.ledger.unleased() == 0 => Obstacle::NothingLeft,
            _ if !has_blocks && !job.ledger.has_check_for(device.voter) => Obstacle::CannotCheck,
            Some(other) if self.0.jobs.outranks(other, job.id) => Obstacle::HigherPriority,
            Some(_) => Obstacle::OtherJob,
            // A gang that has formed takes in no device until its next checkpoint.
            None if job.gang.as_ref().is_some_and(|gang| gang.is_formed()) => Obstacle::NothingLeft,
            None => Obstacle::Starting,
        }))
    }
}
