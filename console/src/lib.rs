//! What every command of both programs does alike: signals, logs, output and the exit code.

pub mod log_file;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// A command's result, for people and for scripts.
#[derive(Debug)]
pub struct Outcome {
    /// Printed unless `--json` is given, or it is empty.
    pub text: String,
    /// Printed for `--json`.
    pub json: Value,
}

/// A mistake in the command line that its parser cannot see. It gives exit code 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// A command that has a result, but is to give exit code 1.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Failed {
    /// What is wrong.
    pub cause: String,
    /// What is printed all the same.
    pub outcome: Outcome,
}

/// Parses a flag whose value is a count from 1 to `most`.
pub fn count_parser(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

/// Prints a line of results. Unlike `println!`, it does not panic on a closed pipe.
pub fn say(line: impl Display) {
    writeln!(io::stdout(), "{line}").ok();
}

/// Prints a line of progress, a warning or an error.
pub fn note(line: impl Display) {
    writeln!(io::stderr(), "{line}").ok();
}

/// Logs idlegrid's own messages from `level` up, and other crates' errors.
pub fn log_to_stderr(level: Level) {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| crate::log_file::Tee)
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(log_filter(level)).init();
}

/// The filter that passes idlegrid's own messages from `level` up, and other crates' errors.
pub fn log_filter(level: Level) -> Targets {
    Targets::new().with_target("idlegrid", level).with_default(Level::ERROR)
}

/// Runs a command on a runtime with `threads` workers, prints its outcome, and returns the exit
/// code. Ctrl-C, SIGTERM or SIGHUP cancels the command's token.
pub fn run<F: Future<Output = Result<Outcome>>>(
    json: bool,
    threads: usize,
    command: impl FnOnce(CancellationToken) -> F,
) -> ExitCode {
    idlegrid_system::fit_address_space();
    let outcome = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()
        .map_err(anyhow::Error::from)
        .and_then(|runtime| {
            let outcome = runtime.block_on(async { command(stop_on_signal()?).await });
            // Blocking work that nobody waits for any more, such as a scene import, must not delay
            // the exit.
            runtime.shutdown_background();
            outcome
        });
    match outcome {
        Ok(outcome) if json => say(outcome.json),
        Ok(outcome) if outcome.text.is_empty() => {}
        Ok(outcome) => say(outcome.text),
        Err(error) => {
            if let (Some(Failed { outcome, .. }), false) = (error.downcast_ref(), json)
                && !outcome.text.is_empty()
            {
                say(&outcome.text);
            }
            note(format_args!("error: {error:#}"));
            match error.downcast_ref() {
                Some(Failed { outcome, .. }) if json => say(&outcome.json),
                _ if json => say(json!({"error": format!("{error:#}")})),
                _ => {}
            }
            return ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 });
        }
    }
    ExitCode::SUCCESS
}

fn stop_on_signal() -> io::Result<CancellationToken> {
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_close()?;

    let stop = CancellationToken::new();
    // A closing terminal may send this twice, which is no sign of impatience. Under `nohup` it stays ignored.
    #[cfg(unix)]
    if !idlegrid_system::ignores_hangup() {
        let mut hangup = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
        let token = stop.clone();
        tokio::spawn(async move { hangup.recv().await.inspect(|()| token.cancel()) });
    }
    let token = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if token.is_cancelled() {
                // A second signal means that the user will not wait.
                std::process::exit(1);
            }
            token.cancel();
        }
    });
    Ok(stop)
}
