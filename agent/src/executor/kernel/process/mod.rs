//! Kernels run in a child process, so that a driver's crash or an endless loop costs one launch.
//!
//! The child is this same program. For an owner's kernel it is sandboxed, and its replies are not
//! trusted.

mod command;
mod messages;
mod sandbox;
mod serve;

use std::fs::File;
use std::io::{self, Read, Write};
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::{Bytes, BytesMut};
use idlegrid_common::{JobId, Work, frame};
use idlegrid_kernels::DeviceDescription;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdout};
use tokio::task::JoinHandle;

pub(crate) use self::messages::{DeviceSetup, Reply, Request};
pub(crate) use self::sandbox::Sandbox;
pub use self::serve::serve_if_kernel_process;
use crate::child_processes::Registration;
use crate::hardware::{Hardware, ListedDevice, ProcessOptions};
use crate::input_file::InputFile;

/// The id of the job in a process that runs one job outside any grid.
pub(crate) const STANDALONE_JOB: JobId = JobId(0);
/// How much is kept of what a sandboxed child prints.
const PRINTED_BYTES: u64 = 64 << 10;

/// A request, the files on disk that follow it, and optionally one more from memory.
type Sending = (Request, Vec<InputFile>, Option<Vec<u8>>);

/// An input could not be read from this host's disk, which is no fault of the kernel.
#[derive(Debug, thiserror::Error)]
#[error("cannot read an input: {0}")]
pub(crate) struct UnreadableInput(String);

/// A running child. Dropping this kills it.
pub(crate) struct KernelProcess {
    process: tokio::process::Child,
    /// The queue of a thread that writes the requests, so that a large file does not block the
    /// device loop.
    requests: mpsc::Sender<Sending>,
    /// Why that thread could not read a file.
    unsent: Arc<OnceLock<String>>,
    replies: ChildStdout,
    /// Bytes of replies that have been read but not yet decoded.
    received: BytesMut,
    /// Collects what a sandboxed child prints.
    printed: Option<JoinHandle<Vec<u8>>>,
    _registration: Registration,
}

impl KernelProcess {
    /// Starts a kernel process that is fit for a job.
    pub fn for_work(hardware: &Hardware, work: &Work) -> Result<Self> {
        let place = hardware.device_for(work)?.place;
        let process_options = &hardware.process_options;
        let setup = DeviceSetup { place, threads: process_options.threads, kernel_cache: None };
        match hardware.custom.as_ref().ok().filter(|_| work.needs.custom) {
            Some(ListedDevice { icd, .. }) => {
                let sandbox = Sandbox::for_work(work, process_options)?;
                Self::open(
                    &ProcessOptions { icd: icd.clone(), ..process_options.clone() },
                    setup,
                    Some(&sandbox),
                )
            }
            None => {
                let kernel_cache = Some(process_options.kernel_cache.clone());
                Self::open(process_options, DeviceSetup { kernel_cache, ..setup }, None)
            }
        }
    }

    pub fn open(
        process_options: &ProcessOptions,
        setup: DeviceSetup,
        sandbox: Option<&Sandbox>,
    ) -> Result<Self> {
        let child = Self::spawn(process_options, sandbox)?;
        child.send(Request::Open(setup), Vec::new());
        Ok(child)
    }

    pub fn spawn(process_options: &ProcessOptions, sandbox: Option<&Sandbox>) -> Result<Self> {
        let (input, pipe) = io::pipe()?;
        let mut process = command::build(process_options, sandbox)?
            .stdin(input)
            .spawn()
            .context("cannot start the kernel process")?;
        let _registration = Registration::new(process.id().unwrap_or_default());
        let replies = process.stdout.take().context("the kernel process has no pipes")?;
        // Larger pipe buffers mean fewer context switches between the two processes.
        #[cfg(target_os = "linux")]
        for end in [std::os::fd::AsFd::as_fd(&pipe), std::os::fd::AsFd::as_fd(&replies)] {
            rustix::pipe::fcntl_setpipe_size(end, 1 << 20).ok();
        }

        let (requests, queue) = mpsc::channel();
        let unsent = Arc::new(OnceLock::new());
        let cause = Arc::clone(&unsent);
        std::thread::Builder::new().spawn(move || write_requests(queue, pipe, &cause))?;
        let printed = process.stderr.take().map(|stream| tokio::spawn(keep_beginning(stream)));
        Ok(Self {
            process,
            requests,
            unsent,
            replies,
            received: BytesMut::new(),
            printed,
            _registration,
        })
    }

    pub fn send(&self, request: Request, files: Vec<InputFile>) {
        // If the child has died, the next `receive` says how.
        self.requests.send((request, files, None)).ok();
    }

    /// Like [`send`](Self::send), with one file that is in memory.
    pub fn send_bytes(&self, request: Request, file: Vec<u8>) {
        self.requests.send((request, Vec::new(), Some(file))).ok();
    }

    /// The next reply and its payload. `Reply::Failed` becomes an error. Cancel-safe.
    pub async fn receive(&mut self) -> Result<(Reply, Bytes)> {
        loop {
            let length = self.received.first_chunk().map(frame::length).transpose()?;
            if let Some(length) = length.filter(|&length| length <= self.received.len()) {
                let whole = self.received.split_to(length).freeze();
                let (reply, payload) = frame::decode(&whole)?;
                return match reply {
                    Reply::Failed(cause) => Err(anyhow::Error::msg(cause)),
                    reply => Ok((reply, whole.slice_ref(payload))),
                };
            }
            self.received.reserve(length.unwrap_or(64 << 10) - self.received.len());
            if self.replies.read_buf(&mut self.received).await? == 0 {
                let status = self.process.wait().await?;
                match self.unsent.get() {
                    Some(cause) => bail!(UnreadableInput(cause.clone())),
                    None => bail!("the kernel process died ({status}){}", likely_cause(status)),
                }
            }
        }
    }

    /// Receives a reply that must be `Done`, and returns its time and its payload.
    pub async fn receive_done(&mut self) -> Result<(Duration, Bytes)> {
        match self.receive().await? {
            (Reply::Done { busy }, payload) => Ok((busy.into(), payload)),
            _ => bail!("the kernel process answered out of turn"),
        }
    }

    /// The CPU time of all of the child's threads.
    pub fn cpu_time(&self) -> Duration {
        let Ok(mut system) = System::new() else { return Duration::ZERO };
        let id = Pid::from_u32(self.process.id().unwrap_or(0));
        let cpu = ProcessRefreshKind::nothing().with_cpu();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, cpu);
        Duration::from_millis(system.process(id).map_or(0, |it| it.accumulated_cpu_time()))
    }

    /// Ends a sandboxed child, and returns what it printed.
    pub async fn end(mut self) -> Vec<u8> {
        self.process.kill().await.ok();
        let Some(printed) = self.printed else { return Vec::new() };
        // Wait only briefly, since a compiler that the child started may still hold the pipe.
        let printed = tokio::time::timeout(Duration::from_secs(2), printed).await;
        printed.ok().and_then(Result::ok).unwrap_or_default()
    }

    /// Lists one platform's devices, skipping the replies to earlier requests.
    pub async fn devices_of(&mut self, platform: usize) -> Result<Vec<DeviceDescription>> {
        self.send(Request::FindDevices { platform }, Vec::new());
        loop {
            if let (Reply::Devices(devices), _) = self.receive().await? {
                return Ok(devices);
            }
        }
    }
}

/// Writes requests and their files to the child. When this returns the pipe closes, which ends the
/// child.
fn write_requests(
    queue: mpsc::Receiver<Sending>,
    mut pipe: io::PipeWriter,
    cause: &OnceLock<String>,
) {
    let written = queue.into_iter().try_for_each(|(request, files, bytes)| {
        let lengths =
            files.iter().map(|file| file.length).chain(bytes.iter().map(|it| it.len() as u64));
        let envelope: messages::Envelope = (request, lengths.collect());
        pipe.write_all(&frame::encode(&envelope, &[]).map_err(io::Error::other)?)?;
        files.into_iter().try_for_each(|file| {
            let sent = io::copy(&mut File::open(&file.path)?.take(file.length), &mut pipe)?;
            if sent == file.length {
                Ok(())
            } else {
                Err(io::Error::from(io::ErrorKind::UnexpectedEof))
            }
        })?;
        pipe.write_all(&bytes.unwrap_or_default())
    });
    if let Some(error) = written.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        cause.get_or_init(|| error.to_string());
    }
}

async fn keep_beginning(mut stream: ChildStderr) -> Vec<u8> {
    let mut beginning = Vec::new();
    (&mut stream).take(PRINTED_BYTES).read_to_end(&mut beginning).await.ok();
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.ok();
    beginning
}

fn likely_cause(status: ExitStatus) -> &'static str {
    #[cfg(unix)]
    let is_bad_address = {
        use rustix::process::Signal;
        let signal = std::os::unix::process::ExitStatusExt::signal(&status);
        [Signal::SEGV, Signal::BUS].iter().any(|bad| signal == Some(bad.as_raw()))
    };
    #[cfg(windows)]
    let is_bad_address = status.code() == Some(0xC000_0005_u32.cast_signed());
    if is_bad_address { ", which points to a wild pointer or an index out of range" } else { "" }
}
