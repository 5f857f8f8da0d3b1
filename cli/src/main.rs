//! The `idlegrid` program: server, agent and client.

mod bench;
mod client;
mod commands;
mod job;
mod private;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use idlegrid_agent::commands::{AgentCommand, THREADS};
use idlegrid_console::{Outcome, WrongCall};
use tracing::Level;

use self::commands::{
    accounts, backup, check, demo, files, hosts, jobs, login, new, open, plan, power, render,
    secrets, serve, serve_config, settings, sim,
};

/// Turns idle PCs into one fast computer for loops. Try `idlegrid demo`.
#[derive(Parser)]
#[command(name = "idlegrid", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// End the output with one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Render a built-in scene on a private grid
    Demo(demo::Demo),
    /// Render a glTF or OBJ scene and wait for the picture, or the frames
    Render(Box<render::Render>),
    /// Write a working job to start from
    New(new::New),
    /// Find a job's mistakes: compile its kernel here, and run a few iterations
    Check(check::Check),
    /// Run a job file and wait for its result
    Run(render::Run),
    /// List, watch, pause, cancel, download and delete a grid's jobs
    Jobs(jobs::Jobs),
    /// List, disable, remove and pardon the PCs that have joined a grid
    Hosts(hosts::Hosts),
    /// List and delete the files that you have sent to a grid, and that no job uses
    Files(files::Files),
    /// Open a grid's pages in the browser, signed in
    Open(open::Open),
    /// Sign in to a grid, which the other commands then use
    Login(login::SignIn),
    /// Forget the saved login, and revoke its token
    Logout,
    /// Make an account on a grid, and sign in to it
    Signup(login::SignUp),
    /// Show credit and quotas, and change passwords and roles
    Accounts(accounts::Accounts),
    /// API tokens, for scripts
    Tokens(secrets::Secrets<secrets::Token>),
    /// Join links, for PCs
    Links(secrets::Secrets<secrets::Link>),
    /// Invitations, for people
    Invitations(secrets::Secrets<secrets::Invitation>),
    /// Show a grid's storage, and set how long it keeps jobs and which PCs get them
    Settings(settings::Settings),
    /// Show what a grid draws, and set caps on that and the price of energy
    Power(power::Power),
    /// Run a grid's server
    Serve(serve::Serve),
    /// Copy a grid's database, files and secrets to a folder, while its server runs or not
    Backup(backup::Backup),
    /// Make a grid of a backup, on SQLite or Postgres, with its files in a folder or in S3
    Restore(backup::Restore),
    /// Check that what a grid stores is whole, while its server runs or not
    Fsck(backup::Fsck),
    /// Lend this PC to a grid
    Agent(AgentCommand),
    /// Show what a scheduling policy would do
    #[command(subcommand)]
    Plan(plan::Plan),
    /// Simulate a job on a fleet, with the real scheduler
    Sim(sim::Sim),
    /// Test this PC's devices, or measure what the grid itself costs
    #[command(subcommand)]
    Bench(bench::Bench),
    /// Print a script that completes commands in a shell
    Completions {
        /// Which
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    idlegrid_agent::child::serve_if_asked();
    let words = match serve_config::complete(Arguments::command(), std::env::args_os().collect()) {
        Ok(words) => words,
        Err(error) => {
            let json = std::env::args_os().any(|word| word == "--json");
            return idlegrid_console::run(json, 1, async |_| {
                Err(WrongCall(format!("{error:#}")).into())
            });
        }
    };
    let Arguments { command, json } = Arguments::parse_from(words);
    match &command {
        Command::Serve(serve) => serve.start_log(),
        Command::Agent(agent) => idlegrid_console::log_to_stderr(agent.log_level()),
        // A private grid's routine messages would bury the progress bar.
        _ => idlegrid_console::log_to_stderr(Level::ERROR),
    }
    let threads =
        if matches!(command, Command::Agent(_)) { THREADS } else { idlegrid_agent::cores() };
    idlegrid_console::run(json, threads, async |stop| match command {
        Command::Demo(demo) => demo.run(stop).await,
        Command::Render(render) => render.run(stop).await,
        Command::New(new) => new.run(),
        Command::Check(check) => unless_stopped(&stop, check.run()).await,
        Command::Run(run) => run.run(stop).await,
        Command::Jobs(jobs) => jobs.run(stop).await,
        Command::Hosts(hosts) => unless_stopped(&stop, hosts.run()).await,
        Command::Files(files) => unless_stopped(&stop, files.run()).await,
        Command::Login(login) => unless_stopped(&stop, login.run()).await,
        Command::Logout => unless_stopped(&stop, login::logout()).await,
        Command::Signup(signup) => unless_stopped(&stop, signup.run()).await,
        Command::Accounts(accounts) => unless_stopped(&stop, accounts.run()).await,
        Command::Tokens(tokens) => unless_stopped(&stop, tokens.run()).await,
        Command::Links(links) => unless_stopped(&stop, links.run()).await,
        Command::Invitations(invitations) => unless_stopped(&stop, invitations.run()).await,
        Command::Serve(serve) => serve.run(stop).await,
        Command::Backup(backup) => unless_stopped(&stop, backup.run()).await,
        Command::Restore(restore) => unless_stopped(&stop, restore.run()).await,
        Command::Fsck(fsck) => unless_stopped(&stop, fsck.run()).await,
        Command::Agent(agent) => agent.run(&["agent"], stop).await,
        Command::Plan(plan) => plan.run(json),
        Command::Sim(sim) => unless_stopped(&stop, sim.run()).await,
        Command::Bench(bench) => bench.run(stop).await,
        Command::Open(open) => unless_stopped(&stop, open.run()).await,
        Command::Settings(settings) => unless_stopped(&stop, settings.run()).await,
        Command::Power(power) => unless_stopped(&stop, power.run()).await,
        Command::Completions { shell } => completions(shell),
    })
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "idlegrid", &mut script);
    let text = String::from_utf8(script)?;
    Ok(Outcome { json: serde_json::json!({"script": text}), text })
}

/// Does `work`, unless Ctrl-C or SIGTERM comes first.
async fn unless_stopped<T>(
    stop: &tokio_util::sync::CancellationToken,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    stop.run_until_cancelled(work).await.unwrap_or_else(|| anyhow::bail!("interrupted"))
}
