//! The agent's command line, which `idlegrid agent` and `idlegrid-agent` share.

mod doctor;
mod flags;
mod install;
mod join;
mod leave;
mod logs;
mod manage;
mod run;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use futures_util::future::LocalBoxFuture;
use idlegrid_console::{Outcome, UsageError};
use tokio_util::sync::CancellationToken;
use tracing::Level;

use self::install::Installation;
use crate::DataFolder;
use crate::folder::LOCK;
use idlegrid_limits::Change;
use idlegrid_limits::Span;

/// The number of worker threads for the agent. They only pass data along, and each costs memory.
pub const THREADS: usize = 2;

/// Lends this PC to an idlegrid.
#[derive(Parser)]
#[command(name = install::NAME, version = idlegrid_common::build::release())]
struct Arguments {
    #[command(flatten)]
    command: AgentCommand,
    /// End the output with one JSON object
    #[arg(long, global = true)]
    json: bool,
}

/// The whole of the program `idlegrid-agent`.
pub fn main() -> ExitCode {
    let Arguments { command, json } = Arguments::parse();
    idlegrid_console::log_to_stderr(command.log_level());
    idlegrid_console::run(json, THREADS, |stop| command.run(&[], stop))
}

/// Whether this program was started under the agent's name. `idlegrid` is then the agent alone, so that a server can
/// offer its own file as the agent.
pub fn has_agents_name() -> bool {
    let path = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(install::NAME))
}

/// A command, and the agent that it is for.
#[derive(Args)]
pub struct AgentCommand {
    #[command(subcommand)]
    action: Action,
    /// The folder for this PC's identity, limits and caches [default: in the user's data folder]
    #[arg(long, value_name = "DIR", global = true)]
    data: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Action {
    /// Join a grid, and offer to start at login
    Join(join::Join),
    /// Say what the agent is doing, or why it is not
    Status,
    /// Stop computing, for a time or until `resume`
    Pause {
        /// How long, such as 30m, 1h or 2d
        length: Option<Span>,
    },
    /// End a pause
    Resume,
    /// Show the agent's page in the browser
    Open {
        /// Only print its address
        #[arg(long)]
        print: bool,
    },
    /// Agree to the release that the grid's admin has published
    Update,
    /// Show the limits, or change some
    Limits {
        /// Such as shares.cpu=50 or "hours=mon-fri 19-7; sat-sun"
        #[arg(value_name = "KEY=VALUE", value_parser = flags::change)]
        changes: Vec<Change>,
    },
    /// List this PC's devices, and any driver that is set aside
    Devices,
    /// Check all that the agent needs, and say how to mend what is amiss
    Doctor,
    /// Measure this PC
    #[command(subcommand)]
    Bench(Bench),
    /// Show the end of the agent's log
    Logs(logs::Logs),
    /// Start the agent in the background, or start it again
    Start {
        /// Return before it is up, and print nothing
        #[arg(long)]
        no_wait: bool,
    },
    /// Stop the agent, until `start` or the next login
    Stop,
    /// Leave the grid, and no longer start at login
    Leave,
    /// Leave the grid, and remove all that the agent has put on this PC
    Uninstall,
    /// Work for a grid, in the foreground, until Ctrl-C or SIGTERM
    Run(run::Run),
}

#[derive(Subcommand)]
enum Bench {
    /// Test and time every device of this PC, and print a report to paste
    Devices,
}

impl AgentCommand {
    /// The least important entries that are logged.
    pub fn log_level(&self) -> Level {
        if matches!(self.action, Action::Run(_)) { Level::INFO } else { Level::ERROR }
    }

    /// Carries the command out. `prefix` is what came between the program and the command.
    pub fn run<'a>(
        self,
        prefix: &'a [&str],
        stop: CancellationToken,
    ) -> LocalBoxFuture<'a, Result<Outcome>> {
        Box::pin(self.carry_out(prefix, stop))
    }

    async fn carry_out(self, prefix: &[&str], stop: CancellationToken) -> Result<Outcome> {
        let folder = self.folder()?;
        let installation = Installation::new(&folder, prefix);
        let folder = &folder;
        let installation = &installation;
        // These two handle `stop` themselves, and then succeed.
        let is_endless = matches!(self.action, Action::Run(_) | Action::Logs(_));
        let command = async {
            match self.action {
                Action::Join(join) => join.run(folder, installation).await,
                Action::Status => manage::status(folder).await,
                Action::Pause { length } => manage::pause(folder, length).await,
                Action::Resume => manage::resume(folder).await,
                Action::Open { print } => manage::open(folder, print).await,
                Action::Limits { changes } => manage::limits(folder, &changes).await,
                Action::Update => manage::update(folder).await,
                Action::Devices => doctor::devices(folder).await,
                Action::Doctor => doctor::run(folder, installation).await,
                Action::Bench(Bench::Devices) => crate::bench::devices().await,
                Action::Start { no_wait: false } => {
                    installation.start().await.map(manage::outcome_of)
                }
                Action::Start { no_wait: true } => installation
                    .launch()
                    .await
                    .map(|()| Outcome { text: String::new(), json: serde_json::json!({}) }),
                Action::Stop => manage::stop(folder).await,
                Action::Leave => leave::leave(folder, installation).await,
                Action::Uninstall => leave::uninstall(folder, installation).await,
                Action::Logs(logs) => logs.run(folder, &stop).await,
                Action::Run(run) => run.run(folder, installation, &stop).await,
            }
        };
        tokio::select! {
            outcome = command => outcome,
            () = stop.cancelled(), if !is_endless => anyhow::bail!("interrupted"),
        }
    }

    /// The data folder: the one that `--data` names, or else the user's own, or the service's if
    /// only that exists.
    fn folder(&self) -> Result<DataFolder> {
        let own = install::own_data();
        let service = idlegrid_system::startup::service_data();
        let is_for_service = match &self.action {
            Action::Join(join) => join.is_for_service(),
            Action::Run(_) => false,
            _ => service.exists() && !own.as_ref().is_some_and(|own| own.join(LOCK).exists()),
        };
        let path = self.data.clone().or(if is_for_service { Some(service) } else { own });
        DataFolder::at(path.ok_or_else(|| {
            UsageError("this user has no data folder; name one with --data".into())
        })?)
    }
}
