//! The volunteer's program: the agent alone.

use std::process::ExitCode;

use clap::Parser;
use idlegrid_agent::commands::{self, AgentCommand};

/// Lends this PC to an idlegrid.
#[derive(Parser)]
#[command(name = "idlegrid-agent", version)]
struct Arguments {
    #[command(flatten)]
    command: AgentCommand,
    /// End the output with one JSON object
    #[arg(long, global = true)]
    json: bool,
}

fn main() -> ExitCode {
    idlegrid_agent::serve_if_child_process();
    let Arguments { command, json } = Arguments::parse();
    idlegrid_console::log_to_stderr(command.log_level());
    idlegrid_console::run(json, commands::THREADS, |stop| command.run(&[], stop))
}
