//! The folder of a private grid. It outlives an interrupted command, so that the same command can go on.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use idlegrid_common::Digest;
use idlegrid_server::store::is_on_network;

/// For how long the work of an interrupted command is kept.
pub const KEPT_DAYS: u64 = 7;
/// The name of a folder whose work nobody will come back for.
const THROWAWAY: &str = "once";
/// The command that uses a folder holds a lock on this file in it.
const LOCK: &str = "in-use";

/// A folder that this process has to itself.
pub struct WorkFolder {
    pub path: PathBuf,
    lock: File,
}

impl WorkFolder {
    /// The folder of the work with this `key`, with whatever was left in it. With no key, an empty one.
    pub fn open(key: Option<Digest>) -> Result<Self> {
        let parent = parent().context("cannot make a folder for the private grid")?;
        sweep(&parent);
        let name = key.map_or(THROWAWAY.into(), |key| format!("{:.24}", key.to_string()));
        // The same command may be running several times at once.
        let mut paths = (0..).map(|copy| parent.join(format!("{name}-{copy}")));
        let found = paths.find_map(|path| Self::take(path).transpose());
        let unusable = || format!("cannot use {} for the private grid", parent.display());
        let folder = found.with_context(unusable)?.with_context(unusable)?;
        if key.is_none() {
            folder.empty()?;
        }
        folder.lock.set_modified(SystemTime::now())?;
        Ok(folder)
    }

    /// `None` if another process has it.
    fn take(path: PathBuf) -> io::Result<Option<Self>> {
        let open =
            || File::options().create(true).write(true).truncate(false).open(path.join(LOCK));
        let lock = match fs::create_dir_all(&path).and_then(|()| open()) {
            // Another process is deleting it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            lock => lock?,
        };
        match lock.try_lock() {
            Ok(()) => Ok(path.join(LOCK).exists().then_some(Self { path, lock })),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(error)) => Err(error),
        }
    }

    /// Deletes the work that is in it.
    pub fn empty(&self) -> io::Result<()> {
        let mut entries = fs::read_dir(&self.path)?.flatten();
        entries.try_for_each(|entry| match entry.file_name() == LOCK {
            true => Ok(()),
            false => fs::remove_dir_all(entry.path()),
        })
    }

    /// Leaves it for [`KEPT_DAYS`] from now.
    pub fn keep(self) {
        self.lock.set_modified(SystemTime::now()).ok();
    }

    /// What cannot be deleted now is swept up later.
    pub fn delete(self) {
        self.empty().and_then(|()| fs::remove_dir_all(&self.path)).ok();
    }
}

/// The folder that has them all: in the user's cache, unless that is a place where SQLite cannot work.
fn parent() -> io::Result<PathBuf> {
    let in_cache = dirs::cache_dir().map(|cache| cache.join("idlegrid").join("work"));
    let is_usable = |folder: &PathBuf| {
        make_private(folder).and_then(|()| is_on_network(folder)).is_ok_and(|is_remote| !is_remote)
    };
    if let Some(folder) = in_cache.filter(is_usable) {
        return Ok(folder);
    }
    #[cfg(unix)]
    let name = format!("idlegrid-work-{}", rustix::process::geteuid().as_raw());
    #[cfg(not(unix))]
    let name = "idlegrid-work";
    let folder = std::env::temp_dir().join(name);
    make_private(&folder).map(|()| folder)
}

/// Makes a folder that only this user can open, and can write to.
fn make_private(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, PermissionsExt};
        if fs::symlink_metadata(folder)?.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other(format!("{} is another user's", folder.display())));
        }
        fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
    }
    Ok(())
}

/// Deletes the folders that killed commands have left, once nobody will come back for them.
fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let used = fs::metadata(entry.path().join(LOCK)).or_else(|_| entry.metadata());
        let age = used.ok().and_then(|facts| facts.modified().ok()?.elapsed().ok());
        let is_old = age.is_some_and(|age| age > Duration::from_hours(24 * KEPT_DAYS));
        if (is_old || entry.file_name().to_string_lossy().starts_with(THROWAWAY))
            && let Ok(Some(folder)) = WorkFolder::take(entry.path())
        {
            folder.delete();
        }
    }
}
