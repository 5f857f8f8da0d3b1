//! What the agent's folder holds of updates.

use std::env::consts::EXE_SUFFIX;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use idlegrid_common::protocol::{Release, UpdateReport};
use serde::{Deserialize, Serialize};

use crate::DataFolder;
use crate::folder::{UPDATE_STATE, UPDATES};

/// Every later release must read and write this in the same way, since an old one supervises it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UpdateState {
    /// The latest release that has passed its trial.
    pub installed: Option<Release>,
    pub trial: Option<Trial>,
    /// How the last trial ended.
    pub outcome: Option<UpdateReport>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    pub release: Release,
    /// How long the release may take to pass.
    pub patience: Duration,
    /// Set by the new program. If it then exits with 0, it was asked to stop.
    pub has_started: bool,
}

impl UpdateState {
    /// A file that cannot be read counts as none, so that the installed program runs.
    pub fn load(folder: &DataFolder) -> Self {
        folder.read(UPDATE_STATE).ok().flatten().unwrap_or_default()
    }

    pub fn save(&self, folder: &DataFolder) -> Result<()> {
        folder.write(UPDATE_STATE, &serde_json::to_vec_pretty(self)?)
    }

    /// Deletes the programs of all releases but the installed one and the one on trial.
    pub fn remove_other_programs(&self, folder: &DataFolder) {
        let wanted = self.installed.iter().chain(self.trial.as_ref().map(|trial| &trial.release));
        let wanted: Vec<_> = wanted.map(|release| release_folder(folder, release)).collect();
        let present = folder.join(UPDATES).read_dir().into_iter().flatten().flatten();
        for path in present.map(|entry| entry.path()).filter(|path| !wanted.contains(path)) {
            std::fs::remove_dir_all(path).ok();
        }
    }
}

pub fn release_folder(folder: &DataFolder, release: &Release) -> PathBuf {
    folder.join(UPDATES).join(format!("{:.16}", release.digest.to_string()))
}

pub fn program_path(folder: &DataFolder, release: &Release) -> PathBuf {
    release_folder(folder, release).join(format!("idlegrid-agent{EXE_SUFFIX}"))
}
