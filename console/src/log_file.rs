//! A running agent's log goes to a file too, since it may have no terminal.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

/// The log is rotated when it reaches this size.
const MAX_BYTES: u64 = 1 << 20;

/// The log, and the name that it gets when it is full.
static PATHS: Mutex<Option<(PathBuf, PathBuf)>> = Mutex::new(None);

/// Adds all further entries to the file at `path`, which is renamed to `old_path` whenever it is full.
pub fn start(path: PathBuf, old_path: PathBuf) {
    *PATHS.lock().unwrap_or_else(PoisonError::into_inner) = Some((path, old_path));
}

/// Appends an entry to the log file, if there is one. Entries are rare, so the file is opened for
/// each, and can be deleted at any time.
pub fn append(entry: &[u8]) -> io::Result<()> {
    let Some((path, old_path)) = &*PATHS.lock().unwrap_or_else(PoisonError::into_inner) else {
        return Ok(());
    };
    if fs::metadata(path).is_ok_and(|metadata| metadata.len() >= MAX_BYTES) {
        fs::rename(path, old_path)?;
    }
    File::options().create(true).append(true).open(path)?.write_all(entry)
}

/// Writes to the log file and to standard error. A failure of one does not stop the other.
pub struct Tee;

impl Write for Tee {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        append(entry).ok();
        io::stderr().write_all(entry).map(|()| entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
