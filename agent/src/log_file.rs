//! A running agent's log goes to a file too, since it may have no terminal.

use std::fs::{self, File};
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use crate::folder::{DataFolder, LOG, OLD_LOG};

/// A log of this size becomes the old one.
const MAX_BYTES: u64 = 1 << 20;

static FOLDER: Mutex<Option<DataFolder>> = Mutex::new(None);

/// Adds all further entries to the log in a folder.
pub fn start(folder: &DataFolder) {
    *FOLDER.lock().unwrap_or_else(PoisonError::into_inner) = Some(folder.clone());
}

/// Entries are rare, so the file is opened for each. It can then be deleted at any time.
pub fn append(entry: &[u8]) -> io::Result<()> {
    let Some(folder) = &*FOLDER.lock().unwrap_or_else(PoisonError::into_inner) else {
        return Ok(());
    };
    let path = folder.join(LOG);
    if fs::metadata(&path).is_ok_and(|facts| facts.len() >= MAX_BYTES) {
        fs::rename(&path, folder.join(OLD_LOG))?;
    }
    File::options().create(true).append(true).open(path)?.write_all(entry)
}

/// Writes to both. Neither a full disk nor a closed terminal stops the other.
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
