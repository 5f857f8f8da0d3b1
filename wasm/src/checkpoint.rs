//! Saves a task's folder, clock and random numbers to a file, and puts them back. The agent's launcher stores that
//! file with what the task has printed.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::time::Instant;

use idlegrid_common::task::wasi::STATE_FILE;
use idlegrid_common::task::{CHECKPOINT_INTERVAL, CHECKPOINT_PAUSE_FACTOR};
use idlegrid_common::{SplitMix64, frame};
use serde::{Deserialize, Serialize};

use crate::errno::Result;
use crate::file_system::{Inode, ROOT};
use crate::wasi::Wasi;

/// The start of the file. The contents of the `changed` files follow, in order.
#[derive(Serialize, Deserialize)]
struct Index {
    elapsed: u64,
    random: SplitMix64,
    /// The paths that are still as the task was given them. Any other input has been deleted or replaced.
    unchanged: HashSet<String>,
    changed: Vec<Changed>,
}

#[derive(Serialize, Deserialize)]
struct Changed {
    path: String,
    modified: u64,
    /// `None` for a folder.
    bytes: Option<u64>,
}

/// Decides when one task is saved.
pub struct Saver {
    /// The path of the task's own checkpoint file.
    path: String,
    max_bytes: u64,
    next: Instant,
}

impl Saver {
    pub fn new(path: String, max_bytes: u64) -> Self {
        Self { path, max_bytes, next: Instant::now() }
    }

    /// Called when the task has closed a file that it could write to, or has renamed one.
    pub fn on_file_finished(&mut self, wasi: &mut Wasi, file: Inode) -> io::Result<()> {
        let began = Instant::now();
        let is_checkpoint =
            wasi.files.find(ROOT, &self.path).is_ok_and(|it| it.inode == Some(file));
        // The launcher deletes the last state once it has read it.
        if !is_checkpoint || began < self.next || fs::exists(STATE_FILE)? {
            return Ok(());
        }
        let saved = save(wasi, self.max_bytes);
        self.next =
            Instant::now() + CHECKPOINT_INTERVAL.max(began.elapsed() * CHECKPOINT_PAUSE_FACTOR);
        match saved {
            Ok(()) => wasi.console.announce_state(),
            // A checkpoint only saves time, so the task goes on without one.
            Err(_) => fs::remove_file(STATE_FILE).or(Ok(())),
        }
    }
}

fn save(wasi: &mut Wasi, max_bytes: u64) -> io::Result<()> {
    let files = &mut wasi.files;
    let (changed, unchanged): (Vec<_>, Vec<_>) =
        files.listing().map_err(io::Error::other)?.into_iter().partition(|it| it.is_changed);
    if changed.iter().map(|it| files.size(it.inode)).sum::<u64>() > max_bytes {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let described = changed.iter().map(|it| Changed {
        path: it.path.clone(),
        modified: files.modified(it.inode),
        bytes: (!files.is_folder(it.inode)).then(|| files.size(it.inode)),
    });
    let index = Index {
        elapsed: wasi.elapsed,
        random: wasi.random.clone(),
        unchanged: unchanged.into_iter().map(|it| it.path).collect(),
        changed: described.collect(),
    };
    let mut state = BufWriter::new(File::create(STATE_FILE)?);
    frame::write(&mut state, &index, &[])?;
    for entry in changed {
        files.read_whole(entry.inode, |piece| state.write_all(piece))?;
    }
    state.flush()
}

/// Puts back the saved state of a task that has not started yet, if the launcher has left one.
pub fn restore(wasi: &mut Wasi) -> Result {
    if !fs::exists(STATE_FILE)? {
        return Ok(());
    }
    let mut state = BufReader::new(File::open(STATE_FILE)?);
    let (index, _): (Index, _) = frame::read(&mut state)?;
    wasi.elapsed = index.elapsed;
    wasi.random = index.random;
    let files = &mut wasi.files;
    let given = files.listing().map_err(io::Error::other)?;
    for entry in given.iter().rev().filter(|it| !index.unchanged.contains(&it.path)) {
        files.delete(&files.find(ROOT, &entry.path)?, files.is_folder(entry.inode))?;
    }
    for Changed { path, modified, bytes } in index.changed {
        let inode = files.create(&files.find(ROOT, &path)?, bytes.is_none(), modified)?;
        if let Some(bytes) = bytes {
            state.read_exact(files.resize(inode, bytes, modified)?)?;
        }
    }
    drop(state);
    Ok(fs::remove_file(STATE_FILE)?)
}
