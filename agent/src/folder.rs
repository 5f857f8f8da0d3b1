//! The agent's data folder, and all that it keeps there.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, bail};
use idlegrid_console::UsageError;
use serde::de::DeserializeOwned;

pub(crate) const CONTROL: &str = "control.json";
pub(crate) const IDENTITY: &str = "identity.json";
pub(crate) const INPUTS: &str = "inputs";
pub(crate) const KERNELS: &str = "kernels";
pub(crate) const LIMITS: &str = "limits.toml";
pub(crate) const LOCK: &str = "agent.lock";
pub(crate) const LOG: &str = "agent.log";
pub(crate) const OLD_LOG: &str = "agent.old.log";
pub(crate) const PAGE_REDIRECT: &str = "open.html";
pub(crate) const PAUSE: &str = "pause.json";
pub(crate) const PROGRAM: &str = "program";
pub(crate) const SITE_LIMITS: &str = "site-limits.json";
pub(crate) const TASKS: &str = "running-tasks";
pub(crate) const UNDELIVERED: &str = "undelivered";
pub(crate) const UPDATES: &str = "updates";
pub(crate) const UPDATE_STATE: &str = "updates.json";
/// The files that belong to one grid, and are removed when the PC leaves it.
pub(crate) const GRID_FILES: [&str; 9] =
    [IDENTITY, INPUTS, KERNELS, PAUSE, SITE_LIMITS, TASKS, UNDELIVERED, UPDATE_STATE, UPDATES];
/// The agent's other files, which only `uninstall` removes.
const PC_FILES: [&str; 7] = [CONTROL, LIMITS, LOCK, LOG, OLD_LOG, PAGE_REDIRECT, PROGRAM];
/// The start of the name of a file that is being written.
const TEMPORARY_PREFIX: &str = ".idlegrid-draft";

/// The agent's data folder, as an absolute path. It need not exist yet.
#[derive(Clone, PartialEq)]
pub struct DataFolder(PathBuf);

/// Keeps other agents out of a folder.
#[derive(Clone)]
pub struct Lock(#[allow(dead_code, reason = "it acts by being closed")] Arc<File>);

impl DataFolder {
    /// The folder at a path.
    pub fn at(path: impl AsRef<Path>) -> Result<Self> {
        let path = std::path::absolute(path).context("the data folder needs a name")?;
        Ok(Self(path.components().collect()))
    }

    /// Its path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }

    /// Creates the folder if it is missing, readable by this user alone.
    pub(crate) fn create(&self) -> Result<()> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        let parent = self.0.parent().map_or(Ok(()), fs::create_dir_all);
        parent
            .and_then(|()| builder.recursive(true).create(&self.0))
            .with_context(|| self.unusable())
    }

    fn unusable(&self) -> String {
        format!("cannot use {} as the data folder", self.0.display())
    }

    /// Creates the folder if it is missing, and locks it against other agents.
    pub fn lock(&self) -> Result<Lock> {
        // The agent deletes these names, so refuse a folder in which they are somebody else's.
        let taken = [INPUTS, KERNELS, PROGRAM, TASKS, UNDELIVERED, UPDATES]
            .into_iter()
            .find(|name| self.join(name).exists());
        if let Some(name) = taken.filter(|_| !self.belongs_to_agent()) {
            bail!(UsageError(format!(
                "{} already has `{name}`; give the agent a folder of its own",
                self.0.display()
            )));
        }
        self.create()?;
        let lock = self.open_in_place(LOCK);
        let lock = lock.with_context(|| self.unusable())?;
        // Retry, because `is_locked` in another process holds the lock for an instant.
        for _ in 0..10 {
            if !matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
                return Ok(Lock(Arc::new(lock)));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        bail!("another agent is running in {}", self.0.display())
    }

    /// Whether an agent has used this folder.
    pub(crate) fn belongs_to_agent(&self) -> bool {
        self.join(LOCK).exists() || self.join(IDENTITY).exists()
    }

    /// The names in the folder, and whether each is one of the agent's.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (OsString, bool)> {
        let is_own = |name: &str| {
            name.starts_with(TEMPORARY_PREFIX)
                || GRID_FILES.contains(&name)
                || PC_FILES.contains(&name)
        };
        let names =
            fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.map(move |name| (name.clone(), name.to_str().is_some_and(is_own)))
    }

    /// Opens a file to be overwritten in place, which works on a full disk. Symbolic links are not
    /// followed, since an administrator may be running this in a service's folder.
    pub(crate) fn open_in_place(&self, name: &str) -> io::Result<File> {
        let mut options = File::options();
        #[cfg(unix)]
        {
            use std::os::unix::fs::OpenOptionsExt;
            options.mode(0o600).custom_flags(rustix::fs::OFlags::NOFOLLOW.bits().cast_signed());
        }
        options.create(true).truncate(false).write(true).open(self.join(name))
    }

    /// Whether an agent is running in this folder.
    pub(crate) fn is_locked(&self) -> Result<bool> {
        match File::open(self.join(LOCK)) {
            Ok(lock) => Ok(matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!(
                    "this user may not look into {}; a service's folder needs an administrator",
                    self.0.display()
                )
            }
            Err(error) => Err(error).with_context(|| self.unusable()),
        }
    }

    /// Reads a JSON file. `None` if it is missing or damaged.
    pub(crate) fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        match fs::read(self.join(name)) {
            Ok(json) => Ok(serde_json::from_slice(&json).ok()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => {
                Err(error).with_context(|| format!("cannot read {name} in {}", self.0.display()))
            }
        }
    }

    /// Replaces a file atomically, with one that only the folder's owner can read.
    pub(crate) fn write(&self, name: &str, contents: &[u8]) -> Result<()> {
        let write = || {
            let mut draft =
                tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(&self.0)?;
            // An administrator may be changing a service's file, which the service must still be
            // able to read.
            #[cfg(unix)]
            std::os::unix::fs::fchown(
                &draft,
                Some(std::os::unix::fs::MetadataExt::uid(&self.0.metadata()?)),
                None,
            )
            .ok();
            draft.as_file_mut().write_all(contents)?;
            draft.as_file().sync_all()?;
            io::Result::Ok(draft.persist(self.join(name))?)
        };
        write().map(drop).with_context(|| format!("cannot write {name} in {}", self.0.display()))
    }

    /// Removes a file or a subfolder, if it exists.
    pub(crate) fn remove(&self, name: impl AsRef<Path>) -> Result<()> {
        let path = self.join(name);
        match if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) } {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(error).with_context(|| format!("cannot remove {}", path.display()))
            }
            _ => Ok(()),
        }
    }
}
