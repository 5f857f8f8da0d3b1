//! `idlegrid files`.

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use idlegrid_api::Upload;
use idlegrid_common::ByteSize;
use idlegrid_console::Outcome;
use idlegrid_runner::flags::RemoteFlags;
use idlegrid_runner::terminal::listing;
use serde_json::json;

/// How many digits of a hash are shown.
const SHOWN_DIGITS: usize = 12;

#[derive(Args)]
pub struct Files {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    remote: RemoteFlags,
}

#[derive(Subcommand)]
enum Action {
    /// Delete a file, and so free the storage that it takes
    Delete {
        /// Its hash, or the start of it
        #[arg(required_unless_present = "all")]
        hash: Option<String>,
        /// Delete all of them
        #[arg(long, conflicts_with = "hash")]
        all: bool,
    },
}

impl Files {
    pub async fn run(self) -> Result<Outcome> {
        let client = self.remote.require_client()?;
        let mut files: Vec<Upload> = client.get_all("files").await?;
        let Some(Action::Delete { hash, .. }) = self.action else {
            let heading = ["hash", "size", "state"];
            let text = listing(heading, files.iter().map(row), "No files that no job uses");
            return Ok(Outcome { text, json: json!({"files": files}) });
        };
        if let Some(hash) = hash {
            files.retain(|file| file.digest.to_string().starts_with(&hash));
            if files.len() != 1 {
                bail!("{} of your unused files have a hash that starts with {hash:?}", files.len());
            }
        }
        for file in &files {
            client.delete(&format!("files/{}", file.digest)).await?;
        }
        let freed = ByteSize(files.iter().map(|file| file.bytes).sum());
        Ok(Outcome { text: format!("Freed {freed}"), json: json!({"deleted": files}) })
    }
}

fn row(file: &Upload) -> [String; 3] {
    [
        format!("{:.SHOWN_DIGITS$}", file.digest.to_string()),
        ByteSize(file.bytes).to_string(),
        if file.stored { "whole" } else { "begun" }.into(),
    ]
}
