//! The power budget, call by call.

use std::time::Duration;

use idlegrid_api::Prospect;
use idlegrid_api::spec::Rule;
use idlegrid_common::protocol::{Draw, Lease, Source, SyncRequest};
use idlegrid_common::{Abilities, JobId, Needs};

use super::harness::{Harness, asking, even};
use crate::{Answer, Caps, Due, Event, JobSetup, Share};

const SECOND: Duration = Duration::from_secs(1);

fn drawing(watts: f64, request: SyncRequest) -> SyncRequest {
    let longest_launch = Duration::from_millis(50).into();
    SyncRequest { draw: Draw::new(watts, Source::Declared), longest_launch, ..request }
}

fn cap(harness: &mut Harness, watts: f64) {
    harness.send(Event::CapsChanged(Caps {
        grid: Some(vec![(Duration::ZERO, watts)]),
        ..Caps::default()
    }));
}

fn lease_and_share(answer: Option<Answer>) -> (Lease, f64) {
    let mut answer = answer.unwrap();
    (answer.granted.pop().unwrap(), answer.duty.unwrap().share)
}

#[test]
fn a_device_gets_its_watts_only_once_the_one_before_has_heard() {
    let mut harness = Harness::with_job(Rule::Adaptive, 100_000);
    cap(&mut harness, 100.0);
    assert_eq!(harness.call(1, drawing(100.0, asking(0, &[]))), None);
    harness.wait(SECOND);
    let (lease, share) = lease_and_share(harness.answer_to(1));
    assert_eq!(share, 1.0);

    // The first is measured, and the newcomer may be better.
    let done = harness.finishing(1, &lease, 4.0);
    let lease = harness.lease(1, drawing(100.0, done));
    assert_eq!(harness.call(2, drawing(100.0, asking(0, &[]))), None);
    harness.wait(SECOND);
    assert_eq!(harness.answer_to(2), None);
    let told = harness.call(1, drawing(100.0, asking(2, &[lease]))).unwrap();
    assert_eq!((told.kept, told.duty.unwrap().share), (vec![], 0.0));
    assert_eq!(harness.answer_to(2), None);
    harness.wait(SECOND);
    assert_eq!(lease_and_share(harness.answer_to(2)).1, 1.0);
}

#[test]
fn a_part_of_a_device_leaves_room_for_a_launch() {
    let mut harness = Harness::with_job(Rule::Adaptive, 100_000);
    cap(&mut harness, 50.0);
    harness.call(2, drawing(100.0, asking(0, &[])));
    harness.wait(SECOND);
    let (_, share) = lease_and_share(harness.answer_to(2));
    harness.call(1, drawing(200.0, asking(0, &[])));
    harness.wait(SECOND);
    assert!(harness.answer_to(1).is_none());
    assert!((share - 0.4895 / 0.99).abs() < 1e-9 && harness.scheduler.power_budget() == Some(50.0));

    harness.send(Event::CapsChanged(Caps::default()));
    assert_eq!(harness.answer_to(1).map(|it| (it.granted.len(), it.duty)), Some((1, None)));
    assert_eq!(harness.scheduler.power_budget(), None);
}

/// A host that does 100 blocks a second, and has shown it, on a job with 8,996 blocks left.
fn due_in(harness: &mut Harness, seconds: u32) -> (Prospect, Option<f64>) {
    let due = Due { at: harness.now + seconds * SECOND, span: seconds * SECOND };
    harness.open(1, Rule::Adaptive, 10_000);
    let mut lease = harness.lease(1, drawing(100.0, asking(0, &[])));
    for call in 1..4 {
        let done = harness.finishing(call, &lease, 100.0);
        lease = harness.lease(1, drawing(100.0, done));
    }
    assert_eq!(harness.progress(1).stored, 1004);
    harness.send(Event::ShareChanged(JobId(1), Share { due: Some(due), ..Share::default() }));
    harness.wait(SECOND / 10);
    let answer = harness.call(1, drawing(100.0, asking(4, &[lease]))).unwrap();
    let verdict =
        (harness.scheduler.prospect(JobId(1)), answer.duty.map(|it| (100.0 * it.share).round()));
    harness.send(Event::Closed(JobId(1)));
    harness.call(1, SyncRequest { leaving: true, run: 9, ..asking(5, &[]) });
    verdict
}

#[test]
fn a_deadline_sets_the_duty_and_one_that_is_too_near_says_so_at_once() {
    let verdicts = [100_000, 500, 130, 60].map(|seconds| due_in(&mut Harness::new(), seconds));
    let on_time = |share| (Prospect::OnTime, Some(share));
    let flat_out = |it| (it, Some(100.0));
    assert_eq!(
        verdicts,
        [on_time(10.0), on_time(19.0), flat_out(Prospect::Tight), flat_out(Prospect::Late)]
    );
}

#[test]
fn a_grid_that_has_been_busy_gets_a_deadline_out_of_the_way_sooner() {
    let mut harness = Harness::with_job(Rule::Static, 3000);
    let lease = harness.lease(1, asking(0, &[]));
    harness.wait(3000 * SECOND);
    let done = harness.finishing(1, &lease, 1.0);
    harness.call(1, SyncRequest { wants_work: false, ..done });
    harness.send(Event::Closed(JobId(1)));
    harness.wait(60 * SECOND);
    // Half of what it needs, and half of the last hour's load.
    assert_eq!(due_in(&mut harness, 500), (Prospect::OnTime, Some(51.0)));
}

#[test]
fn a_job_gets_the_watts_that_a_paced_one_leaves_however_many_others_cannot_run() {
    let mut harness = Harness::with_job(Rule::Adaptive, 10_000);
    let needing = |memory| JobSetup {
        needs: Needs { memory, ..Needs::default() },
        ..even(Rule::Adaptive, 10_000)
    };
    let having = |memory, request| {
        drawing(
            100.0,
            SyncRequest { abilities: Abilities { memory, ..Abilities::default() }, ..request },
        )
    };
    let mut lease = harness.lease(1, having(1, asking(0, &[])));
    for call in 1..4 {
        let done = harness.finishing(call, &lease, 100.0);
        lease = harness.lease(1, having(1, done));
    }
    // The second host is far worse at the first job, and the only one that can run the last.
    let probe = harness.lease(2, having(2, asking(0, &[])));
    let done = harness.finishing(1, &probe, 1.0);
    harness.call(2, having(2, SyncRequest { wants_work: false, ..done }));
    let due = Some(Due { at: 100_000 * SECOND, span: 100_000 * SECOND });
    harness.send(Event::ShareChanged(JobId(1), Share { due, ..Share::default() }));
    cap(&mut harness, 100.0);
    (2..50).for_each(|job| harness.open_loop(job, needing(if job == 49 { 2 } else { 3 })));
    harness.wait(SECOND);
    let (other, share) = lease_and_share(harness.call(2, having(2, asking(2, &[]))));
    assert!(other.job_id == JobId(49) && (0.85..0.9).contains(&share), "{share}");
}
