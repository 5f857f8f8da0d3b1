use std::time::Duration;

use idlegrid_api::spec::Rule;
use idlegrid_common::protocol::{Failure, LONG_POLL, SyncRequest};
use idlegrid_common::{BlockRange, DeviceId, DeviceIndex, HostId, JobId};

use super::bench::{Bench, asking, blocks, claim, even, round};
use crate::{Answer, Effect, Event, MAX_LEASES, Ticket, Timing};

fn device(host: u64) -> DeviceId {
    DeviceId { host: HostId(host), index: DeviceIndex(0) }
}

#[test]
fn a_retry_gets_the_same_lease_however_often_the_reply_is_lost() {
    let mut bench = Bench::with_job(Rule::Fac2, 1000);
    let first = bench.lease(1, asking(0, &[]));
    for _ in 0..50 {
        assert_eq!(bench.call(1, asking(0, &[])).unwrap().granted, std::slice::from_ref(&first));
    }
}

#[test]
fn a_lease_that_the_agent_does_not_list_is_freed() {
    for later_call in [asking(1, &[]), SyncRequest { run: 9, ..asking(0, &[]) }] {
        let mut bench = Bench::with_job(Rule::Fac2, 1000);
        let first = bench.lease(1, asking(0, &[]));
        let second = bench.lease(1, later_call);
        assert_ne!(second.id, first.id);
        assert_eq!(second.ranges, first.ranges);
    }
}

#[test]
fn a_device_cannot_hoard_leases() {
    let mut bench = Bench::with_job(Rule::Fac2, 1 << 20);
    let mut held = Vec::new();
    for call in 0..10 {
        held.extend(bench.call(1, asking(call, &held)).unwrap().granted);
    }
    assert_eq!(held.len(), MAX_LEASES);
}

#[test]
fn an_overtaken_call_frees_nothing() {
    let mut bench = Bench::with_job(Rule::Fac2, 1000);
    let lease = bench.lease(1, asking(0, &[]));
    let heartbeat =
        |call| SyncRequest { wants_work: false, ..asking(call, std::slice::from_ref(&lease)) };
    bench.call(1, heartbeat(1));
    assert_eq!(bench.call(1, asking(0, &[])), Some(Answer::default()));
    assert_eq!(bench.lease(2, asking(0, &[])).ranges.iter().next().unwrap().start, 500);
}

#[test]
fn silence_loses_only_the_unreported_blocks() {
    let mut bench = Bench::with_job(Rule::Fac2, 1000);
    bench.lease(1, asking(0, &[]));
    bench.store(round(1), blocks(0, 300));
    bench.wait(Timing::default().lease_timeout - Duration::from_millis(1));
    assert_eq!(bench.effects, []);
    bench.wait(Duration::from_millis(1));
    assert_eq!(bench.effects, [Effect::Expired(device(1))]);
    assert_eq!(bench.lease(2, asking(0, &[])).ranges, blocks(300, 650));
}

#[test]
fn the_first_result_wins_and_the_other_holder_is_told() {
    let mut bench = Bench::with_job(Rule::Fac2, 1000);
    bench.lease(1, asking(0, &[]));
    bench.wait(Timing::default().lease_timeout);
    let reissued = bench.lease(2, asking(0, &[]));
    bench.store(round(1), blocks(0, 100));
    let offers = [(50, 200), (150, 300), (0, 100)].map(|(start, end)| crate::Offer {
        job_id: round(1),
        range: BlockRange::new(start, end),
        device: device(1),
        lease: reissued.id,
    });
    let accepted: Vec<_> =
        bench.scheduler.judge(offers).into_iter().map(|own| own.accepted).collect();
    assert_eq!(accepted, [blocks(100, 200), blocks(200, 300), blocks(0, 0)]);
    assert_eq!(bench.call(2, asking(1, &[reissued])).unwrap().kept[0].ranges, blocks(100, 500));
}

#[test]
fn after_a_restart_a_claim_gets_back_what_is_still_free() {
    let lease = Bench::with_job(Rule::Fac2, 1000).lease(1, asking(0, &[]));
    let mut bench = Bench::new();
    let stored = vec![bench.delivery(BlockRange::new(0, 120))];
    bench.send(Event::Opened {
        job_id: round(1),
        blocks: Box::new(even(Rule::Fac2, 1000)),
        share: Default::default(),
        stored,
    });
    let greedy = SyncRequest { claims: vec![claim(&lease, blocks(100, 1000))], ..asking(7, &[]) };
    let answer = bench.call(1, greedy).unwrap();
    assert_eq!(answer.kept[0].ranges, blocks(120, 500));
    assert_eq!(answer.granted[0].ranges, blocks(500, 750));
}

#[test]
fn a_waiting_device_is_answered_when_a_job_opens_or_the_poll_ends() {
    let mut bench = Bench::new();
    assert_eq!(bench.call(1, asking(0, &[])), None);
    bench.wait(LONG_POLL);
    assert_eq!(bench.answer_to(1), Some(Answer::default()));
    assert_eq!(bench.call(1, asking(1, &[])), None);
    assert_eq!(bench.call(2, asking(0, &[])), None);
    bench.send(Event::HungUp(device(2), Ticket(2)));
    bench.open(1, Rule::Fac2, 1000);
    assert_eq!(bench.answer_to(1).unwrap().granted[0].ranges, blocks(0, 500));
    assert_eq!(bench.effects, []);
}

#[test]
fn freed_blocks_go_first_to_a_device_that_has_the_inputs() {
    let mut bench = Bench::with_job(Rule::Adaptive, 1);
    bench.lease(1, asking(0, &[]));
    assert_eq!(bench.call(2, asking(0, &[])), None);
    assert_eq!(bench.call(3, SyncRequest { loaded: vec![JobId(1)], ..asking(0, &[]) }), None);
    bench.call(1, SyncRequest { leaving: true, ..asking(1, &[]) });
    assert_eq!(bench.answer_to(3).unwrap().granted[0].ranges, blocks(0, 1));
    assert_eq!(bench.answer_to(2), None);
}

#[test]
fn closing_a_round_cancels_its_leases_at_the_next_call() {
    let mut bench = Bench::with_job(Rule::Fac2, 1000);
    let lease = bench.lease(1, asking(0, &[]));
    bench.send(Event::Closed(round(1)));
    let answer = bench.call(1, asking(1, &[lease])).unwrap();
    assert_eq!((answer.kept, answer.granted), (vec![], vec![]));
}

#[test]
fn a_failing_device_is_kept_off_that_job_for_longer_each_time() {
    let mut bench = Bench::with_job(Rule::Adaptive, 1000);
    let mut lease = bench.lease(1, asking(0, &[]));
    for (call, millis) in [(1, 500), (3, 1000), (5, 2000)] {
        let failures =
            vec![Failure { lease: lease.id, message: String::new(), range: None, in_build: false }];
        let failed = SyncRequest {
            claims: vec![claim(&lease, blocks(0, 0))],
            failures,
            ..asking(call, &[])
        };
        assert_eq!(bench.call(1, failed).unwrap().granted, []);
        assert_eq!(bench.call(1, asking(call + 1, &[])), None);
        assert_eq!(
            bench.scheduler.next_deadline(),
            Some(bench.now + Duration::from_millis(millis))
        );
        bench.wait(Duration::from_millis(millis));
        lease = bench.answer_to(1).unwrap().granted.remove(0);
    }
}

#[test]
fn a_call_that_arrives_after_its_agent_has_left_takes_nothing_back() {
    let mut bench = Bench::with_job(Rule::Fac2, 1000);
    let held = [bench.lease(1, asking(0, &[]))];
    bench.call(1, SyncRequest { leaving: true, ..asking(1, &held) });
    assert_eq!(bench.call(1, asking(1, &held)), Some(Answer::default()));
    assert_eq!(bench.lease(1, SyncRequest { run: 2, ..asking(0, &[]) }).ranges, blocks(0, 500));
}
