//! The file of limits, and pausing.

use std::fs;
use std::process::Command;
use std::time::SystemTime;

use rustix::process::Signal;

use crate::support::grid::{Grid, endless_job, medium_job, medium_picture, small_job};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::proxy::{Proxy, Record};
use crate::support::volunteer::{Volunteer, agent_command, ask, wait_for_status};
use crate::support::{size_of_folder, until};

#[test]
fn hours_programs_and_mistakes_in_the_file_apply_without_a_restart() {
    let grid = Grid::start(Database::Sqlite);
    grid.submit(&endless_job());
    // Five hours ahead of UTC.
    let volunteer = Volunteer::start(&grid, &[], &[("TZ", "TEST-5".as_ref())]);
    volunteer.works();
    let hour = (SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / 3600 + 5) % 24;
    volunteer.ask(&["limits", &format!("hours={}-{hour}", (hour + 2) % 24)]);
    volunteer.pauses_for("hours");
    volunteer.ask(&["limits", &format!("hours={hour}-{}", (hour + 2) % 24)]);
    volunteer.works();

    let editor = grid.path("Vidéo editor");
    std::os::unix::fs::symlink("/bin/sh", &editor).unwrap();
    let running = Process::start(Command::new(editor).args(["-c", "kill -STOP $$"]));
    // Rewrite the file as Notepad would save it.
    let file = volunteer.data.join("limits.toml");
    let text = fs::read_to_string(&file)
        .unwrap()
        .replace("pause_for = []", "pause_for = ['obs, VIDÉO EDITOR.exe']");
    let wide = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    fs::write(&file, wide.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    volunteer.pauses_for("program");
    drop(running);
    volunteer.ask(&["limits", "pause_for="]);
    volunteer.works();

    fs::write(&file, format!("\ncpu_share = 30\n{text}")).unwrap();
    assert!(
        volunteer
            .pauses_for("bad_limits")
            .to_string()
            .contains("line 2: there is no key `cpu_share`")
    );
    fs::write(&file, &text).unwrap();
    volunteer.works();
    let refused = Process::ends_with(
        &mut agent_command(&volunteer.data, &["limits", "when=always", "shares.cpu=300"]),
        2,
    );
    assert!(refused.log().contains("shares.cpu: expected a whole number from 0 to 100"));
    assert_eq!(fs::read_to_string(&file).unwrap(), text);
}

#[test]
fn devices_memory_and_disk_change_in_the_middle_of_a_job() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let volunteer =
        Volunteer::start(&grid, &["shares.cpu=50", "upload=200KB", "download=100KB"], &[]);
    let job = grid.submit(&medium_job());
    grid.wait_for_progress(job, 0.0);
    volunteer.ask(&["limits", "shares.cpu=0", "disk=1KB"]);
    volunteer.pauses_for("no_device");
    assert!(
        volunteer.process.children().is_empty()
            && size_of_folder(&volunteer.data.join("inputs")) == 0
    );
    volunteer.ask(&["limits", "shares.cpu=100", "disk=1GB", "memory=1KB"]);
    assert!(until("the owner hears why", || grid.status(job).obstacle).contains("of memory"));
    volunteer.ask(&["limits", "memory=auto", "threads=2"]);
    assert!(grid.finish(job) == medium_picture());
}

#[test]
fn a_runs_flags_override_the_file_and_leave_it_as_it_is() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let data = grid.path("a");
    let before = ask(&data, &["limits", "shares.cpu=0", "when=logged-out"]);
    let mut command = grid.agent_command("a", &grid.link, "native");
    let _agent = Process::start(command.args([
        "--set=shares.cpu=90",
        "--idle-after=1.5s",
        "--cache-limit=1.5GB",
    ]));
    grid.finish(grid.submit(&small_job()));
    assert!(ask(&data, &["status"])["notes"].to_string().contains("`disk`, `shares.cpu`"));
    assert_eq!(ask(&data, &["limits"]), before);
    Process::ends_with(grid.agent_command("b", &grid.link, "native").arg("--set=colour=red"), 2);
}

#[test]
fn a_pause_outlasts_a_restart_and_a_timed_one_ends_by_itself() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let proxy = Proxy::start(&grid.link, Record::default());
    let start = || Volunteer::with_link(&grid, &proxy.link.to_string(), &[], &[]);
    let mut volunteer = start();
    wait_for_status(&volunteer.data, "it waits", |status| status["state"] == "waiting");
    assert_eq!(
        volunteer.ask(&["pause", "1h"])["holds"][0]["text"],
        "you paused it, for another 1h"
    );
    assert!(volunteer.process.end(Signal::TERM).success());
    assert_eq!(volunteer.ask(&["status"])["state"], "stopped");

    let job = grid.submit(&small_job());
    let volunteer = start();
    volunteer.pauses_for("paused");
    assert!(proxy.record().calls.iter().all(|(_, reply)| reply.grants.is_empty()));
    volunteer.ask(&["pause", "1s"]);
    grid.finish(job);
    Process::ends_with(&mut agent_command(&volunteer.data, &["pause", "soon"]), 2);
}
