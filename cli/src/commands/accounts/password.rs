//! Reads passwords from the terminal or from standard input. No flag takes one, since other users of this
//! PC can see a command line.

use std::io::{self, BufRead, IsTerminal, Read};

use anyhow::{Context, Result, ensure};
use idlegrid_console::UsageError;
use tokio::task::spawn_blocking;

const MAX_LINE_BYTES: u64 = 4096;

/// Prompts without echo on a terminal, and otherwise reads a line of standard input.
pub async fn ask(prompt: &'static str) -> Result<String> {
    if !io::stdin().is_terminal() {
        return read_line().await;
    }
    spawn_blocking(move || rpassword::prompt_password(format!("{prompt}: ")))
        .await?
        .context("cannot read the password")
}

/// Asks for a new password, twice if on a terminal.
pub async fn choose() -> Result<String> {
    let password = ask("New password").await?;
    ensure!(
        !io::stdin().is_terminal() || ask("Once more").await? == password,
        "the two passwords differ"
    );
    Ok(password)
}

/// One line of standard input, without its line ending or a byte-order mark.
pub async fn read_line() -> Result<String> {
    let read = || {
        let mut line = String::new();
        io::stdin().lock().take(MAX_LINE_BYTES).read_line(&mut line).map(|_| line)
    };
    let line = spawn_blocking(read).await?.context("cannot read standard input")?;
    ensure!(
        !line.is_empty(),
        UsageError("standard input has ended; give each password on a line of it".into())
    );
    Ok(line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}
