use idlegrid_common::protocol::Kept;
use idlegrid_common::{BlockShape, Digest, Order};

use super::*;

const ROUND_TRIP: Duration = Duration::from_millis(100);
const HEARTBEAT: Duration = Duration::from_secs(3);
const JOB: JobId = JobId(1);

fn grant(end: u64, parts: u32) -> Grant {
    let shape = BlockShape::summed(parts, 1, 1);
    let order = Order::sequential(1000, 1);
    Grant {
        items: Default::default(),
        lease: idlegrid_common::protocol::Lease {
            id: LeaseId(7),
            job_id: JOB,
            ranges: BlockRange::new(0, end).into(),
        },
        mac: Digest::of(b""),
        work: Arc::new(Work::of_kernel("k", order, shape)),
        label: Default::default(),
        tasks: Vec::new(),
    }
}

fn table_with(grant: Grant) -> LeaseTable {
    let mut lease_table = LeaseTable::new(DeviceInfo::default(), 1);
    assert!(lease_table.begin_call(Duration::ZERO, vec![]).0.wants_work);
    let reply =
        SyncReply { grants: vec![grant], next_call: HEARTBEAT.into(), ..Default::default() };
    lease_table.on_reply(ROUND_TRIP, reply);
    lease_table
}

fn compute(lease_table: &mut LeaseTable, blocks: u64) {
    let run = lease_table.start(|_, _| blocks).unwrap();
    lease_table.finish(&run, Duration::from_millis(10 * blocks), &vec![0; 4 * blocks as usize]);
}

#[test]
fn asks_for_the_next_chunk_two_round_trips_before_this_one_ends() {
    let mut lease_table = table_with(grant(100, 1));
    compute(&mut lease_table, 79);
    assert_eq!(lease_table.call_due(), Some(ROUND_TRIP + HEARTBEAT));
    compute(&mut lease_table, 2);
    assert_eq!(lease_table.call_due(), Some(Duration::ZERO));
    let (request, payload) = lease_table.begin_call(ROUND_TRIP, vec![]);
    assert!(request.wants_work);
    assert_eq!((request.reports[0].range, payload.len()), (BlockRange::new(0, 81), 4 * 81));
    assert_eq!(request.claims[0].open, BlockRange::new(81, 100).into());
}

#[test]
fn a_short_grant_has_the_work_of_the_lease_that_was_claimed() {
    let mut lease_table = table_with(grant(10, 1));
    compute(&mut lease_table, 10);
    assert!(lease_table.begin_call(ROUND_TRIP, vec![]).0.takes_short_grants);
    let mut grants = vec![grant(0, 1), grant(0, 1)];
    for (grant, id) in grants.iter_mut().zip([1, 2]) {
        grant.lease.id = LeaseId(7 + id);
        grant.lease.job_id = JobId(id);
        grant.lease.ranges = BlockRange::new(10, 20).into();
    }
    let mut reply = SyncReply { grants, ..Default::default() };
    reply.shorten_grants(&[JOB, JobId(2)]);
    assert!(reply.grants.is_empty());
    lease_table.on_reply(2 * ROUND_TRIP, reply);
    compute(&mut lease_table, 10);
    let (request, _) = lease_table.begin_call(2 * ROUND_TRIP, vec![]);
    assert_eq!(request.reports[0].range, BlockRange::new(10, 20));
    let claimed: Vec<_> = request.claims.iter().map(|claim| claim.lease.id).collect();
    assert_eq!(claimed, [LeaseId(8)], "it does not have the other job's work");
}

#[test]
fn a_retry_waits_and_repeats_its_number_and_its_reports() {
    let mut lease_table = table_with(grant(100, 1));
    compute(&mut lease_table, 10);
    let (first, _) = lease_table.begin_call(HEARTBEAT, vec![]);
    lease_table.on_no_reply(HEARTBEAT);
    compute(&mut lease_table, 90);
    assert!(lease_table.call_due().unwrap() > HEARTBEAT);
    let (retry, _) = lease_table.begin_call(2 * HEARTBEAT, vec![]);
    assert_eq!((retry.call, retry.reports[0]), (first.call, first.reports[0]));
    assert_eq!(retry.reports[1].range, BlockRange::new(10, 100));
}

#[test]
fn a_shortened_lease_stops_where_the_server_says() {
    let mut lease_table = table_with(grant(100, 1));
    lease_table.begin_call(HEARTBEAT, vec![]);
    let kept = vec![Kept { lease: LeaseId(7), ranges: BlockRange::new(0, 30).into() }];
    lease_table.on_reply(HEARTBEAT, SyncReply { kept, ..Default::default() });
    let run = lease_table.start(|_, _| 1000).unwrap();
    assert_eq!(run.range, BlockRange::new(0, 30));
    lease_table.begin_call(HEARTBEAT, vec![]);
    lease_table.on_reply(HEARTBEAT, SyncReply::default());
    assert!(!lease_table.is_wanted(&run));
}

#[test]
fn a_failure_reports_only_the_blocks_known_to_be_complete() {
    let mut lease_table = table_with(grant(100, 1));
    compute(&mut lease_table, 25);
    let run = lease_table.start(|_, _| 25).unwrap();
    lease_table.fail(JOB, Stage::Computing(&run), "the driver broke");
    assert_eq!(lease_table.call_due(), Some(Duration::ZERO));
    let (request, _) = lease_table.begin_call(HEARTBEAT, vec![]);
    assert_eq!(
        request.reports.iter().map(|r| r.range).collect::<Vec<_>>(),
        [BlockRange::new(0, 25)]
    );
    assert!(request.claims[0].open.is_empty());
    assert_eq!(request.failures[0].message, "the driver broke");
    assert_eq!(request.failures[0].range, Some(BlockRange::new(25, 50)));
}

#[test]
fn invalid_work_is_handed_back_unstarted() {
    let mut lease_table = table_with(grant(100, 0));
    assert!(lease_table.start(|_, _| 1).is_none());
    let (request, _) = lease_table.begin_call(HEARTBEAT, vec![]);
    assert!(request.failures[0].message.contains("parts"));
}

#[test]
fn one_huge_launch_gets_through_a_network_that_refuses_large_calls() {
    let mut lease_table = table_with(grant(1000, 1));
    let run = lease_table.start(|_, _| 1000).unwrap();
    lease_table.finish(&run, Duration::from_secs(1), &vec![0; 1000 * 8192]);
    let mut delivered = RangeSet::default();
    for _ in 0..100 {
        let (request, payload) = lease_table.begin_call(HEARTBEAT, vec![]);
        if payload.len() > 500_000 {
            lease_table.on_no_reply(HEARTBEAT);
            continue;
        }
        delivered.extend(request.reports.iter().map(|report| report.range));
        lease_table.on_reply(HEARTBEAT, SyncReply::default());
    }
    assert_eq!(delivered, run.range.into());
}

#[test]
fn on_a_slow_network_it_asks_for_no_more_and_then_stops_computing() {
    let mut lease_table = table_with(grant(1000, 1));
    let mut computed = 0;
    while let Some(run) = lease_table.start(|_, _| 1) {
        lease_table.finish(&run, Duration::ZERO, &vec![0; 1 << 20]);
        computed += 1;
    }
    assert_eq!(computed, 128);
    assert!(!lease_table.begin_call(HEARTBEAT, vec![]).0.wants_work);
}

#[test]
fn a_device_that_steps_aside_delivers_what_is_finished_and_gives_up_the_rest() {
    let mut grant = grant(100, 1);
    Arc::make_mut(&mut grant.work).kernel_mut().shape = BlockShape::summed(1, 1024, 1);
    let mut lease_table = table_with(grant);
    let run = lease_table.start(|_, _| 60).unwrap();
    lease_table.finish(&run, Duration::from_secs(1), &[0; 60 * 4096]);
    lease_table.start(|_, _| 10).unwrap();
    let summary = |(request, payload): &(SyncRequest, Vec<u8>)| {
        (request.call, payload.len() / 4096, request.claims[0].open.len(), request.leaving)
    };
    let calls: Vec<_> = lease_table.into_last_calls().iter().map(summary).collect();
    assert_eq!(calls, [(1, 32, 28, false), (2, 28, 0, true)]);
}

#[test]
fn after_an_hour_without_a_server_a_thousand_devices_return_spread_over_half_a_minute() {
    let hour = Duration::from_secs(3600);
    let mut calls_each_second = [0; 31];
    for seed in 0..1000 {
        let mut lease_table = LeaseTable::new(DeviceInfo::default(), seed);
        while let Some(now) = lease_table.call_due().filter(|&due| due < hour) {
            lease_table.begin_call(now, vec![]);
            lease_table.on_no_reply(now);
        }
        calls_each_second[(lease_table.call_due().unwrap() - hour).as_secs() as usize] += 1;
    }
    assert!(calls_each_second.iter().all(|&calls| calls < 80), "{calls_each_second:?}");
}

#[test]
fn only_the_selected_leases_are_restarted() {
    let mut lease_table = table_with(grant(10, 1));
    let run = lease_table.start(|_, _| 10).unwrap();
    lease_table.restart(|_| false);
    assert!(lease_table.is_wanted(&run) && lease_table.start(|_, _| 10).is_none());
    lease_table.restart(|_| true);
    assert_eq!(lease_table.start(|_, _| 10).unwrap().range, run.range);
}
