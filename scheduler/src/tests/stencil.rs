//! How a stepped job gets its team, loses it, and shares the grid.

use std::time::Duration;

use idlegrid_api::spec::{Rule, Verify};
use idlegrid_common::protocol::{Failure, Lease, Micros, SyncRequest, Usage};
use idlegrid_common::{Abilities, AccountId, BlockRange, HostId, Lack, OwnerId, RangeSet};

use super::bench::{Bench, asking, blocks, claim, even, round, stepped};
use super::fleet::Fleet;
use crate::{Arrangement, Effect, Event, Loop, Share, Standing};

/// Hosts 1 and 2 wait, and then have the first epoch of sixteen tiles.
fn begun() -> (Bench, [Lease; 2]) {
    let mut bench = Bench::new();
    assert_eq!([1, 2].map(|host| bench.call(host, asking(0, &[]))), [None, None]);
    bench.open_loop(1, stepped(4, 100, "greedy").1);
    let leases = next_epoch(&mut bench, [1, 2]);
    (bench, leases)
}

fn next_epoch<const N: usize>(bench: &mut Bench, hosts: [u64; N]) -> [Lease; N] {
    bench.solve();
    hosts.map(|host| bench.answer_to(host).unwrap().granted.remove(0))
}

fn together(leases: &[Lease]) -> RangeSet {
    leases.iter().flat_map(|lease| lease.ranges.iter()).collect()
}

#[test]
fn the_next_epoch_goes_by_measured_speed_and_calls_are_answered_while_it_is_worked_out() {
    let (mut bench, leases) = begun();
    assert_eq!((together(&leases), leases[0].ranges.len()), (blocks(0, 16), 8));
    for (host, rate) in [(1, 300.0), (2, 100.0)] {
        let request = bench.finishing(1, &leases[host as usize - 1], rate);
        assert_eq!(bench.call(host, request).unwrap().granted, []);
        assert_eq!(bench.call(host, asking(2, &[])), None);
    }
    assert!(bench.effects.iter().any(|effect| matches!(effect, Effect::Plan(_))));
    bench.open(2, Rule::Adaptive, 1000);
    assert_eq!(bench.lease(3, asking(0, &[])).job_id, round(2));
    let leases = next_epoch(&mut bench, [1, 2]);
    assert_eq!((together(&leases), leases[0].ranges.len()), (blocks(16, 32), 12));
}

#[test]
fn a_loss_begins_the_epoch_again_with_every_tile_and_a_late_report_ends_nothing() {
    let (mut bench, [kept, lost]) = begun();
    let request = bench.finishing(1, &kept, 100.0);
    bench.call(1, request);
    bench.call(1, asking(2, &[]));
    bench.call(2, SyncRequest { leaving: true, ..asking(1, &[]) });
    assert!(bench.effects.contains(&Effect::EpochEnded(round(1))));
    let [again] = next_epoch(&mut bench, [1]);
    assert_eq!(again.ranges, blocks(0, 16));

    let late = SyncRequest { run: 1, ..bench.finishing(0, &lost, 100.0) };
    assert_eq!(bench.call(2, late).unwrap().kept, []);
    // Its stored tiles are still wanted, since the others need their halos.
    assert_eq!(bench.call(1, asking(3, &[again])).unwrap().kept[0].ranges, blocks(0, 16));
}

#[test]
fn after_a_restart_it_goes_on_from_the_checkpoint_that_is_kept() {
    let mut bench = Bench::new();
    let stored = vec![bench.delivery(BlockRange::new(32, 51))];
    let blocks_of = Box::new(stepped(4, 100, "auto").1);
    let share = Share::default();
    bench.send(Event::Opened { job_id: round(1), blocks: blocks_of, share, stored });
    // It waits for more than the first device to come back.
    for host in [1, 2] {
        bench.call(host, asking(0, &[]));
        bench.solve();
        bench.wait(Duration::from_secs(5));
    }
    let leases = next_epoch(&mut bench, [1, 2]);
    assert_eq!((together(&leases), bench.progress(1).stored), (blocks(48, 64), 51));

    // A long epoch is mapped afresh as soon as the speeds are known.
    for (host, seconds) in [(1, 1), (2, 3)] {
        let usage =
            Usage { blocks: 16, computing: Micros(seconds * 1_000_000), ..Usage::none(round(1)) };
        let own = &leases[host as usize - 1..][..1];
        bench.call(host, SyncRequest { usage: vec![usage], wants_work: false, ..asking(1, own) });
    }
    bench.solve();
    assert_eq!(bench.lease(1, asking(2, &leases[..1])).ranges.len(), 12);
}

#[test]
fn a_device_that_breaks_a_epoch_sits_it_out_even_if_it_is_back_at_once() {
    let (mut bench, [kept, _]) = begun();
    assert_eq!(bench.call(2, SyncRequest { run: 1, ..asking(0, &[]) }), None);
    bench.solve();
    assert_eq!(bench.lease(1, asking(1, &[kept])).ranges, blocks(0, 16));
}

#[test]
fn a_epoch_that_keeps_a_needier_job_waiting_is_called_off_after_ten_minutes() {
    let (mut bench, leases) = begun();
    bench.open(2, Rule::Adaptive, 1000);
    let has_turn = (1..200).find(|&call| {
        bench.wait(Duration::from_secs(5));
        let usage = vec![Usage { fetched: call, ..Usage::none(round(1)) }];
        let mut answers = [1, 2].map(|host| {
            let own = asking(call, &leases[host as usize - 1..][..1]);
            bench.call(host, SyncRequest { usage: usage.clone(), ..own }).unwrap()
        });
        answers[1].granted.pop().is_some_and(|lease| lease.job_id == round(2))
    });
    assert_eq!(has_turn, Some(121));
}

#[test]
fn volunteers_hosts_get_it_only_if_its_owner_wants_no_checks() {
    for verify in [Verify::Spot, Verify::None] {
        let mut bench = Bench::new();
        let mut job = stepped(4, 100, "auto").1;
        bench.send(Event::Met(
            HostId(1),
            Standing { volunteer: Some(AccountId(1)), ..Standing::default() },
        ));
        bench.call(1, asking(0, &[]));
        job.checks.verify = verify;
        bench.open_loop(1, job);
        bench.solve();
        let lacks_trust = bench.scheduler.lacks(round(1)).contains_key(&Lack::Trust);
        assert_eq!(
            (lacks_trust, bench.answer_to(1).is_none()),
            (verify == Verify::Spot, verify == Verify::Spot)
        );
    }
}

#[test]
fn it_takes_turns_with_another_owners_loop_and_with_another_stepped_job() {
    let mut fleet = Fleet::new(4, 1);
    let owner = |id| Share { owner: OwnerId(id), ..Share::default() };
    fleet.submit(Rule::Adaptive, 1 << 24, owner(0));
    fleet.run_for(Duration::from_secs(5));
    for id in [1, 2] {
        fleet.submit_work(stepped(16, 100_000, "greedy"), owner(id));
    }
    fleet.run_for(Duration::from_secs(300));
    // Every device computes four blocks in a step, of whatever job.
    let whole = 4.0 * 4.0 * 20.0 * 300.0;
    let shares: Vec<_> = fleet.jobs.iter().map(|job| job.accepted.len() as f64 / whole).collect();
    assert!(shares.iter().all(|share| (0.2..0.45).contains(share)), "{shares:?}");
}

fn asking_as_gpu(call: u64) -> SyncRequest {
    SyncRequest { abilities: Abilities { gpu: true, ..Abilities::default() }, ..asking(call, &[]) }
}

fn spawning() -> Loop {
    let arrangement = Arrangement { spawned: Some(1000), ..Arrangement::default() };
    Loop { arrangement, ..even(Rule::Adaptive, 1 << 20) }
}

#[test]
fn a_gpu_gets_a_stepped_or_spawning_job_only_once_no_cpu_can_take_it() {
    for job in [|| stepped(4, 100, "greedy").1, spawning] {
        for cpu_fails in [false, true] {
            let mut bench = Bench::new();
            assert_eq!(
                [bench.call(1, asking_as_gpu(0)), bench.call(2, asking(0, &[]))],
                [None, None]
            );
            bench.open_loop(1, job());
            let [lease] = next_epoch(&mut bench, [2]);
            assert_eq!(bench.answer_to(1), None);

            let message = String::new();
            let range = None;
            let failure = Failure { lease: lease.id, message, range, in_build: true };
            bench.call(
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
            assert_eq!(next_epoch(&mut bench, [1])[0].job_id, round(1));
        }
    }
}

#[test]
fn a_cpu_that_cannot_run_a_stepped_job_keeps_no_gpu_from_it() {
    let mut bench = Bench::new();
    let mut job = stepped(4, 100, "greedy").1;
    job.needs.memory = 1000;
    let abilities = Abilities { memory: 999, ..Abilities::default() };
    bench.call(1, asking_as_gpu(0));
    bench.call(2, SyncRequest { abilities, ..asking(0, &[]) });
    bench.open_loop(1, job);
    assert_eq!(next_epoch(&mut bench, [1])[0].ranges, blocks(0, 16));
}
