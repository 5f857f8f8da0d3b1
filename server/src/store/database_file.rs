//! The file of an SQLite database: its path, its lock, and checks that it is safe to write to.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use sqlx::sqlite::SqliteConnectOptions;

use super::Dialect;

/// The database file has been deleted or replaced under a running server, whose writes would be lost.
#[derive(Debug, thiserror::Error)]
#[error("the database {} has been deleted or replaced; restore a backup", .0.display())]
pub struct DatabaseGone(PathBuf);

/// The file that an SQLite URL names, or `None` for a Postgres URL.
pub fn database_path(url: &str) -> Result<Option<PathBuf>> {
    match Dialect::of_url(url)? {
        Dialect::Sqlite => Ok(Some(url.parse::<SqliteConnectOptions>()?.get_filename().into())),
        Dialect::Postgres => Ok(None),
    }
}

/// Locks a database against other servers for as long as the returned file is open. The lock is on a
/// separate file, because closing any handle to the database itself would drop SQLite's locks.
pub fn lock_database(path: &Path) -> Result<File> {
    let unusable = || format!("cannot lock the database {}", path.display());
    let real = path.canonicalize().or_else(|_| std::path::absolute(path)).with_context(unusable)?;
    let mut name = real.into_os_string();
    name.push(".lock");
    let lock = File::create(&name).with_context(unusable)?;
    ensure!(
        !is_on_network(Path::new(&name)).with_context(unusable)?,
        "the database {} is on a network drive, where SQLite loses data; use a local disk, or Postgres",
        path.display()
    );
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => bail!(
            "another server is using the database {}; several servers need Postgres",
            path.display()
        ),
        Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
    }
}

/// Whether a file is on a network drive.
#[cfg(target_os = "linux")]
pub fn is_on_network(file: &Path) -> std::io::Result<bool> {
    /// NFS, the three kinds of SMB, AFS and Ceph, from `man 2 statfs`.
    const NETWORKED: [u32; 6] =
        [0x6969, 0x517b, 0xfe53_4d42, 0xff53_4d42, 0x5346_414f, 0x00c3_6400];
    Ok(NETWORKED.contains(&(rustix::fs::statfs(file)?.f_type as u32)))
}

/// Whether a file is on a network drive.
#[cfg(target_os = "macos")]
pub fn is_on_network(file: &Path) -> std::io::Result<bool> {
    const MNT_LOCAL: u32 = 0x1000;
    Ok(rustix::fs::statfs(file)?.f_flags & MNT_LOCAL == 0)
}

/// Whether a file is on a network drive. Windows gives a mapped drive's real path as that of its share.
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub fn is_on_network(file: &Path) -> std::io::Result<bool> {
    Ok(file.canonicalize()?.to_string_lossy().starts_with(r"\\?\UNC\"))
}

/// Tells whether a path still leads to the file that was opened.
pub(super) struct OpenedFile {
    path: PathBuf,
    inode: u64,
}

impl OpenedFile {
    pub fn new(path: PathBuf) -> Result<Self> {
        Ok(Self { inode: inode(&fs::metadata(&path)?), path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn check(&self) -> Result<()> {
        match fs::metadata(&self.path) {
            Ok(metadata) if inode(&metadata) == self.inode => Ok(()),
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
            _ => Err(DatabaseGone(self.path.clone()).into()),
        }
    }
}

#[cfg(unix)]
fn inode(metadata: &fs::Metadata) -> u64 {
    std::os::unix::fs::MetadataExt::ino(metadata)
}

/// Windows lets nobody delete a file that SQLite has open.
#[cfg(not(unix))]
fn inode(_: &fs::Metadata) -> u64 {
    0
}
