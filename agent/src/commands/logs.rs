//! `logs`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use idlegrid_console::{Outcome, say};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::diagnosis::log_lines;
use crate::folder::{DataFolder, LOG, OLD_LOG};

const POLL: Duration = Duration::from_millis(300);

#[derive(Args)]
pub struct Logs {
    /// How many lines
    #[arg(short = 'n', long, value_name = "N", default_value_t = 40)]
    lines: usize,
    /// Go on showing new ones, until Ctrl-C
    #[arg(short, long)]
    follow: bool,
}

impl Logs {
    pub async fn run(self, folder: &DataFolder, stop: &CancellationToken) -> Result<Outcome> {
        folder.is_locked()?;
        ensure!(folder.join(LOG).exists(), "no agent has run in {}", folder.path().display());
        let old = log_lines(folder, OLD_LOG);
        let new = log_lines(folder, LOG);
        let mut shown = new.len();
        let all = [old, new].concat();
        let lines = &all[all.len().saturating_sub(self.lines)..];
        if !self.follow {
            return Ok(Outcome { text: lines.join("\n"), json: json!({"lines": lines}) });
        }
        lines.iter().for_each(say);
        while stop.run_until_cancelled(tokio::time::sleep(POLL)).await.is_some() {
            let new = log_lines(folder, LOG);
            // If the log has become shorter, it has been rotated.
            let before = if new.len() < shown { log_lines(folder, OLD_LOG) } else { Vec::new() };
            before.iter().chain(&new).skip(shown.min(before.len().max(new.len()))).for_each(say);
            shown = new.len();
        }
        Ok(Outcome { text: String::new(), json: json!({}) })
    }
}
