//! Finds the files that a task has made or changed, and sends those that its job wants back.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use idlegrid_common::task::returns::ReturnFilter;
use idlegrid_common::task::{MAX_RETURNED_FILES, Outcome, ReturnedFile, is_plain_path};

use super::output::{PIECE_BYTES, Printed};
use super::{Launcher, folder};
use crate::executor::task::messages::{Reply, Task};

/// Lists the files that the task has made or changed, and sends them after its standard output. An error is in
/// words that follow "the task".
pub fn send(
    launcher: &Launcher,
    task: &Task,
    outcome: &mut Outcome,
    printed: &mut Printed,
) -> Result<()> {
    let root = &launcher.folders.task;
    let filter = ReturnFilter::new(&launcher.setup.command, &task.values, task.position);
    let placed = launcher.placed();
    let mut made = Vec::new();
    let mut collect = |path: PathBuf, metadata: fs::Metadata| {
        let is_made = !metadata.is_dir() && !placed.has_unchanged(&path, &metadata);
        made.extend(is_made.then_some((path, metadata)));
        Ok(())
    };
    folder::walk(root, &mut collect).context("left files that cannot be read")?;
    made.sort_by(|a, b| a.0.cmp(&b.0));
    for (path, metadata) in made {
        let relative = path.strip_prefix(root)?;
        let name = relative.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
        if !filter.passes(&name) {
            continue;
        } else if !metadata.is_file() {
            if outcome.log.len() < 2 * idlegrid_common::task::MAX_LOG_BYTES {
                outcome.log += &format!(
                    "idlegrid: {name:?} is a link or a special file, and is not returned\n"
                );
            }
            continue;
        }
        ensure!(
            relative.to_str().is_some() && is_plain_path(&name),
            "made {name:?}, whose name is not UTF-8 or is too long"
        );
        ensure!(
            outcome.files.len() < MAX_RETURNED_FILES,
            "made over {MAX_RETURNED_FILES} files; put them in an archive"
        );
        outcome.files.push(ReturnedFile {
            path: name,
            bytes: metadata.len(),
            executable: folder::is_executable(&metadata),
        });
    }
    if let Some(cause) = launcher.output.excess(outcome.output_bytes()) {
        bail!(cause);
    }
    for file in &outcome.files {
        let sent = send_file(launcher, &root.join(&file.path), file.bytes, &mut printed.unsent);
        sent.with_context(|| format!("made {:?}, which cannot be read", file.path))?;
    }
    Ok(())
}

/// Adds a file to `unsent`, and sends that whenever it is large.
fn send_file(launcher: &Launcher, path: &Path, bytes: u64, unsent: &mut Vec<u8>) -> io::Result<()> {
    let mut file = File::open(path)?.take(bytes);
    while file.limit() > 0 {
        if (&mut file).take(PIECE_BYTES as u64).read_to_end(unsent)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        } else if unsent.len() >= PIECE_BYTES {
            launcher.control.wait_until_thawed();
            launcher.replies.send(&Reply::Output, unsent);
            unsent.clear();
        }
    }
    Ok(())
}
