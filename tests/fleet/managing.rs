//! Limits, diagnoses and alerts, from the admin's chair.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{admin, admin_json, agent_with, start};
use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::process::{Process, heeding_hangup};
use crate::support::volunteer::{agent_command, ask, wait_for_status};
use crate::support::webhook::Receiver;
use crate::support::work_dir::assert_has;
use crate::support::{on_both_databases, until};

on_both_databases!(a_sites_limits_reach_its_trusted_pcs_and_a_user_can_be_stricter);

fn a_sites_limits_reach_its_trusted_pcs_and_a_user_can_be_stricter(database: Database) {
    let mut grid = Grid::start(database);
    let link = admin(&grid, &["links", "create", "Room", "--trusted", "--site", "room"]).stdout();
    let mut lab = start(&mut agent_with(&grid, "lab", link.trim(), &[]));
    let home = start(&mut agent_with(&grid, "home", &grid.link_for("vera").to_string(), &[]));
    admin(&grid, &["hosts", "site", "2", "room"]);
    for (limit, cause) in
        [("program_sandbox=false", "on the PC alone"), ("hours=never", "is not like")]
    {
        assert_has(&Process::ends_with(&mut grid.client(&["limits", limit]), 1).log(), &[cause]);
    }
    admin(&grid, &["limits", "when=always", "allow_programs=false"]);
    admin(&grid, &["limits", "--site", "Room", "allow_programs=true"]);
    assert_eq!(admin(&grid, &["map", "--", "echo", ":::", "it runs"]).stdout(), "it runs\n");
    assert_eq!(ask(&grid.path("home"), &["limits"])["allow_programs"], false);
    assert!(!home.log().contains("admin has set"));

    let data = grid.path("lab");
    let has_slots = |status: &Value| status["devices"].to_string().contains("tasks");
    ask(&data, &["limits", "allow_programs=false"]);
    wait_for_status(&data, "it refuses programs", |status| !has_slots(status));
    until("the admin sees that", || {
        (grid.host(1).agent?.own_limits == ["allow_programs"]).then_some(())
    });
    assert_eq!(ask(&data, &["limits", "allow_programs=default"])["allow_programs"], true);

    // They hold from the agent's start, with no server, and the server keeps them too.
    lab.end(Signal::TERM);
    grid.server.end(Signal::TERM);
    let _lab = Process::start(&mut agent_command(&data, &["run", "--priority=normal"]));
    wait_for_status(&data, "it has slots", has_slots);
    grid.restart();
    let left = admin_json(&grid, &["limits", "--site", "room", "allow_programs=default"]);
    assert_eq!(left, json!({"all": {"when": "always", "allow_programs": "false"}, "sites": {}}));
    wait_for_status(&data, "it refuses programs again", |status| !has_slots(status));
}

#[test]
fn the_admin_sees_why_a_trusted_pc_is_not_working_and_nothing_of_a_volunteers() {
    let grid = Grid::start(Database::Sqlite);
    let mut command = agent_with(&grid, "lab", &grid.link.to_string(), &["when=always"]);
    let mut lab = start(&mut heeding_hangup(&command));
    let _home = start(&mut agent_with(&grid, "home", &grid.link_for("vera").to_string(), &[]));
    until("both have checked in", || {
        grid.hosts().iter().all(|host| host.agent.is_some()).then_some(())
    });
    fs::write(grid.path("lab/limits.toml"), "\nwhen = 'sometimes'").unwrap();
    admin(&grid, &["hosts", "rename", "1", "Desk <7>"]);
    let shown = admin(&grid, &["hosts", "show", "1"]).stdout();
    assert_has(&shown, &["Desk <7> (host 1)", "problem  limits", "line 2: expected one of idle"]);
    assert_has(&admin(&grid, &["hosts", "logs", "1"]).stdout(), &["working as host 1"]);
    let refused = Process::ends_with(&mut grid.client(&["hosts", "logs", "2"]), 1);
    assert_has(&refused.log(), &["is a volunteer's"]);
    assert_eq!(admin_json(&grid, &["hosts", "show", "2"])["findings"], Value::Null);

    assert!(lab.end(Signal::HUP).success());
    fs::remove_file(grid.path("lab/limits.toml")).unwrap();
    let _lab = start(&mut command);
    assert_eq!(grid.host(1).name, "Desk <7>");
}

#[test]
fn the_admin_is_told_once_of_a_missing_pc_and_not_of_a_volunteers_or_a_batch_slot() {
    let grid = Grid::with_heartbeat(Database::Sqlite, 0.1);
    let receiver = Receiver::start("500 Later");
    let link = grid.link.to_string();
    let agents = [
        start(&mut agent_with(&grid, "lab", &link, &["when=always"])),
        start(&mut agent_with(&grid, "home", &grid.link_for("vera").to_string(), &["when=always"])),
        start(agent_with(&grid, "slot", &link, &["when=always"]).arg("--exit-when-no-work=1h")),
    ];
    admin(&grid, &["settings", "--alert", &receiver.url, "--missing-hours", "0.0001"]);
    until("all have checked in", || {
        grid.hosts().iter().all(|host| host.agent.is_some()).then_some(())
    });
    for mut agent in agents {
        agent.end(Signal::TERM);
    }
    receiver.wait_for(1);
    *receiver.answer.lock().unwrap() = "200 OK".into();
    let sent = receiver.wait_for(2).pop().unwrap().2;
    let body: Value = serde_json::from_str(&sent).unwrap();
    assert_eq!(
        (&body["type"], body["data"]["alerts"].as_array().unwrap().len()),
        (&json!("grid.alert"), 1)
    );
    assert_has(body["text"].as_str().unwrap(), &["(host 1) has not been heard from"]);
    assert_has(&admin(&grid, &["hosts"]).log(), &["(host 1) has not been heard from"]);

    // The next message is about the next PC alone.
    let mut other = start(&mut agent_with(&grid, "other", &link, &["when=always"]));
    until("it has checked in", || grid.host(4).agent);
    other.end(Signal::TERM);
    let about_other = until("it is missed", || {
        receiver.wait_for(1).pop().filter(|sent| sent.2.contains("missing/4"))
    });
    assert!(!about_other.2.contains("missing/1"));
}

#[test]
fn leaving_from_a_copied_folder_leaves_the_original_joined() {
    let grid = Grid::start(Database::Sqlite);
    let [original, copy] = ["original", "copy"].map(|name| grid.path(name));
    ask(&original, &["join", &grid.link.to_string(), "--start=manual"]);
    Process::ends_with(std::process::Command::new("cp").arg("-a").args([&original, &copy]), 0);
    assert_has(
        &Process::ends_with(&mut agent_command(&copy, &["leave"]), 0).log(),
        &["was not told"],
    );
    assert_eq!(grid.host(1).left_ms, None);
    ask(&original, &["leave"]);
    assert!(grid.host(1).left_ms.is_some());
}

#[test]
fn joining_again_by_a_revoked_link_renews_the_key_and_no_join_moves_a_pc_back() {
    let grid = Grid::start(Database::Sqlite);
    let made = admin_json(&grid, &["links", "create", "Room", "--trusted", "--site", "room"]);
    let data = grid.path("lab");
    let join = || ask(&data, &["join", made["secret"].as_str().unwrap(), "--start=manual"]);
    join();
    admin(&grid, &["hosts", "site", "1", "office"]);
    join();
    assert_eq!(grid.host(1).site.unwrap().to_string(), "office");

    admin(&grid, &["links", "revoke", "1"]);
    admin(&grid, &["releases", "key", "key"]);
    assert_eq!(join()["host"], 1);
    let key = admin_json(&grid, &["releases"])["key"].clone();
    assert!(key.is_string() && identity(&data)["update_key"] == key);
}

fn identity(data: &Path) -> Value {
    serde_json::from_slice(&fs::read(data.join("identity.json")).unwrap()).unwrap()
}

#[test]
fn a_pc_that_joined_with_an_earlier_release_is_managed_only_once_it_joins_again() {
    let grid = Grid::start(Database::Sqlite);
    let (data, link) = (grid.path("lab"), grid.link.to_string());
    ask(&data, &["join", &link, "--start=manual"]);
    let mut earlier = identity(&data);
    earlier
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !["accepts_management", "origin"].contains(&&**key));
    fs::write(data.join("identity.json"), earlier.to_string()).unwrap();
    admin(&grid, &["limits", "allow_custom=true"]);

    let mut lab = start(&mut agent_with(&grid, "lab", &link, &[]));
    assert!(!until("it has checked in", || grid.host(1).agent).is_managed);
    lab.end(Signal::TERM);
    assert_eq!(ask(&data, &["limits"])["allow_custom"], false);
    assert!(identity(&data)["origin"].is_object());

    ask(&data, &["join", &link, "--start=manual"]);
    start(&mut agent_with(&grid, "lab", &link, &[]))
        .wait_for_log("admin has set allow_custom=true");
}

#[test]
fn a_pc_that_its_site_leaves_with_no_device_still_starts_and_takes_the_next_limit() {
    let grid = Grid::start(Database::Sqlite);
    let data = grid.path("lab");
    let mut command =
        agent_command(&data, &["run", "--priority=normal", "--join", &grid.link.to_string()]);
    command.env("IDLEGRID_OPENCL_LIBRARY", "/absent");
    admin(&grid, &["limits", "device=opencl"]);
    let mut first = start(&mut command);
    first.wait_for_log("no device is lent");
    first.end(Signal::TERM);

    let second = Process::start(&mut command);
    second.wait_for_log("no device is lent");
    admin(&grid, &["limits", "device=default"]);
    second.wait_for_log("working as host 1");
}
