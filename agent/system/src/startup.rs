//! Having the system start the agent.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::system::startup as system;

/// When the system starts the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// When this user logs in, within their desktop.
    Login,
    /// When the PC starts, under an account of its own.
    Service,
}

/// One agent, as the system knows it.
pub struct Entry {
    /// Its name among the system's services: letters, digits and hyphens.
    pub name: String,
    /// The program.
    pub program: PathBuf,
    /// The arguments that come before an agent's command.
    pub prefix: Vec<String>,
    /// Its data folder, as an absolute path.
    pub data: PathBuf,
}

/// Reports to the system's service manager, on systems that expect it. Dropping it reports a
/// failure.
pub struct ServiceHandle(system::ServiceHandle);

impl ServiceHandle {
    /// Reports that the service is running. `stop` is called when the manager asks it to stop.
    pub fn start(stop: impl Fn() + Send + 'static) -> Self {
        Self(system::ServiceHandle::start(Box::new(stop)))
    }

    /// Reports a clean exit, after which the manager does not restart the service.
    pub fn report_clean_exit(self) {
        self.0.report_clean_exit();
    }
}

impl Entry {
    /// Has the system start it from now on.
    pub fn install(&self, mode: Mode) -> Result<()> {
        system::install(self, mode)
    }

    /// How the system starts it, if it does.
    pub fn installed(&self) -> Option<Mode> {
        [Mode::Service, Mode::Login].into_iter().find(|&mode| system::is_installed(self, mode))
    }

    /// Undoes [`install`](Self::install).
    pub fn remove(&self) -> Result<()> {
        while let Some(mode) = self.installed() {
            system::remove(self, mode)?;
            ensure!(!system::is_installed(self, mode), "the system still lists {}", self.name);
        }
        Ok(())
    }

    /// Starts the agent in the background, through the system's service manager if that manages it.
    pub fn start(&self) -> Result<()> {
        if let Some(mode) = self.installed()
            && system::start(self, mode)?
        {
            return Ok(());
        }
        let command_line = self.command_line(&["run"])?;
        let mut command = Command::new(&command_line[0]);
        command
            .args(&command_line[1..])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        system::detach(command.current_dir(self.data.ancestors().last().unwrap_or(&self.data)));
        command.spawn().map(drop).with_context(|| format!("cannot start {}", command_line[0]))
    }

    /// The command line for one of the agent's commands.
    pub(crate) fn command_line(&self, command: &[&str]) -> Result<Vec<String>> {
        let text = |path: &PathBuf| {
            let text = path.to_str().filter(|text| !text.contains(char::is_control));
            text.map(str::to_owned)
                .with_context(|| format!("the system cannot be given the path {path:?}"))
        };
        let mut command_line = vec![text(&self.program)?];
        command_line.extend(self.prefix.iter().cloned());
        command_line.extend(command.iter().map(|&word| word.to_owned()));
        command_line.extend(["--data".to_owned(), text(&self.data)?]);
        Ok(command_line)
    }
}

/// The data folder of a service.
pub fn service_data() -> PathBuf {
    system::service_data()
}

/// The folder for a service's program, to which the service itself cannot write.
pub fn service_programs() -> PathBuf {
    system::service_programs()
}

/// Checks that this user can set up a service with this data folder. On Windows it also closes the
/// folder to other users.
pub fn prepare_service(data: &Path) -> Result<()> {
    system::prepare_service(data)
}

/// Runs one of the system's own tools.
pub(crate) fn run_tool(program: &str, arguments: &[&str]) -> Result<()> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program} {}` failed: {}", arguments.join(" "), said.trim());
    Ok(())
}
