//! How a stepped job gets its gang, loses it, and shares the grid.

use std::time::Duration;

use idlegrid_api::spec::{Rule, Verify};
use idlegrid_common::protocol::{Failure, Lease, Micros, SyncRequest, Usage};
use idlegrid_common::{Abilities, AccountId, BlockRange, HostId, JobId, Lack, OwnerId, RangeSet};

use super::grid::TestGrid;
use super::harness::{Harness, asking, blocks, claim, even, stepped};
use crate::{Arrangement, Effect, Event, JobSetup, Share, Standing};

/// Hosts 1 and 2 wait, and then have the first epoch of sixteen tiles.
fn begun() -> (Harness, [Lease; 2]) {
    let mut harness = Harness::new();
    assert_eq!([1, 2].map(|host| harness.call(host, asking(0, &[]))), [None, None]);
    harness.open_loop(1, stepped(4, 100, "greedy").1);
    let leases = next_epoch(&mut harness, [1, 2]);
    (harness, leases)
}

fn next_epoch<const N: usize>(harness: &mut Harness, hosts: [u64; N]) -> [Lease; N] {
    harness.solve();
    hosts.map(|host| harness.answer_to(host).unwrap().granted.remove(0))
}

fn together(leases: &[Lease]) -> RangeSet {
    leases.iter().flat_map(|lease| lease.ranges.iter()).collect()
}

#[test]
fn the_next_epoch_goes_by_measured_speed_and_calls_are_answered_while_it_is_worked_out() {
    let (mut harness, leases) = begun();
    assert_eq!((together(&leases), leases[0].ranges.len()), (blocks(0, 16), 8));
    for (host, rate) in [(1, 300.0), (2, 100.0)] {
        let request = harness.finishing(1, &leases[host as usize - 1], rate);
        assert_eq!(harness.call(host, request).unwrap().granted, []);
        assert_eq!(harness.call(host, asking(2, &[])), None);
    }
    assert!(harness.effects.iter().any(|effect| matches!(effect, Effect::Plan(_))));
    harness.open(2, Rule::Adaptive, 1000);
    assert_eq!(harness.lease(3, asking(0, &[])).job_id, JobId(2));
    let leases = next_epoch(&mut harness, [1, 2]);
    assert_eq!((together(&leases), leases[0].ranges.len()), (blocks(16, 32), 12));
}

#[test]
fn a_loss_begins_the_epoch_again_with_every_tile_and_a_late_report_ends_nothing() {
    let (mut harness, [kept, lost]) = begun();
    let request = harness.finishing(1, &kept, 100.0);
    harness.call(1, request);
    harness.call(1, asking(2, &[]));
    harness.call(2, SyncRequest { leaving: true, ..asking(1, &[]) });
    assert!(harness.effects.contains(&Effect::EpochEnded(JobId(1))));
    let [again] = next_epoch(&mut harness, [1]);
    assert_eq!(again.ranges, blocks(0, 16));

    let late = SyncRequest { run: 1, ..harness.finishing(0, &lost, 100.0) };
    assert_eq!(harness.call(2, late).unwrap().kept, []);
    // Its stored tiles are still wanted, since the others need their halos.
    assert_eq!(harness.call(1, asking(3, &[again])).unwrap().kept[0].ranges, blocks(0, 16));
}

#[test]
fn after_a_restart_it_goes_on_from_the_checkpoint_that_is_kept() {
    let mut harness = Harness::new();
    let stored = vec![harness.delivery(BlockRange::new(32, 51))];
    let blocks_of = Box::new(stepped(4, 100, "auto").1);
    let share = Share::default();
    harness.send(Event::Opened { job_id: JobId(1), blocks: blocks_of, share, stored });
    // It waits for more than the first device to come back.
    for host in [1, 2] {
        harness.call(host, asking(0, &[]));
        harness.solve();
        harness.wait(Duration::from_secs(5));
    }
    let leases = next_epoch(&mut harness, [1, 2]);
    assert_eq!((together(&leases), harness.progress(1).stored), (blocks(48, 64), 51));

    // A long epoch is mapped afresh as soon as the speeds are known.
    for (host, seconds) in [(1, 1), (2, 3)] {
        let usage =
            Usage { blocks: 16, computing: Micros(seconds * 1_000_000), ..Usage::none(JobId(1)) };
        let own = &leases[host as usize - 1..][..1];
        harness.call(host, SyncRequest { usage: vec![usage], wants_work: false, ..asking(1, own) });
    }
    harness.solve();
    assert_eq!(harness.lease(1, asking(2, &leases[..1])).ranges.len(), 12);
}

#[test]
fn a_device_that_aborts_an_epoch_sits_it_out_even_if_it_is_back_at_once() {
    let (mut harness, [kept, _]) = begun();
    assert_eq!(harness.call(2, SyncRequest { run: 1, ..asking(0, &[]) }), None);
    harness.solve();
    assert_eq!(harness.lease(1, asking(1, &[kept])).ranges, blocks(0, 16));
}

#[test]
fn an_epoch_that_keeps_a_needier_job_waiting_is_aborted_after_ten_minutes() {
    let (mut harness, leases) = begun();
    harness.open(2, Rule::Adaptive, 1000);
    let has_turn = (1..200).find(|&call| {
        harness.wait(Duration::from_secs(5));
        let usage = vec![Usage { fetched: call, ..Usage::none(JobId(1)) }];
        let mut answers = [1, 2].map(|host| {
            let own = asking(call, &leases[host as usize - 1..][..1]);
            harness.call(host, SyncRequest { usage: usage.clone(), ..own }).unwrap()
        });
        answers[1].granted.pop().is_some_and(|lease| lease.job_id == JobId(2))
    });
    assert_eq!(has_turn, Some(121));
}

#[test]
fn volunteers_hosts_get_it_only_if_its_owner_wants_no_checks() {
    for verify in [Verify::Spot, Verify::None] {
        let mut harness = Harness::new();
        let mut job = stepped(4, 100, "auto").1;
        harness.send(Event::StandingLoaded(
            HostId(1),
            Standing { volunteer: Some(AccountId(1)), ..Standing::default() },
        ));
        harness.call(1, asking(0, &[]));
        job.checks.verify = verify;
        harness.open_loop(1, job);
        harness.solve();
        let lacks_trust = harness
            .obstacles(1)
            .is_some_and(|it| it.contains_key(&crate::Obstacle::Lacks(Lack::Trust)));
        assert_eq!(
            (lacks_trust, harness.answer_to(1).is_none()),
            (verify == Verify::Spot, verify == Verify::Spot)
        );
    }
}

#[test]
fn it_takes_turns_with_another_owners_loop_and_with_another_stepped_job() {
    let mut grid = TestGrid::new(4, 1);
    let owner = |id| Share { owner: OwnerId(id), ..Share::default() };
    grid.submit(Rule::Adaptive, 1 << 24, owner(0));
    grid.run_for(Duration::from_secs(5));
    for id in [1, 2] {
        grid.submit_work(stepped(16, 100_000, "greedy"), owner(id));
    }
    grid.run_for(Duration::from_secs(300));
    // Every device computes four blocks in a step, of whatever job.
    let whole = 4.0 * 4.0 * 20.0 * 300.0;
    let shares: Vec<_> = grid.jobs.iter().map(|job| job.accepted.len() as f64 / whole).collect();
    assert!(shares.iter().all(|share| (0.2..0.45).contains(share)), "{shares:?}");
}

fn asking_as_gpu(call: u64) -> SyncRequest {
    SyncRequest { abilities: Abilities { gpu: true, ..Abilities::default() }, ..asking(call, &[]) }
}

fn spawning() -> JobSetup {
    let arrangement = Arrangement { spawned: Some(1000), ..Arrangement::default() };
    JobSetup { arrangement, ..even(Rule::Adaptive, 1 << 20) }
}

#[test]
fn a_gpu_gets_a_stepped_or_spawning_job_only_once_no_cpu_can_take_it() {
    for job in [|| stepped(4, 100, "greedy").1, spawning] {
        for cpu_fails in [false, true] {
            let mut harness = Harness::new();
            assert_eq!(
                [harness.call(1, asking_as_gpu(0)), harness.call(2, asking(0, &[]))],
                [None, None]
            );
            harness.open_loop(1, job());
            let [lease] = next_epoch(&mut harness, [2]);
            assert_eq!(harness.answer_to(1), None);

            let message = String::new();
            let range = None;
            let failure =
                Failure { lease: lease.id, message, range, in_build: true, cannot_run: false };
            harness.call(
                2,
                match cpu_fails {
                    true => SyncRequest {
                        failures: vec![failure],
                        claims: vec![claim(&lease, RangeSet::default())],
                        ..asking(1, &[])
                    },
                    false => SyncRequest { leaving: true, ..asking(1, &[]) },
                },
            );
            assert_eq!(next_epoch(&mut harness, [1])[0].job_id, JobId(1));
        }
    }
}

#[test]
fn a_cpu_that_cannot_run_a_stepped_job_keeps_no_gpu_from_it() {
    let mut harness = Harness::new();
    let mut job = stepped(4, 100, "greedy").1;
    job.needs.memory = 1000;
    let abilities = Abilities { memory: 999, ..Abilities::default() };
    harness.call(1, asking_as_gpu(0));
    harness.call(2, SyncRequest { abilities, ..asking(0, &[]) });
    harness.open_loop(1, job);
    assert_eq!(next_epoch(&mut harness, [1])[0].ranges, blocks(0, 16));
}
