//! The leases of jobs of tasks.

use idlegrid_common::protocol::Grant;
use idlegrid_common::{JobId, RangeSet};

use super::{HeldLease, LeaseTable, Run};

/// The tasks that are frozen while their device is away, with their leases.
pub struct SuspendedTasks(Vec<(Grant, RangeSet)>);

impl SuspendedTasks {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl LeaseTable {
    /// The grant under which a run was started, if it is still held.
    pub fn grant_of(&self, run: &Run) -> Option<&Grant> {
        self.held.iter().map(|held| &held.grant).find(|grant| grant.lease.id == run.lease)
    }

    /// Any grant of a job.
    pub fn grant_for(&self, job_id: JobId) -> Option<&Grant> {
        self.held.iter().map(|held| &held.grant).find(|grant| grant.lease.job_id == job_id)
    }

    /// Gives up every block but these started `tasks`. A call that says that the device is leaving then
    /// still claims those, which tells the server that they are suspended.
    pub fn suspend(&mut self, tasks: &[Run]) -> SuspendedTasks {
        for held in &mut self.held {
            let own = tasks.iter().filter(|task| task.lease == held.grant.lease.id);
            held.running = held.running.intersection(&own.map(|task| task.range).collect());
            held.unstarted = RangeSet::default();
            held.suspended = held.running.clone();
        }
        let started = self.held.iter().filter(|held| !held.running.is_empty());
        SuspendedTasks(started.map(|held| (held.grant.clone(), held.running.clone())).collect())
    }

    /// Takes up the tasks that an earlier table suspended. The next call claims them.
    pub fn resume(&mut self, SuspendedTasks(tasks): SuspendedTasks) {
        let held = |(grant, running)| HeldLease { running, ..HeldLease::empty(grant) };
        self.held.extend(tasks.into_iter().map(held));
    }
}
