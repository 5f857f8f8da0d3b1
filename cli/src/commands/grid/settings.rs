//! `idlegrid settings`.

use anyhow::Result;
use clap::Args;
use idlegrid_api::spec::Hosts;
use idlegrid_api::{GridSettings, SettingsChange, Storage};
use idlegrid_client::rest::Method;
use idlegrid_common::{ByteSize, words};
use idlegrid_console::Outcome;
use idlegrid_runner::flags::RemoteFlags;
use idlegrid_runner::terminal::{print_warnings, printable, printable_lines};
use serde_json::json;

const ALERTS: &str = "Alerts";
const RETENTION: &str = "How long jobs are kept";

#[derive(Args)]
pub struct Settings {
    /// Say what the grid computes, for anybody who opens its pages
    #[arg(long, value_name = "TEXT")]
    about: Option<String>,
    /// Which PCs are given a new job that does not say: trusted, or any, which includes volunteers'
    #[arg(long, value_name = "WHICH")]
    hosts: Option<Hosts>,
    /// Replace the list of what jobs may notify: the starts of webhooks' URLs, email addresses and @DOMAINs.
    /// With no value, nothing
    #[arg(long, value_name = "ADDRESS", num_args = 0..)]
    allow_notify: Option<Vec<String>>,
    /// Replace the webhooks and email addresses that are told of missing PCs, full disks and halted releases.
    /// With no value, nobody
    #[arg(long, value_name = "ADDRESS", num_args = 0.., help_heading = ALERTS)]
    alert: Option<Vec<String>>,
    /// A trusted PC counts as missing after this many hours of silence [default: 24]
    #[arg(long, value_name = "HOURS", value_parser = parse_positive, help_heading = ALERTS)]
    missing_hours: Option<f64>,
    /// Delete each job this many days after it ends, starting with those that are older already
    #[arg(long, value_name = "DAYS", value_parser = parse_positive, help_heading = RETENTION)]
    keep_days: Option<f64>,
    /// Keep jobs until somebody deletes them
    #[arg(long, conflicts_with = "keep_days", help_heading = RETENTION)]
    keep_forever: bool,
    /// Delete each job's attempts and timeline this many days after it ends, and keep its result
    #[arg(long, value_name = "DAYS", value_parser = parse_positive, help_heading = RETENTION)]
    history_days: Option<f64>,
    /// Keep attempts and timelines for as long as their jobs
    #[arg(long, conflicts_with = "history_days", help_heading = RETENTION)]
    keep_history: bool,
    #[command(flatten)]
    remote: RemoteFlags,
}

fn parse_positive(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|&number: &f64| number.is_finite() && number > 0.0)
        .ok_or("expected a number above 0")
}

impl Settings {
    pub async fn run(self) -> Result<Outcome> {
        let client = self.remote.require_client()?;
        let change = SettingsChange {
            about: self.about,
            keep_days: self.keep_days.map(Some).or(self.keep_forever.then_some(None)),
            history_days: self.history_days.map(Some).or(self.keep_history.then_some(None)),
            hosts: self.hosts,
            allow_notify: self.allow_notify,
            alert: self.alert,
            missing_hours: self.missing_hours.map(Some),
            ..SettingsChange::default()
        };
        let settings: GridSettings = match change == SettingsChange::default() {
            true => client.get("settings").await?,
            false => client.send(Method::PATCH, "settings", &change).await?,
        };
        let storage: Storage = client.get("storage").await?;
        print_warnings(storage.warning.as_slice());
        let kept = settings
            .keep_days
            .map_or("until they are deleted".into(), |days| format!("for {}", words::days(days)));
        let history = settings
            .history_days
            .map(|days| format!(", and their histories for {}", words::days(days)))
            .unwrap_or_default();
        let [files, results, free] = [storage.files, storage.results, storage.free].map(ByteSize);
        let alerted = if settings.alert.is_empty() {
            "the log alone".into()
        } else {
            printable(&settings.alert.join(" "))
        };
        let text = format!(
            "By default a job runs on {}.\n{}\nAlerts go to {alerted}.\nJobs are kept {kept}{history}.\nIt has {}, with {files} of files and {results} of results; {free} are free.\n{}",
            settings.hosts.in_words(),
            super::notifications::describe_allowed(&settings.allow_notify),
            words::count(storage.jobs, "job"),
            printable_lines(&settings.about)
        );
        Ok(Outcome {
            text: text.trim_end().into(),
            json: json!({"settings": settings, "storage": storage}),
        })
    }
}
