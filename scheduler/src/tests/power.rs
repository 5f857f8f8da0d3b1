//! The energy model, and the power budget call by call.

use std::time::Duration;

use idlegrid_api::Prospect;
use idlegrid_api::spec::Rule;
use idlegrid_common::protocol::{Draw, Lease, Source, SyncRequest};
use idlegrid_common::{Abilities, DeviceId, DeviceIndex, HostId, JobId, Needs, SplitMix64};

use super::bench::{Bench, asking, even, round};
use crate::{Answer, Caps, Due, Event, Loop, Share, Unit, least_energy};

const SECOND: Duration = Duration::from_secs(1);

fn unit(host: u64, index: u8, rate: f64, watts: f64, awake_watts: f64) -> Unit {
    Unit {
        id: DeviceId { host: HostId(host), index: DeviceIndex(index) },
        rate,
        watts,
        awake_watts,
    }
}

fn phi(units: &[Unit], rate: f64) -> f64 {
    least_energy(units, &vec![1.0; units.len()], rate)
}

#[test]
fn the_least_power_takes_hosts_by_their_cost_with_staying_awake() {
    let units = [
        unit(3, 0, 20.0, 70.0, 30.0),
        unit(1, 0, 100.0, 160.0, 40.0),
        unit(2, 0, 60.0, 130.0, 50.0),
    ];
    assert_eq!([0.0, 132.0, 999.0].map(|rate| phi(&units, rate)), [0.0, 296.0, 480.0]);
    assert_eq!(least_energy(&units, &[100.0; 3], 12_000.0), 26_000.0);
    assert_eq!(least_energy(&units, &[100.0, 50.0, 100.0], 12_000.0), 10_000.0 + 18_000.0 + 5000.0);
}

#[test]
fn a_hosts_devices_share_the_cost_of_staying_awake() {
    // The first two together take 3 J for a unit of work, and the first alone 4.
    let units =
        [unit(1, 0, 1.0, 9.0, 30.0), unit(1, 1, 10.0, 10.0, 30.0), unit(1, 2, 10.0, 20.0, 30.0)];
    assert_eq!([5.0, 20.0, 21.0].map(|rate| phi(&units, rate)), [15.0, 60.0, 69.0]);
}

#[test]
fn the_least_power_is_convex_and_no_schedule_beats_it() {
    let mut random = SplitMix64::new(7);
    for _ in 0..200 {
        let mut draw = || 1.0 + random.pick(100) as f64;
        let awake = [draw(), 0.0, draw()];
        let units: Vec<_> = (0..9)
            .map(|at| unit(at / 3, at as u8, draw(), draw(), awake[at as usize / 3]))
            .collect();
        let full: f64 = units.iter().map(|unit| unit.rate).sum();
        let curve: Vec<_> =
            (0..=20).map(|step| phi(&units, full * f64::from(step) / 20.0)).collect();
        assert!(curve.array_windows().all(|[a, b, c]| a < b && b - a <= c - b + 1e-9));

        let duties: Vec<_> = units.iter().map(|_| draw() / 100.0).collect();
        let sum = |of: fn(&Unit) -> f64| {
            units.iter().zip(&duties).map(|(it, duty)| of(it) * duty).sum::<f64>()
        };
        let staying = duties
            .chunks(3)
            .zip(awake)
            .map(|(host, watts)| watts * host.iter().copied().fold(0.0, f64::max));
        assert!(phi(&units, sum(|it| it.rate)) <= sum(|it| it.watts) + staying.sum::<f64>() + 1e-9);
    }
}

fn drawing(watts: f64, request: SyncRequest) -> SyncRequest {
    let longest_launch = Duration::from_millis(50).into();
    SyncRequest { draw: Some(Draw::new(watts, Source::Declared)), longest_launch, ..request }
}

fn cap(bench: &mut Bench, watts: f64) {
    bench
        .send(Event::Capped(Caps { grid: Some(vec![(Duration::ZERO, watts)]), ..Caps::default() }));
}

fn lease_and_share(answer: Option<Answer>) -> (Lease, f64) {
    let mut answer = answer.unwrap();
    (answer.granted.pop().unwrap(), answer.duty.unwrap().share)
}

#[test]
fn a_device_gets_its_watts_only_once_the_one_before_has_heard() {
    let mut bench = Bench::with_job(Rule::Adaptive, 100_000);
    cap(&mut bench, 100.0);
    assert_eq!(bench.call(1, drawing(100.0, asking(0, &[]))), None);
    bench.wait(SECOND);
    let (lease, share) = lease_and_share(bench.answer_to(1));
    assert_eq!(share, 1.0);

    // The first is measured, and the newcomer may be better.
    let done = bench.finishing(1, &lease, 4.0);
    let lease = bench.lease(1, drawing(100.0, done));
    assert_eq!(bench.call(2, drawing(100.0, asking(0, &[]))), None);
    bench.wait(SECOND);
    assert_eq!(bench.answer_to(2), None);
    let told = bench.call(1, drawing(100.0, asking(2, &[lease]))).unwrap();
    assert_eq!((told.kept, told.duty.unwrap().share), (vec![], 0.0));
    assert_eq!(bench.answer_to(2), None);
    bench.wait(SECOND);
    assert_eq!(lease_and_share(bench.answer_to(2)).1, 1.0);
}

#[test]
fn a_part_of_a_device_leaves_room_for_a_launch_and_an_agent_that_cannot_rest_gets_none() {
    let mut bench = Bench::with_job(Rule::Adaptive, 100_000);
    cap(&mut bench, 50.0);
    bench.call(1, asking(0, &[]));
    bench.wait(SECOND);
    assert!(bench.answer_to(1).is_none() && bench.scheduler.is_capped_out());
    bench.call(2, drawing(100.0, asking(0, &[])));
    bench.wait(SECOND);
    let (_, share) = lease_and_share(bench.answer_to(2));
    assert!((share - 0.4895 / 0.99).abs() < 1e-9 && bench.scheduler.power_budget() == Some(50.0));

    bench.send(Event::Capped(Caps::default()));
    assert_eq!(bench.answer_to(1).map(|it| (it.granted.len(), it.duty)), Some((1, None)));
    assert_eq!(bench.scheduler.power_budget(), None);
}

/// A host that does 100 blocks a second, and has shown it, on a job with 8,996 blocks left.
fn due_in(bench: &mut Bench, seconds: u32) -> (Prospect, Option<f64>) {
    let due = Due { at: bench.now + seconds * SECOND, span: seconds * SECOND };
    bench.open(1, Rule::Adaptive, 10_000);
    let mut lease = bench.lease(1, drawing(100.0, asking(0, &[])));
    for call in 1..4 {
        let done = bench.finishing(call, &lease, 100.0);
        lease = bench.lease(1, drawing(100.0, done));
    }
    assert_eq!(bench.progress(1).stored, 1004);
    bench.send(Event::Shared(JobId(1), Share { due: Some(due), ..Share::default() }));
    bench.wait(SECOND / 10);
    let answer = bench.call(1, drawing(100.0, asking(4, &[lease]))).unwrap();
    let verdict =
        (bench.scheduler.prospect(round(1)), answer.duty.map(|it| (100.0 * it.share).round()));
    bench.send(Event::Closed(round(1)));
    bench.call(1, SyncRequest { leaving: true, run: 9, ..asking(5, &[]) });
    verdict
}

#[test]
fn a_deadline_sets_the_duty_and_one_that_is_too_near_says_so_at_once() {
    let verdicts = [100_000, 500, 130, 60].map(|seconds| due_in(&mut Bench::new(), seconds));
    let on_time = |share| (Prospect::OnTime, Some(share));
    let flat_out = |it| (it, Some(100.0));
    assert_eq!(
        verdicts,
        [on_time(10.0), on_time(19.0), flat_out(Prospect::Tight), flat_out(Prospect::Late)]
    );
}

#[test]
fn a_grid_that_has_been_busy_gets_a_deadline_out_of_the_way_sooner() {
    let mut bench = Bench::with_job(Rule::Static, 3000);
    let lease = bench.lease(1, asking(0, &[]));
    bench.wait(3000 * SECOND);
    let done = bench.finishing(1, &lease, 1.0);
    bench.call(1, SyncRequest { wants_work: false, ..done });
    bench.send(Event::Closed(round(1)));
    bench.wait(60 * SECOND);
    // Half of what it needs, and half of the last hour's load.
    assert_eq!(due_in(&mut bench, 500), (Prospect::OnTime, Some(51.0)));
}

#[test]
fn a_job_gets_the_watts_that_a_paced_one_leaves_however_many_others_cannot_run() {
    let mut bench = Bench::with_job(Rule::Adaptive, 10_000);
    let needing = |memory| Loop {
        needs: Needs { memory, ..Needs::default() },
        ..even(Rule::Adaptive, 10_000)
    };
    let having = |memory, request| {
        drawing(
            100.0,
            SyncRequest { abilities: Abilities { memory, ..Abilities::default() }, ..request },
        )
    };
    let mut lease = bench.lease(1, having(1, asking(0, &[])));
    for call in 1..4 {
        let done = bench.finishing(call, &lease, 100.0);
        lease = bench.lease(1, having(1, done));
    }
    // The second host is far worse at the first job, and the only one that can run the last.
    let probe = bench.lease(2, having(2, asking(0, &[])));
    let done = bench.finishing(1, &probe, 1.0);
    bench.call(2, having(2, SyncRequest { wants_work: false, ..done }));
    let due = Some(Due { at: 100_000 * SECOND, span: 100_000 * SECOND });
    bench.send(Event::Shared(JobId(1), Share { due, ..Share::default() }));
    cap(&mut bench, 100.0);
    (2..50).for_each(|job| bench.open_loop(job, needing(if job == 49 { 2 } else { 3 })));
    bench.wait(SECOND);
    let (other, share) = lease_and_share(bench.call(2, having(2, asking(2, &[]))));
    assert!(other.job_id == round(49) && (0.85..0.9).contains(&share), "{share}");
}
