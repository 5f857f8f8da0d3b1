//! What changes when there are very many devices, or very many jobs that nobody can run.

use std::time::Duration;

use idlegrid_api::spec::Rule;
use idlegrid_common::protocol::SyncRequest;
use idlegrid_common::{Abilities, DeviceId, DeviceIndex, HostId, JobId, Lack};

use super::harness::{Harness, asking, even};
use crate::core::invariants::jobs_in_turn;
use crate::{Effect, Event, Obstacle, Occupation, Ticket, Timing};

const FIRST: DeviceId = DeviceId { host: HostId(1), index: DeviceIndex(0) };

#[test]
fn the_heartbeat_stretches_beyond_ten_thousand_devices_but_never_to_a_minute() {
    let seconds = |online| Timing::default().for_fleet(online).heartbeat.as_secs();
    assert_eq!([1, 10_000, 40_000, 100_000, u64::MAX].map(seconds), [5, 5, 35, 55, 55]);
    assert_eq!(Timing::default().for_fleet(10_000).lease_timeout, Timing::default().lease_timeout);
}

#[test]
fn after_a_restart_the_first_devices_back_are_paced_as_the_whole_fleet_and_out_of_step() {
    let mut harness = Harness::with_job(Rule::Pss, 1 << 30);
    harness.send(Event::FleetExpected(100_000));
    let lease = harness.lease(1, asking(0, &[]));
    let next_call = |harness: &mut Harness, call| {
        let request =
            SyncRequest { wants_work: false, ..asking(call, std::slice::from_ref(&lease)) };
        harness.call(1, request).unwrap().next_call.as_secs_f64()
    };
    let waits = [1, 2].map(|call| next_call(&mut harness, call));
    assert!(
        waits[0] != waits[1] && waits.iter().all(|wait| (29.0..=55.0).contains(wait)),
        "{waits:?}"
    );
    for call in [3, 4] {
        harness.wait(Duration::from_secs(55));
        assert_eq!(next_call(&mut harness, call) > 5.0, call == 3);
    }
}

#[test]
fn a_lease_outlasts_two_missed_calls_of_a_stretched_heartbeat() {
    let mut harness = Harness::with_job(Rule::Pss, 1 << 30);
    // These calls skip the check of the invariants, whose cost grows with the fleet.
    for host in 2..=30_000 {
        let request = Box::new(asking(0, &[]));
        let call = Event::Called { ticket: Ticket(host), host: HostId(host), request };
        harness.scheduler.handle(call, harness.now);
    }
    let lease = harness.lease(1, asking(0, &[]));
    let next_call = harness.call(1, asking(1, &[lease])).unwrap().next_call;
    assert!(next_call > Timing::default().heartbeat, "{next_call:?}");
    let has_expired = |harness: &Harness| harness.effects.contains(&Effect::Expired(FIRST));
    let timeout = Timing::default().lease_timeout.max(3 * next_call);
    harness.wait(timeout - Duration::from_millis(1));
    assert!(!has_expired(&harness));
    harness.wait(Duration::from_millis(1));
    assert!(has_expired(&harness));
}

#[test]
fn a_device_that_cannot_wait_stays_online_and_gets_work_at_its_next_call() {
    let mut harness = Harness::new();
    assert_eq!(harness.call(1, asking(0, &[])), None);
    harness.send(Event::CannotWait(FIRST, Ticket(1)));
    let answer = harness.answer_to(1).unwrap();
    assert!(answer.granted.is_empty() && answer.next_call == Timing::default().heartbeat);
    harness.open(1, Rule::Fac2, 1000);
    harness.wait(answer.next_call);
    assert_eq!(harness.scheduler.devices_online(), 1);
    assert_eq!(harness.lease(1, asking(1, &[])).job_id, JobId(1));
}

#[test]
fn jobs_that_nobody_can_run_are_not_looked_at_again_until_a_device_can() {
    let mut harness = Harness::new();
    for job in 1..=20 {
        let mut setup = even(Rule::Fac2, 1000);
        setup.needs.doubles = true;
        harness.open_loop(job, setup);
    }
    assert_eq!(harness.call(1, asking(0, &[])), None);
    assert_eq!(jobs_in_turn(&harness.scheduler), []);
    let kept = Occupation::KeptFrom(JobId(1), Obstacle::Lacks(Lack::Doubles));
    assert_eq!(harness.scheduler.explain().occupation(FIRST), Some(kept));

    harness.open(21, Rule::Fac2, 1000);
    assert_eq!(harness.answer_to(1).unwrap().granted[0].job_id, JobId(21));
    let plain = asking(0, &[]);
    let able =
        SyncRequest { abilities: Abilities { doubles: true, ..plain.abilities.clone() }, ..plain };
    assert!(harness.lease(2, able).job_id < JobId(21));
    assert_eq!(jobs_in_turn(&harness.scheduler).len(), 21);
}
