//! Whole simulated jobs with deadlines and caps.

use idlegrid_api::spec::Verify;
use idlegrid_sim::{Policy, PowerScore, simulate};
use serde_json::{Value, json};

use crate::{read, stored};

fn score_with(scenario: &Value, policy: &Policy) -> (f64, PowerScore) {
    let scenario = read(scenario).unwrap();
    let score = simulate(&scenario, policy).unwrap().score(&scenario);
    (score.over_ideal, score.power.unwrap())
}

fn score(scenario: &Value) -> PowerScore {
    score_with(scenario, &Policy::default()).1
}

fn with(mut scenario: Value, keys: Value) -> Value {
    scenario.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    scenario
}

/// Six hosts that take 100 s together. Each draws twice what the one before does.
fn six() -> Value {
    let host =
        |at| json!({"speed": 1, "rtt": 0.004, "watts": 10 << at, "online": [[0, null, null]]});
    json!({"iterations": 12_000, "cost": [0.02, 0.08], "hosts": (0..6).map(host).collect::<Vec<_>>()})
}

#[test]
fn a_deadline_is_met_with_nearly_the_least_energy_and_a_flat_curve() {
    for (name, oead, variation) in [("overnight", 0.97, 0.12), ("workday", 0.92, 0.2)] {
        let own = score(&stored(name));
        assert!(
            own.over_deadline <= Some(1.0) && own.oead >= oead && own.power_variation <= variation,
            "{name}: {own:?}"
        );
        let (_, flat_out) =
            score_with(&stored(name), &Policy { is_flat_out: true, ..Policy::default() });
        assert!(flat_out.oead < 0.7, "{name}: {flat_out:?}");
    }
}

#[test]
fn saving_energy_is_given_up_before_the_deadline_is() {
    let mut scenario = with(six(), json!({"deadline": 400}));
    for host in [0, 1] {
        scenario["hosts"][host]["online"] = json!([[0, 200 + 100 * host, "vanish"]]);
    }
    scenario["hosts"][2]["slowdowns"] = json!([[320, 0]]);
    assert!(score(&scenario).over_deadline <= Some(1.0));
    for deadline in [1, 90, 105] {
        let (over_ideal, _) =
            score_with(&with(six(), json!({"deadline": deadline})), &Policy::default());
        assert!(over_ideal < 1.03, "{deadline}: {over_ideal}");
    }
}

#[test]
fn a_host_that_calls_and_gets_nowhere_holds_neither_a_cap_nor_a_deadline() {
    for (keys, most) in [(json!({"cap": 70}), 2.7), (json!({"deadline": 400}), 4.0)] {
        let mut scenario = with(six(), keys);
        let stuck = json!({"speed": 1, "rtt": 0.004, "watts": 70, "slowdowns": [[0, 0]], "online": [[0, null, null]]});
        scenario["hosts"].as_array_mut().unwrap().push(stuck);
        let (over_ideal, own) = score_with(&scenario, &Policy::default());
        assert!(over_ideal < most, "{over_ideal} {own:?}");
    }
}

#[test]
fn the_last_checks_end_under_a_cap_for_one_device_although_the_checker_is_the_worse() {
    let host = |at: u64| json!({"speed": 1, "rtt": 0.004, "watts": 90 + 10 * at, "volunteer": 1 + at, "online": [[0, null, null]]});
    let scenario = json!({"iterations": 100, "cost": [8], "cap": 100, "hosts": [host(0), host(1)]});
    let (over_ideal, _) =
        score_with(&scenario, &Policy { verify: Verify::Quorum, ..Policy::default() });
    assert!(over_ideal < 5.0, "{over_ideal}");
}

#[test]
fn second_opinions_come_in_time_although_one_volunteer_has_the_efficient_hosts() {
    let mut scenario = with(six(), json!({"deadline": 1200}));
    (0..6).for_each(|at| scenario["hosts"][at]["volunteer"] = json!(1 + at.saturating_sub(2)));
    for verify in [Verify::Spot, Verify::Quorum] {
        let (_, own) = score_with(&scenario, &Policy { verify, ..Policy::default() });
        assert!(own.over_deadline <= Some(1.0), "{verify:?}: {own:?}");
    }
}

#[test]
fn a_deadline_allows_for_a_cap_that_will_fall() {
    let own = score(&with(six(), json!({"deadline": 600, "cap": [[0, 700], [200, 5]]})));
    assert!(own.over_deadline <= Some(1.0) && own.over_cap <= Some(1.0), "{own:?}");
}

#[test]
fn no_cap_is_exceeded_under_churn_and_nearly_all_of_each_is_used() {
    let own = score(&stored("rooms"));
    assert!(own.over_cap <= Some(1.0) && own.of_capped_best >= Some(0.97), "{own:?}");
}

#[test]
fn stepped_spawning_and_placed_jobs_keep_to_a_cap_too() {
    for name in ["plate", "tree", "panels"] {
        let own = score(&with(stored(name), json!({"cap": 1050})));
        assert!(own.over_cap <= Some(1.0) && own.over_cap > Some(0.9), "{name}: {own:?}");
    }
}

#[test]
fn each_mistake_about_power_is_named() {
    for (keys, cause) in [
        (json!({"deadline": 0}), "deadline: must be above 0"),
        (
            json!({"deadline": 9, "tree": {"roots": 1, "children": 2}}),
            "deadline: a stepped or spawning",
        ),
        (json!({"cap": "2kW"}), "cap: watts, or rows"),
        (json!({"cap": 0}), "cap: times must be"),
        (json!({"sites": {"Lab": [[5, 1], [2, 1]]}}), "sites.lab: times must be"),
    ] {
        let error = read(&with(six(), keys)).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
