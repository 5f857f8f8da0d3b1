//! The launcher's end of a [worker](idlegrid_common::task::worker).

use std::io::{self, BufRead, BufReader, Read};
use std::process::{Child, ChildStdin, ChildStdout};
use std::time::Duration;

use anyhow::{Context, Result};
use idlegrid_common::frame;
use idlegrid_common::protocol::{MAX_FAILURE_BYTES, plain_text};
use idlegrid_common::task::worker::{Reply, Request};
use idlegrid_common::task::{Ending, MAX_RETURNED_FILES, ReturnedFile, is_plain_path};
use serde::Serialize;

use super::output::Stream;
use super::{Launcher, checkpoint};
use crate::executor::task::messages::Task;

/// The longest wait for the standard error that a worker says it has written.
const LOG_WAIT: Duration = Duration::from_secs(1);
const MAX_BYTES_BEFORE_GREETING: u64 = 1 << 20;

pub struct Worker {
    process: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

impl Worker {
    pub fn new(mut process: Child) -> Result<Self> {
        let pipes = process.stdin.take().zip(process.stdout.take());
        let (requests, replies) = pipes.context("the worker has no pipes")?;
        Ok(Self { process, requests, replies: BufReader::new(replies) })
    }

    /// Sends what comes before the first task. If the worker has died, that task finds out.
    pub fn send_setup(&mut self, setup: &impl Serialize) {
        frame::write(&mut self.requests, setup, &[]).ok();
    }

    /// Skips what it prints up to this line. Returns false if it ends without that.
    pub fn await_greeting(&mut self, greeting: &str) -> bool {
        let mut lines = (&mut self.replies).take(MAX_BYTES_BEFORE_GREETING).split(b'\n');
        lines.any(|line| line.is_ok_and(|line| line == greeting.as_bytes()))
    }

    /// Returns how the task has ended, and its files, or `None` if the worker has died or has been killed.
    pub fn call(
        &mut self,
        launcher: &Launcher,
        task: &Task,
    ) -> Option<(Ending, Vec<ReturnedFile>)> {
        match self.exchange(launcher, task) {
            Ok(answer) => return Some(answer),
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe
                ) => {}
            Err(error) => launcher
                .control
                .kill(None, format!("got a reply from its worker that cannot be read: {error}")),
        }
        None
    }

    fn exchange(
        &mut self,
        launcher: &Launcher,
        task: &Task,
    ) -> io::Result<(Ending, Vec<ReturnedFile>)> {
        let files = task.files.iter().enumerate();
        let files = files.map(|(index, file)| {
            (file.path.clone(), launcher.folders.own_inputs.join(index.to_string()))
        });
        let request = Request {
            number: task.position + 1,
            values: task.values.clone(),
            files: files.collect(),
            inputs: task.files.clone(),
        };
        frame::write(&mut self.requests, &request, &[])?;
        let mut received = 0;
        loop {
            let (
                Reply { status, problem, is_printed, logged, files, memory, has_saved_state },
                payload,
            ) = frame::read(&mut self.replies)?;
            received += payload.len() as u64;
            let total = match is_printed {
                true => launcher.output.add(None, Stream::Stdout, &payload),
                false => launcher.output.add_reply(&payload),
            };
            if let Some(cause) = launcher.output.excess(total) {
                launcher.control.kill(None, cause);
            }
            if has_saved_state && launcher.setup.command.wasi.is_some() {
                checkpoint::send_module_state(launcher);
            }
            if let Some(status) = status {
                if memory > 0 {
                    launcher.control.note_memory(launcher.control.snapshot().task, memory);
                }
                launcher.output.wait_for_log(logged, LOG_WAIT);
                let listed = files.iter().fold(0, |sum: u64, file| sum.saturating_add(file.bytes));
                let is_sound = listed <= received
                    && files.len() <= MAX_RETURNED_FILES
                    && files.iter().all(|file| is_plain_path(&file.path));
                return match is_sound {
                    true => Ok((problem.map_or(Ending::Exited(status), stopped), files)),
                    false => Err(io::Error::other("its files have wrong sizes or paths")),
                };
            }
        }
    }

    /// Closes its pipes.
    pub fn into_process(self) -> Child {
        self.process
    }
}

fn stopped(problem: String) -> Ending {
    Ending::Stopped(plain_text(&problem, MAX_FAILURE_BYTES))
}
