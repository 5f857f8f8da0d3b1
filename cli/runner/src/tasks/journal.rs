//! What is remembered of a command between its runs, in the user's cache folder.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use idlegrid_common::{Digest, JobId};
use serde::{Deserialize, Serialize};

use crate::private_grid::{is_stale, user_folder};

/// The file with this key and extension. Stale files are deleted first.
fn file(key: Digest, extension: &str) -> Result<PathBuf> {
    let folder = user_folder("commands")
        .context("cannot make a folder for what is remembered of commands")?;
    for entry in fs::read_dir(&folder)?.flatten() {
        if entry.metadata().is_ok_and(|metadata| is_stale(&metadata)) {
            fs::remove_file(entry.path()).ok();
        }
    }
    Ok(folder.join(format!("{:.32}.{extension}", key.to_string())))
}

/// The last run of a command that has not succeeded.
#[derive(Serialize, Deserialize)]
pub struct UnfinishedRun {
    pub job: JobId,
    /// The job's `uid`, since another job may come to have its number.
    pub uid: String,
    /// The folder that was made for its results, if the user named none and it has any.
    pub default_output: Option<PathBuf>,
}

/// Where the [`UnfinishedRun`] of one command on one grid is kept.
pub struct Journal(PathBuf);

impl Journal {
    pub fn open(key: Digest) -> Result<Self> {
        file(key, "run").map(Self)
    }

    pub fn read(&self) -> Option<UnfinishedRun> {
        serde_json::from_slice(&fs::read(&self.0).ok()?).ok()
    }

    pub fn write(&self, run: &UnfinishedRun) -> Result<()> {
        fs::write(&self.0, serde_json::to_vec(run)?)
            .with_context(|| format!("cannot write {}", self.0.display()))
    }

    pub fn clear(&self) {
        fs::remove_file(&self.0).ok();
    }
}

/// A file's size and time, which change if the user changes it.
type Version = (u64, Option<SystemTime>);

/// The results that a command has written among its own inputs, as with `-o .`. When the command is repeated,
/// its arguments name those files, and they must not be taken for inputs.
#[derive(Default)]
pub struct WrittenFiles {
    versions: HashMap<PathBuf, Version>,
    /// The file that has a line of JSON for each.
    log: Option<File>,
}

fn version(metadata: &Metadata) -> Version {
    (metadata.len(), metadata.modified().ok())
}

impl WrittenFiles {
    /// Those of the command that has this key.
    pub fn open(key: Digest) -> Result<Self> {
        let path = file(key, "written")?;
        let lines = fs::read_to_string(&path).unwrap_or_default();
        Ok(Self {
            versions: lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect(),
            log: Some(File::options().append(true).create(true).open(path)?),
        })
    }

    /// Whether the file is as an earlier run wrote it.
    pub fn has(&self, path: &Path, metadata: &Metadata) -> bool {
        self.versions.get(path) == Some(&version(metadata))
    }

    /// Records a file that has just been written.
    pub fn add(&mut self, path: &Path) -> Result<()> {
        // A path that is not UTF-8 is no argument's.
        if let (Some(log), Some(text)) = (&mut self.log, path.to_str()) {
            let line = serde_json::to_string(&(text, version(&fs::metadata(path)?)))?;
            log.write_all((line + "\n").as_bytes())?;
        }
        Ok(())
    }
}
