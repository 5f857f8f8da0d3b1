//! The commands that show or control an agent: `status`, `pause`, `resume`, `stop`, `open`,
//! `update` and `limits`.

use anyhow::{Context, Result};
use idlegrid_console::{Outcome, note};
use serde_json::{Value, json};

use crate::availability::Pause;
use crate::control::{ControlClient, Status};
use crate::folder::{DataFolder, LIMITS};
use crate::identity::Identity;
use crate::limits_file::LimitsFile;
use idlegrid_limits::Change;
use idlegrid_limits::Span;

pub fn outcome_of(status: Status) -> Outcome {
    Outcome { text: status.to_string(), json: json!(status) }
}

pub async fn status(folder: &DataFolder) -> Result<Outcome> {
    Ok(outcome_of(
        ControlClient::find(folder)
            .await?
            .map_or_else(|| Status::of_stopped(folder), |client| client.status),
    ))
}

pub async fn pause(folder: &DataFolder, length: Option<Span>) -> Result<Outcome> {
    match ControlClient::find(folder).await? {
        Some(client) => client.pause(length).await.map(outcome_of),
        None => pause_stopped(folder, Some(Pause::new(length.map(|length| length.0)))),
    }
}

pub async fn resume(folder: &DataFolder) -> Result<Outcome> {
    match ControlClient::find(folder).await? {
        Some(client) => client.resume().await.map(outcome_of),
        None => pause_stopped(folder, None),
    }
}

fn pause_stopped(folder: &DataFolder, pause: Option<Pause>) -> Result<Outcome> {
    Identity::load(folder)?;
    Pause::save(pause, folder)?;
    Ok(outcome_of(Status::of_stopped(folder)))
}

pub async fn stop(folder: &DataFolder) -> Result<Outcome> {
    let was_running = ControlClient::stop(folder).await?;
    let text = if was_running { "Stopped" } else { "It was not running" };
    Ok(Outcome { text: text.into(), json: json!({"was_running": was_running}) })
}

pub async fn open(folder: &DataFolder, only_print: bool) -> Result<Outcome> {
    if !folder.is_locked()? {
        Identity::load(folder)?;
    }
    let client = running(folder).await?;
    if !only_print {
        note(match client.open_page(folder) {
            Ok(()) => "If the page does not appear, open this address, and keep it to yourself:",
            Err(_) => "No browser could be started. Open this address, and keep it to yourself:",
        });
    }
    Ok(Outcome { json: json!({"url": client.page}), text: client.page })
}

pub async fn update(folder: &DataFolder) -> Result<Outcome> {
    running(folder).await?.accept_update().await.map(outcome_of)
}

async fn running(folder: &DataFolder) -> Result<ControlClient> {
    ControlClient::find(folder).await?.context("the agent is not running; use `start`")
}

pub async fn limits(folder: &DataFolder, changes: &[Change]) -> Result<Outcome> {
    let file = match changes {
        [] => LimitsFile::read(folder)?,
        _ => folder.create().and_then(|()| LimitsFile::change(folder, changes))?,
    };
    file.limits(folder)?;
    if !changes.is_empty() {
        // A request for its status makes a running agent reload the file at once.
        ControlClient::find(folder).await.ok();
    }
    let values = file.shown()?.values();
    let is_shown =
        |key: &String| changes.is_empty() || changes.iter().any(|(changed, _)| changed == key);
    let lines = values
        .iter()
        .filter(|(key, _)| is_shown(key))
        .map(|(key, value)| format!("\n{key} = {value}"));
    let site = file.site_note().map(|note| format!("\n# {note}")).unwrap_or_default();
    Ok(Outcome {
        text: format!("# {}{site}{}", folder.join(LIMITS).display(), lines.collect::<String>()),
        json: Value::from_iter(values.iter().map(|(key, value)| (key.clone(), json!(value)))),
    })
}
