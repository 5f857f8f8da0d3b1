//! What is checked, by whom, and what becomes of hosts that are wrong.

use std::time::Duration;

use idlegrid_api::Checking;
use idlegrid_api::spec::{Rule, Verify};
use idlegrid_common::protocol::{Lease, SyncRequest};
use idlegrid_common::{AccountId, AttemptId, DeviceId, DeviceIndex, HostId, JobId, Likeness};

use super::chaos::seeds;
use super::grid::TestGrid;
use super::harness::{Harness, asking, even};
use crate::{
    Checks, Delivery, Event, Fault, Findings, JobSetup, Judgement, Offer, Share, Stall, Standing,
};

/// A fleet of `count` volunteers, with one host each.
fn volunteers(count: u64, seed: u64) -> TestGrid {
    TestGrid::of_volunteers(&(0..count).map(Some).collect::<Vec<_>>(), seed)
}

#[track_caller]
fn finish(grid: &mut TestGrid, job: usize) -> Findings {
    grid.run_until(|grid| grid.jobs[job].is_finished);
    grid.harness.scheduler.findings(JobId(job as u64)).unwrap_or_default()
}

#[track_caller]
fn run(grid: &mut TestGrid, blocks: u64, verify: Verify, is_built_in: bool) -> Findings {
    let job = grid.submit_checked(blocks, verify, is_built_in);
    finish(grid, job)
}

fn strikes(grid: &TestGrid) -> Vec<u64> {
    grid.store.standings.iter().map(|standing| standing.strikes.min(2)).collect()
}

/// Runs an owner's kernel that must come to wait for its owner, who then accepts it as it is.
#[track_caller]
fn accept_when_stalled(grid: &mut TestGrid, blocks: u64) -> (Stall, Checking) {
    let job = grid.submit_checked(blocks, Verify::Spot, false);
    grid.run_until(|grid| grid.harness.progress(job as u64).stall.is_some());
    grid.run_for(Duration::from_secs(300));
    assert!(!grid.jobs[job].is_finished);
    let stall = grid.harness.progress(job as u64).stall.unwrap();
    grid.harness.send(Event::Waived(JobId(job as u64)));
    (stall, finish(grid, job).checking)
}

#[test]
fn a_volunteers_host_gives_a_large_sample_and_a_trusted_one_a_light_one() {
    let mut grid = TestGrid::of_volunteers(&[Some(1), Some(2), None], 1);
    let Findings { hosts, checking } = run(&mut grid, 9000, Verify::Spot, false);
    let [ann, bob, trusted] = [0, 1, 2].map(|host| hosts[&HostId(host)].checked);
    assert!([ann, bob].iter().all(|checked| (200..300).contains(checked)), "{hosts:?}");
    assert!((1..10).contains(&trusted), "{hosts:?}");
    assert!(checking.odds > 0.999 && checking.skipped == 0);
    assert_eq!(run(&mut grid, 900, Verify::None, true).checking.checked, 0);
}

#[test]
fn a_trusted_host_whose_results_are_wrong_is_noticed() {
    let mut grid = TestGrid::of_volunteers(&[None; 3], 1);
    grid.store.behaviours[0] = |_| 1;
    run(&mut grid, 9000, Verify::Spot, true);
    assert_eq!((strikes(&grid), grid.store.wrong(JobId(0))), (vec![2, 0, 0], 0));
}

#[test]
fn a_trusted_host_wins_a_tie_against_the_only_volunteer() {
    let mut grid = TestGrid::of_volunteers(&[Some(1), None], 1);
    grid.store.behaviours[0] = |_| 1;
    let checking = run(&mut grid, 3000, Verify::Spot, false).checking;
    assert_eq!((strikes(&grid), grid.store.wrong(JobId(0)), checking.disputed), (vec![2, 0], 0, 0));
    assert_eq!(grid.store.earned(JobId(0), HostId(0)), 0);
}

#[test]
fn a_small_job_is_checked_in_full() {
    for blocks in [3, 40, 600] {
        let checking = run(&mut volunteers(8, blocks), blocks, Verify::Spot, false).checking;
        assert_eq!(checking.checked, blocks);
    }
}

#[test]
fn hosts_of_one_volunteer_never_vouch_for_each_other_so_their_job_waits_for_its_owner() {
    let mut grid = TestGrid::of_volunteers(&[Some(1); 3], 1);
    let (stall, Checking { checked, unchecked, unchecked_hosts, skipped, odds, .. }) =
        accept_when_stalled(&mut grid, 2000);
    assert_eq!((checked, unchecked, unchecked_hosts, odds), (0, 2000, 3, 0.0));
    assert!(skipped > 100 && stall == Stall::Unchecked(skipped));

    let checking = run(&mut grid, 2000, Verify::Spot, true).checking;
    assert!(checking.by_server > 100 && checking.by_server == checking.checked, "{checking:?}");
}

#[test]
fn a_job_waits_for_its_owner_if_the_other_volunteer_takes_checks_and_never_does_them() {
    let mut grid = volunteers(2, 1);
    grid.hosts[1].blocks_a_step = 0;
    assert!(accept_when_stalled(&mut grid, 500).1.skipped > 0);
}

#[test]
fn a_host_that_the_scheduler_was_not_told_of_counts_as_new() {
    let mut harness = Harness::new();
    let checks = Checks { verify: Verify::Spot, ..Checks::none() };
    harness.open_loop(0, JobSetup { checks, ..even(Rule::Adaptive, 1) });
    let lease = harness.call(7, asking(0, &[])).unwrap().granted.remove(0);
    deliver(&mut harness, 7, &lease, 1);
    assert!(!harness.effects.iter().any(|effect| matches!(effect, crate::Effect::Finished(_))));
}

#[test]
fn quorum_has_two_volunteers_compute_every_block_and_waits_for_the_second() {
    let mut grid = TestGrid::of_volunteers(&[Some(1), Some(1), Some(2)], 1);
    grid.hosts[2].asleep_until = Duration::from_secs(200);
    let job = grid.submit_checked(1000, Verify::Quorum, false);
    grid.run_until(|grid| grid.harness.progress(0).stall.is_some());
    assert!(grid.jobs[job].is_done() && !grid.jobs[job].is_finished);
    let Findings { hosts, checking } = finish(&mut grid, job);
    assert_eq!((checking.checked, hosts[&HostId(2)].vouched), (1000, 1000));
    assert_eq!(grid.store.earned(JobId(0), HostId(2)), 1000);
}

#[test]
fn one_wrong_block_is_a_strike_and_a_repeat_is_quarantine_until_a_pardon() {
    let mut grid = volunteers(4, 1);
    let other = grid.submit_checked(4000, Verify::Spot, false);
    grid.run_for(Duration::from_secs(2));
    grid.store.behaviours[0] = |_| 1;
    let job = grid.submit_checked(1, Verify::Quorum, false);
    grid.run_until(|grid| grid.store.standings[0].strikes > 0);
    finish(&mut grid, job);
    assert!(finish(&mut grid, other).checking.redone > 100, "its earlier work is done again");
    assert_eq!((strikes(&grid), grid.store.wrong(JobId(0))), (vec![2, 0, 0, 0], 0));
    assert!(grid.store.earned(JobId(0), HostId(0)) < 20, "only what others confirmed");
    assert!(!run(&mut grid, 400, Verify::Spot, false).hosts.contains_key(&HostId(0)));

    grid.harness.send(Event::Pardoned(HostId(0)));
    grid.store.behaviours[0] = |position| u64::from(position == 0);
    grid.run_for(Duration::from_secs(2));
    while grid.store.standings[0].strikes == 0 {
        let job = grid.submit_checked(3, Verify::Quorum, false);
        grid.run_until(|grid| grid.jobs[job].is_finished || grid.store.standings[0].strikes > 0);
    }
    grid.store.behaviours[0] = |_| 0;
    assert!(run(&mut grid, 400, Verify::Spot, false).hosts[&HostId(0)].blocks > 0);
    assert_eq!(strikes(&grid), [1, 0, 0, 0]);
}

#[test]
fn fast_cheats_who_agree_with_each_other_get_neither_their_way_nor_anybody_else_blamed() {
    for (seed, verify) in (0..8).zip([Verify::Spot, Verify::Quorum].into_iter().cycle()) {
        let mut grid = volunteers(4, seed);
        for cheat in 0..2 {
            (grid.hosts[cheat].blocks_a_step, grid.store.behaviours[cheat]) = (400, |_| 1);
        }
        run(&mut grid, 2000, verify, true);
        assert_eq!((strikes(&grid), grid.store.wrong(JobId(0))), (vec![2, 2, 0, 0], 0), "{seed}");
    }
}

#[test]
fn an_owners_kernel_that_differs_by_device_costs_a_host_that_job_and_no_strike() {
    let mut grid = volunteers(4, 1);
    (grid.store.mismatch, grid.store.behaviours[0]) = (Likeness::Apart, |_| 1);
    run(&mut grid, 3000, Verify::Spot, false);
    assert_eq!((strikes(&grid), grid.store.wrong(JobId(0))), (vec![0; 4], 0));
}

#[test]
fn a_kernel_that_never_repeats_itself_blames_nobody_and_fails_only_a_quorum() {
    let mut grid = volunteers(4, 1);
    grid.store.behaviours = vec![|_| 1, |_| 2, |_| 3, |_| 4];
    let (stall, checking) = accept_when_stalled(&mut grid, 300);
    assert!(matches!(stall, Stall::Disputed(_)) && checking.disputed > 0);
    let job = grid.submit_checked(300, Verify::Quorum, false);
    grid.run_until(|grid| grid.jobs[job].fault.is_some());
    assert!(matches!(grid.jobs[job].fault, Some(Fault::Disagreement(_))));
    assert_eq!(strikes(&grid), [0; 4]);
}

#[test]
fn cheats_are_caught_through_lost_calls_and_restarts() {
    for seed in seeds(6) {
        let mut grid = TestGrid::of_volunteers(&[1, 1, 2, 3, 4, 5, 6].map(Some), seed);
        (grid.is_chaotic, grid.store.behaviours[2]) = (true, |position| position % 2);
        let verify = if seed % 3 == 0 { Verify::Quorum } else { Verify::Spot };
        let jobs = [3000, 1500].map(|blocks| grid.submit_checked(blocks, verify, seed % 2 == 0));
        grid.run_until(|grid| jobs.iter().all(|&job| grid.jobs[job].is_finished));
        assert_eq!([0, 1].map(|job| grid.store.wrong(JobId(job))), [0, 0], "seed {seed}");
        assert_eq!(strikes(&grid).iter().sum::<u64>(), strikes(&grid)[2], "seed {seed}");
    }
}

/// A job of one block, and three hosts of which the last two are one volunteer's.
fn one_block(verify: Verify) -> Harness {
    let mut harness = Harness::new();
    for (host, volunteer) in [(1, 1), (2, 2), (3, 2)] {
        harness.send(Event::StandingLoaded(
            HostId(host),
            Standing { volunteer: Some(AccountId(volunteer)), ..Standing::default() },
        ));
    }
    harness.open_loop(
        0,
        JobSetup { checks: Checks { verify, ..Checks::none() }, ..even(Rule::Adaptive, 1) },
    );
    harness
}

/// Takes the block, and hands it back at once.
fn lease_and_drop(harness: &mut Harness, host: u64) -> Lease {
    let lease = harness.call(host, asking(0, &[])).unwrap().granted.remove(0);
    harness.call(host, SyncRequest { wants_work: false, ..asking(1, &[]) });
    lease
}

/// Returns how many blocks count as a check, and how many are paid.
fn deliver(harness: &mut Harness, host: u64, lease: &Lease, id: u64) -> (u64, u64) {
    let host = HostId(host);
    let range = lease.ranges.iter().next().unwrap();
    let offer = Offer {
        job_id: lease.job_id,
        range,
        device: DeviceId { host, index: DeviceIndex(0) },
        lease: lease.id,
        retriable: Default::default(),
    };
    let Judgement { accepted, checks, earned, unpaid, .. } =
        harness.scheduler.judge([offer]).remove(0);
    let counts = (checks.len(), earned);
    harness.send(Event::Stored(
        lease.job_id,
        Delivery { id: AttemptId(id), host, range, accepted, checks, is_void: false, unpaid },
    ));
    counts
}

#[test]
fn a_friend_with_an_old_lease_can_neither_vouch_nor_claim_the_check() {
    let mut harness = one_block(Verify::Quorum);
    let old = lease_and_drop(&mut harness, 1);
    let lease = harness.call(2, asking(0, &[])).unwrap().granted.remove(0);
    assert_eq!(deliver(&mut harness, 2, &lease, 1), (0, 1));
    let claiming = SyncRequest { wants_work: false, ..asking(2, std::slice::from_ref(&old)) };
    assert!(harness.call(1, claiming).unwrap().kept.is_empty());
    assert_eq!(deliver(&mut harness, 1, &old, 2), (0, 0));

    // What it sent unasked has earned nothing, so the check that it is asked for is paid, once.
    let asked = harness.call(1, asking(3, &[])).unwrap().granted.remove(0);
    assert_eq!([3, 4].map(|id| deliver(&mut harness, 1, &asked, id)), [(1, 1), (0, 0)]);
}

#[test]
fn a_volunteer_is_paid_once_for_a_block_under_however_many_leases() {
    let mut harness = one_block(Verify::Quorum);
    let old = lease_and_drop(&mut harness, 2);
    let live = harness.call(3, asking(0, &[])).unwrap().granted.remove(0);
    assert_eq!(
        [deliver(&mut harness, 2, &old, 1), deliver(&mut harness, 3, &live, 2)],
        [(0, 1), (0, 0)]
    );
}

#[test]
fn a_long_pause_costs_a_job_none_of_its_checks() {
    let mut grid = volunteers(3, 1);
    let job = grid.submit_checked(600, Verify::Spot, false);
    grid.run_until(|grid| grid.jobs[job].is_done());
    assert!(!grid.jobs[job].is_finished);
    for (is_paused, seconds) in [(true, 200), (false, 0)] {
        grid.harness.send(Event::ShareChanged(JobId(0), Share { is_paused, ..Share::default() }));
        grid.run_for(Duration::from_secs(seconds));
    }
    assert_eq!(finish(&mut grid, job).checking.skipped, 0);
}
