//! Saves a running task whenever its checkpoint file has changed, and puts a saved task back.
//!
//! A checkpoint is a tar file of all that the task has made, changed, deleted and printed. It is taken while the task's
//! processes are stopped. So the task goes on as if it had been killed then, and started again in the same folder.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use idlegrid_common::task::wasi::STATE_FILE;
use idlegrid_common::task::{CHECKPOINT_INTERVAL, CHECKPOINT_PAUSE_FACTOR};
use tar::{Archive, Builder, Header};

use super::Launcher;
use super::control::Snapshot;
use super::folder::{self, Version};
use super::output::{PIECE_BYTES, Stream};
use crate::executor::task::messages::{Reply, Task};

/// A task is saved only once its file has stayed the same for this long, since it may be in the middle of writing it.
const SETTLING_TIME: Duration = Duration::from_millis(500);
/// A stopped task's pipes count as empty once nothing has come from them for this long.
const QUIET_TIME: Duration = Duration::from_millis(50);
const QUIET_TRIES: u32 = 10;
/// The first three entries, in this order. The task's files follow.
const STDOUT: &str = "stdout";
const LOG: &str = "log";
const DELETED: &str = "deleted.json";

#[derive(Default)]
pub struct CheckpointSender {
    task: u64,
    /// The file as it was last seen, and for how long its task had run when it was first seen so. Time in which the
    /// task is frozen does not count, since it may be frozen in the middle of a write.
    seen: Option<(Version, Duration)>,
    /// The file as it was last saved, and when the next checkpoint may be taken.
    sent: Option<(Version, Instant)>,
}

impl CheckpointSender {
    pub fn look(&mut self, launcher: &Launcher, snapshot: &Snapshot) {
        let command = &launcher.setup.command;
        let (Some(name), None, Some(time)) = (&command.checkpoint, command.wasi, snapshot.time)
        else {
            return;
        };
        if self.task != snapshot.task {
            *self = Self { task: snapshot.task, ..Self::default() };
        }
        let path = launcher.folders.task.join(name);
        let Some(version) = version_of(&path) else { return };
        let (_, since) = *self
            .seen
            .insert(self.seen.filter(|(seen, _)| *seen == version).unwrap_or((version, time)));
        let is_due = self.sent.is_none_or(|(sent, next)| sent != version && Instant::now() >= next);
        if !is_due || time.saturating_sub(since) < SETTLING_TIME {
            return;
        }
        let began = Instant::now();
        launcher.control.while_stopped(snapshot.task, || {
            if have_pipes_emptied(launcher) && version_of(&path) == Some(version) {
                let is_whole = send(launcher, snapshot.position);
                if is_whole || !launcher.control.snapshot().pace.is_frozen {
                    self.sent = Some((
                        version,
                        Instant::now()
                            + CHECKPOINT_INTERVAL.max(began.elapsed() * CHECKPOINT_PAUSE_FACTOR),
                    ));
                }
            }
        });
    }
}

/// Sends a checkpoint of a module, whose worker has just written its state to the task's folder.
pub fn send_module_state(launcher: &Launcher) {
    let Snapshot { task, position, .. } = launcher.control.snapshot();
    launcher.control.while_stopped(task, || _ = send(launcher, position));
    std::fs::remove_file(launcher.folders.task.join(STATE_FILE)).ok();
}

/// Returns whether all of the checkpoint was sent.
fn send(launcher: &Launcher, position: u64) -> bool {
    let is_whole = save(launcher).is_ok();
    launcher.replies.send(&Reply::CheckpointEnd { position, is_whole }, &[]);
    is_whole
}

fn version_of(path: &Path) -> Option<Version> {
    path.symlink_metadata().ok().as_ref().map(Version::of)
}

fn have_pipes_emptied(launcher: &Launcher) -> bool {
    (0..QUIET_TRIES).any(|_| {
        let before = launcher.output.printed().bytes();
        sleep(QUIET_TIME);
        launcher.control.stop_again();
        launcher.output.printed().bytes() == before
    })
}

/// Sends what is written to it to the agent, up to the job's limit on output.
struct CheckpointPipe<'a> {
    launcher: &'a Launcher,
    bytes: u64,
}

impl Write for CheckpointPipe<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes += bytes.len() as u64;
        if let Some(cause) = self.launcher.output.excess(self.bytes) {
            return Err(io::Error::other(cause));
        }
        if self.launcher.control.snapshot().pace.is_frozen {
            return Err(io::Error::other("the PC is needed"));
        }
        self.launcher.control.stop_again();
        self.launcher.replies.send(&Reply::Checkpoint, bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn save(launcher: &Launcher) -> io::Result<()> {
    let root = &launcher.folders.task;
    let mut archive =
        Builder::new(BufWriter::with_capacity(PIECE_BYTES, CheckpointPipe { launcher, bytes: 0 }));
    archive.follow_symlinks(false);
    archive.sparse(false);
    let mut append = |name, bytes, contents: &mut dyn Read| {
        let mut header = Header::new_gnu();
        header.set_size(bytes);
        archive.append_data(&mut header, name, contents)
    };
    {
        let printed = &mut *launcher.output.printed();
        let mut copy = printed.stdout_copy.take().ok_or(io::ErrorKind::NotFound)?;
        copy.rewind()?;
        append(STDOUT, printed.stdout_bytes, &mut copy)?;
        printed.stdout_copy = Some(copy);
        let log = printed.log();
        append(LOG, log.len() as u64, &mut log.as_bytes())?;
    }
    let placed = launcher.placed();
    let deleted: Vec<_> = placed.deleted().flat_map(|path| path.strip_prefix(root)).collect();
    let deleted = serde_json::to_vec(&deleted)?;
    append(DELETED, deleted.len() as u64, &mut &deleted[..])?;
    folder::walk(root, &mut |path, metadata| {
        let is_plain = metadata.is_file() || metadata.is_dir() || metadata.is_symlink();
        match path.strip_prefix(root) {
            Ok(name) if is_plain && !placed.has_unchanged(&path, &metadata) => {
                archive.append_path_with_name(&path, name)
            }
            _ => Ok(()),
        }
    })?;
    archive.into_inner()?.flush()
}

/// Gets ready to save a task, and puts back its checkpoint if it has one. Call it once its inputs are in place.
pub fn prepare(launcher: &Launcher, task: &Task) -> io::Result<()> {
    let Launcher { folders, output, setup, .. } = launcher;
    if setup.command.checkpoint.is_some() {
        output.printed().stdout_copy = Some(tempfile::tempfile_in(&folders.temporary)?);
    }
    if !task.has_checkpoint {
        return Ok(());
    }
    let file = File::open(folders.own_inputs.join(task.files.len().to_string()))?;
    let mut archive = Archive::new(BufReader::new(file));
    let mut entries = archive.entries()?;
    let mut next = || entries.next().ok_or(io::ErrorKind::UnexpectedEof)?;
    for stream in [Stream::Stdout, Stream::Stderr] {
        let mut entry = next()?;
        let mut piece = Vec::new();
        while (&mut entry).take(PIECE_BYTES as u64).read_to_end(&mut piece)? > 0 {
            output.add(None, stream, &piece);
            piece.clear();
        }
    }
    let note = format!("idlegrid: task {} goes on from its checkpoint\n", task.position + 1);
    output.add(None, Stream::Stderr, note.as_bytes());
    let deleted: Vec<PathBuf> = serde_json::from_reader(next()?)?;
    deleted.iter().try_for_each(|path| launcher.placed().delete(&folders.task.join(path)))?;
    entries.try_for_each(|entry| folder::unpack_entry(&mut entry?, &folders.task))
}
