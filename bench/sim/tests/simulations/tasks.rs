//! Jobs of few, long tasks.

use idlegrid_sim::{Policy, Score, simulate};
use serde_json::{Value, json};

use crate::{read, stored};

fn score(scenario: &Value) -> Score {
    let scenario = read(scenario).unwrap();
    simulate(&scenario, &Policy::default()).unwrap().score(&scenario)
}

fn host(speed: f64, online: Value) -> Value {
    json!({"speed": speed, "rtt": 0.004, "online": online})
}

fn always(speed: f64) -> Value {
    host(speed, json!([[0, null, null]]))
}

/// The score of `count` tasks of 1,000 s each.
fn equal_tasks(count: u64, hosts: &[Value]) -> Score {
    score(&json!({"tasks": true, "iterations": count, "cost": [1000], "hosts": hosts}))
}

#[test]
fn the_median_draw_of_each_kind_meets_its_targets() {
    for (kind, most_time, most_waste) in [("batch", 1.44, 0.08), ("farm", 1.13, 0.09)] {
        let scores = (1..=9).map(|draw| score(&stored(&format!("tasks/{kind}-{draw}"))));
        let (times, wastes) = scores.map(|score| (score.over_ideal, score.wasted)).unzip();
        let [time, waste] = [times, wastes].map(|mut all: Vec<f64>| {
            all.sort_by(f64::total_cmp);
            all[4]
        });
        assert!(time <= most_time && waste <= most_waste, "{kind}: {time}, {waste}");
    }
}

#[test]
fn a_task_goes_on_after_half_an_hour_at_most_and_never_after_its_host_has_vanished() {
    for (how, back_at, makespan) in
        [("yield", 2400, 2800.0), ("yield", 2401, 3401.0), ("vanish", 700, 1700.0)]
    {
        let score = equal_tasks(1, &[host(1.0, json!([[0, 600, how], [back_at, null, null]]))]);
        assert!((score.makespan - makespan).abs() < 0.1, "{how}, {back_at}: {score:?}");
    }
}

#[test]
fn a_suspended_task_waits_for_its_host_while_there_are_others() {
    let hosts = [always(1.0), host(1.0, json!([[0, 900, "yield"], [1500, null, null]]))];
    assert!(equal_tasks(6, &hosts).wasted < 1e-3);
    // With nothing else to do, the other host starts it afresh, and is stopped when the first has finished.
    let last = equal_tasks(2, &hosts);
    assert!((last.makespan - 1600.0).abs() < 0.1 && last.wasted > 0.29, "{last:?}");
}

#[test]
fn the_last_tasks_stay_off_a_slow_host_unless_the_fast_ones_have_gone() {
    // A task that the slow host began near the end would finish at 4,000 s, or have to be copied.
    let score = equal_tasks(34, &[always(10.0), always(1.0)]);
    assert!(score.makespan < 3201.0 && score.wasted < 1e-3, "{score:?}");
    let leaving = host(10.0, json!([[0, 2950, "vanish"]]));
    assert!(equal_tasks(34, &[leaving, always(1.0)]).makespan < 6100.0);
}

#[test]
fn equal_hosts_copy_nothing_and_no_copy_starts_before_a_task_has_ended() {
    assert!(equal_tasks(10, &vec![always(1.0); 4]).wasted < 1e-3);
    assert!(equal_tasks(1, &[always(1.0), always(1.0), always(1.0)]).wasted < 1e-3);
}

#[test]
fn a_task_on_a_host_that_has_stopped_is_copied() {
    let mut stuck = always(1.0);
    stuck["slowdowns"] = json!([[5500, 0]]);
    let score = equal_tasks(20, &[always(1.0), stuck]);
    assert!(score.makespan < 17_000.0, "{score:?}");
}

#[test]
fn short_tasks_are_batched() {
    let hosts = [always(1.0), always(3.0)];
    let score =
        score(&json!({"tasks": true, "iterations": 20_000, "cost": [0.02], "hosts": hosts}));
    assert!(score.over_ideal < 1.01 && score.chunks < 100, "{score:?}");
}
