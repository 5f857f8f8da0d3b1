use std::time::Duration;

use idlegrid_api::spec::Rule;
use idlegrid_common::protocol::{Failure, LONG_POLL, SyncRequest};
use idlegrid_common::{BlockRange, DeviceId, DeviceIndex, HostId, JobId};

use super::harness::{Harness, asking, blocks, claim, even};
use crate::{Answer, Effect, Event, MAX_LEASES, Ticket, Timing};

fn device(host: u64) -> DeviceId {
    DeviceId { host: HostId(host), index: DeviceIndex(0) }
}

#[test]
fn a_retry_gets_the_same_lease_however_often_the_reply_is_lost() {
    let mut harness = Harness::with_job(Rule::Fac2, 1000);
    let first = harness.lease(1, asking(0, &[]));
    for _ in 0..50 {
        assert_eq!(harness.call(1, asking(0, &[])).unwrap().granted, std::slice::from_ref(&first));
    }
}

#[test]
fn a_lease_that_the_agent_does_not_list_is_freed() {
    for later_call in [asking(1, &[]), SyncRequest { run: 9, ..asking(0, &[]) }] {
        let mut harness = Harness::with_job(Rule::Fac2, 1000);
        let first = harness.lease(1, asking(0, &[]));
        let second = harness.lease(1, later_call);
        assert_ne!(second.id, first.id);
        assert_eq!(second.ranges, first.ranges);
    }
}

#[test]
fn a_device_cannot_hoard_leases() {
    let mut harness = Harness::with_job(Rule::Fac2, 1 << 20);
    let mut held = Vec::new();
    for call in 0..10 {
        held.extend(harness.call(1, asking(call, &held)).unwrap().granted);
    }
    assert_eq!(held.len(), MAX_LEASES);
}

#[test]
fn an_overtaken_call_frees_nothing() {
    let mut harness = Harness::with_job(Rule::Fac2, 1000);
    let lease = harness.lease(1, asking(0, &[]));
    let heartbeat =
        |call| SyncRequest { wants_work: false, ..asking(call, std::slice::from_ref(&lease)) };
    harness.call(1, heartbeat(1));
    assert_eq!(harness.call(1, asking(0, &[])), Some(Answer::default()));
    assert_eq!(harness.lease(2, asking(0, &[])).ranges.iter().next().unwrap().start, 500);
}

#[test]
fn silence_loses_only_the_unreported_blocks() {
    let mut harness = Harness::with_job(Rule::Fac2, 1000);
    harness.lease(1, asking(0, &[]));
    harness.store(JobId(1), blocks(0, 300));
    harness.wait(Timing::default().lease_timeout - Duration::from_millis(1));
    assert_eq!(harness.effects, []);
    harness.wait(Duration::from_millis(1));
    assert_eq!(harness.effects, [Effect::Expired(device(1))]);
    assert_eq!(harness.lease(2, asking(0, &[])).ranges, blocks(300, 650));
}

#[test]
fn the_first_result_wins_and_the_other_holder_is_told() {
    let mut harness = Harness::with_job(Rule::Fac2, 1000);
    harness.lease(1, asking(0, &[]));
    harness.wait(Timing::default().lease_timeout);
    let reissued = harness.lease(2, asking(0, &[]));
    harness.store(JobId(1), blocks(0, 100));
    let offers = [(50, 200), (150, 300), (0, 100)].map(|(start, end)| crate::Offer {
        job_id: JobId(1),
        range: BlockRange::new(start, end),
        device: device(1),
        lease: reissued.id,
        retriable: Default::default(),
    });
    let accepted: Vec<_> =
        harness.scheduler.judge(offers).into_iter().map(|own| own.accepted).collect();
    assert_eq!(accepted, [blocks(100, 200), blocks(200, 300), blocks(0, 0)]);
    assert_eq!(harness.call(2, asking(1, &[reissued])).unwrap().kept[0].ranges, blocks(100, 500));
}

#[test]
fn after_a_restart_a_claim_gets_back_what_is_still_free() {
    let lease = Harness::with_job(Rule::Fac2, 1000).lease(1, asking(0, &[]));
    let mut harness = Harness::new();
    let stored = vec![harness.delivery(BlockRange::new(0, 120))];
    harness.send(Event::Opened {
        job_id: JobId(1),
        blocks: Box::new(even(Rule::Fac2, 1000)),
        share: Default::default(),
        stored,
    });
    let greedy = SyncRequest { claims: vec![claim(&lease, blocks(100, 1000))], ..asking(7, &[]) };
    let answer = harness.call(1, greedy).unwrap();
    assert_eq!(answer.kept[0].ranges, blocks(120, 500));
    assert_eq!(answer.granted[0].ranges, blocks(500, 750));
}

#[test]
fn a_waiting_device_is_answered_when_a_job_opens_or_the_poll_ends() {
    let mut harness = Harness::new();
    assert_eq!(harness.call(1, asking(0, &[])), None);
    harness.wait(LONG_POLL);
    assert_eq!(harness.answer_to(1), Some(Answer::default()));
    assert_eq!(harness.call(1, asking(1, &[])), None);
    assert_eq!(harness.call(2, asking(0, &[])), None);
    harness.send(Event::HungUp(device(2), Ticket(2)));
    harness.open(1, Rule::Fac2, 1000);
    assert_eq!(harness.answer_to(1).unwrap().granted[0].ranges, blocks(0, 500));
    assert_eq!(harness.effects, []);
}

#[test]
fn freed_blocks_go_first_to_a_device_that_has_the_inputs() {
    let mut harness = Harness::with_job(Rule::Adaptive, 1);
    harness.lease(1, asking(0, &[]));
    assert_eq!(harness.call(2, asking(0, &[])), None);
    assert_eq!(harness.call(3, SyncRequest { loaded: vec![JobId(1)], ..asking(0, &[]) }), None);
    harness.call(1, SyncRequest { leaving: true, ..asking(1, &[]) });
    assert_eq!(harness.answer_to(3).unwrap().granted[0].ranges, blocks(0, 1));
    assert_eq!(harness.answer_to(2), None);
}

#[test]
fn closing_a_job_cancels_its_leases_at_the_next_call() {
    let mut harness = Harness::with_job(Rule::Fac2, 1000);
    let lease = harness.lease(1, asking(0, &[]));
    harness.send(Event::Closed(JobId(1)));
    let answer = harness.call(1, asking(1, &[lease])).unwrap();
    assert_eq!((answer.kept, answer.granted), (vec![], vec![]));
}

#[test]
fn a_failing_device_is_kept_off_that_job_for_longer_each_time() {
    let mut harness = Harness::with_job(Rule::Adaptive, 1000);
    let mut lease = harness.lease(1, asking(0, &[]));
    for (call, millis) in [(1, 500), (3, 1000), (5, 2000)] {
        let failures = vec![Failure {
            lease: lease.id,
            message: String::new(),
            range: None,
            in_build: false,
            cannot_run: false,
        }];
        let failed = SyncRequest {
            claims: vec![claim(&lease, blocks(0, 0))],
            failures,
            ..asking(call, &[])
        };
        assert_eq!(harness.call(1, failed).unwrap().granted, []);
        assert_eq!(harness.call(1, asking(call + 1, &[])), None);
        assert_eq!(
            harness.scheduler.next_deadline(),
            Some(harness.now + Duration::from_millis(millis))
        );
        harness.wait(Duration::from_millis(millis));
        lease = harness.answer_to(1).unwrap().granted.remove(0);
    }
}

#[test]
fn a_call_that_arrives_after_its_agent_has_left_takes_nothing_back() {
    let mut harness = Harness::with_job(Rule::Fac2, 1000);
    let held = [harness.lease(1, asking(0, &[]))];
    harness.call(1, SyncRequest { leaving: true, ..asking(1, &held) });
    assert_eq!(harness.call(1, asking(1, &held)), Some(Answer::default()));
    assert_eq!(harness.lease(1, SyncRequest { run: 2, ..asking(0, &[]) }).ranges, blocks(0, 500));
}
