//! Installing, managing and updating many PCs.

mod acme;
mod installing;
mod managing;
mod tray;
mod updates;

use std::process::Command;

use serde_json::Value;

use crate::support::grid::Grid;
use crate::support::process::Process;
use crate::support::volunteer::{ANY_LOAD, agent_command, ask};

/// Runs one of the admin's commands, which must succeed.
#[track_caller]
fn admin(grid: &Grid, words: &[&str]) -> Process {
    Process::ends_with(&mut grid.client(words), 0)
}

#[track_caller]
fn admin_json(grid: &Grid, words: &[&str]) -> Value {
    admin(grid, &[words, &["--json"]].concat()).json()
}

/// The command for an agent whose only limits of its own are one native thread, and these.
fn agent_with(grid: &Grid, name: &str, link: &str, limits: &[&str]) -> Command {
    let data = grid.path(name);
    ask(&data, &[&["limits", "threads=1", "device=native", ANY_LOAD], limits].concat());
    agent_command(&data, &["run", "--priority=normal", "--join", link])
}

fn start(command: &mut Command) -> Process {
    let agent = Process::start(command);
    agent.wait_for_log("working as host");
    agent
}
