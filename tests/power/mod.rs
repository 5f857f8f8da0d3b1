//! Caps, deadlines and the accounting of energy, with real agents.

mod caps;
mod deadlines;
mod figures;

use serde_json::Value;

use crate::support::grid::Grid;
use crate::support::process::Process;
use crate::support::until;

/// An agent that declares its watts, and joins with this link.
fn agent(grid: &Grid, link: &idlegrid_common::JoinLink, watts: u32) -> Process {
    let mut command = grid.agent_command(&format!("{watts} W"), link, "native");
    let agent = Process::start(command.arg(format!("--set=watts.cpu={watts}")));
    agent.wait_for_log("working as host");
    agent
}

/// Runs a command that must succeed, and returns its JSON.
#[track_caller]
fn ask(grid: &Grid, words: &[&str]) -> Value {
    Process::ends_with(grid.client(words).arg("--json"), 0).json()
}

#[track_caller]
fn wait_for_why(grid: &Grid, host: u64, why: &str) {
    until(why, || grid.host(host).why.filter(|own| own.contains(why)));
}
