//! `idlegrid settings`.

use anyhow::Result;
use clap::Args;
use idlegrid_api::spec::Hosts;
use idlegrid_api::{GridSettings, SettingsChange, Storage};
use idlegrid_common::ByteSize;
use idlegrid_console::Outcome;
use reqwest::Method;
use serde_json::json;

use crate::client::Remote;
use crate::terminal::progress::{printable_lines, warn};

#[derive(Args)]
pub struct Settings {
    /// Delete each job this many days after it ends, starting with those that are older already
    #[arg(long, value_name = "DAYS", value_parser = days)]
    keep_days: Option<f64>,
    /// Keep jobs until somebody deletes them
    #[arg(long, conflicts_with = "keep_days")]
    keep_forever: bool,
    /// Delete each job's attempts and timeline this many days after it ends, and keep its result
    #[arg(long, value_name = "DAYS", value_parser = days)]
    history_days: Option<f64>,
    /// Keep those for as long as their jobs
    #[arg(long, conflicts_with = "history_days")]
    keep_history: bool,
    /// Say what the grid computes, for anybody who opens its pages
    #[arg(long, value_name = "TEXT")]
    about: Option<String>,
    /// Which PCs are given a new job that does not say: trusted, or any, which includes volunteers'
    #[arg(long, value_name = "WHICH")]
    hosts: Option<Hosts>,
    #[command(flatten)]
    remote: Remote,
}

fn days(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|&days: &f64| days.is_finite() && days > 0.0)
        .ok_or("expected a number above 0")
}

impl Settings {
    pub async fn run(self) -> Result<Outcome> {
        let client = self.remote.required()?;
        let change = SettingsChange {
            about: self.about,
            keep_days: self.keep_days.map(Some).or(self.keep_forever.then_some(None)),
            history_days: self.history_days.map(Some).or(self.keep_history.then_some(None)),
            hosts: self.hosts,
        };
        let settings: GridSettings = match change == SettingsChange::default() {
            true => client.get("settings").await?,
            false => client.send(Method::PATCH, "settings", &change).await?,
        };
        let storage: Storage = client.get("storage").await?;
        warn(storage.warning.as_slice());
        let kept = settings
            .keep_days
            .map_or("until they are deleted".into(), |days| format!("for {days} days"));
        let history = settings
            .history_days
            .map(|days| format!(", and their histories for {days} days"))
            .unwrap_or_default();
        let [files, results, free] = [storage.files, storage.results, storage.free].map(ByteSize);
        let text = format!(
            "By default a job runs on {}.\nJobs are kept {kept}{history}.\n{} jobs hold {files} of files and {results} of results; {free} are free.\n{}",
            settings.hosts.in_words(),
            storage.jobs,
            printable_lines(&settings.about)
        );
        Ok(Outcome {
            text: text.trim_end().into(),
            json: json!({"settings": settings, "storage": storage}),
        })
    }
}
