//! What is checked, by whom, and what becomes of hosts that are wrong.

use std::time::Duration;

use idlegrid_api::Checking;
use idlegrid_api::spec::{Rule, Verify};
use idlegrid_common::protocol::{Lease, SyncRequest};
use idlegrid_common::{AccountId, AttemptId, DeviceId, DeviceIndex, HostId, Likeness};

use super::bench::{Bench, asking, even, round};
use super::fleet::Fleet;
use crate::{
    Checks, Delivery, Event, Fault, Findings, Judgement, Loop, Offer, Share, Stall, Standing,
};

/// A host for each of so many volunteers.
fn strangers(count: u64, seed: u64) -> Fleet {
    Fleet::of_volunteers(&(0..count).map(Some).collect::<Vec<_>>(), seed)
}

#[track_caller]
fn finish(fleet: &mut Fleet, job: usize) -> Findings {
    fleet.run_until(|fleet| fleet.jobs[job].is_finished);
    fleet.bench.scheduler.findings(round(job as u64)).unwrap_or_default()
}

#[track_caller]
fn run(fleet: &mut Fleet, blocks: u64, verify: Verify, is_built_in: bool) -> Findings {
    let job = fleet.submit_checked(blocks, verify, is_built_in);
    finish(fleet, job)
}

fn strikes(fleet: &Fleet) -> Vec<u64> {
    fleet.records.standings.iter().map(|standing| standing.strikes.min(2)).collect()
}

/// Runs an owner's kernel that must come to wait for its owner, who then accepts it as it is.
#[track_caller]
fn accept_when_stalled(fleet: &mut Fleet, blocks: u64) -> (Stall, Checking) {
    let job = fleet.submit_checked(blocks, Verify::Spot, false);
    fleet.run_until(|fleet| fleet.bench.progress(job as u64).stall.is_some());
    fleet.run_for(Duration::from_secs(300));
    assert!(!fleet.jobs[job].is_finished);
    let stall = fleet.bench.progress(job as u64).stall.unwrap();
    fleet.bench.send(Event::Waived(round(job as u64)));
    (stall, finish(fleet, job).checking)
}

#[test]
fn a_volunteers_host_gives_a_large_sample_and_a_trusted_one_a_light_one() {
    let mut fleet = Fleet::of_volunteers(&[Some(1), Some(2), None], 1);
    let Findings { hosts, checking } = run(&mut fleet, 9000, Verify::Spot, false);
    let [ann, bob, trusted] = [0, 1, 2].map(|host| hosts[&HostId(host)].checked);
    assert!([ann, bob].iter().all(|checked| (200..300).contains(checked)), "{hosts:?}");
    assert!((1..10).contains(&trusted), "{hosts:?}");
    assert!(checking.odds > 0.999 && checking.skipped == 0);
    assert_eq!(run(&mut fleet, 900, Verify::None, true).checking.checked, 0);
}

#[test]
fn a_trusted_host_whose_results_are_wrong_is_noticed() {
    let mut fleet = Fleet::of_volunteers(&[None; 3], 1);
    fleet.records.conducts[0] = |_| 1;
    run(&mut fleet, 9000, Verify::Spot, true);
    assert_eq!((strikes(&fleet), fleet.records.wrong(round(0))), (vec![2, 0, 0], 0));
}

#[test]
fn a_trusted_host_wins_a_tie_against_the_only_volunteer() {
    let mut fleet = Fleet::of_volunteers(&[Some(1), None], 1);
    fleet.records.conducts[0] = |_| 1;
    let checking = run(&mut fleet, 3000, Verify::Spot, false).checking;
    assert_eq!(
        (strikes(&fleet), fleet.records.wrong(round(0)), checking.disputed),
        (vec![2, 0], 0, 0)
    );
    assert_eq!(fleet.records.earned(round(0), HostId(0)), 0);
}

#[test]
fn a_small_job_is_checked_in_full() {
    for blocks in [3, 40, 600] {
        let checking = run(&mut strangers(8, blocks), blocks, Verify::Spot, false).checking;
        assert_eq!(checking.checked, blocks);
    }
}

#[test]
fn hosts_of_one_volunteer_never_vouch_for_each_other_so_their_job_waits_for_its_owner() {
    let mut fleet = Fleet::of_volunteers(&[Some(1); 3], 1);
    let (stall, Checking { checked, unchecked, unchecked_hosts, skipped, odds, .. }) =
        accept_when_stalled(&mut fleet, 2000);
    assert_eq!((checked, unchecked, unchecked_hosts, odds), (0, 2000, 3, 0.0));
    assert!(skipped > 100 && stall == Stall::Unchecked(skipped));

    let checking = run(&mut fleet, 2000, Verify::Spot, true).checking;
    assert!(checking.by_server > 100 && checking.by_server == checking.checked, "{checking:?}");
}

#[test]
fn a_job_waits_for_its_owner_if_the_other_volunteer_takes_checks_and_never_does_them() {
    let mut fleet = strangers(2, 1);
    fleet.hosts[1].blocks_a_step = 0;
    assert!(accept_when_stalled(&mut fleet, 500).1.skipped > 0);
}

#[test]
fn a_host_that_the_scheduler_was_not_told_of_counts_as_new() {
    let mut bench = Bench::new();
    let checks = Checks { verify: Verify::Spot, ..Checks::none() };
    bench.open_loop(0, Loop { checks, ..even(Rule::Adaptive, 1) });
    let lease = bench.call(7, asking(0, &[])).unwrap().granted.remove(0);
    deliver(&mut bench, 7, &lease, 1);
    assert!(!bench.effects.iter().any(|effect| matches!(effect, crate::Effect::Finished(_))));
}

#[test]
fn quorum_has_two_volunteers_compute_every_block_and_waits_for_the_second() {
    let mut fleet = Fleet::of_volunteers(&[Some(1), Some(1), Some(2)], 1);
    fleet.hosts[2].asleep_until = Duration::from_secs(200);
    let job = fleet.submit_checked(1000, Verify::Quorum, false);
    fleet.run_until(|fleet| fleet.bench.progress(0).stall.is_some());
    assert!(fleet.jobs[job].is_done() && !fleet.jobs[job].is_finished);
    let Findings { hosts, checking } = finish(&mut fleet, job);
    assert_eq!((checking.checked, hosts[&HostId(2)].vouched), (1000, 1000));
    assert_eq!(fleet.records.earned(round(0), HostId(2)), 1000);
}

#[test]
fn one_wrong_block_is_a_strike_and_a_repeat_is_quarantine_until_a_pardon() {
    let mut fleet = strangers(4, 1);
    let other = fleet.submit_checked(4000, Verify::Spot, false);
    fleet.run_for(Duration::from_secs(2));
    fleet.records.conducts[0] = |_| 1;
    let job = fleet.submit_checked(1, Verify::Quorum, false);
    fleet.run_until(|fleet| fleet.records.standings[0].strikes > 0);
    finish(&mut fleet, job);
    assert!(finish(&mut fleet, other).checking.redone > 100, "its earlier work is done again");
    assert_eq!((strikes(&fleet), fleet.records.wrong(round(0))), (vec![2, 0, 0, 0], 0));
    assert!(fleet.records.earned(round(0), HostId(0)) < 20, "only what others confirmed");
    assert!(!run(&mut fleet, 400, Verify::Spot, false).hosts.contains_key(&HostId(0)));

    fleet.bench.send(Event::Pardoned(HostId(0)));
    fleet.records.conducts[0] = |position| u64::from(position == 0);
    fleet.run_for(Duration::from_secs(2));
    while fleet.records.standings[0].strikes == 0 {
        let job = fleet.submit_checked(3, Verify::Quorum, false);
        fleet.run_until(|fleet| {
            fleet.jobs[job].is_finished || fleet.records.standings[0].strikes > 0
        });
    }
    fleet.records.conducts[0] = |_| 0;
    assert!(run(&mut fleet, 400, Verify::Spot, false).hosts[&HostId(0)].blocks > 0);
    assert_eq!(strikes(&fleet), [1, 0, 0, 0]);
}

#[test]
fn fast_cheats_who_agree_with_each_other_get_neither_their_way_nor_anybody_else_blamed() {
    for (seed, verify) in (0..8).zip([Verify::Spot, Verify::Quorum].into_iter().cycle()) {
        let mut fleet = strangers(4, seed);
        for cheat in 0..2 {
            (fleet.hosts[cheat].blocks_a_step, fleet.records.conducts[cheat]) = (400, |_| 1);
        }
        run(&mut fleet, 2000, verify, true);
        assert_eq!(
            (strikes(&fleet), fleet.records.wrong(round(0))),
            (vec![2, 2, 0, 0], 0),
            "{seed}"
        );
    }
}

#[test]
fn an_owners_kernel_that_differs_by_device_costs_a_host_that_job_and_no_strike() {
    let mut fleet = strangers(4, 1);
    (fleet.records.mismatch, fleet.records.conducts[0]) = (Likeness::Apart, |_| 1);
    run(&mut fleet, 3000, Verify::Spot, false);
    assert_eq!((strikes(&fleet), fleet.records.wrong(round(0))), (vec![0; 4], 0));
}

#[test]
fn a_kernel_that_never_repeats_itself_blames_nobody_and_fails_only_a_quorum() {
    let mut fleet = strangers(4, 1);
    fleet.records.conducts = vec![|_| 1, |_| 2, |_| 3, |_| 4];
    let (stall, checking) = accept_when_stalled(&mut fleet, 300);
    assert!(matches!(stall, Stall::Disputed(_)) && checking.disputed > 0);
    let job = fleet.submit_checked(300, Verify::Quorum, false);
    fleet.run_until(|fleet| fleet.jobs[job].fault.is_some());
    assert!(matches!(fleet.jobs[job].fault, Some(Fault::Disagreement(_))));
    assert_eq!(strikes(&fleet), [0; 4]);
}

#[test]
fn cheats_are_caught_through_lost_calls_and_restarts() {
    for seed in 0..24 {
        let mut fleet = Fleet::of_volunteers(&[1, 1, 2, 3, 4, 5, 6].map(Some), seed);
        (fleet.is_chaotic, fleet.records.conducts[2]) = (true, |position| position % 2);
        let verify = if seed % 3 == 0 { Verify::Quorum } else { Verify::Spot };
        let jobs = [3000, 1500].map(|blocks| fleet.submit_checked(blocks, verify, seed % 2 == 0));
        fleet.run_until(|fleet| jobs.iter().all(|&job| fleet.jobs[job].is_finished));
        assert_eq!([0, 1].map(|job| fleet.records.wrong(round(job))), [0, 0], "seed {seed}");
        assert_eq!(strikes(&fleet).iter().sum::<u64>(), strikes(&fleet)[2], "seed {seed}");
    }
}

/// A job of one block, and three hosts of which the last two are one volunteer's.
fn one_block(verify: Verify) -> Bench {
    let mut bench = Bench::new();
    for (host, volunteer) in [(1, 1), (2, 2), (3, 2)] {
        bench.send(Event::Met(
            HostId(host),
            Standing { volunteer: Some(AccountId(volunteer)), ..Standing::default() },
        ));
    }
    bench.open_loop(
        0,
        Loop { checks: Checks { verify, ..Checks::none() }, ..even(Rule::Adaptive, 1) },
    );
    bench
}

/// Takes the block, and hands it back at once.
fn lease_and_drop(bench: &mut Bench, host: u64) -> Lease {
    let lease = bench.call(host, asking(0, &[])).unwrap().granted.remove(0);
    bench.call(host, SyncRequest { wants_work: false, ..asking(1, &[]) });
    lease
}

/// Returns how many blocks count as a check, and how many are paid.
fn deliver(bench: &mut Bench, host: u64, lease: &Lease, id: u64) -> (u64, u64) {
    let host = HostId(host);
    let range = lease.ranges.iter().next().unwrap();
    let offer = Offer {
        job_id: lease.job_id,
        range,
        device: DeviceId { host, index: DeviceIndex(0) },
        lease: lease.id,
    };
    let Judgement { accepted, checks, earned } = bench.scheduler.judge([offer]).remove(0);
    let counts = (checks.len(), earned);
    bench.send(Event::Stored(
        lease.job_id,
        Delivery { id: AttemptId(id), host, range, accepted, checks, is_void: false },
    ));
    counts
}

#[test]
fn a_friend_with_an_old_lease_can_neither_vouch_nor_claim_the_check() {
    let mut bench = one_block(Verify::Quorum);
    let old = lease_and_drop(&mut bench, 1);
    let lease = bench.call(2, asking(0, &[])).unwrap().granted.remove(0);
    assert_eq!(deliver(&mut bench, 2, &lease, 1), (0, 1));
    let claiming = SyncRequest { wants_work: false, ..asking(2, std::slice::from_ref(&old)) };
    assert!(bench.call(1, claiming).unwrap().kept.is_empty());
    assert_eq!(deliver(&mut bench, 1, &old, 2), (0, 0));

    let asked = bench.call(1, asking(3, &[])).unwrap().granted.remove(0);
    assert_eq!([3, 4].map(|id| deliver(&mut bench, 1, &asked, id)), [(1, 0), (0, 0)]);
}

#[test]
fn a_volunteer_is_paid_once_for_a_block_under_however_many_leases() {
    let mut bench = one_block(Verify::Quorum);
    let old = lease_and_drop(&mut bench, 2);
    let live = bench.call(3, asking(0, &[])).unwrap().granted.remove(0);
    assert_eq!(
        [deliver(&mut bench, 2, &old, 1), deliver(&mut bench, 3, &live, 2)],
        [(0, 1), (0, 0)]
    );
}

#[test]
fn a_long_pause_costs_a_job_none_of_its_checks() {
    let mut fleet = strangers(3, 1);
    let job = fleet.submit_checked(600, Verify::Spot, false);
    fleet.run_until(|fleet| fleet.jobs[job].is_done());
    assert!(!fleet.jobs[job].is_finished);
    for (is_paused, seconds) in [(true, 200), (false, 0)] {
        fleet.bench.send(Event::Shared(round(0), Share { is_paused, ..Share::default() }));
        fleet.run_for(Duration::from_secs(seconds));
    }
    assert_eq!(finish(&mut fleet, job).checking.skipped, 0);
}
