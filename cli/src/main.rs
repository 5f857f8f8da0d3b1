//! The `idlegrid` program: server, agent and client.

mod commands;
#[cfg(test)]
mod help_tests;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use idlegrid_agent::commands::{AgentCommand, THREADS};
use idlegrid_bench::{Bench, Sim};
use idlegrid_console::{Outcome, UsageError};
use idlegrid_runner::bridge::Bridge;
use idlegrid_runner::unless_stopped;
use tracing::Level;

use self::commands::{accounts, grid, jobs, plan, server};

/// Turns idle PCs into one fast computer for loops. Try `idlegrid demo`.
#[derive(Parser)]
#[command(name = "idlegrid", version = idlegrid_common::build::release())]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// End the output with one JSON object
    #[arg(long, global = true, display_order = 900)]
    json: bool,
}

// `--help` lists the commands in this order, so the commonly used ones come first.
#[derive(Subcommand)]
enum Command {
    /// Render a built-in scene on a private grid
    Demo(jobs::Demo),
    /// Render a Blender file or a 3D model, and wait for the picture, the frames or a video
    Render(Box<jobs::Render>),
    /// Run a program once for each item, and get its output and its files back
    Map(Box<jobs::Map>),
    /// Run a job file and wait for its result
    Run(jobs::Run),
    /// Write a working job to start from
    New(jobs::New),
    /// Find a job's mistakes: compile its kernel here, and run a few iterations
    Check(jobs::Check),
    /// Run a grid's server
    Serve(server::Serve),
    /// Lend this PC to a grid
    Agent(AgentCommand),
    /// Sign in to a grid, which the other commands then use
    Login(accounts::Login),
    /// Open a grid's pages in the browser, signed in
    Open(grid::Open),
    /// List, watch, pause, cancel, download and delete a grid's jobs
    Jobs(jobs::Jobs),
    /// List the PCs that have joined a grid, see why one is not working, and manage them
    Hosts(grid::Hosts),

    /// List and delete the files that you have sent to a grid, and that no job uses
    Files(jobs::Files),
    /// Show whom your jobs may notify, and the key that signs their webhooks
    Notifications(grid::Notifications),
    /// Make an account on a grid, and sign in to it
    Signup(accounts::Signup),
    /// Forget the saved login, and revoke its token
    Logout,
    /// Show credit and quotas, and change passwords and roles
    Accounts(accounts::Accounts),
    /// List, create and revoke join links, for PCs
    Links(accounts::Secrets<accounts::Link>),
    /// List, create and revoke invitations, for people
    Invitations(accounts::Secrets<accounts::Invitation>),
    /// List, create and revoke API tokens, for scripts
    Tokens(accounts::Secrets<accounts::Token>),

    /// Show a grid's storage, and set how long it keeps jobs and which PCs get them
    Settings(grid::Settings),
    /// Show or set the limits and the consent of trusted PCs, for a site or for all
    Limits(grid::Limits),
    /// Sign and publish releases of the agent, which PCs then install by themselves
    Releases(grid::Releases),
    /// List the Blenders that a grid has, and give it copies to send to its PCs
    Blender(grid::Blender),
    /// Show the power that a grid draws, and set power caps and the price of energy
    Power(grid::Power),
    /// Copy a grid's database, files and secrets to a folder, while its server runs or not
    Backup(server::Backup),
    /// Restore a grid from a backup, on SQLite or Postgres, with its files in a folder or in S3
    Restore(server::Restore),
    /// Check that what a grid stores is whole, while its server runs or not
    Fsck(server::Fsck),

    /// Test this PC's devices, or measure what the grid itself costs
    #[command(subcommand)]
    Bench(Bench),
    /// Simulate a job on a fleet, with the real scheduler
    Sim(Sim),
    /// Show what a scheduling policy would do
    #[command(subcommand)]
    Plan(plan::Plan),
    /// Print a script that completes commands in a shell
    Completions {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
    /// Carry the calls of the Python package to a grid
    #[command(hide = true)]
    Bridge(Bridge),
}

fn main() -> ExitCode {
    idlegrid_agent::serve_if_child_process();
    if idlegrid_agent::commands::has_agents_name() {
        return idlegrid_agent::commands::main();
    }
    let given = std::env::args_os().collect();
    let args = match server::add_configured_flags(Arguments::command(), given) {
        Ok(args) => args,
        Err(error) => {
            let json = std::env::args_os().any(|arg| arg == "--json");
            return idlegrid_console::run(json, 1, async |_| {
                Err(UsageError(format!("{error:#}")).into())
            });
        }
    };
    let Arguments { command, json } = Arguments::parse_from(args);
    match &command {
        Command::Serve(serve) => serve.start_log(),
        Command::Agent(agent) => idlegrid_console::log_to_stderr(agent.log_level()),
        // A private grid's routine messages would bury the progress bar.
        _ => idlegrid_console::log_to_stderr(Level::ERROR),
    }
    let threads =
        if matches!(command, Command::Agent(_)) { THREADS } else { idlegrid_agent::cores() };
    // A command that has to clean up is given `stop`. Ctrl-C simply drops any other.
    idlegrid_console::run(json, threads, async |stop| match command {
        Command::Demo(demo) => demo.run(stop).await,
        Command::Render(render) => render.run(stop).await,
        Command::Map(map) => map.run(json, stop).await,
        Command::Run(run) => run.run(json, stop).await,
        Command::New(new) => new.run(),
        Command::Check(check) => unless_stopped(&stop, check.run(json)).await,
        Command::Serve(serve) => serve.run(stop).await,
        Command::Agent(agent) => agent.run(&["agent"], stop).await,
        Command::Login(login) => unless_stopped(&stop, login.run()).await,
        Command::Open(open) => unless_stopped(&stop, open.run()).await,
        Command::Jobs(jobs) => unless_stopped(&stop, jobs.run(json)).await,
        Command::Hosts(hosts) => unless_stopped(&stop, hosts.run()).await,
        Command::Files(files) => unless_stopped(&stop, files.run()).await,
        Command::Notifications(command) => unless_stopped(&stop, command.run()).await,
        Command::Bridge(bridge) => bridge.run(stop).await,
        Command::Signup(signup) => unless_stopped(&stop, signup.run()).await,
        Command::Logout => unless_stopped(&stop, accounts::logout()).await,
        Command::Accounts(accounts) => unless_stopped(&stop, accounts.run()).await,
        Command::Links(links) => unless_stopped(&stop, links.run()).await,
        Command::Invitations(invitations) => unless_stopped(&stop, invitations.run()).await,
        Command::Tokens(tokens) => unless_stopped(&stop, tokens.run()).await,
        Command::Settings(settings) => unless_stopped(&stop, settings.run()).await,
        Command::Limits(limits) => unless_stopped(&stop, limits.run()).await,
        Command::Releases(releases) => unless_stopped(&stop, releases.run()).await,
        Command::Blender(blender) => unless_stopped(&stop, blender.run()).await,
        Command::Power(power) => unless_stopped(&stop, power.run()).await,
        Command::Backup(backup) => unless_stopped(&stop, backup.run()).await,
        Command::Restore(restore) => unless_stopped(&stop, restore.run()).await,
        Command::Fsck(fsck) => unless_stopped(&stop, fsck.run()).await,
        Command::Bench(bench) => bench.run(stop).await,
        Command::Sim(sim) => unless_stopped(&stop, sim.run()).await,
        Command::Plan(plan) => plan.run(json),
        Command::Completions { shell } => completions(shell),
    })
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "idlegrid", &mut script);
    let text = String::from_utf8(script)?;
    Ok(Outcome { json: serde_json::json!({"script": text}), text })
}
