//! The default rule's chunks.

use std::time::Duration;

use idlegrid_api::spec::{Rule, RuleParams};
use idlegrid_common::JobId;
use idlegrid_common::protocol::{Lease, SyncRequest};

use super::harness::{Harness, asking};
use crate::{Costs, Effect, JobSetup};

/// Devices of these rates ask in turn, each after finishing its last chunk, and no time passes.
/// Returns the sizes in the order of asking.
pub fn chunks(
    rule: Rule,
    params: RuleParams,
    costs: Costs,
    rates: &[f64],
    round_trip: Duration,
) -> Vec<u64> {
    let mut harness = Harness::new();
    let count = costs.blocks();
    let hosts = 1..=rates.len() as u64;
    hosts.clone().for_each(|host| assert_eq!(harness.call(host, asking(0, &[])), None));
    harness.open_loop(1, JobSetup::new(costs, rule, params));
    let mut held: Vec<Option<Lease>> =
        hosts.map(|host| harness.answer_to(host)?.granted.pop()).collect();
    let mut sizes: Vec<u64> = held.iter().flatten().map(|lease| lease.ranges.len()).collect();
    for call in 1.. {
        if held.iter().all(Option::is_none) {
            break;
        }
        for ((host, slot), &rate) in (1..).zip(&mut held).zip(rates) {
            let Some(lease) = slot.take() else { continue };
            let request = SyncRequest {
                round_trip: round_trip.into(),
                // The sizes of stolen chunks are not the rule's.
                wants_work: sizes.iter().sum::<u64>() < count,
                ..harness.finishing(call, &lease, rate)
            };
            *slot = harness.call(host, request).unwrap().granted.pop();
            sizes.extend(slot.as_ref().map(|lease| lease.ranges.len()));
        }
    }
    assert!(harness.effects.contains(&Effect::Finished(JobId(1))));
    sizes
}

fn adaptive(blocks: u64, rates: &[f64], round_trip: Duration) -> Vec<u64> {
    chunks(Rule::Adaptive, RuleParams::default(), Costs::even(blocks), rates, round_trip)
}

/// The seconds that a lone device's chunks take, if `seconds` gives them from turn and size.
fn durations(blocks: u64, seconds: impl Fn(usize, f64) -> f64) -> Vec<f64> {
    let mut harness = Harness::with_job(Rule::Adaptive, blocks);
    let mut durations = Vec::new();
    let mut next = Some(harness.lease(1, asking(0, &[])));
    while let Some(lease) = next {
        let size = lease.ranges.len() as f64;
        let time = seconds(durations.len(), size);
        durations.push(time);
        harness.now += Duration::from_secs_f64(time);
        let request = harness.finishing(durations.len() as u64, &lease, size / time);
        next = harness.call(1, request).unwrap().granted.pop();
    }
    durations
}

#[test]
fn it_probes_takes_two_seconds_grows_fourfold_and_stops_at_thirty() {
    assert_eq!(adaptive(100_000, &[100.0], Duration::ZERO)[..5], [4, 200, 800, 3000, 3000]);
}

#[test]
fn it_shares_half_of_the_rest_by_rate() {
    let sizes = adaptive(40_000, &[900.0, 100.0], Duration::ZERO);
    // By the fourth turn the growth guard no longer binds.
    let left = 40_000 - sizes[..6].iter().sum::<u64>();
    assert_eq!(sizes[6], (left as f64 * 0.9 / 2.0).round() as u64);
    assert_eq!(sizes[7], ((left - sizes[6]) as f64 * 0.1 / 2.0).round() as u64);
}

#[test]
fn chunks_last_four_round_trips_to_the_end() {
    let sizes = adaptive(10_000, &[1000.0], Duration::from_millis(100));
    assert!(sizes[1..sizes.len() - 1].iter().all(|&size| size >= 400), "{sizes:?}");
    assert!(sizes.contains(&400), "{sizes:?}");
}

#[test]
fn a_first_estimate_that_is_tenfold_off_is_put_right_within_five_chunks() {
    for (rate, error) in [(10.0, 10.0), (10.0, 0.1), (1e4, 10.0), (1e4, 0.1)] {
        let blocks = (1000.0 * rate) as u64;
        let times =
            durations(blocks, |turn, size| size / rate * if turn == 0 { error } else { 1.0 });
        assert!(times[..5].iter().all(|&time| time < 35.0), "{times:?}");
        assert!(times[4..10].iter().all(|time| (20.0..35.0).contains(time)), "{times:?}");
    }
}

#[test]
fn a_large_fixed_cost_never_makes_chunks_spiral_down() {
    for fixed in [1.0, 5.0, 12.0] {
        let times = durations(200_000, |_, size| fixed + size / 100.0);
        let settled = &times[5..times.len() - 1];
        assert!(
            times[4] > fixed + 1.0 && settled.iter().all(|&time| time > 3.0 * fixed),
            "{times:?}"
        );
        assert!(times.iter().sum::<f64>() < 1.45 * 2000.0, "{times:?}");
    }
}
