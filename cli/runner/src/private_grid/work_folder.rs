//! The folder of a private grid. It is kept when a command is interrupted, so that repeating the
//! command resumes the job.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use idlegrid_common::Digest;
use idlegrid_server::store::is_on_network;

/// For how long the work of an interrupted command is kept.
pub const KEPT_DAYS: u64 = 7;
/// How the name of a folder begins if its work can never be resumed.
const SINGLE_USE: &str = "once";
/// The command that uses a folder holds a lock on this file in it. The file's time is that of the last use.
const LOCK: &str = "in-use";

/// A folder that this process has to itself.
pub struct WorkFolder {
    pub path: PathBuf,
    lock: File,
}

impl WorkFolder {
    /// Locks the folder for the job with this `key`, which holds whatever an earlier run left. With no key,
    /// locks an empty folder.
    pub fn open(key: Option<Digest>) -> Result<Self> {
        let parent = user_folder("work").context("cannot make a folder for the private grid")?;
        delete_stale(&parent);
        let name = key.map_or(SINGLE_USE.into(), |key| format!("{:.24}", key.to_string()));
        // The same command may be running several times at once, so use the first copy that is not locked.
        let mut paths = (0..).map(|copy| parent.join(format!("{name}-{copy}")));
        let found = paths.find_map(|path| Self::try_lock(path).transpose());
        let unusable = || format!("cannot use {} for the private grid", parent.display());
        let folder = found.with_context(unusable)?.with_context(unusable)?;
        if key.is_none() {
            folder.clear()?;
        }
        folder.lock.set_modified(SystemTime::now())?;
        Ok(folder)
    }

    /// Creates the folder if need be, and locks it. Returns `None` if another process is using it.
    fn try_lock(path: PathBuf) -> io::Result<Option<Self>> {
        let open =
            || File::options().create(true).write(true).truncate(false).open(path.join(LOCK));
        let lock = match fs::create_dir_all(&path).and_then(|()| open()) {
            // Another process is deleting the folder.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            lock => lock?,
        };
        match lock.try_lock() {
            Ok(()) => Ok(path.join(LOCK).exists().then_some(Self { path, lock })),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(error)) => Err(error),
        }
    }

    /// Deletes everything in the folder but its lock.
    pub fn clear(&self) -> io::Result<()> {
        let mut entries = fs::read_dir(&self.path)?.flatten();
        entries.try_for_each(|entry| match entry.file_name() == LOCK {
            true => Ok(()),
            false => fs::remove_dir_all(entry.path()),
        })
    }

    /// Unlocks the folder, and keeps it for [`KEPT_DAYS`] from now.
    pub fn keep(self) {
        self.lock.set_modified(SystemTime::now()).ok();
    }

    /// Deletes the folder. Whatever cannot be deleted now is left for [`delete_stale`].
    pub fn delete(self) {
        self.clear().and_then(|()| fs::remove_dir_all(&self.path)).ok();
    }
}

/// A folder with this name that only this user can read. It is in the user's cache folder, unless that cannot be
/// written or is on a network drive, where SQLite does not work. It is then in the temporary folder.
pub fn user_folder(name: &str) -> io::Result<PathBuf> {
    let in_cache = dirs::cache_dir().map(|cache| cache.join("idlegrid").join(name));
    let is_usable = |folder: &PathBuf| {
        make_private(folder).and_then(|()| is_on_network(folder)).is_ok_and(|is_remote| !is_remote)
    };
    if let Some(folder) = in_cache.filter(is_usable) {
        return Ok(folder);
    }
    #[cfg(unix)]
    let name = format!("idlegrid-{name}-{}", rustix::process::geteuid().as_raw());
    #[cfg(not(unix))]
    let name = format!("idlegrid-{name}");
    let folder = std::env::temp_dir().join(name);
    make_private(&folder).map(|()| folder)
}

/// Makes a folder that only this user can read and write.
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

/// Whether a file was last written over [`KEPT_DAYS`] ago.
pub fn is_stale(file: &fs::Metadata) -> bool {
    let age = file.modified().ok().and_then(|time| time.elapsed().ok());
    age.is_some_and(|age| age > Duration::from_hours(24 * KEPT_DAYS))
}

/// Deletes the unlocked folders that are older than [`KEPT_DAYS`], or whose work can never be resumed.
fn delete_stale(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let used = fs::metadata(entry.path().join(LOCK)).or_else(|_| entry.metadata());
        let is_old = used.is_ok_and(|metadata| is_stale(&metadata));
        if (is_old || entry.file_name().to_string_lossy().starts_with(SINGLE_USE))
            && let Ok(Some(folder)) = WorkFolder::try_lock(entry.path())
        {
            folder.delete();
        }
    }
}
