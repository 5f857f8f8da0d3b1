//! The textbook rules give their published sizes.

use std::time::Duration;

use idlegrid_api::spec::{Rule, RuleParams};
use idlegrid_common::protocol::{Paces, SyncRequest};
use idlegrid_common::{DeviceId, DeviceIndex, HostId, SplitMix64};
use serde::Deserialize;

use super::harness::{Harness, asking, blocks};
use super::sizes::chunks;
use crate::fleet::Record;
use crate::rules::{Ask, ChunkRule};
use crate::{Costs, chunk_sizes, rules};

fn params(settings: &[&str]) -> RuleParams {
    let mut params = RuleParams::default();
    settings.iter().for_each(|setting| params.set(setting).unwrap());
    params
}

fn plan(rule: Rule, settings: &[&str], blocks: u64, workers: usize) -> Vec<u64> {
    chunk_sizes(rule, &params(settings), blocks, &vec![10.0; workers]).collect()
}

fn worker(host: u64) -> DeviceId {
    DeviceId { host: HostId(host), index: DeviceIndex(0) }
}

fn ask(rule: &mut dyn ChunkRule, host: u64, remaining: u64, workers: u64) -> u64 {
    rule.size(&Ask {
        worker: worker(host),
        remaining,
        workers,
        workers_of: &|host| u64::from(host.0 <= workers),
        record: &Record::default(),
        total_rate: 0.0,
        call_spacing: Duration::ZERO,
        max_jump: f64::INFINITY,
    })
}

#[derive(Deserialize)]
struct Vector {
    rule: Rule,
    iterations: u64,
    workers: usize,
    #[serde(default)]
    params: RuleParams,
    sizes: Vec<u64>,
}

#[test]
fn the_plan_and_the_live_scheduler_both_give_every_vector() {
    let vectors: Vec<Vector> =
        serde_json::from_str(include_str!("../../../tests/vectors/chunks.json")).unwrap();
    assert_eq!(vectors.len(), 95);
    for Vector { rule, iterations, workers, params, sizes } in vectors {
        let case = format!("{rule} {iterations} {workers} {params:?}");
        let rates = vec![10.0; workers];
        assert_eq!(
            chunk_sizes(rule, &params, iterations, &rates).collect::<Vec<_>>(),
            sizes,
            "{case}"
        );
        if iterations > 0 {
            assert_eq!(
                chunks(rule, params, Costs::even(iterations), &rates, Duration::ZERO),
                sizes,
                "{case}"
            );
        }
    }
}

#[test]
fn fac_gives_the_worked_example() {
    let expected = [[229; 4], [9; 4], [5; 4], [3; 4], [2; 4], [1; 4], [1; 4]].concat();
    assert_eq!(plan(Rule::Fac, &["mu=1", "sigma=1"], 1000, 4), expected);
}

#[test]
fn awf_gives_the_worked_example_and_b_holds_its_weights_through_a_batch() {
    for (name, second) in [(Rule::AwfB, 63), (Rule::AwfC, 39)] {
        let mut rule = rules::new(name, &params(&[]));
        for (host, seconds) in [(1, 1.0), (1, 2.0), (2, 5.0)] {
            rule.on_chunk(worker(host), 100.0, seconds);
        }
        assert_eq!(ask(&mut *rule, 1, 500, 2), 188);
        if name == Rule::AwfB {
            rule.on_chunk(worker(2), 100.0, 0.1);
        }
        assert_eq!(ask(&mut *rule, 2, 312, 2), second);
        // Weights average 1, so one that is alone has 1, as has one that is not measured.
        rule.on_leave(worker(2));
        assert_eq!([1, 3].map(|host| ask(&mut *rule, host, 400, 2)), [100, 100]);
    }
}

#[test]
fn af_gives_the_worked_example() {
    let mut rule = rules::new(Rule::Af, &params(&[]));
    assert_eq!(ask(&mut *rule, 1, 1000, 2), 125);
    // These have means of 1 and 2, and sample deviations of 0.5 and 1.
    for (host, pace) in [(1, 0.5), (1, 1.0), (1, 1.5), (2, 1.0), (2, 2.0), (2, 3.0)] {
        rule.on_launches(worker(host), Paces { launches: 1, sum: pace, squares: pace * pace });
    }
    assert_eq!([1, 2].map(|host| ask(&mut *rule, host, 1000, 2)), [645, 323]);
    rule.on_leave(worker(2));
    assert_eq!(ask(&mut *rule, 1, 1000, 2), 485);
}

#[test]
fn the_measuring_rules_learn_from_real_reports() {
    for rule in [Rule::AwfB, Rule::AwfC, Rule::Af] {
        let rates = [40.0, 10.0, 25.0];
        let planned: Vec<u64> = chunk_sizes(rule, &params(&[]), 100_000, &rates).collect();
        let live = chunks(rule, params(&[]), Costs::even(100_000), &rates, Duration::ZERO);
        assert_eq!(live[..12], planned[..12], "{rule}");
        assert!(live[9] > 2 * live[10], "{rule}: {live:?}");
    }
}

#[test]
fn sizes_are_positive_add_up_and_do_not_grow() {
    let mut random = SplitMix64::new(1);
    for _ in 0..200 {
        let count = random.next_u64() % 20_000;
        let workers = 1 + random.next_u64() as usize % 40;
        for rule in Rule::ALL {
            let sizes = plan(rule, &[], count, workers);
            assert!(!sizes.contains(&0) && sizes.iter().sum::<u64>() == count);
            let may_grow = matches!(rule, Rule::Adaptive | Rule::Af);
            assert!(may_grow || sizes.is_sorted_by(|a, b| a >= b), "{rule} {count} {workers}");
        }
        let fac2 = plan(Rule::Fac2, &[], count, workers);
        let equal = format!("weights={}", vec!["7"; workers].join(","));
        assert_eq!(plan(Rule::Wf, &[&equal], count, workers), fac2);
        assert_eq!(plan(Rule::AwfB, &[], count, workers), fac2);
    }
}

#[test]
fn no_rule_overflows_on_the_longest_loop() {
    for rule in Rule::ALL {
        let none = params(&[]);
        let sizes = chunk_sizes(rule, &none, u64::MAX, &[1e9, 1e-6]);
        assert!(sizes.take(500).all(|size| size > 0), "{rule}");
    }
}

#[test]
fn each_rule_reads_the_fleet_when_it_should() {
    for (name, settings, sizes) in [
        (Rule::Gss, &[][..], [250, 200, 125]),
        // A batch is finished as it began.
        (Rule::Fac2, &[], [125, 125, 125]),
        (Rule::Tfss, &[], [113, 113, 113]),
        (Rule::Static, &[], [250, 250, 250]),
        // These plan again once the fleet has doubled.
        (Rule::Tss, &[], [125, 117, 62]),
        (Rule::Fsc, &["h=0.5", "sigma=1"], [29, 29, 16]),
    ] {
        let mut rule = rules::new(name, &params(settings));
        assert_eq!([4, 5, 8].map(|workers| ask(&mut *rule, 1, 1000, workers)), sizes, "{name}");
    }
}

#[test]
fn a_lost_static_piece_goes_whole_to_the_next_asker() {
    let mut harness = Harness::new();
    (1..=3).for_each(|host| assert_eq!(harness.call(host, asking(0, &[])), None));
    harness.open(1, Rule::Static, 1000);
    assert_eq!(harness.call(4, asking(0, &[])), None);
    harness.call(2, SyncRequest { leaving: true, ..asking(1, &[]) });
    assert_eq!(harness.answer_to(4).unwrap().granted[0].ranges, blocks(334, 667));
}

#[test]
fn with_a_cost_map_chunks_hold_equal_cost() {
    let live = |rule, settings, map: &[u32]| {
        chunks(rule, params(settings), Costs::mapped(map.to_vec()), &[1.0; 3], Duration::ZERO)
    };
    assert_eq!(live(Rule::Static, &[], &[1, 1, 1, 1, 4, 6, 5, 1, 1, 3]), [5, 2, 3]);
    let map = [[1; 90], [9; 90]].concat();
    assert_eq!(live(Rule::Css, &["k=18"], &map), [90, 10, 10, 10, 10, 10, 10, 10, 10, 10]);
    assert_eq!(live(Rule::Gss, &[], &map)[..2], [114, 23]);
    for rule in Rule::ALL.into_iter().filter(|&rule| rule != Rule::Static) {
        let even = chunks(rule, params(&[]), Costs::even(500), &[1.0; 3], Duration::ZERO);
        assert_eq!(live(rule, &[], &[7; 500]), even, "{rule}");
    }
}
