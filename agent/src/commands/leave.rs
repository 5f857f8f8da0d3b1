//! `leave` and `uninstall`.

use std::fs;

use anyhow::Result;
use idlegrid_client::http::CallError;
use idlegrid_console::{Outcome, note};
use reqwest::StatusCode;
use serde_json::json;
use tokio::sync::watch;

use super::install::{Installation, once_unused, own_data};
use crate::control::ControlClient;
use crate::folder::{DataFolder, GRID_FILES, IDENTITY, UPDATES};
use crate::identity::Identity;
use crate::limits_file::LimitsFile;

pub async fn leave(folder: &DataFolder, installation: &Installation) -> Result<Outcome> {
    if !folder.join(IDENTITY).exists() {
        Identity::load(folder)?;
    }
    let server = leave_grid(folder, installation).await?;
    let text = format!(
        "Left {}. The limits and the log are kept; `uninstall` removes them too",
        server.as_deref().unwrap_or("the grid")
    );
    Ok(Outcome { text, json: json!({"left": server}) })
}

pub async fn uninstall(folder: &DataFolder, installation: &Installation) -> Result<Outcome> {
    // The agent's files have common names, so delete nothing from a folder that no agent has used.
    let belongs_to_agent = folder.is_locked().map(|_| folder.belongs_to_agent())?
        || own_data().is_some_and(|own| own == folder.path());
    if !belongs_to_agent {
        installation.remove()?;
        let text = format!("No agent has used {}", folder.path().display());
        return Ok(Outcome { text, json: json!({"left": null}) });
    }
    let server = leave_grid(folder, installation).await?;
    wipe(folder)?;
    idlegrid_sandbox::remove_profile();
    let mut text = "The agent and all that it kept are gone.".to_owned();
    if folder.path().exists() {
        text += &format!(
            " {} stays, as it holds files that are not the agent's.",
            folder.path().display()
        );
    }
    if let Some(own) = std::env::current_exe().ok().filter(|own| own.exists()) {
        text += &format!(" The program that you ran, {}, is yours to delete.", own.display());
    }
    Ok(Outcome { text, json: json!({"left": server}) })
}

/// Stops the agent, removes it from autostart, tells the server, and deletes the grid's files.
/// Returns the server's address.
async fn leave_grid(folder: &DataFolder, installation: &Installation) -> Result<Option<String>> {
    ControlClient::stop(folder).await?;
    installation.remove()?;
    let identity = Identity::load(folder).ok();
    if let Some(Identity { host, .. }) = identity.as_ref().filter(|it| it.is_copied(folder)) {
        note(format_args!(
            "warning: the server was not told, since this folder was copied or moved, and another PC may be host {host} \
             too. If none is, `idlegrid hosts remove {host}` removes it"
        ));
    } else if let Some(identity) = &identity {
        let limits =
            LimitsFile::read(folder).and_then(|file| file.limits(folder)).unwrap_or_default();
        match identity.connection(watch::channel(limits).1).leave().await {
            Ok(())
            | Err(CallError::Refused(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _)) => {}
            Err(error) => note(format_args!("warning: the server was not told: {error}")),
        }
    }
    once_unused(|| folder.remove(UPDATES))?;
    GRID_FILES.into_iter().try_for_each(|name| folder.remove(name))?;
    Ok(identity.map(|identity| identity.server.url))
}

/// Removes the agent's files, and the folder unless it holds others.
pub fn wipe(folder: &DataFolder) -> Result<()> {
    folder.entries().filter(|&(_, is_own)| is_own).try_for_each(|(name, _)| folder.remove(name))?;
    let folders = if own_data().is_some_and(|own| own == folder.path()) { 2 } else { 1 };
    folder.path().ancestors().take(folders).try_for_each(fs::remove_dir).ok();
    Ok(())
}
