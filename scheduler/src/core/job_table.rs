//! The open jobs, indexed by what they have to offer and by whose turn it is.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use idlegrid_api::spec::Priority;
use idlegrid_common::{JobId, OwnerId};

use super::fair_share::{FairShare, Service};
use crate::fleet::{Assignment, Device, next_after};
use crate::job::{JobState, Phase};

/// A device stays with its job until that job is ahead of a needier one by this much device time
/// for each device online. Changing jobs costs a download and a load.
const TIME_SLICE: Duration = Duration::from_secs(5);

/// How far a job may get ahead of a needier one before devices leave it.
fn allowed_lead(online: u64) -> Service {
    (TIME_SLICE.as_micros() as u64 * online) as Service
}

/// How far behind the others a job starts, so that devices move to it at once.
fn head_start(online: u64) -> Service {
    allowed_lead(online + 1)
}

#[derive(Default)]
pub(super) struct JobTable {
    jobs: BTreeMap<JobId, JobState>,
    shares: FairShare,
    /// Jobs with blocks to lease that no online device can run. They are not among the `shares` that
    /// want devices, where each request for work would have to skip them.
    set_aside: BTreeSet<JobId>,
    /// The jobs that have no free blocks, and whose leases may be stolen from.
    stealable: BTreeSet<JobId>,
    /// The stealable job that a device looked at last.
    last_stealable: Option<JobId>,
}

impl JobTable {
    pub fn get(&self, job_id: JobId) -> Option<&JobState> {
        self.jobs.get(&job_id)
    }

    /// Call [`relist`](Self::relist) after any change that may alter the job's phase.
    pub fn get_mut(&mut self, job_id: JobId) -> Option<&mut JobState> {
        self.jobs.get_mut(&job_id)
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &JobState> {
        self.jobs.values()
    }

    pub fn is_running(&self, job_id: JobId) -> bool {
        self.get(job_id).is_some_and(JobState::is_running)
    }

    pub fn insert(&mut self, job: JobState) {
        self.jobs.insert(job.id, job);
    }

    pub fn remove(&mut self, job_id: JobId) {
        self.jobs.remove(&job_id);
        self.shares.remove(job_id);
        self.set_aside.remove(&job_id);
        self.stealable.remove(&job_id);
    }

    /// Sets a job's owner and priority. Until it is relisted, it counts as having blocks to lease,
    /// since even a job that has none needs an account that is level with the others.
    pub fn set_rank(&mut self, job_id: JobId, owner: OwnerId, priority: Priority, online: u64) {
        let Some(job) = self.jobs.get_mut(&job_id) else { return };
        self.shares.place(job_id, owner, priority);
        self.shares.set_wanting(job_id, true, head_start(online));
        self.set_aside.remove(&job_id);
        self.stealable.remove(&job_id);
        job.listed_as = Phase { is_leasing: true, is_stealable: false };
    }

    /// Brings the indices into line with a job's phase. Returns whether the phase had changed.
    pub fn relist(&mut self, job_id: JobId, online: u64) -> bool {
        let Some(job) = self.jobs.get_mut(&job_id) else { return false };
        let phase = job.phase();
        if job.listed_as == phase {
            return false;
        }
        job.listed_as = phase;
        self.shares.set_wanting(job_id, phase.is_leasing, head_start(online));
        self.set_aside.remove(&job_id);
        if phase.is_stealable {
            self.stealable.insert(job_id);
        } else {
            self.stealable.remove(&job_id);
        }
        true
    }

    /// Takes a job out of [`wanting`](Self::wanting), until it is put back or its phase changes.
    pub fn set_aside(&mut self, job_id: JobId) {
        self.shares.set_wanting(job_id, false, 0);
        self.set_aside.insert(job_id);
    }

    /// Puts back those of the jobs that were set aside which pass `test`.
    pub fn put_back(&mut self, test: impl Fn(&JobState) -> bool, online: u64) {
        for job_id in self.set_aside.extract_if(.., |id| self.jobs.get(id).is_some_and(&test)) {
            self.shares.set_wanting(job_id, true, head_start(online));
        }
    }

    /// The jobs that were set aside, oldest first.
    pub fn unrunnable(&self) -> impl Iterator<Item = JobId> {
        self.set_aside.iter().copied()
    }

    /// The jobs that have blocks to lease, neediest first, without those that were set aside.
    pub fn wanting(&self) -> impl Iterator<Item = JobId> {
        self.shares.wanting()
    }

    pub fn owner(&self, job_id: JobId) -> Option<OwnerId> {
        self.shares.owner(job_id)
    }

    /// Whether fair sharing lets `job_id` have a device, although `neediest` wants one.
    pub fn may_keep(&self, job_id: JobId, neediest: JobId, online: u64) -> bool {
        job_id == neediest || self.shares.may_keep(job_id, neediest, allowed_lead(online))
    }

    /// Whether two jobs have the same owner, and the first has the higher priority.
    pub fn outranks(&self, job_id: JobId, other: JobId) -> bool {
        self.shares.outranks(job_id, other)
    }

    pub fn stealable(&self) -> &BTreeSet<JobId> {
        &self.stealable
    }

    /// The stealable jobs, round robin.
    pub fn next_stealable(&mut self) -> Option<JobId> {
        self.last_stealable =
            next_after(&self.stealable, self.last_stealable).or(self.stealable.first().copied());
        self.last_stealable
    }

    /// Counts a device, at its present rate, among the workers of `job_id` and of no other job.
    pub fn assign(&mut self, device: &mut Device, job_id: Option<JobId>) {
        if let Some(old) = device.assignment.take()
            && let Some(job) = self.jobs.get_mut(&old.job_id)
        {
            job.workers.remove(old.rate);
        }
        if let Some(job_id) = job_id
            && let Some(job) = self.jobs.get_mut(&job_id)
        {
            let rate = device.rate(job_id);
            job.workers.add(rate);
            device.assignment = Some(Assignment { job_id, rate });
        }
    }

    /// Charges a device's job for the time that it has used, and for one time slice in advance. The
    /// advance spreads devices that ask at the same moment over the jobs.
    pub fn bill(&mut self, device: &mut Device, now: Duration, online: u64) {
        let micros = |time: Duration| Service::try_from(time.as_micros()).unwrap_or(Service::MAX);
        let old = device.billed.take().map(|(job_id, until)| (job_id, micros(now) - micros(until)));
        let current = device.current_job();
        device.billed = current.map(|job_id| (job_id, now + TIME_SLICE));
        let mut due = micros(TIME_SLICE);
        match old {
            Some((job_id, owed)) if Some(job_id) == current => due += owed,
            Some((job_id, owed)) => self.charge(job_id, owed, online),
            None => {}
        }
        if let Some(job_id) = current {
            self.charge(job_id, due, online);
        }
    }

    fn charge(&mut self, job_id: JobId, amount: Service, online: u64) {
        // A gang stays to the end of its epoch, however far ahead that takes its job. The other jobs
        // must then keep all their credit.
        let is_stepped = self.get(job_id).is_some_and(|job| job.gang.is_some());
        let lead = if is_stepped { Service::MAX / 2 } else { allowed_lead(online) };
        self.shares.charge(job_id, amount, lead);
    }
}
