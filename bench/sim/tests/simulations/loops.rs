//! Whole simulated jobs under the default rule.

use idlegrid_api::spec::Rule;
use idlegrid_sim::{Policy, Score, simulate};
use serde_json::{Value, json};

use crate::{read, stored};

fn score(scenario: &Value) -> Score {
    let scenario = read(scenario).unwrap();
    simulate(&scenario, &Policy::default()).unwrap().score(&scenario)
}

fn host(speed: f64) -> Value {
    json!({"speed": speed, "rtt": 0.004, "online": [[0, null, null]]})
}

/// `short`, with one key of its fastest host changed at each of several times.
fn spoilt(key: &str, value: impl Fn(f64) -> Value) -> [f64; 5] {
    [0.0, 15.0, 24.0, 28.0, 29.5].map(|time| {
        let mut scenario = stored("short");
        scenario["hosts"][1][key] = value(time);
        score(&scenario).over_ideal
    })
}

#[test]
fn a_host_that_slows_tenfold_or_stops_mid_chunk_costs_next_to_nothing() {
    for share in [0.1, 0.0] {
        let scores = spoilt("slowdowns", |time| json!([[time, share]]));
        assert!(scores.iter().all(|score| (1.0..1.01).contains(score)), "{share}: {scores:?}");
    }
}

#[test]
fn a_host_that_reports_progress_but_never_ends_is_overtaken() {
    // Its speed halves every half second.
    let halving = |time| {
        (0..60).map(|step| json!([time + f64::from(step) / 2.0, 0.5f64.powi(step)])).collect()
    };
    let scores = spoilt("slowdowns", halving);
    assert!(scores.iter().all(|score| (1.0..1.01).contains(score)), "{scores:?}");
}

#[test]
fn stuck_hosts_cannot_hold_a_block_back_however_fast_they_once_were() {
    for (speed, stuck, sound) in [(100.0, 1, 1), (10.0, 2, 4), (100.0, 2, 4), (100.0, 5, 1)] {
        for time in [3, 11, 20, 27] {
            let fast = json!({"speed": speed, "rtt": 0.004, "online": [[0, null, null]], "slowdowns": [[time, 0]]});
            let hosts = [vec![fast; stuck], vec![host(1.0); sound]].concat();
            let iterations = (speed as usize * stuck + sound) * 30;
            let Score { makespan, ideal, .. } =
                score(&json!({"iterations": iterations, "cost": [1], "hosts": hosts}));
            assert!(
                makespan < 1.05 * ideal + 10.0,
                "{speed} {stuck} {sound} {time}: {makespan} for {ideal}"
            );
        }
    }
}

#[test]
fn a_copy_on_a_second_stuck_host_is_not_waited_for_as_long_as_the_original() {
    let stuck = |from: u32| json!({"speed": 1, "rtt": 0, "online": [[from, null, null]], "slowdowns": [[0, 0]]});
    for late in 195..201 {
        let hosts = [host(1.0), stuck(0), stuck(late), stuck(late)];
        let makespan = score(&json!({"iterations": 200, "cost": [1], "hosts": hosts})).makespan;
        assert!(makespan < 280.0, "{makespan}");
    }
}

#[test]
fn a_host_that_vanishes_is_not_waited_for() {
    let scores = spoilt("online", |time| json!([[0, time, "vanish"]]));
    assert!(scores.iter().all(|score| (1.0..1.02).contains(score)), "{scores:?}");
}

#[test]
fn a_last_block_on_a_host_twenty_times_slower_is_copied_and_the_original_cancelled() {
    let Score { makespan, wasted, .. } =
        score(&json!({"iterations": 9, "cost": [20], "hosts": [host(1.0), host(20.0)]}));
    assert!((9.0..9.2).contains(&makespan), "{makespan}");
    assert!((0.04..0.06).contains(&wasted), "{wasted}");
}

/// A fleet's score on 6,000 s of work, half of which is in the block at `place`.
fn with_heavy_block(fleet: &str, place: usize) -> Score {
    let mut scenario = stored(fleet);
    let mut cost = vec![0.3; 10_000];
    cost[place] = 3000.0;
    (scenario["iterations"], scenario["cost"]) = (json!(10_000), json!(cost));
    score(&scenario)
}

#[test]
fn a_block_that_costs_as_much_as_all_the_others_ends_on_the_fastest_host_after_a_few_copies() {
    for place in [0, 3333, 9999] {
        // The rest of the loop, and then that block at the top speed.
        let makespan = with_heavy_block("short", place).makespan;
        assert!(makespan < 1.01 * (3000.0 / 198.9 + 3000.0 / 28.7), "{makespan}");
        let copies = 2.0 * with_heavy_block("lab", place).wasted;
        assert!(copies < 7.0, "31 equal hosts were idle, and made {copies} copies");
    }
}

#[test]
fn a_yielding_host_loses_one_launch_and_a_vanishing_one_what_it_has_not_reported() {
    let wasted = |how| {
        let windows = json!([[0, 14, how], [20, null, null]]);
        let hosts = [json!({"speed": 1, "rtt": 0.01, "online": windows})];
        100.0 * score(&json!({"iterations": 10_000, "cost": [0.01], "hosts": hosts})).wasted
    };
    assert!((0.0..=0.05).contains(&wasted("yield")));
    assert!((0.5..=5.0).contains(&wasted("vanish")));
}

#[test]
fn a_trillion_iterations_run_as_blocks_of_many() {
    let hosts = [host(1.0), host(3.0)];
    let score = score(&json!({"iterations": 1e12, "cost": [1e-10, 7e-10], "hosts": hosts}));
    assert!(
        (score.ideal - 100.0).abs() < 1e-6 && (1.0..1.01).contains(&score.over_ideal),
        "{score:?}"
    );
}

#[test]
fn each_mistake_in_a_scenario_is_named() {
    for (pointer, value, expected) in [
        ("/iterations", json!(0), "iterations: must be from 1"),
        ("/iterations", json!(-1), "iterations: must be a whole number, not -1"),
        ("/iterations", json!(2.5), "iterations: must be a whole number"),
        ("/cost", json!([]), "cost: must list"),
        ("/cost", json!([1, -1, 1]), "cost: must list"),
        ("/cost", json!([1e308]), "not online for long enough"),
        ("/hosts", json!([]), "hosts: there must be"),
        ("/hosts/0/speed", json!(0), "hosts[0].speed: must be from"),
        ("/hosts/0/rtt", json!(1e99), "hosts[0].rtt: must be from"),
        ("/hosts/0/online", json!([[5, 2, "yield"]]), "windows must be in order"),
        ("/hosts/0/online", json!([[0, null, null], [9, null, null]]), "windows must be in order"),
        ("/hosts/0/online", json!([[0, 50, null]]), "must say how"),
        (
            "/hosts/0/online",
            json!([[0, 50, "nap"]]),
            "hosts[0].online[0][2]: unknown variant `nap`",
        ),
        ("/hosts/0/online", json!([[0, 5, "yield"]]), "not online for long enough"),
    ] {
        let mut scenario = json!({"iterations": 10, "cost": [1], "hosts": [host(1.0)]});
        *scenario.pointer_mut(pointer).unwrap() = value;
        let message = read(&scenario).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_job_that_cannot_end_is_an_error() {
    // There is time enough in all, but never enough at once for the one block.
    let windows = json!([[0, 6, "yield"], [7, 13, "yield"]]);
    let hosts = [json!({"speed": 1, "rtt": 0, "online": windows})];
    let scenario = read(&json!({"iterations": 1, "cost": [10], "hosts": hosts})).unwrap();
    let error = simulate(&scenario, &Policy::default()).err().unwrap();
    assert!(error.to_string().contains("leave for good"));

    let stuck = json!({"speed": 1, "rtt": 0, "online": [[0, null, null]], "slowdowns": [[2, 0]]});
    let scenario =
        read(&json!({"iterations": 100, "cost": [1], "hosts": [stuck, host(1.0)]})).unwrap();
    let error =
        simulate(&scenario, &Policy { rule: Rule::Gss, ..Policy::default() }).err().unwrap();
    assert!(error.to_string().contains("never finishes"));
}
