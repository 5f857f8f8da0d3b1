//! Sends a running task's checkpoint file to the agent whenever it has changed.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use super::Launcher;
use super::control::Snapshot;
use super::folder::Version;
use super::output::PIECE_BYTES;
use crate::executor::task::messages::Reply;

/// A file is taken only once it has stayed the same for this long, since its task may be in the middle of writing it.
const SETTLING_TIME: Duration = Duration::from_millis(500);
/// The least time between two checkpoints of a task.
const INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct CheckpointSender {
    task: u64,
    /// The file as it was last seen, and for how long its task had run when it was first seen so. Time in which the
    /// task is frozen does not count, since it may be frozen in the middle of a write.
    seen: Option<(Version, Duration)>,
    sent: Option<(Version, Instant)>,
}

impl CheckpointSender {
    pub fn look(&mut self, launcher: &Launcher, snapshot: &Snapshot) {
        let (Some(name), Some(time)) = (&launcher.setup.command.checkpoint, snapshot.time) else {
            return;
        };
        if self.task != snapshot.task {
            *self = Self { task: snapshot.task, ..Self::default() };
        }
        let path = launcher.folders.task.join(name);
        let Some(version) =
            version_of(&path).filter(|it| it.bytes <= launcher.setup.command.max_output)
        else {
            return;
        };
        let (_, since) = *self
            .seen
            .insert(self.seen.filter(|(seen, _)| *seen == version).unwrap_or((version, time)));
        let is_due = self.sent.is_none_or(|(sent, at)| sent != version && at.elapsed() >= INTERVAL);
        if !is_due || time.saturating_sub(since) < SETTLING_TIME {
            return;
        }
        let is_whole = send(launcher, &path, version).is_ok_and(|it| it == version)
            && launcher.control.snapshot().task == snapshot.task;
        launcher.replies.send(&Reply::CheckpointEnd { position: snapshot.position, is_whole }, &[]);
        self.sent = Some((version, Instant::now()));
    }
}

fn version_of(path: &Path) -> Option<Version> {
    path.symlink_metadata().ok().filter(|metadata| metadata.is_file()).as_ref().map(Version::of)
}

/// Returns the version of the file that was read, as it is afterwards.
fn send(launcher: &Launcher, path: &Path, version: Version) -> io::Result<Version> {
    let mut options = File::options();
    // The task may have just put a named pipe there, and opening that would wait for ever.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(
        &mut options,
        rustix::fs::OFlags::NONBLOCK.bits().cast_signed(),
    );
    let mut file = options.read(true).open(path)?.take(version.bytes);
    let mut piece = Vec::new();
    while (&mut file).take(PIECE_BYTES as u64).read_to_end(&mut piece)? > 0 {
        launcher.replies.send(&Reply::Checkpoint, &piece);
        piece.clear();
    }
    Ok(Version::of(&file.get_ref().metadata()?))
}
