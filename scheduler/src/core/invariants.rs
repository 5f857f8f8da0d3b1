//! What must hold after every event. Tests check it each time.

use idlegrid_common::{BlockRange, JobId, RangeSet};

use super::Scheduler;
use super::work_stealing::NEVER;
use crate::MAX_LEASES;
use crate::fleet::HeldLease;
use crate::job::{JobState, Phase};
use crate::stencil::Gang;

/// A job's state, for a test to look into.
pub(crate) fn job_state(scheduler: &Scheduler, job_id: JobId) -> Option<&JobState> {
    scheduler.jobs.get(job_id)
}

/// The jobs that a request for work has to look through.
pub(crate) fn jobs_in_turn(scheduler: &Scheduler) -> Vec<JobId> {
    scheduler.jobs.wanting().collect()
}

/// Each block is in exactly one place, the indices are up to date, and no device waits beside free work.
pub(crate) fn check_invariants(scheduler: &Scheduler) {
    let Scheduler { jobs, fleet, gangs, .. } = scheduler;
    for (id, job_id) in gangs.reserved() {
        assert!(jobs.get(job_id).unwrap().gang.as_ref().unwrap().members().any(|it| it == id));
    }
    for job in jobs.iter() {
        match &job.gang {
            Some(gang) => check_gang(scheduler, job, gang),
            None => {
                check_blocks(scheduler, job);
                check_indices(scheduler, job);
                check_nobody_waits(scheduler, job);
            }
        }
    }
    assert_eq!(fleet.timer_count(), fleet.len());
    assert!(fleet.devices().all(|device| device.leases.len() <= MAX_LEASES));
}

fn check_gang(scheduler: &Scheduler, job: &JobState, gang: &Gang) {
    assert!(!gang.is_aborted() && job.free.is_empty());
    assert!(gang.members().all(|id| scheduler.gangs.job_of(id) == Some(job.id)));
    for device in scheduler.fleet.devices() {
        let mut leases = device.leases.iter().filter(|held| held.lease.job_id == job.id);
        assert!(leases.all(|held| Some(&held.lease) == gang.lease_of(device.id)));
    }
}

fn check_blocks(scheduler: &Scheduler, job: &JobState) {
    let ledger = &job.ledger;
    let mut seen = RangeSet::clone(&job.stored);
    let leased = scheduler.fleet.devices().flat_map(|device| {
        let own = device.leases.iter().filter(|held| held.lease.job_id == job.id);
        own.map(|held| job.still_wanted(device.voter, &held.open))
    });
    for part in leased.chain([RangeSet::clone(&job.free), ledger.pooled()]) {
        // A block that verification has reopened may still be in a lease from before it was stored.
        let is_checked = ledger.has_runs();
        assert!(is_checked || part.intersection(&seen).is_empty(), "{part:?} is in two places");
        seen.extend(part.iter());
    }
    assert_eq!(seen, BlockRange::new(0, ledger.blocks()).into(), "blocks are lost");
    assert_eq!(ledger.accepted().difference(ledger.wanted()), *job.stored);
    assert!(job.free.intersection(ledger.accepted()).is_empty());
    assert!((job.free.size() as f64 - job.costs.weigh(job.free.iter())).abs() <= 1.0);
}

fn check_indices(Scheduler { jobs, fleet, now, .. }: &Scheduler, job: &JobState) {
    let Phase { is_leasing, is_stealable } = job.phase();
    let listings = jobs.wanting().chain(jobs.unrunnable()).filter(|&listed| listed == job.id);
    assert_eq!(listings.count(), usize::from(is_leasing));
    if jobs.unrunnable().any(|listed| listed == job.id) {
        assert!(fleet.devices().all(|device| !device.abilities.meets(&job.needs)));
    }
    assert_eq!(jobs.stealable().contains(&job.id), is_stealable);
    let is_listed = |held: &&HeldLease| {
        job.has_work_stealing && held.lease.job_id == job.id && !held.open.is_empty()
    };
    let leases = fleet.devices().flat_map(|device| &device.leases);
    assert_eq!(job.leases_by_finish.len(), leases.filter(is_listed).count());
    assert!(!is_stealable || job.leases_by_finish.iter().all(|&(finish, ..)| finish != NEVER));
    assert!(job.waiting_warm.iter().all(|&(_, id)| fleet.is_waiting(id)));
    let assigned = fleet.devices().filter(|device| device.assigned_job() == Some(job.id));
    assert!(job.is_paused() || job.progress(*now).devices == assigned.count() as u64);
    let able = fleet.devices().filter(|it| fleet.classes().admits(&it.abilities, &job.needs));
    assert_eq!(fleet.classes().able(&job.needs), able.count() as u64);
}

fn check_nobody_waits(scheduler: &Scheduler, job: &JobState) {
    let Scheduler { fleet, gangs, now, .. } = scheduler;
    if !job.phase().is_leasing || job.free.is_empty() {
        return;
    }
    for device in fleet.devices().filter(|device| device.waiting.is_some()) {
        assert!(
            !job.admits(device, fleet.classes(), *now)
                || job.placer.as_ref().is_some_and(|placer| !placer.is_ready())
                || scheduler.power_budget().is_some()
                || job.withholds_from(device, fleet.classes(), *now)
                || gangs.job_of(device.id).is_some()
                || device.deadline <= *now,
            "{:?} waits beside free work",
            device.id
        );
    }
}
