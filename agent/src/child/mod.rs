//! Kernels run in a child process, so that a driver's crash or an endless loop costs one launch.
//! The child is this same program. For an owner's kernel it is in a [`Cell`], and is not believed.

mod cell;
mod messages;
mod serve;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, LazyLock, OnceLock, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::{Bytes, BytesMut};
use idlegrid_common::frame;
use idlegrid_kernels::DeviceDescription;
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdout, Command};
use tokio::task::JoinHandle;

pub(crate) use self::cell::{Cell, prove};
pub(crate) use self::messages::{Reply, Request, Setup};
pub use self::serve::serve_if_asked;

/// The argument that makes either program the child. A limit on memory after it asks for the sandbox.
const MARK: &str = "--kernel-child";
/// How long drivers may take to list their devices.
const LISTING_TIME: Duration = Duration::from_secs(30);
/// How much is kept of what a sandboxed child prints.
const PRINTED_BYTES: u64 = 64 << 10;

/// Looked up once: after an upgrade has replaced the file, Linux no longer gives its path.
static PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::current_exe().ok());

/// A file that is sent with a request.
pub(crate) struct Attachment {
    pub path: PathBuf,
    pub length: u64,
    /// Whatever keeps the file in place until then.
    pub _keeper: Box<dyn Send + Sync>,
}

/// A failure that is the host's own, and says nothing about the kernel.
#[derive(Debug, thiserror::Error)]
#[error("cannot read an input: {0}")]
pub(crate) struct Unsent(String);

/// A running child. Dropping this kills it.
pub(crate) struct Child {
    process: tokio::process::Child,
    /// To a thread, so that large files hold up no calls.
    requests: mpsc::Sender<(Request, Vec<Attachment>)>,
    unsent: Arc<OnceLock<String>>,
    replies: ChildStdout,
    /// What has been read of the coming replies.
    received: BytesMut,
    printed: Option<JoinHandle<Vec<u8>>>,
}

impl Child {
    pub fn open(setup: Setup, cell: Option<&Cell>) -> Result<Self> {
        let child = Self::spawn(setup.threads, cell)?;
        child.send(Request::Open(setup), Vec::new());
        Ok(child)
    }

    fn spawn(threads: usize, cell: Option<&Cell>) -> Result<Self> {
        let mut command =
            Command::new(PROGRAM.as_ref().context("cannot find this program's own file")?);
        let (input, pipe) = io::pipe()?;
        command.arg(MARK).stdin(input).stdout(Stdio::piped()).kill_on_drop(true);
        if let Some(cell) = cell {
            idlegrid_sandbox::isolate(command.as_std_mut(), &cell.scratch);
            // It must not hold the agent's terminal or log.
            command.arg(cell.memory.to_string()).stderr(Stdio::piped());
        }
        // OpenCL has no portable limit on a CPU driver's threads. These are PoCL's, old and new.
        command.envs(
            ["POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"]
                .map(|name| (name, threads.to_string())),
        );
        // Ctrl-C is for the agent, which must not mistake its child's end for a crash.
        #[cfg(unix)]
        command.process_group(0);
        #[cfg(windows)]
        command.creation_flags(0x0000_0200); // CREATE_NEW_PROCESS_GROUP
        let mut process = command.spawn().context("cannot start the kernel process")?;
        let replies = process.stdout.take().context("the kernel process has no pipes")?;
        // Wide pipes save switching between the two processes.
        #[cfg(target_os = "linux")]
        for end in [std::os::fd::AsFd::as_fd(&pipe), std::os::fd::AsFd::as_fd(&replies)] {
            rustix::pipe::fcntl_setpipe_size(end, 1 << 20).ok();
        }

        let ((requests, queue), unsent) = (mpsc::channel(), Arc::new(OnceLock::new()));
        let cause = Arc::clone(&unsent);
        std::thread::Builder::new().spawn(move || write_requests(queue, pipe, &cause))?;
        let printed = process.stderr.take().map(|stream| tokio::spawn(keep_beginning(stream)));
        Ok(Self { process, requests, unsent, replies, received: BytesMut::new(), printed })
    }

    pub fn send(&self, request: Request, files: Vec<Attachment>) {
        // If the child has died, the next `receive` says how.
        self.requests.send((request, files)).ok();
    }

    /// The next reply and its payload; a failure is an error. Nothing is lost if this is cancelled.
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
                    Some(cause) => bail!(Unsent(cause.clone())),
                    None => bail!("the kernel process died ({status}){}", likely_cause(status)),
                }
            }
        }
    }

    /// Ends a sandboxed child, and returns what it printed.
    pub async fn end(mut self) -> Vec<u8> {
        self.process.kill().await.ok();
        let Some(printed) = self.printed else { return Vec::new() };
        printed.await.unwrap_or_default()
    }

    /// `first` is a request that must succeed before.
    async fn list_devices(mut self, first: Option<Request>) -> Result<Vec<DeviceDescription>> {
        first
            .into_iter()
            .chain([Request::FindDevices])
            .for_each(|request| self.send(request, Vec::new()));
        let listing = async {
            loop {
                if let (Reply::Devices(devices), _) = self.receive().await? {
                    return Ok(devices);
                }
            }
        };
        tokio::time::timeout(LISTING_TIME, listing)
            .await
            .context("an OpenCL driver hangs when it is listed")?
    }
}

/// When this returns the pipe closes, and that ends the child.
fn write_requests(
    queue: mpsc::Receiver<(Request, Vec<Attachment>)>,
    mut pipe: io::PipeWriter,
    cause: &OnceLock<String>,
) {
    let written = queue.into_iter().try_for_each(|(request, files)| {
        let envelope: messages::Envelope =
            (request, files.iter().map(|file| file.length).collect());
        pipe.write_all(&frame::encode(&envelope, &[]).map_err(io::Error::other)?)?;
        files.into_iter().try_for_each(|file| {
            let sent = io::copy(&mut File::open(&file.path)?.take(file.length), &mut pipe)?;
            if sent == file.length {
                Ok(())
            } else {
                Err(io::Error::from(io::ErrorKind::UnexpectedEof))
            }
        })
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

/// Asks a child for the OpenCL devices, because a broken driver can crash or hang when it is listed.
pub(crate) async fn find_devices() -> Result<Vec<DeviceDescription>> {
    Child::spawn(crate::cores(), None)?.list_devices(None).await
}
