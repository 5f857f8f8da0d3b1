//! A private grid keeps its progress, and its job never leaves this PC.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use serde_json::json;

use crate::support::cluster::ask;
use crate::support::grid::{Grid, medium_picture};
use crate::support::postgres::Database;
use crate::support::process::{Process, heeding_hangup};
use crate::support::work_dir::{WorkDir, assert_has};
use crate::support::{fixture, shim, until};

/// The command that renders `medium_job`, with the test's folder as the user's cache folder.
fn render(work_dir: &WorkDir, output: &str) -> Command {
    let line = format!(
        "render --size=150x100 --samples=200 --seed=5 --device=native --threads=1 -o {output}"
    );
    let mut command = work_dir.command(None, &line);
    command.arg(fixture("scenes/box.glb")).env("XDG_CACHE_HOME", work_dir.path("cache"));
    command
}

fn folders(work_dir: &WorkDir) -> Vec<PathBuf> {
    let entries = fs::read_dir(work_dir.path("cache/idlegrid/work")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// Waits until some of the render's 247 blocks are stored.
fn wait_for_blocks(work_dir: &WorkDir) {
    let data = until("its server is up", || {
        folders(work_dir)
            .iter()
            .map(|folder| folder.join("server"))
            .find(|it| it.join("join.url").exists())
    });
    let url = idlegrid_server::store::sqlite_url(&data.join("idlegrid.db"));
    until("blocks are stored", || {
        ask(&url, "SELECT COALESCE(SUM(blocks), 0) FROM contributions")
            .filter(|&blocks| blocks > 24)
    });
}

#[test]
fn the_same_command_goes_on_where_it_was_stopped_and_then_leaves_nothing() {
    for signal in [Signal::INT, Signal::HUP, Signal::KILL] {
        let work_dir = WorkDir::new();
        let mut first = Process::start(&mut heeding_hangup(&render(&work_dir, "out.exr")));
        wait_for_blocks(&work_dir);
        assert!(!first.end(signal).success());
        let second = Process::ends_with(&mut render(&work_dir, "out.exr"), 0).log();
        assert!(second.contains("Going on from") && !second.contains("from 0%"), "{second}");
        assert!(work_dir.read("out.exr") == medium_picture());
        assert_eq!(folders(&work_dir).len(), 0);
    }
}

#[test]
fn work_outlasts_a_crash_and_needs_no_room_in_the_temporary_folder() {
    let work_dir = WorkDir::new();
    let (_folder, library) = shim("full_disk");
    let full = work_dir.path("tmp");
    fs::create_dir(&full).unwrap();
    let command = || {
        let mut command = render(&work_dir, "out.exr");
        command.envs(["TMPDIR", "FULL_FOLDER", "FULL_WHILE"].map(|name| (name, &full)));
        command.env("LD_PRELOAD", &library);
        command
    };
    assert!(!Process::start(command().env("IDLEGRID_CRASH_IN", "abort assembly")).wait().success());
    assert_has(&Process::ends_with(&mut command(), 0).log(), &["from 100%"]);
    assert!(work_dir.read("out.exr") == medium_picture());
}

#[test]
fn a_result_that_could_not_be_written_is_kept_and_an_old_folder_is_swept() {
    let work_dir = WorkDir::new();
    fs::create_dir(work_dir.path("gone")).unwrap();
    let mut first = Process::start(&mut render(&work_dir, "gone/out.exr"));
    wait_for_blocks(&work_dir);
    fs::remove_dir(work_dir.path("gone")).unwrap();
    assert_eq!(first.wait().code(), Some(1));
    assert_has(&first.log(), &["The result is kept", &folders(&work_dir)[0].to_string_lossy()]);

    for (name, days) in [("old", 8), ("young", 6)] {
        let lock = format!("cache/idlegrid/work/{name}-0/in-use");
        work_dir.write(&lock, "");
        let then = SystemTime::now() - Duration::from_hours(24 * days);
        File::open(work_dir.path(&lock)).unwrap().set_modified(then).unwrap();
    }
    assert_has(&Process::ends_with(&mut render(&work_dir, "out.exr"), 0).log(), &["from 100%"]);
    assert!(work_dir.read("out.exr") == medium_picture());
    assert_eq!(folders(&work_dir), [work_dir.path("cache/idlegrid/work/young-0")]);
}

#[test]
fn an_output_never_replaces_an_input_of_its_job() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let _agent = grid.agent("a");
    let work_dir = WorkDir::new();
    work_dir.write("job.toml", "kind = 'matmul'\na = 'a.csv'\nb = 'a.csv'");
    work_dir.write("a.csv", "1,2\n3,4\n");
    fs::copy(fixture("scenes/formats/finder.zip"), work_dir.path("scene.zip")).unwrap();
    work_dir.run(&grid);
    for line in [
        "run job.toml -o ./a.csv",
        "jobs download 1 -o a.csv",
        "render scene.zip --turntable --frames=1-2 -o scene.zip",
    ] {
        let log = Process::ends_with(&mut work_dir.command(Some(&grid), line), 2).log();
        assert_has(&log, &["one of the job's own inputs"]);
    }
    assert_eq!(work_dir.read("a.csv"), b"1,2\n3,4\n");
}

#[test]
fn the_flags_of_a_private_grid_keep_a_job_from_the_grid_that_is_signed_in_to() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let mut command = grid.client(&["render", "--size=8x8", "--device=native", "-o", "out.png"]);
    Process::ends_with(command.arg(fixture("scenes/box.glb")), 0);
    let both = Process::ends_with(command.arg(format!("--server={}", grid.link.server)), 2);
    assert_has(&both.log(), &["are for a private grid"]);
    assert_eq!(grid.admin().get(&grid, "jobs")["items"], json!([]));
}
