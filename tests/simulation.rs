//! `idlegrid plan`, `sim` and the benchmarks of scheduling.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::process::{Process, idlegrid};
use crate::support::{fixture, scratch};

/// Each kind of scenario, and the largest ratio of the default rule's time to the ideal time.
const TARGETS: [(&str, f64); 6] = [
    ("lab", 1.02),
    ("mixed", 1.02),
    ("office", 1.02),
    ("short", 1.05),
    ("internet", 1.06),
    ("storm", 1.08),
];

fn tool(name: &str) -> Command {
    let mut command = Command::new("python3");
    command.arg(fixture("../tools").join(name));
    command
}

fn run(words: &str, scenario: &Path, code: i32) -> Process {
    let mut command = idlegrid(words.split(' '));
    Process::ends_with(command.arg(scenario).current_dir(scenario.parent().unwrap()), code)
}

fn write(folder: &Path, scenario: impl AsRef<[u8]>) -> PathBuf {
    fs::write(folder.join("scénario 1.JSON"), scenario).unwrap();
    folder.join("scénario 1.JSON")
}

/// Runs the simulator, audits its trace, and returns the audit's score after checking that the two
/// agree. Verification is off because the audit does not model it.
fn audited(scenario: &Path, rule: &str) -> Value {
    let own =
        run(&format!("sim --json --verify none --rule {rule} --trace t.jsonl"), scenario, 0).json();
    let mut audit = tool("audit_trace.py");
    let audit =
        Process::ends_with(audit.arg(scenario).arg(scenario.with_file_name("t.jsonl")), 0).json();
    for (name, value) in audit.as_object().unwrap() {
        let own = own[name].as_f64().unwrap();
        let value = value.as_f64().unwrap();
        assert!((own - value).abs() < 1e-3, "{rule}, {name}: {own} against {value}");
    }
    audit
}

fn check_targets(scenario_of: impl Fn(&str) -> Vec<u8>) {
    let folder = scratch();
    for (kind, most) in TARGETS {
        let scenario = write(folder.path(), scenario_of(kind));
        let score = audited(&scenario, "adaptive");
        let checked = run("sim --json", &scenario, 0).json();
        assert!(checked["over_ideal"].as_f64().unwrap() <= most, "{kind}: {checked}");
        assert!((1.0..=most).contains(&score["over_ideal"].as_f64().unwrap()), "{kind}: {score}");
        assert!(
            kind == "short" || score["reports_per_host_minute"].as_f64() <= Some(20.0),
            "{kind}: {score}"
        );
    }
}

#[test]
fn the_default_rule_meets_its_targets_on_the_six_scenarios() {
    check_targets(|kind| fs::read(fixture(&format!("scenarios/{kind}.json"))).unwrap());
}

#[test]
#[ignore = "slow"]
fn and_on_other_draws_of_them() {
    check_targets(|kind| {
        Process::ends_with(tool("draw_scenario.py").args([kind, "77"]), 0).stdout().into()
    });
}

/// A scenario of about two seconds, whose hosts join and leave in every possible way.
fn small() -> String {
    let hosts = json!([
        {"speed": 4, "rtt": 0.01, "online": [[0, 0.5, "vanish"], [0.8, null, null]]},
        {"speed": 2, "rtt": 0.05, "online": [[0.2, 0.9, "yield"], [0.9, 1.5, "yield"]], "watts": 90},
        {"speed": 1, "rtt": 0.0, "online": [[0, null, null]]},
        {"speed": 9, "rtt": 0.0, "online": []},
    ]);
    json!({"iterations": 2000, "cost": [0.001, 0.01, 0, 0.008], "hosts": hosts}).to_string()
}

#[test]
fn a_trace_with_suspended_tasks_is_possible_only_if_the_scenario_has_tasks() {
    let folder = scratch();
    let farm = fs::read_to_string(fixture("scenarios/tasks/farm-1.json")).unwrap();
    audited(&write(folder.path(), &farm), "adaptive");
    let plain = write(folder.path(), farm.replace("\"tasks\"", "\"ignored\""));
    let mut audit = tool("audit_trace.py");
    let log = Process::ends_with(audit.arg(plain).arg(folder.path().join("t.jsonl")), 1).log();
    assert!(log.contains("faster than its speed"), "{log}");
}

#[test]
fn every_rules_trace_is_possible_and_an_impossible_one_is_caught() {
    let folder = scratch();
    let scenario = write(folder.path(), format!("\u{feff}{}\r\n", small()));
    let compared = run("sim --json --verify none --compare", &scenario, 0).json();
    assert_eq!(compared["rules"].as_array().unwrap().len(), 14);
    write(folder.path(), small());
    for row in compared["rules"].as_array().unwrap() {
        let makespan =
            audited(&scenario, row["rule"].as_str().unwrap())["makespan"].as_f64().unwrap();
        assert!((makespan - row["makespan"].as_f64().unwrap()).abs() < 1e-3);
    }
    write(folder.path(), small().replace("\"speed\":4", "\"speed\":3.9"));
    let caught = Process::ends_with(
        tool("audit_trace.py").arg(&scenario).arg(folder.path().join("t.jsonl")),
        1,
    );
    assert!(caught.log().contains("faster than its speed"));
}

#[test]
fn launches_of_more_blocks_than_a_call_carries_are_traced_exactly() {
    let folder = scratch();
    let host = |online| json!({"speed": 1, "rtt": 0.2, "online": online});
    let hosts =
        [host(json!([[0, 1.3, "vanish"]])), host(json!([[0, 1.1, "yield"], [2, null, null]]))];
    let scenario = json!({"iterations": 1_500_000, "cost": [1e-6], "hosts": hosts});
    audited(&write(folder.path(), scenario.to_string()), "adaptive");
}

#[test]
fn the_plot_has_a_panel_for_each_rule_and_shows_lost_work() {
    let folder = scratch();
    run("sim --compare=fac2,adaptive --plot p.svg", &write(folder.path(), small()), 0);
    let read = "import sys, xml.dom.minidom as x; d = x.parse(sys.argv[1]); \
        print(*[t.firstChild.data for t in d.getElementsByTagName('tspan')], \
        *sorted({r.getAttribute('class') for r in d.getElementsByTagName('rect') if r.parentNode.tagName == 'g'}))";
    let seen = Process::ends_with(
        Command::new("python3").args(["-c", read]).arg(folder.path().join("p.svg")),
        0,
    );
    assert!(seen.stdout().starts_with("fac2 adaptive even idle lost odd"), "{}", seen.stdout());
}

#[test]
fn a_replay_runs_the_scenario_in_real_time() {
    let folder = scratch();
    let score = run("bench replay --json --rule fac2", &write(folder.path(), small()), 0).json();
    // A real run cannot beat the ideal time. How close it comes depends on the machine, so that is
    // not tested.
    assert!(score["over_ideal"].as_f64().unwrap() > 1.0, "{score}");
    assert_eq!(score["simulated"]["ideal"], score["ideal"]);
}

#[test]
fn a_trillion_iterations_are_scheduled_in_few_events() {
    let score =
        Process::ends_with(&mut idlegrid("bench schedule --hosts 1000 --json".split(' ')), 0)
            .json();
    assert!(score["events"].as_u64().unwrap() < 200 * 1000, "{score}");
    assert!((120.0..130.0).contains(&score["makespan"].as_f64().unwrap()), "{score}");
}

#[test]
fn the_cost_map_benchmark_scores_every_rule() {
    let lab = fixture("scenarios/lab.json");
    let scores = run("bench cost-maps --json --size 320x200 --samples 2", &lab, 0).json();
    let row = &scores["rules"][1];
    // Which cost map is better depends on timings, so that is not tested.
    assert!(
        row["rule"] == "static" && row["depth"] != row["none"] && row["depth"].as_f64() > Some(1.0),
        "{row}"
    );
    assert_eq!(scores["rules"].as_array().unwrap().len(), 14);
}

#[test]
fn plan_prints_the_sizes_and_names_each_wrong_call() {
    let plan = |words: &str, code| {
        Process::ends_with(idlegrid(["plan", "chunks"]).args(words.split(' ')), code)
    };
    for (words, sizes) in [
        ("--rule css --param k=300 --iterations 1000 --workers 4", "300 300 300 100\n"),
        ("--rule wf --param weights=3,1 --iterations 16 --workers 2", "6 2 3 1 2 1 1\n"),
        ("--rule fss --iterations 10 --workers 1", "5 3 1 1\n"),
        ("--rule awf-c --rates 3,1 --iterations 40 --workers 2", "10 8 6 2 6 1 3 1 2 1\n"),
        ("--rule gss --iterations 0 --workers 4", "\n"),
    ] {
        assert_eq!(plan(words, 0).stdout(), sizes);
    }
    assert_eq!(
        plan("--json --rule static --iterations 5 --workers 2", 0).json()["sizes"],
        json!([3, 2])
    );
    for (words, code, cause) in [
        ("--rule css --iterations 9 --workers 2", 2, "css needs --param k"),
        ("--rule wf --param weights=1 --iterations 9 --workers 2", 2, "1 weights for 2 workers"),
        ("--rule gss --iterations 9 --workers 0", 2, "--workers"),
        ("--rule best --iterations 9 --workers 2", 2, "expected one of adaptive"),
        ("--rule pss --iterations 1000000000000 --workers 2", 1, "too many to print"),
    ] {
        assert!(plan(words, code).log().contains(cause), "{words}");
    }
}

#[test]
fn a_bad_scenario_or_output_is_named() {
    let folder = scratch();
    for (contents, cause) in [
        ("", "EOF"),
        ("{\"iterations\": 5}", "missing field `cost`"),
        (&"[".repeat(9999), "[0]: must be a whole number"),
    ] {
        let log = run("sim", &write(folder.path(), contents), 1).log();
        assert!(log.contains("scénario 1.JSON") && log.contains(cause), "{log}");
    }
    let log = run("sim --trace absent/t.jsonl", &write(folder.path(), small()), 1).log();
    assert!(log.contains("cannot write absent/t.jsonl"), "{log}");
}
