//! Chunk rules, cost maps and work stealing, with real kernels.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::Duration;

use idlegrid_api::JobState;
use idlegrid_api::spec::Rule;
use rustix::process::{Signal, kill_process};
use serde_json::json;

use crate::support::grid::{Grid, medium_job, medium_picture, small_job, undisturbed, with};
use crate::support::postgres::Database;
use crate::support::process::{Process, parent_of_living};
use crate::support::proxy::{Proxy, Record};
use crate::support::scripted::Scripted;
use crate::support::{shim, until};

#[test]
fn every_rule_with_every_cost_map_gives_the_same_bits() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let _agents = ["a", "b"].map(|name| grid.agent(name));
    let job = with(small_job(), json!({"size": "61x43"}));
    let expected = undisturbed(&job, "native");
    for rule in Rule::ALL {
        for map in ["none", "depth", "measured"] {
            let id = grid.submit(&with(job.clone(), json!({"rule": rule, "cost_map": map})));
            assert!(grid.finish(id) == expected, "{rule}, {map}");
        }
    }
}

#[test]
fn a_rules_parameters_reach_the_scheduler_from_the_file_and_the_command_line() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let proxy = Proxy::start(&grid.link, Record::default());
    let _agent = grid.agent_via("a", &proxy.link);
    let scene = crate::support::fixture("scenes/box.glb");
    let file = format!(
        "kind = 'render'\nscene = '{}'\nsize = '64x64'\nsamples = 1\nrule = 'css'\nrule_params = {{ k = 25 }}",
        scene.display()
    );
    std::fs::write(grid.path("job.toml"), file).unwrap();
    for (flags, expected) in [
        (&[][..], &[25, 25, 14][..]),
        (&["--param", "k=40"], &[40, 24]),
        (&["--rule", "tss"], &[32, 22, 10]),
    ] {
        Process::ends_with(grid.client(&["run", "job.toml", "-o", "out.png"]).args(flags), 0);
        let calls = std::mem::take(&mut proxy.record().calls);
        let grants = calls.iter().flat_map(|(_, reply)| &reply.grants);
        assert_eq!(grants.map(|grant| grant.lease.ranges.len()).collect::<Vec<_>>(), expected);
    }
    let wrong = Process::ends_with(
        &mut grid.client(&["run", "job.toml", "-o", "out.png", "--param", "h=1"]),
        2,
    );
    assert!(wrong.log().contains("css has no parameter h"));
}

#[test]
fn a_cost_map_makes_a_chunk_of_empty_sky_larger_also_after_a_restart() {
    for (map, least) in [("none", 120), ("depth", 150), ("measured", 150)] {
        let mut grid = Grid::without_expiry(Database::Sqlite);
        let scene =
            reqwest::blocking::multipart::Part::bytes(idlegrid_render::demo::uneven_scene());
        let spec = json!({"kind": "render", "scene": "a.glb", "size": "160x96", "rule": "fac2", "cost_map": map});
        let form = reqwest::blocking::multipart::Form::new().part("file", scene.file_name("a.glb"));
        assert_eq!(grid.post_job(form.text("spec", spec.to_string())).status(), 201);
        // A single device's first lease is half of the total cost, starting at the top of the
        // picture's 240 tiles.
        let first = Scripted::join(&grid, "a").lease(&grid).lease.ranges;
        assert!(
            first.len() >= least && (map != "none" || first.len() == least),
            "{map}: {first:?}"
        );
        grid.server.end(Signal::KILL);
        grid.restart();
        assert_eq!(Scripted::join(&grid, "b").lease(&grid).lease.ranges, first);
    }
}

#[test]
fn a_slowed_agent_and_a_stopped_one_do_not_make_the_job_wait_for_an_expiry() {
    // A lease lasts five minutes here, which is longer than the test would wait.
    let grid = Grid::without_expiry(Database::Sqlite);
    let expected = medium_picture();
    let proxy = Proxy::start(&grid.link, Record::default());
    let _sound = grid.agent("sound");
    let slow = grid.agent("slow");
    let frozen = grid.agent_via("frozen", &proxy.link);
    let job = grid.submit(&medium_job());
    let is_over = AtomicBool::new(false);
    let kernel = until("the slow agent computes", || slow.children().pop());
    scope(|threads| {
        threads.spawn(|| {
            while !is_over.load(Ordering::Relaxed) && kill_process(kernel, Signal::STOP).is_ok() {
                sleep(Duration::from_millis(90));
                kill_process(kernel, Signal::CONT).ok();
                sleep(Duration::from_millis(10));
            }
        });
        let _ending = OnDrop(|| is_over.store(true, Ordering::Relaxed));
        grid.wait_for_progress(job, 0.6);
        frozen.signal(Signal::STOP);
        assert!(grid.finish(job) == expected);
    });
    assert!(!grid.server.log().contains("expired"));
    let record = proxy.record();
    let (_, last) = record.calls.last().unwrap();
    assert!(!last.kept.is_empty() || !last.grants.is_empty(), "it held work when it was stopped");
}

struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[test]
fn an_agent_that_calls_but_gets_nowhere_loses_its_blocks_and_its_stuck_process() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let expected = medium_picture();
    let stuck = grid.agent("stuck");
    let job = grid.submit(&medium_job());
    grid.wait_for_progress(job, 0.1);
    let kernel = stuck.children()[0];
    kill_process(kernel, Signal::STOP).unwrap();
    let _sound = grid.agent("sound");
    assert!(grid.finish(job) == expected);
    stuck.wait_for_log("no longer wanted");
    until("the stuck process is gone", || parent_of_living(kernel).is_none().then_some(()));
    assert!(!grid.server.log().contains("WARN"), "neither an expiry nor the 30 s limit did it");
}

#[test]
fn a_block_that_crashes_every_host_fails_the_job_by_name_and_the_hosts_go_on() {
    let (grid, (_folder, library)) =
        (Grid::without_expiry(Database::Sqlite), shim("poisoned_opencl"));
    let _agents = ["a", "b", "c"].map(|name| {
        let mut command = grid.agent_command(name, &grid.link, "opencl");
        let agent = Process::start(
            command.env("IDLEGRID_OPENCL_LIBRARY", &library).env("POISONED_BLOCK", "100"),
        );
        agent.wait_for_log("working as host");
        agent
    });
    let job = grid.submit(&medium_job());
    let failed =
        until("the job ends", || Some(grid.status(job)).filter(|job| job.state.is_final()));
    let error = failed.error.unwrap();
    assert_eq!(failed.state, JobState::Failed);
    assert!(error.contains("block 100 (the 8x8 pixels from x = 40, y = 40)"), "{error}");
    assert!(error.contains("the kernel process died"), "{error}");

    let next = grid.submit(&with(small_job(), json!({"samples": 200, "rule": "static"})));
    grid.finish(next);
}
