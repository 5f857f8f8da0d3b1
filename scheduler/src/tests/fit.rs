//! Jobs that only some devices can run, and chunks that a network link can carry.

use std::time::Duration;

use idlegrid_api::spec::Rule;
use idlegrid_common::protocol::{Failure, SyncRequest};
use idlegrid_common::{
    Abilities, ByteSize, Capacity, Custom, HostId, JobId, Lack, Needs, RangeSet,
};

use super::harness::{Harness, asking, blocks, claim, even};
use crate::blocks::first_block;
use crate::{Effect, Event, Fault, JobSetup, Standing};

fn willing() -> Abilities {
    Abilities { custom: Custom::Runs, doubles: true, ..Abilities::default() }
}

fn custom(count: u64) -> JobSetup {
    let needs = Needs { custom: true, doubles: true, memory: 1000, ..Needs::default() };
    JobSetup { needs, ..even(Rule::Adaptive, count) }
}

fn asking_as(abilities: Abilities, call: u64) -> SyncRequest {
    SyncRequest { abilities, ..asking(call, &[]) }
}

#[test]
fn a_job_waits_for_a_device_that_can_run_it_says_what_is_missing_and_holds_up_no_other() {
    let mut harness = Harness::new();
    for host in 0..100 {
        let abilities = match host % 4 {
            0 => Abilities { doubles: false, ..willing() },
            1 => Abilities { memory: 999, ..willing() },
            _ => Abilities::default(),
        };
        assert_eq!(harness.call(host, asking_as(abilities, 0)), None);
    }
    harness.open_loop(1, custom(1));
    assert_eq!(harness.effects, []);
    let lacks: Vec<_> = harness.obstacles(1).unwrap().into_iter().collect();
    let consent = Lack::Custom(Custom::NoConsent);
    let expected = [(consent, 50), (Lack::Doubles, 25), (Lack::Memory(ByteSize(1000)), 25)];
    assert_eq!(lacks, expected.map(|(lack, devices)| (crate::Obstacle::Lacks(lack), devices)));

    assert_eq!(harness.lease(100, asking_as(willing(), 0)).job_id, JobId(1));
    assert_eq!(harness.obstacles(1), None);
    harness.call(101, asking_as(willing(), 0));
    harness.effects.clear();
    harness.open_loop(2, custom(1));
    assert_eq!(harness.answer_to(101).unwrap().granted[0].job_id, JobId(2), "it is last in line");
    // Nor do the others copy those blocks by work stealing.
    harness.wait(Duration::from_secs(20));
    assert_eq!(harness.effects, []);
    harness.open(3, Rule::Adaptive, 1 << 20);
    assert!((0..100).all(|host| harness.answer_to(host).unwrap().granted[0].job_id == JobId(3)));
}

/// Has each of `failing` give up a lease, and returns the verdict.
fn verdict(hosts: u64, failing: u64, count: u64, in_build: bool) -> Option<Fault> {
    let mut harness = Harness::new();
    (0..hosts)
        .for_each(|host| harness.send(Event::StandingLoaded(HostId(host), Standing::default())));
    harness.open_loop(1, custom(count));
    let leases: Vec<_> =
        (0..hosts).map(|host| harness.lease(host, asking_as(willing(), 0))).collect();
    for (host, lease) in (0..failing).zip(&leases) {
        let range = first_block(&lease.ranges).filter(|_| !in_build);
        let failures = vec![Failure {
            lease: lease.id,
            message: String::new(),
            range,
            in_build,
            cannot_run: false,
        }];
        let claims = vec![claim(lease, RangeSet::default())];
        harness.call(host, SyncRequest { failures, claims, ..asking_as(willing(), 1) });
    }
    harness.effects.iter().find_map(|effect| match effect {
        Effect::Failed(_, fault) => Some(*fault),
        Effect::BlockFailed(_, position) => Some(Fault::Block(*position)),
        _ => None,
    })
}

#[test]
fn an_owners_kernel_fails_on_the_word_of_most_of_its_workers_or_of_all_that_can_run_it() {
    for (hosts, enough) in [(1, 1), (2, 2), (3, 3), (5, 3), (20, 11)] {
        assert_eq!(verdict(hosts, enough, 10_000, true), Some(Fault::Build), "{hosts}");
        assert!(verdict(hosts, enough, 10_000, false).is_some(), "{hosts}");
        for in_build in [true, false] {
            assert_eq!(verdict(hosts, enough - 1, 10_000, in_build), None, "{hosts}");
        }
    }
}

#[test]
fn chunks_of_heavy_data_grow_only_as_the_link_proves_itself_and_end_with_a_slice() {
    let sizes = |block_bytes| {
        let mut harness = Harness::new();
        harness.open_loop(
            1,
            JobSetup { group_size: 10, block_bytes, ..even(Rule::Adaptive, 1 << 20) },
        );
        let mut lease = harness.lease(1, asking(0, &[]));
        let next = |call| {
            // The device says 10,000 blocks a second, and its link carries ten.
            harness.wait(Duration::from_millis(100 * lease.ranges.len().min(200)));
            let request = harness.finishing(call, &lease, 10_000.0);
            lease = harness.lease(1, request);
            lease.ranges.clone()
        };
        (1..4).map(next).collect::<Vec<_>>()
    };
    assert_eq!(sizes(1 << 20), [blocks(4, 20), blocks(20, 80), blocks(80, 320)]);
    assert!(sizes(1)[0].len() > 19_000);
}

#[test]
fn a_driver_without_doubles_keeps_only_owners_kernels_from_a_native_cpu() {
    let custom_capacity = Some(Capacity { doubles: false, memory: 10, buffer: 10 });
    let abilities = Abilities { custom_capacity, ..willing() };
    let built_in = Needs { custom: false, ..custom(1).needs };
    assert_eq!(
        [built_in, custom(1).needs].map(|it| abilities.lack(&it)),
        [None, Some(Lack::Doubles)]
    );
}
