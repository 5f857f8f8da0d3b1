//! Sleep, outages, full disks and damaged files lose nothing.

use std::fs;

use rustix::process::Signal;

use crate::support::grid::{Grid, medium_job, medium_picture, small_job, undisturbed};
use crate::support::postgres::Database;
use crate::support::proxy::{Proxy, Record};
use crate::support::volunteer::{Volunteer, put, wait_for_status};
use crate::support::{shim, until};

#[test]
fn five_sleeps_that_each_lose_the_gpus_context_blame_nobody() {
    let (grid, (_folder, library)) = (Grid::start(Database::Sqlite), shim("sleeping_pc"));
    let sleeps = grid.path("sleeps");
    let expected = undisturbed(&medium_job(), "opencl");
    let environment = [
        ("LD_PRELOAD", library.as_os_str()),
        ("IDLEGRID_OPENCL_LIBRARY", library.as_os_str()),
        ("SLEEPS", sleeps.as_os_str()),
    ];
    let proxy = Proxy::start(&grid.link, Record::default());
    let volunteer =
        Volunteer::with_link(&grid, &proxy.link.to_string(), &["device=opencl"], &environment);
    let job = grid.submit(&medium_job());
    let mut progress = 0.0;
    for count in 1..=5 {
        assert!(grid.wait_for_progress(job, progress) < 1.0);
        fs::File::options()
            .create(true)
            .append(true)
            .open(&sleeps)
            .unwrap()
            .set_len(count as u64)
            .unwrap();
        until("it has left", || {
            (proxy.record().calls.iter().filter(|(request, _)| request.leaving).count() == count)
                .then_some(())
        });
        progress = grid.status(job).progress;
    }
    assert!(grid.finish(job) == expected);
    assert!(proxy.record().calls.iter().all(|(request, _)| request.failures.is_empty()));
    assert!(!volunteer.process.log().contains("WARN"));
}

#[test]
fn work_that_is_finished_while_the_server_is_gone_outlasts_a_pause_and_a_restart() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let proxy = Proxy::start(&grid.link, Record { gate: Some(20), ..Record::default() });
    let start = || Volunteer::with_link(&grid, &proxy.link.to_string(), &[], &[]);
    let mut volunteer = start();
    let job = grid.submit(&medium_job());
    wait_for_status(&volunteer.data, "it has computed all that it holds", |status| {
        status["state"] == "offline" && status["devices"][0]["is_delivering"] == true
    });
    let stored = grid.status(job).progress;
    volunteer.ask(&["pause"]);
    assert!(volunteer.process.end(Signal::TERM).success());

    // The agent is still paused, so any result that arrives was computed before its restart.
    proxy.record().gate = None;
    let volunteer = start();
    grid.wait_for_progress(job, stored);
    until("it has delivered all", || (!volunteer.data.join("undelivered").exists()).then_some(()));
    volunteer.ask(&["resume"]);
    assert!(grid.finish(job) == medium_picture());
    assert_eq!(
        grid.attempts(job).iter().map(|attempt| attempt.range.len()).sum::<u64>(),
        grid.status(job).blocks
    );
}

#[test]
fn an_agent_whose_disk_fills_says_so_hands_back_and_recovers() {
    let (grid, (_folder, library)) = (Grid::start(Database::Sqlite), shim("full_disk"));
    let data = grid.path("volunteer");
    let full = grid.path("full");
    let environment = [
        ("LD_PRELOAD", library.as_os_str()),
        ("FULL_FOLDER", data.as_os_str()),
        ("FULL_WHILE", full.as_os_str()),
    ];
    let mut volunteer = Volunteer::start(&grid, &[], &environment);
    wait_for_status(&data, "it waits", |status| status["state"] == "waiting");
    put(&full, "");
    let job = grid.submit(&small_job());
    volunteer.notes("cannot store an input: No space left on device");
    assert!(until("the owner hears", || grid.status(job).trouble).latest.contains("No space left"));
    assert_eq!(volunteer.ask(&["pause", "1s"])["state"], "paused");

    // The agent must also start on a full disk.
    assert!(volunteer.process.end(Signal::TERM).success());
    let volunteer = Volunteer::start(&grid, &[], &environment);
    volunteer.process.wait_for_log("working as host 1");
    assert_eq!(grid.status(job).progress, 0.0);
    fs::remove_file(full).unwrap();
    assert!(grid.finish(job) == undisturbed(&small_job(), "native"));
    wait_for_status(&data, "it has forgotten the trouble", |status| status["notes"][0].is_null());
}

#[test]
fn a_server_whose_disk_fills_warns_the_owner_and_the_agent_keeps_the_results() {
    let (mut grid, (_folder, library)) = (Grid::start(Database::Sqlite), shim("full_disk"));
    let full = grid.path("full");
    grid.server.end(Signal::TERM);
    grid.restart_with(&[
        ("LD_PRELOAD", &library),
        ("FULL_FOLDER", &grid.path("server")),
        ("FULL_WHILE", &full),
    ]);
    let volunteer = Volunteer::start(&grid, &[], &[]);
    let job = grid.submit(&medium_job());
    grid.wait_for_progress(job, 0.1);
    put(&full, "");
    let warning = until("the owner is warned", || grid.status(job).obstacle);
    assert!(warning.contains("cannot store results") && warning.contains("full"), "{warning}");
    // It is a note while the agent still has blocks to compute, and afterwards the reason why it has none.
    until("the volunteer is told", || {
        volunteer.ask(&["status"]).to_string().contains("could not store the results").then_some(())
    });
    fs::remove_file(full).unwrap();
    assert!(grid.finish(job) == medium_picture());
    assert_eq!(
        grid.attempts(job).iter().map(|attempt| attempt.range.len()).sum::<u64>(),
        grid.status(job).blocks
    );
}

#[test]
fn damage_to_every_file_that_it_can_do_without_stops_nothing() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let (_folder, driver) = shim("quirky_opencl");
    let environment =
        [("IDLEGRID_OPENCL_LIBRARY", driver.as_os_str()), ("POCL_QUIRK", "renamed".as_ref())];
    let mut volunteer = Volunteer::start(&grid, &["device=opencl"], &environment);
    let expected = grid.finish(grid.submit(&small_job()));
    volunteer.process.end(Signal::KILL);
    let cached = ["inputs", "kernels"]
        .iter()
        .flat_map(|folder| volunteer.data.join(folder).read_dir().unwrap());
    let others =
        ["undelivered", "pause.json", "control.json"].map(|name| volunteer.data.join(name));
    for file in
        cached.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).chain(others)
    {
        let mut bytes = fs::read(&file).unwrap_or(vec![1; 300]);
        bytes[40] ^= 0xff;
        fs::write(file, bytes).unwrap();
    }
    let volunteer = Volunteer::start(&grid, &["device=opencl"], &environment);
    assert!(grid.finish(grid.submit(&small_job())) == expected);
    fs::remove_dir_all(volunteer.data.join("inputs")).unwrap();
    assert!(grid.finish(grid.submit(&small_job())) == expected);
    assert!(!volunteer.process.log().contains("giving up"));
}
