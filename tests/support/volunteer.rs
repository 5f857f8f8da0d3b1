//! An agent set up as a volunteer would: with a limits file, and controlled through its commands.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::grid::Grid;
use super::process::{Process, idlegrid};
use super::until;

/// A limit that makes the agent ignore CPU load, since other tests keep the CPU busy.
pub const ANY_LOAD: &str = "others_cpu=100";

pub struct Volunteer {
    pub process: Process,
    pub data: PathBuf,
}

/// An `idlegrid agent` command for this data folder.
pub fn agent_command(data: &Path, words: &[&str]) -> Command {
    let mut command = idlegrid(["agent"].iter().chain(words));
    command.arg("--data").arg(data);
    command
}

/// Runs an agent command that must succeed, and returns its JSON.
#[track_caller]
pub fn ask(data: &Path, words: &[&str]) -> Value {
    Process::ends_with(agent_command(data, words).arg("--json"), 0).json()
}

/// Waits until the agent's status satisfies `test`.
#[track_caller]
pub fn wait_for_status(data: &Path, what: &str, test: impl Fn(&Value) -> bool) -> Value {
    until(what, || Some(ask(data, &["status"])).filter(&test))
}

impl Volunteer {
    /// Starts an agent with one native thread, unless `limits` say otherwise.
    pub fn start(grid: &Grid, limits: &[&str], environment: &[(&str, &OsStr)]) -> Self {
        Self::with_link(grid, &grid.link.to_string(), limits, environment)
    }

    pub fn with_link(
        grid: &Grid,
        link: &str,
        limits: &[&str],
        environment: &[(&str, &OsStr)],
    ) -> Self {
        let data = grid.path("volunteer");
        ask(&data, &[&["limits", "threads=1", "device=native", ANY_LOAD], limits].concat());
        let mut command = agent_command(&data, &["run", "--priority=normal", "--join", link]);
        Self { process: Process::start(command.envs(environment.iter().copied())), data }
    }

    #[track_caller]
    pub fn ask(&self, words: &[&str]) -> Value {
        ask(&self.data, words)
    }

    /// Waits until `reason` is the agent's only pause reason and its kernel process has exited.
    /// Returns the status.
    #[track_caller]
    pub fn pauses_for(&self, reason: &str) -> Value {
        let is_only = |status: &Value| {
            status["holds"]
                .as_array()
                .is_some_and(|holds| holds.len() == 1 && holds[0]["reason"] == reason)
        };
        let status = wait_for_status(&self.data, reason, is_only);
        until("its kernel process is gone", || self.process.children().is_empty().then_some(()));
        status
    }

    #[track_caller]
    pub fn works(&self) -> Value {
        let status = wait_for_status(&self.data, "it works", |status| status["state"] == "working");
        until("it has a kernel process", || self.process.children().pop());
        status
    }

    #[track_caller]
    pub fn notes(&self, text: &str) -> Value {
        wait_for_status(&self.data, text, |status| status["notes"].to_string().contains(text))
    }
}

/// Writes a file, and the folders that lead to it.
pub fn put(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}
