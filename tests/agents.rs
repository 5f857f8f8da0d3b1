//! A real agent, with faults in its PC, driver or network connection.

use std::collections::HashSet;
use std::fs;

use idlegrid_api::JobState;
use idlegrid_common::{JoinLink, RangeSet};
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::support::drivers::QuirkyDriver;
use crate::support::grid::{Grid, endless_job, medium_job, medium_picture, small_job, undisturbed};
use crate::support::postgres::Database;
use crate::support::process::{Process, idlegrid, isolate};
use crate::support::proxy::{Proxy, Record};
use crate::support::{shim, until};

/// A still has two inputs: what all frames would share, and its frame.
const SCENE_INPUTS: usize = 2;

fn knots(samples: u32) -> Value {
    json!({"kind": "render", "scene": "knots.glb", "size": "96x96", "samples": samples})
}

#[test]
fn the_printed_command_joins_and_the_identity_is_kept() {
    let mut grid = Grid::without_expiry(Database::Sqlite);
    // The server prints the join link only to a terminal, so restart it under `script`.
    grid.server.end(Signal::TERM);
    let serve = format!("exec \"$PROGRAM\" serve --data server --listen {}", grid.address());
    let mut terminal = std::process::Command::new("script");
    terminal.args(["-qfc", &serve, "/dev/null"]).env("PROGRAM", env!("CARGO_BIN_EXE_idlegrid"));
    grid.server = Process::start(isolate(&mut terminal).current_dir(grid.path("")));
    let printed =
        until("it is up", || Some(grid.server.stdout()).filter(|text| text.contains("is trusted")));
    let words: Vec<&str> =
        printed.lines().find(|line| line.contains("--join")).unwrap().split_whitespace().collect();
    assert_eq!(words[0], "idlegrid");
    let start = |words: &[&str]| {
        Process::start(
            idlegrid(words)
                .args(["--json", "--priority=normal"])
                .env("XDG_DATA_HOME", grid.path("home")),
        )
    };
    for words in [&words[1..], &words[1..], &["agent", "run", "--when=always"]] {
        let mut agent = start(words);
        grid.finish(grid.submit(&small_job()));
        let mut twin = start(words);
        assert_eq!(twin.wait().code(), Some(1));
        assert!(twin.log().contains("another agent is running"));
        assert!(agent.end(Signal::TERM).success());
        assert_eq!(agent.json(), json!({"host": 1}));
    }
    let stale = JoinLink { token: "stale".into(), ..grid.link.clone() };
    assert!(
        Process::ends_with(&mut grid.agent_command("b", &stale, "native"), 1)
            .log()
            .contains("does not know this join link")
    );
}

#[test]
fn the_volunteers_program_works_with_no_opencl_library() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let program =
        std::path::Path::new(env!("CARGO_BIN_EXE_idlegrid")).with_file_name("idlegrid-agent");
    let mut command = std::process::Command::new(program);
    isolate(&mut command)
        .args([
            "run",
            "--when=always",
            "--priority=normal",
            "--join",
            &grid.link.to_string(),
            "--data",
        ])
        .arg(grid.path("a"))
        .env("IDLEGRID_OPENCL_LIBRARY", "absent");
    let agent = Process::start(&mut command);
    let job = grid.submit(&small_job());
    assert!(grid.finish(job) == undisturbed(&small_job(), "native"));
    assert!(agent.log().contains("absent cannot be loaded"));
    until("the kernel process ends for want of work", || agent.children().is_empty().then_some(()));
}

#[test]
fn sigterm_makes_an_agent_report_and_hand_back() {
    // Nothing expires here, so the job ends only if the leases are handed back.
    let grid = Grid::without_expiry(Database::Sqlite);
    let proxy = Proxy::start(&grid.link, Record::default());
    let mut leaver = grid.agent_via("leaver", &proxy.link);
    let job = grid.submit(&medium_job());
    grid.wait_for_progress(job, 0.1);
    assert!(leaver.end(Signal::TERM).success());
    assert!(proxy.record().calls.iter().any(|(request, _)| request.leaving));
    assert!(grid.status(job).progress < 1.0);
    let _other = grid.agent("other");
    assert!(grid.finish(job) == medium_picture());
}

#[test]
fn the_next_chunk_is_fetched_and_results_go_up_while_it_computes() {
    let grid = Grid::start(Database::Sqlite);
    let proxy = Proxy::start(&grid.link, Record::default());
    let _agent = grid.agent_via("a", &proxy.link);
    grid.finish(grid.submit(&medium_job()));
    let record = proxy.record();
    let busy = || {
        record
            .calls
            .iter()
            .filter(|(request, _)| request.claims.iter().any(|claim| !claim.open.is_empty()))
    };
    assert!(busy().any(|(request, reply)| !request.reports.is_empty() && !reply.grants.is_empty()));
}

#[test]
fn a_clock_that_jumps_a_month_ahead_and_back_changes_nothing() {
    let (grid, (_folder, library)) =
        (Grid::with_heartbeat(Database::Sqlite, 0.5), shim("jumping_clock"));
    let jump = grid.path("jump");
    let mut command = grid.agent_command("a", &grid.link, "native");
    let agent = Process::start(command.env("LD_PRELOAD", library).env("JUMP_WHILE", &jump));
    agent.wait_for_log("working as host");
    fs::write(&jump, "").unwrap();
    let job = grid.submit(&medium_job());
    grid.wait_for_progress(job, 0.0);
    fs::remove_file(&jump).unwrap();
    assert!(grid.wait_for_progress(job, 0.1) < 1.0);
    fs::write(&jump, "").unwrap();

    assert!(grid.finish(job) == medium_picture());
    let log = agent.log();
    assert!(
        log.lines().map(|line| &line[..7]).collect::<HashSet<_>>().len() > 1,
        "the clock did jump"
    );
    assert!(!log.contains("WARN") && !grid.server.log().contains("WARN"));
    assert!(grid.attempts(job).iter().all(
        |attempt| attempt.busy_seconds < 120.0 && attempt.accepted.len() == attempt.range.len()
    ));
}

#[test]
fn opencl_failing_a_quarter_of_the_way_is_reported_and_only_whole_blocks_count() {
    let (grid, (_folder, library)) = (Grid::start(Database::Sqlite), shim("failing_opencl"));
    let fail = grid.path("fail");
    let expected = undisturbed(&medium_job(), "opencl");
    let mut command = grid.agent_command("a", &grid.link, "opencl");
    let _agent =
        Process::start(command.env("IDLEGRID_OPENCL_LIBRARY", library).env("FAIL_WHILE", &fail));
    let job = grid.submit(&medium_job());
    grid.wait_for_progress(job, 0.25);
    fs::write(&fail, "").unwrap();
    let failing = until("the owner hears of it", || {
        Some(grid.status(job)).filter(|job| job.trouble.as_ref().is_some_and(|t| t.failures > 1))
    });
    assert!(failing.trouble.unwrap().latest.contains("(host 1): OpenCL: CL_OUT_OF_RESOURCES"));
    assert!(failing.progress < 1.0);

    fs::remove_file(&fail).unwrap();
    assert!(grid.finish(job) == expected);
}

#[test]
fn a_private_grid_gives_up_when_its_only_device_keeps_failing() {
    let (folder, library) = shim("failing_opencl");
    let mut command = idlegrid(["demo", "--device", "opencl", "--agents", "1", "--size", "8x8"]);
    let failed = Process::ends_with(
        command
            .env("IDLEGRID_OPENCL_LIBRARY", &library)
            .env("FAIL_WHILE", &library)
            .current_dir(&folder),
        1,
    );
    assert!(failed.log().contains("cannot run on this PC"));
}

#[test]
fn a_crash_of_the_kernel_process_costs_only_its_launch() {
    let grid = Grid::start(Database::Sqlite);
    let agent = grid.agent("a");
    let job = grid.submit(&medium_job());
    grid.wait_for_progress(job, 0.2);
    kill_process(agent.children()[0], Signal::KILL).unwrap();
    assert!(grid.finish(job) == medium_picture());
    assert!(grid.server.log().contains("the kernel process died"));
}

#[test]
fn a_scene_is_fetched_compiled_and_loaded_once_for_all_its_chunks() {
    let grid = Grid::start(Database::Sqlite);
    let proxy = Proxy::start(&grid.link, Record::default());
    let driver = QuirkyDriver::new("renamed");
    let start =
        || Process::start(driver.alone(&mut grid.agent_command("a", &proxy.link, "opencl")));
    let mut agent = start();
    grid.finish(grid.submit(&knots(64)));
    assert!(proxy.record().calls.iter().flat_map(|(_, reply)| &reply.grants).count() >= 5);
    assert_eq!(
        (proxy.record().downloads.len(), agent.log().matches("loaded job").count()),
        (SCENE_INPUTS, 1)
    );

    // Neither a restart nor another render of the same scene may download or compile anything
    // again.
    let compiled = || {
        fs::read_dir(grid.path("a/kernels"))
            .unwrap()
            .map(|file| file.unwrap().metadata().unwrap().modified().unwrap())
            .collect::<Vec<_>>()
    };
    // This count includes the self-test's kernels.
    let before = compiled();
    agent.end(Signal::TERM);
    let _agent = start();
    grid.finish(grid.submit(&knots(2)));
    assert_eq!(
        (proxy.record().downloads.len(), before.len(), compiled()),
        (SCENE_INPUTS, 3, before)
    );
}

#[test]
fn an_input_with_one_wrong_byte_is_fetched_again() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let proxy = Proxy::start(&grid.link, Record { downloads_to_corrupt: 2, ..Record::default() });
    let _agent = grid.agent_via("a", &proxy.link);
    let expected = undisturbed(&small_job(), "native");
    assert!(grid.finish(grid.submit(&small_job())) == expected);
    assert_eq!(proxy.record().downloads.len(), SCENE_INPUTS + 2);

    // A corrupt byte in the agent's own cache must be detected too.
    let cached = fs::read_dir(grid.path("a/inputs")).unwrap().next().unwrap().unwrap().path();
    let mut contents = fs::read(&cached).unwrap();
    contents[20] ^= 1;
    fs::write(cached, contents).unwrap();
    assert!(grid.finish(grid.submit(&small_job())) == expected);
    assert_eq!(proxy.record().downloads.len(), SCENE_INPUTS + 3);
}

#[test]
fn a_broken_download_goes_on_where_it_stopped() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let proxy = Proxy::start(&grid.link, Record { downloads_to_cut: 1, ..Record::default() });
    let agent = grid.agent_via("a", &proxy.link);
    grid.finish(grid.submit(&knots(1)));
    let downloads = proxy.record().downloads.clone();
    let ranges: Vec<_> = downloads.iter().flatten().collect();
    assert_eq!(downloads.len(), SCENE_INPUTS + 1);
    assert!(matches!(ranges[..], [range] if range.starts_with("bytes=")), "{downloads:?}");
    assert!(!agent.log().contains("does not match"));
}

#[test]
fn a_cancelled_job_stops_on_every_agent_at_its_next_call() {
    let grid = Grid::start(Database::Sqlite);
    let proxy = Proxy::start(&grid.link, Record::default());
    let _agents = ["a", "b"].map(|name| grid.agent_via(name, &proxy.link));
    let job = grid.submit(&endless_job());
    until("both hold long leases", || {
        let record = proxy.record();
        let long = record
            .calls
            .iter()
            .filter(|(_, reply)| reply.kept.iter().any(|kept| kept.ranges.len() > 100));
        (long.map(|(request, _)| request.run).collect::<HashSet<_>>().len() == 2).then_some(())
    });
    assert_eq!(grid.cancel(job).status(), 200);
    let cancelled = grid.status(job);
    let calls_before = proxy.record().calls.len();
    assert!(cancelled.state == JobState::Cancelled && cancelled.progress > 0.0);

    let next = grid.submit(&medium_job());
    assert!(grid.finish(next) == medium_picture());
    assert_eq!(grid.status(job).progress, cancelled.progress);
    let record = proxy.record();
    let runs: HashSet<u64> = record.calls.iter().map(|(request, _)| request.run).collect();
    for run in runs {
        // Skip two calls: the first reply may predate the cancellation, and the second reports it.
        let later = record.calls[calls_before..]
            .iter()
            .map(|(request, _)| request)
            .filter(|request| request.run == run)
            .skip(2);
        let claims: Vec<_> = later.flat_map(|request| &request.claims).collect();
        assert!(!claims.is_empty(), "it went on to the next job");
        assert!(
            claims
                .iter()
                .all(|claim| claim.lease.job_id == next || claim.open == RangeSet::default())
        );
    }
}
