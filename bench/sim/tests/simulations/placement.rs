//! Whole simulated jobs that carry data, step or spawn.

use idlegrid_api::spec::{Balancer, Flow, Placement};
use idlegrid_sim::{Policy, Score, simulate};
use serde_json::{Value, json};

use crate::{read, stored};

fn score(scenario: &Value, placement: Placement, balancer: Balancer) -> Score {
    let scenario = read(scenario).unwrap();
    let policy = Policy { placement, balancer, ..Policy::default() };
    let score = simulate(&scenario, &policy).unwrap().score(&scenario);
    assert!(score.over_ideal >= 1.0, "{policy:?}");
    score
}

fn placed(scenario: &Value, placement: Placement) -> Score {
    score(scenario, placement, Balancer::Auto)
}

/// Every third host goes for a while, again and again.
fn with_churn(mut scenario: Value) -> Value {
    for (host, place) in scenario["hosts"].as_array_mut().unwrap().iter_mut().step_by(3).zip(0..) {
        let first = 2 + 5 * place;
        let how = ["yield", "vanish"][place % 2];
        host["online"] =
            json!([[0, first, how], [first + 9, first + 40, "yield"], [first + 70, null, null]]);
    }
    scenario
}

#[test]
fn on_heavy_data_the_default_is_far_sooner_than_blind_chunks_and_fetches_less() {
    for (name, speed_up) in [("rerun", 1.5), ("panels", 1.25)] {
        let [blind, own] = [Placement::None, Placement::Auto].map(|it| placed(&stored(name), it));
        assert!(blind.makespan > speed_up * own.makespan, "{name}: {blind:?} {own:?}");
        assert!(10 * own.traffic.downloaded < 6 * blind.traffic.downloaded, "{name}");
    }
}

#[test]
fn a_second_job_fetches_under_a_quarter_of_its_data_after_a_tenth_of_the_hosts_are_replaced() {
    let Score { traffic, earlier, .. } = placed(&stored("sweep"), Placement::Auto);
    let share = traffic.downloaded as f64 / earlier.unwrap().traffic.downloaded as f64;
    assert!((0.05..0.25).contains(&share), "{share}");
}

#[test]
fn a_small_cache_is_not_believed_to_hold_more() {
    let mut scenario = stored("sweep");
    scenario["hosts"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|host| host["cache"] = json!(8e7));
    let [blind, own] = [Placement::None, Placement::Auto].map(|it| placed(&scenario, it));
    assert!(
        own.traffic.cache_hits <= 50 * 80_000_000 && own.makespan < 1.02 * blind.makespan,
        "{own:?}"
    );
}

#[test]
fn the_default_leaves_a_loop_without_data_exactly_as_it_was_and_the_others_cost_it_little() {
    let scores = Placement::ALL.map(|placement| placed(&stored("short"), placement).makespan);
    assert_eq!(placed(&stored("short"), Placement::Auto).makespan, scores[0]);
    assert!(scores.iter().all(|makespan| *makespan < 1.01 * scores[0]), "{scores:?}");
}

#[test]
fn on_an_uneven_plate_the_default_evens_the_hosts_out_with_under_half_of_greedys_traffic() {
    let mut scenario = stored("plate");
    scenario["plate"]["steps"] = json!(3000);
    let [own, greedy] =
        ["auto", "greedy"].map(|name| score(&scenario, Placement::Auto, name.parse().unwrap()));
    let bytes = |score: Score| score.traffic.downloaded + score.traffic.uploaded;
    assert!(own.imbalance.unwrap() < 1.1 && 2 * bytes(own) < bytes(greedy), "{own:?} {greedy:?}");
}

#[test]
fn a_plate_too_small_to_be_worth_its_halos_goes_to_one_host() {
    let host = json!({"speed": 1, "rtt": 0.05, "bandwidth": 1e7, "online": [[0, null, null]]});
    let plate = json!({"across": 8, "tile": 16, "steps": 2000});
    let scenario =
        json!({"iterations": 64, "cost": [1e-5], "plate": plate, "hosts": vec![host; 8]});
    let [own, spread] =
        ["auto", "metis"].map(|name| score(&scenario, Placement::Auto, name.parse().unwrap()));
    assert!(own.makespan < 4.0 && spread.makespan > 50.0, "{own:?} {spread:?}");
}

#[test]
fn a_member_that_stops_or_crawls_but_goes_on_calling_does_not_hold_its_gang() {
    for share in [0.0, 0.01] {
        let mut hosts = vec![json!({"speed": 1, "rtt": 0.002, "online": [[0, null, null]]}); 4];
        hosts[2]["slowdowns"] = json!([[40, share]]);
        let plate = json!({"across": 8, "tile": 16, "steps": 2000, "checkpoint": 200});
        let scenario = json!({"iterations": 64, "cost": [0.004], "plate": plate, "hosts": hosts});
        let score = placed(&scenario, Placement::Auto);
        assert!(score.over_ideal < 2.0, "{share}: {score:?}");
    }
}

#[test]
fn under_every_policy_a_job_ends_in_good_time_while_hosts_come_and_go() {
    let [mut plate, mut tree, panels] =
        ["plate", "tree", "panels"].map(|name| with_churn(stored(name)));
    (plate["iterations"], plate["cost"]) = (json!(144), json!([0.002, 0.03, 0.01]));
    plate["plate"] = json!({"across": 12, "tile": 128, "steps": 2400, "checkpoint": 160});
    tree["iterations"] = json!(30_000);
    for (scenario, flow, most) in
        [(&plate, Flow::Stepped, 8.0), (&tree, Flow::Spawning, 1.3), (&panels, Flow::Loop, 2.5)]
    {
        for (name, balancer) in Balancer::all_for(flow) {
            let score = score(scenario, Placement::Auto, balancer);
            assert!(
                score.over_ideal < if name == "auto" { 2.5f64.min(most) } else { most },
                "{name}: {score:?}"
            );
        }
    }
    assert!(placed(&panels, Placement::Ring).over_ideal < 2.5);
}

#[test]
fn each_mistake_in_the_data_of_a_scenario_is_named() {
    for (name, path, value, expected) in [
        ("panels", "/slices/0/every", json!(0), "slices: there are up to"),
        ("panels", "/hosts/2/bandwidth", json!(0), "hosts[2].bandwidth"),
        ("rerun", "/earlier", json!(-1), "earlier: must be"),
        ("plate", "/plate/across", json!(0), "must divide"),
        ("plate", "/plate/tile", json!(4_000_000_000u32), "plate: tile"),
        ("tree", "/tree/roots", json!(0), "tree: there must be"),
    ] {
        let mut scenario = stored(name);
        *scenario.pointer_mut(path).unwrap() = value;
        let message = read(&scenario).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}
