//! The jobs that need attention: before the current event ends, or when a timer fires.

use std::collections::BTreeSet;
use std::time::Duration;

use idlegrid_common::JobId;

/// What a job may need, most urgent first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FollowUp {
    /// Act on its ledger, and see whether it has finished.
    Verify,
    /// If it is stepped, see whether an epoch ends or begins.
    AdvanceEpoch,
    /// Offer its work to waiting devices.
    Offer,
}

impl FollowUp {
    const ALL: [Self; 3] = [Self::Verify, Self::AdvanceEpoch, Self::Offer];
}

#[derive(Default)]
pub(super) struct Agenda {
    /// The jobs that need each kind of [`FollowUp`].
    pending: [BTreeSet<JobId>; 3],
    timers: BTreeSet<(Duration, JobId)>,
}

impl Agenda {
    pub fn add(&mut self, follow_up: FollowUp, job_id: JobId) {
        self.pending[follow_up as usize].insert(job_id);
    }

    pub fn add_all(&mut self, job_id: JobId) {
        for follow_up in FollowUp::ALL {
            self.add(follow_up, job_id);
        }
    }

    /// Takes the most urgent follow-up, of the oldest job that needs it.
    pub fn pop(&mut self) -> Option<(FollowUp, JobId)> {
        let pop = |kind: FollowUp| Some((kind, self.pending[kind as usize].pop_first()?));
        FollowUp::ALL.into_iter().find_map(pop)
    }

    /// Gives a job every kind of follow-up at `time`.
    pub fn set_timer(&mut self, time: Duration, job_id: JobId) {
        self.timers.insert((time, job_id));
    }

    pub fn cancel_timer(&mut self, time: Duration, job_id: JobId) {
        self.timers.remove(&(time, job_id));
    }

    pub fn next_timer(&self) -> Option<Duration> {
        self.timers.first().map(|&(time, _)| time)
    }

    pub fn fire_timers(&mut self, now: Duration) {
        while let Some(&(time, job_id)) = self.timers.first()
            && time <= now
        {
            self.timers.pop_first();
            self.add_all(job_id);
        }
    }
}
