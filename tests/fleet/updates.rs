//! Agents install signed releases in waves, and go back from one that fails.

use std::fs;
use std::path::Path;

use idlegrid_common::build::{self, Stamp};
use idlegrid_common::protocol::UpdateStage;
use idlegrid_common::task::platform;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{admin, admin_json, agent_with, start};
use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::volunteer::{ask, wait_for_status};
use crate::support::work_dir::assert_has;
use crate::support::{assert_problem, until};

fn stamp(release: &str, platform: &str) -> Vec<u8> {
    let mut stamp = format!("\x01idlegrid build stamp 1:{release} {platform}").into_bytes();
    stamp.resize(128, 0);
    stamp
}

/// Writes this build of the agent as another release.
fn write_real_release(grid: &Grid, release: &str) {
    let whole = Path::new(env!("CARGO_BIN_EXE_idlegrid"));
    let alone = Some(whole.with_file_name("idlegrid-agent")).filter(|program| program.exists());
    let path = grid.path(release);
    Process::ends_with(
        std::process::Command::new("strip")
            .arg(alone.as_deref().unwrap_or(whole))
            .arg("-o")
            .arg(&path),
        0,
    );
    let mut program = fs::read(&path).unwrap();
    let at = memchr::memmem::find(&program, &stamp(build::release(), &platform())).unwrap();
    program[at..at + 128].copy_from_slice(&stamp(release, &platform()));
    assert_eq!(Stamp::find(&program).unwrap().release.to_string(), release);
    fs::write(path, program).unwrap();
}

/// Writes a release that is a line of shell.
fn write_script_release(grid: &Grid, release: &str, platform: &str, line: &str) {
    fs::write(
        grid.path(release),
        [format!("#!/bin/sh\n{line}\n").into_bytes(), stamp(release, platform)].concat(),
    )
    .unwrap();
}

fn publish(grid: &Grid, release: &str) {
    admin(grid, &["releases", "publish", release, "--key", "key"]);
}

fn rollout(grid: &Grid) -> Value {
    grid.admin().get(grid, "releases")["releases"][0].clone()
}

fn stages(grid: &Grid) -> Vec<Option<UpdateStage>> {
    grid.hosts().into_iter().map(|host| Some(host.agent?.update?.stage)).collect()
}

/// A grid with an update key, and this many trusted agents that run programs.
fn lab(database: Database, agents: usize) -> (Grid, Vec<Process>) {
    let grid = Grid::with_heartbeat(database, 0.3);
    admin(&grid, &["releases", "key", "key"]);
    let link = grid.link.to_string();
    let limits = ["when=always", "allow_programs=true"];
    let agents = (0..agents)
        .map(|number| start(&mut agent_with(&grid, &format!("pc{number}"), &link, &limits)))
        .collect();
    (grid, agents)
}

#[test]
fn three_agents_update_in_waves_during_a_job_and_lose_no_task() {
    update_during_a_job(Database::Sqlite, 3, 2);
}

#[test]
#[ignore = "slow"]
fn ten_agents_update_in_waves_during_a_job_and_lose_no_task() {
    update_during_a_job(Database::postgres(), 10, 3);
}

fn update_during_a_job(database: Database, count: usize, waves: u64) {
    let (grid, mut agents) = lab(database, count);
    write_real_release(&grid, "9.0.0");
    let tasks = 12 * count;
    let task = ["--", "sh", "-c", "sleep 2; echo $0"];
    let mut job = Process::start(
        grid.client(&["map", "--retries=0", "--range", &format!("1-{tasks}")]).args(task),
    );
    until("all work", || grid.hosts().iter().all(|host| host.blocks > 0).then_some(()));
    publish(&grid, "9.0.0");
    let mut was_during_job = false;
    until("all have installed it", || {
        let rollout = rollout(&grid);
        let installed = rollout["installed"].as_u64().unwrap();
        assert!(
            installed >= 2
                || installed as usize + rollout["installing"].as_array().unwrap().len() <= 2,
            "{rollout}"
        );
        was_during_job |= installed > 0 && !job.has_ended();
        (installed == count as u64).then_some(())
    });
    assert!(was_during_job && rollout(&grid)["wave"].as_u64() >= Some(waves));
    assert!(job.wait().success(), "{}", job.log());
    assert_eq!(job.stdout(), (1..=tasks).map(|number| format!("{number}\n")).collect::<String>());
    assert!(grid.hosts().iter().all(|host| host.release.as_deref() == Some("9.0.0")));
    assert!(agents.iter().all(|agent| agent.log().contains("its tasks must end first")));
    grid.fsck();

    // The old program now starts the new one, and that stops when it is told to.
    assert!(agents[0].end(Signal::TERM).success());
    let mut again = start(&mut agent_with(&grid, "pc0", &grid.link.to_string(), &[]));
    assert_eq!(ask(&grid.path("pc0"), &["status"])["release"], "9.0.0");
    assert_eq!(again.children(), []);
    ask(&grid.path("pc1"), &["uninstall"]);
    assert!(agents[1].wait().success() && !grid.path("pc1").exists());
    again.end(Signal::TERM);
}

#[test]
fn a_release_that_crashes_is_rolled_back_on_the_first_wave_and_reaches_no_other_pc() {
    let (mut grid, agents) = lab(Database::Sqlite, 4);
    let rolled_back = |grid: &Grid| {
        stages(grid).iter().filter(|it| **it == Some(UpdateStage::RolledBack)).count()
    };
    for (release, line, cause) in
        [("9.0.0", "kill -SEGV $$", "SIGSEGV"), ("9.0.1", "exit 0", "exit status: 0")]
    {
        write_script_release(&grid, release, &platform(), line);
        publish(&grid, release);
        let halted = until("it is halted", || rollout(&grid)["halted"].as_str().map(str::to_owned));
        assert_has(&halted, &["rolled it back", cause]);
        until("no PC waits for it", || {
            (!stages(&grid).contains(&Some(UpdateStage::Waiting))).then_some(())
        });
        let tried = agents
            .iter()
            .filter(|agent| agent.log().contains(&format!("{release} is on trial")))
            .count();
        assert!((1..=2).contains(&tried) && rolled_back(&grid) > 0, "{tried}");
    }
    grid.server.end(Signal::KILL);
    grid.restart();
    assert_has(&admin(&grid, &["hosts"]).log(), &["9.0.1", "is halted"]);
    assert_eq!(admin(&grid, &["map", "--", "echo", ":::", "fine"]).stdout(), "fine\n");
    for number in 0..4 {
        let status = wait_for_status(&grid.path(&format!("pc{number}")), "it waits", |it| {
            it["state"] == "waiting"
        });
        assert_eq!(status["release"], build::release());
    }
    admin(&grid, &["releases", "resume", &platform()]);
    until("it is halted again", || rollout(&grid)["halted"].as_str().map(drop));
    assert_eq!(admin_json(&grid, &["releases", "withdraw", &platform()])["releases"], json!([]));
    grid.fsck();
}

#[test]
#[ignore = "slow"]
fn a_release_that_cannot_reach_the_server_is_rolled_back() {
    let (grid, _agents) = lab(Database::Sqlite, 1);
    write_script_release(&grid, "9.0.0", &platform(), "exec cat");
    publish(&grid, "9.0.0");
    let halted = until("it is halted", || rollout(&grid)["halted"].as_str().map(str::to_owned));
    assert_has(&halted, &["did not reach the server"]);
}

#[test]
fn a_volunteer_is_asked_first_and_a_server_cannot_change_the_key() {
    let grid = Grid::with_heartbeat(Database::Sqlite, 0.05);
    admin(&grid, &["releases", "key", "key"]);
    let mut command =
        agent_with(&grid, "home", &grid.link_for("vera").to_string(), &["when=always"]);
    let mut agent = start(&mut command);
    let data = grid.path("home");
    write_script_release(&grid, "9.0.0", &platform(), "exit 3");
    publish(&grid, "9.0.0");
    until("it asks", || (stages(&grid) == [Some(UpdateStage::Asking)]).then_some(()));
    assert!(!data.join("updates").exists());
    ask(&data, &["update"]);
    agent.wait_for_log("exit status: 3");

    let mut release = rollout(&grid)["release"].clone();
    admin(&grid, &["releases", "withdraw", &platform()]);
    for (key, value, cause) in
        [("signature", "", "not signed"), ("platform", "windows-x86_64", "not signed with")]
    {
        release["bytes"] = json!(fs::metadata(grid.path("9.0.0")).unwrap().len());
        let upload =
            format!("PUT files/{}?size={}", release["digest"].as_str().unwrap(), release["bytes"]);
        grid.admin()
            .request(&grid, &upload)
            .body(fs::read(grid.path("9.0.0")).unwrap())
            .send()
            .unwrap();
        let mut forged = release.clone();
        forged[key] = json!(value);
        assert_problem(grid.admin().send(&grid, "POST releases", forged), 422, cause);
    }

    fs::remove_file(grid.path("key")).unwrap();
    assert_has(
        &Process::ends_with(&mut grid.client(&["releases", "key", "key"]), 1).log(),
        &["--replace"],
    );
    admin(&grid, &["releases", "key", "key", "--replace"]);
    write_script_release(&grid, "9.0.1", &platform(), "exit 4");
    publish(&grid, "9.0.1");
    agent.end(Signal::TERM);
    start(&mut command).wait_for_log("9.0.1 is refused: it is not signed with the key");
}

#[test]
fn a_pc_that_waits_for_a_long_task_works_again_once_the_release_is_withdrawn() {
    let grid = Grid::with_heartbeat(Database::Sqlite, 0.3);
    admin(&grid, &["releases", "key", "key"]);
    // The last task needs the second slot, which must not be leased the long one as the agent starts again.
    let limits = ["when=always", "allow_programs=true", "threads=2"];
    let agent = start(&mut agent_with(&grid, "pc", &grid.link.to_string(), &limits));
    let _long = Process::start(&mut grid.client(&["map", "--", "sleep", ":::", "600"]));
    until("the task runs", || {
        let tasks = grid.admin().send(&grid, "GET jobs/1/tasks", Value::Null);
        tasks.text().unwrap().contains(r#""state":"running""#).then_some(())
    });
    write_script_release(&grid, "9.0.0", &platform(), "exit 3");
    publish(&grid, "9.0.0");
    agent.wait_for_log("its tasks must end first");
    admin(&grid, &["releases", "withdraw", &platform()]);
    assert_eq!(admin(&grid, &["map", "--", "echo", ":::", "again"]).stdout(), "again\n");
}
