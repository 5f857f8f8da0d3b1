//! Joining, starting, leaving, and agents that are copies, old, or in a batch system.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use idlegrid_api::{HostStatus, Page};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use crate::support::grid::{Grid, medium_job, medium_picture, small_job};
use crate::support::postgres::Database;
use crate::support::process::{Process, isolate};
use crate::support::scripted::Scripted;
use crate::support::volunteer::{ANY_LOAD, agent_command, ask, put};
use crate::support::{on_both_databases, until};

on_both_databases!(a_cloned_data_folder_becomes_a_host_of_its_own);

/// A user with a home folder of their own, and no systemd unless the test puts one in `bin`.
struct User(PathBuf);

impl User {
    fn new(grid: &Grid) -> Self {
        let home = grid.path("home");
        fs::create_dir(&home).unwrap();
        Self(home)
    }

    fn prepare(&self, mut command: Command) -> Command {
        isolate(&mut command).env("HOME", &self.0).env("PATH", self.0.with_file_name("bin"));
        for variable in ["XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"] {
            command.env_remove(variable);
        }
        command
    }

    fn program() -> PathBuf {
        Path::new(env!("CARGO_BIN_EXE_idlegrid")).with_file_name("idlegrid-agent")
    }

    fn run(&self, words: &[&str], code: i32) -> Process {
        Process::ends_with(self.prepare(Command::new(Self::program())).args(words), code)
    }

    fn files(&self) -> String {
        Process::ends_with(
            Command::new("find")
                .arg(&self.0)
                .args(["-name", "*idlegrid*", "-o", "-type", "f"])
                .args(["-mindepth", "1"]),
            0,
        )
        .stdout()
    }
}

impl Drop for User {
    /// Stops the user's agent, which is not a child process of the test.
    fn drop(&mut self) {
        self.prepare(Command::new(Self::program())).arg("stop").output().ok();
    }
}

fn hosts(grid: &Grid) -> Vec<HostStatus> {
    grid.get("hosts").json::<Page<HostStatus>>().unwrap().items
}

#[test]
fn one_command_installs_it_and_one_leaves_nothing_behind() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let user = User::new(&grid);
    let link = grid.link.to_string();
    assert!(user.run(&["status"], 0).stdout().contains("No grid has been joined"));
    assert!(user.run(&["doctor"], 1).stdout().contains("problem  server"));
    assert_eq!(user.files(), "");

    let joined = user
        .run(&["join", &link, "--yes", "--allow-custom", "--set", ANY_LOAD, "--json"], 0)
        .json();
    // At its lowest priority, on a busy machine, the agent may still be starting when `join` returns.
    assert!(["starting", "waiting"].contains(&joined["state"].as_str().unwrap()), "{joined}");
    until("it waits for work", || {
        let status = user.run(&["status", "--json"], 0).json();
        (status["state"] == "waiting" && status["host"] == 1).then_some(())
    });
    let job = grid.submit(&small_job());
    grid.finish(job);
    until("its credit shows", || {
        (user.run(&["status", "--json"], 0).json()["blocks"] == grid.status(job).blocks)
            .then_some(())
    });
    assert!(user.run(&["doctor"], 0).stdout().contains("at login"));
    assert!(user.run(&["logs"], 0).stdout().contains("loaded job 1"));
    assert!(user.run(&["run"], 1).log().contains("another agent is running"));

    // Simulate the next login: stop the agent, and run its autostart entry.
    user.run(&["stop"], 0);
    let entry = user.0.join(".config/autostart/idlegrid-agent.desktop");
    let line =
        fs::read_to_string(entry).unwrap().split_once("Exec=").unwrap().1.trim().replace("%%", "%");
    assert!(
        Process::ends_with(user.prepare(Command::new("/bin/sh")).args(["-c", &line]), 0)
            .stdout()
            .contains("as host 1")
    );

    user.run(&["uninstall"], 0);
    assert_eq!(user.files(), "");
    assert!(hosts(&grid)[0].left_ms.is_some());
}

#[test]
fn join_asks_on_a_terminal_and_installs_nothing_unasked_elsewhere() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let user = User::new(&grid);
    let link = grid.link.to_string();
    let mut script = user.prepare(Command::new("/bin/sh"));
    let line = r#"printf '200\n40%%\n\nperhaps\nYES\n\nn\n' | /usr/bin/script -qec '"$AGENT" join "$LINK"' /dev/null"#;
    let asked = Process::ends_with(
        script
            .args(["-c", line])
            .env("SHELL", "/bin/sh")
            .env("AGENT", User::program())
            .env("LINK", &link),
        0,
    );
    assert!(asked.stdout().contains("whenever you log in?"));
    let limits = user.run(&["limits", "--json"], 0).json();
    assert_eq!(
        json!([
            limits["shares.gpu"],
            limits["keep_awake"],
            limits["allow_custom"],
            limits["allow_programs"]
        ]),
        json!([40, true, true, false])
    );

    assert_eq!(user.run(&["join", &link, "--json"], 0).json()["state"], "stopped");
    assert!(!user.files().contains("autostart") && hosts(&grid).len() == 1);
    let identity = user.0.join(".local/share/idlegrid/agent/identity.json");
    let secret = fs::read(&identity).unwrap();
    user.run(&["leave"], 0);
    assert_eq!(user.run(&["limits", "--json"], 0).json(), limits);
    assert!(user.run(&["start"], 2).log().contains("no grid has been joined"));
    put(identity, secret);
    assert!(user.run(&["run", "--when=always"], 1).log().contains("no longer knows this host"));
}

#[test]
fn with_systemd_it_is_a_user_unit_that_is_given_the_desktop() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let user = User::new(&grid);
    let tool = grid.path("bin/systemctl");
    // A fake `systemctl`, which logs each call and starts a unit's command as the real one would.
    let script = r#"#!/bin/sh
echo "$*" >>"$HOME/../calls"
[ "$2" = restart ] || exit 0
eval "$(/bin/sed -n 's/%%/%/g; s/^ExecStart=//p' "$HOME/.config/systemd/user/$3.service") >/dev/null 2>&1 &"
"#;
    put(&tool, script);
    fs::set_permissions(&tool, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let mut join = user.prepare(Command::new(User::program()));
    let joined = Process::ends_with(
        join.args(["join", &grid.link.to_string(), "--start=login"])
            .env("WAYLAND_DISPLAY", "/absent"),
        0,
    );
    assert!(joined.stdout().contains("cannot tell whether the PC is in use"));
    user.run(&["uninstall"], 0);
    let calls = fs::read_to_string(grid.path("calls"))
        .unwrap()
        .replace("--user ", "")
        .replace("show-environment\n", "");
    let expected = "daemon-reload\nenable idlegrid-agent\nimport-environment WAYLAND_DISPLAY\nrestart idlegrid-agent\n\
                    disable --now idlegrid-agent\ndaemon-reload\n";
    assert_eq!((&*calls, &*user.files()), (expected, ""));
}

#[test]
fn uninstall_takes_only_the_agents_own_files() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let data = grid.path("documents");
    put(data.join("inputs/thesis.txt"), "mine");
    put(data.join("thesis/notes.txt"), "mine");
    ask(&data, &["uninstall"]);
    for start in ["--start=manual", "--start=service"] {
        let refused = Process::ends_with(
            &mut agent_command(&data, &["join", &grid.link.to_string(), start]),
            2,
        );
        assert!(refused.log().contains("a folder of its own"));
    }
    fs::rename(data.join("inputs"), data.join("thesis/inputs")).unwrap();
    ask(&data, &["join", &grid.link.to_string()]);
    ask(&data, &["uninstall"]);
    assert_eq!(
        data.read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>(),
        ["thesis"]
    );
}

#[test]
fn it_stops_when_its_data_folder_is_deleted() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let mut agent = grid.agent("a");
    fs::rename(grid.path("a"), grid.path("bin")).unwrap();
    assert!(agent.wait().success() && agent.log().contains("its data folder has been deleted"));
}

#[test]
fn in_a_batch_slot_it_exits_when_there_is_no_work() {
    let mut grid = Grid::without_expiry(Database::Sqlite);
    let job = grid.submit(&medium_job());
    let link = grid.link.clone();
    let slot = |grid: &Grid, code| {
        Process::ends_with(
            grid.agent_command("slot", &link, "native").arg("--exit-when-no-work=2s"),
            code,
        )
    };
    slot(&grid, 0);
    assert!(grid.status(job).progress == 1.0 && grid.finish(job) == medium_picture());
    grid.server.end(Signal::TERM);
    assert!(slot(&grid, 1).log().contains("no reply from"));
}

fn a_cloned_data_folder_becomes_a_host_of_its_own(database: Database) {
    let grid = Grid::start(database);
    let original = grid.agent("original");
    let copy = grid.path("copy");
    Process::ends_with(Command::new("cp").arg("-r").arg(grid.path("original")).arg(&copy), 0);
    let start = || {
        Process::start(&mut agent_command(
            &copy,
            &["run", "--when=always", "--threads=1", "--priority=normal"],
        ))
    };
    let mut clone = start();
    clone.wait_for_log("going on as host 2");
    let job = grid.submit(&medium_job());
    assert!(grid.finish(job) == medium_picture());
    let hosts = hosts(&grid);
    assert_eq!(
        hosts.iter().map(|host| host.copy_of).collect::<Vec<_>>(),
        [None, Some(hosts[0].id)]
    );
    assert!(
        hosts.iter().all(|host| host.blocks > 0)
            && hosts[0].blocks + hosts[1].blocks == grid.status(job).blocks
    );
    assert!(!original.log().contains("WARN"));
    clone.end(Signal::TERM);
    start().wait_for_log("working as host 2");

    // A host that has not been cloned may not split off a new host.
    let split =
        json!({"instance": 1, "host": {"version": 2, "name": "", "secret": "x".repeat(32)}});
    let call = grid
        .request(Method::POST, "/api/v1/agent/split")
        .bearer_auth(Scripted::join(&grid, "s").secret);
    assert_eq!(call.json(&split).send().unwrap().status(), 409);
}

#[test]
fn an_old_agent_is_served_and_listed_and_one_that_cannot_be_is_told_what_it_needs() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let _current = grid.agent("current");
    let mut old = Scripted::join(&grid, "old");
    let call = grid.request(Method::GET, "/api/v1/agent/host").bearer_auth(&old.secret);
    assert!(
        call.header("user-agent", "idlegrid/0.0.9")
            .send()
            .unwrap()
            .json::<HostStatus>()
            .unwrap()
            .outdated
    );
    assert!(!old.sync(&grid, Default::default(), &[]).is_copy);
    let listed = Process::ends_with(&mut grid.client(&["hosts", "--outdated"]), 0).stdout();
    let rows: Vec<_> = listed.lines().skip(1).flat_map(str::split_whitespace).collect();
    assert_eq!(
        rows.join(" "),
        "old 2 admin trusted 0 0 0 0 0.0.9 waiting - 0 Wh it is free, and no job has work to give; outdated"
    );
    for (version, advice) in [(0, "only version 2; upgrade the agent"), (9, "upgrade the server")] {
        let call = grid.request(Method::POST, "/api/v1/agent/join").bearer_auth(&grid.link.token);
        let refusal = call
            .json(&json!({"version": version, "name": "", "secret": old.secret}))
            .send()
            .unwrap();
        assert!(refusal.text().unwrap().contains(advice));
    }
}
