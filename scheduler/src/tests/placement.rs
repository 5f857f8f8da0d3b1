//! Which blocks of a placed job a device gets.

use std::time::Duration;

use idlegrid_api::spec::{Placement, Rule, Verify};
use idlegrid_common::protocol::{CacheInventory, SyncRequest, Usage};
use idlegrid_common::{AccountId, BlockRange, HostId, JobId};

use super::harness::{Harness, asking, blocks, placed, sliced};
use crate::{Delivery, Event, Share, Standing};

#[test]
fn a_device_gets_what_it_has_then_what_nobody_has_then_the_last_of_anothers() {
    let mut harness = Harness::new();
    let work = sliced(Rule::Pss, 6, 1);
    let having = |slices: &[u64]| {
        let hashes = work.sliced[0].hashes;
        let slices = slices.iter().copied().collect();
        SyncRequest {
            cache_inventories: vec![CacheInventory { hashes, slices }],
            wants_work: false,
            ..asking(0, &[])
        }
    };
    harness.call(1, having(&[3]));
    harness.call(2, having(&[0, 1, 4, 5]));
    harness.open_loop(1, placed(&work, Rule::Pss, Placement::Cached, "none"));
    harness.solve();
    let mut request = asking(1, &[]);
    for (call, block) in (2..).zip([3, 2, 5, 4]) {
        let answer = harness.call(1, request).unwrap();
        assert_eq!(answer.granted[0].ranges, blocks(block, block + 1));
        // It is asked what it has once that is over two heartbeats old.
        assert_eq!(answer.wants_inventory, call == 4);
        harness.wait(Duration::from_secs(4) + Duration::from_secs(u64::from(call == 3) * 3));
        let usage = vec![Usage::none(JobId(1))];
        request = SyncRequest { usage, ..harness.finishing(call, &answer.granted[0], 1.0) };
    }
    assert_eq!(harness.progress(1).migrations, 2);
}

#[test]
fn a_job_that_resumes_with_only_checks_left_needs_no_plan() {
    let mut harness = Harness::new();
    let work = sliced(Rule::Adaptive, 6, 1);
    let mut job = placed(&work, Rule::Adaptive, Placement::Auto, "auto");
    job.checks.verify = Verify::Quorum;
    harness.send(Event::StandingLoaded(
        HostId(2),
        Standing { volunteer: Some(AccountId(1)), ..Standing::default() },
    ));
    let stored = vec![Delivery { host: HostId(2), ..harness.delivery(BlockRange::new(0, 6)) }];
    harness.send(Event::Opened {
        job_id: JobId(1),
        blocks: Box::new(job),
        share: Share::default(),
        stored,
    });
    assert_eq!(harness.lease(1, asking(0, &[])).job_id, JobId(1));
}

#[test]
fn slices_that_their_host_is_about_to_use_are_left_to_it_but_only_for_two_seconds() {
    let mut harness = Harness::new();
    let work = sliced(Rule::Adaptive, 400, 1);
    for (host, slices) in [(1, 0..200), (2, 200..400)] {
        let cache_inventories =
            vec![CacheInventory { hashes: work.sliced[0].hashes, slices: slices.collect() }];
        harness.call(host, SyncRequest { cache_inventories, wants_work: false, ..asking(0, &[]) });
    }
    harness.open_loop(1, placed(&work, Rule::Adaptive, Placement::Auto, "auto"));
    harness.solve();
    let mut granted = Some(harness.lease(1, asking(1, &[])));
    let mut call = 2;
    while let Some(lease) = granted {
        let request = SyncRequest {
            usage: vec![Usage::none(JobId(1))],
            ..harness.finishing(call, &lease, 1000.0)
        };
        (granted, call) = (harness.call(1, request).unwrap().granted.pop(), call + 1);
    }
    assert_eq!(harness.call(1, asking(call, &[])), None);
    assert_eq!(harness.progress(1).stored, 200);
    harness.wait(Duration::from_secs(2));
    assert_eq!(harness.answer_to(1).unwrap().granted.len(), 1);
}
