//! `idlegrid backup`, `restore` and `fsck`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use idlegrid_common::ByteSize;
use idlegrid_common::protocol::plain_text;
use idlegrid_console::{Failed, Outcome};
use idlegrid_server::backup::{Depth, Report, RestoreOptions};
use idlegrid_server::{backup, keep_files_private};
use serde_json::{Value, json};

use super::storage_flags::StorageFlags;

/// The most faults that are printed as text. `--json` gives all of them.
const FAULTS_SHOWN: usize = 50;

#[derive(Args)]
pub struct Backup {
    /// A new folder, or that of an earlier backup, which is brought up to date
    #[arg(value_name = "FOLDER")]
    target: PathBuf,
    #[command(flatten)]
    storage: StorageFlags,
}

#[derive(Args)]
pub struct Restore {
    /// The folder that `idlegrid backup` wrote
    #[arg(value_name = "FOLDER")]
    backup: PathBuf,
    #[command(flatten)]
    storage: StorageFlags,
    /// Use a blob store that is another grid's, or another copy's. Its server stops, and cannot start again
    #[arg(long)]
    take_over: bool,
    /// Revoke every token, join link and invitation, since some may have been revoked after the backup was made
    #[arg(long)]
    revoke_secrets: bool,
}

#[derive(Args)]
pub struct Fsck {
    #[command(flatten)]
    storage: StorageFlags,
    /// Only see that each blob is there, without reading it through
    #[arg(long)]
    quick: bool,
    /// Have the server delete the blobs that nothing uses, if all else is sound
    #[arg(long)]
    clean: bool,
}

impl Backup {
    pub async fn run(self) -> Result<Outcome> {
        keep_files_private();
        let report = backup::back_up(&self.storage.into(), &self.target).await?;
        let text = format!("Backed up {} to {}.", contents(&report), self.target.display());
        outcome(&report, text, json!(report), "the backup has all the rest")
    }
}

impl Restore {
    pub async fn run(self) -> Result<Outcome> {
        keep_files_private();
        let how =
            RestoreOptions { takes_over: self.take_over, revokes_secrets: self.revoke_secrets };
        let report = backup::restore(&self.backup, &self.storage.into(), how).await?;
        let secrets = match self.revoke_secrets {
            true => "Every token, join link and invitation is revoked; hosts stay joined.".into(),
            false => format!(
                "The admin's token and join link work as they did at the backup, and so do {} other tokens, links and \
                 invitations, even any that were revoked since. To revoke them all, restore with --revoke-secrets.",
                report.secrets
            ),
        };
        let text = format!(
            "Restored {}. Start `idlegrid serve` with the same settings.\n{secrets}",
            contents(&report)
        );
        outcome(&report, text, json!(report), "all the rest is restored")
    }
}

impl Fsck {
    pub async fn run(self) -> Result<Outcome> {
        let depth = if self.quick { Depth::Presence } else { Depth::Contents };
        let (report, unused) = backup::fsck(&self.storage.into(), depth, self.clean).await?;
        let is_sound = report.faults.is_empty();
        let mut text = format!(
            "Checked {}{}.",
            contents(&report),
            if is_sound { ": all is sound" } else { "" }
        );
        if unused.blobs > 0 && is_sound {
            let advice =
                if self.clean { "The server will delete them" } else { "--clean has them deleted" };
            text += &format!(
                "\n{} more blobs, of {}, are unused. {advice}.",
                unused.blobs,
                ByteSize(unused.bytes)
            );
        }
        let mut json = json!(report);
        json["unused"] = json!(unused);
        outcome(&report, text, json, "nothing was changed")
    }
}

fn contents(Report { jobs, hosts, blobs, .. }: &Report) -> String {
    let [jobs, hosts, blobs] =
        [(jobs, "job"), (hosts, "host"), (blobs, "blob")].map(|(&n, noun)| count(n, noun));
    format!("{jobs}, {hosts} and {blobs}")
}

fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Adds the report's faults to `text`. If there are any the command fails, and its error ends with `state`,
/// which says what was done nonetheless.
fn outcome(report: &Report, mut text: String, json: Value, state: &str) -> Result<Outcome> {
    text.extend(
        report
            .faults
            .iter()
            .take(FAULTS_SHOWN)
            .map(|fault| format!("\n{}", plain_text(fault, 500))),
    );
    match report.faults.len() as u64 {
        0 => Ok(Outcome { text, json }),
        faults => {
            let cause = format!("found {}; {state}", count(faults, "fault"));
            Err(Failed { cause, outcome: Outcome { text, json } }.into())
        }
    }
}
