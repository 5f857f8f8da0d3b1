//! Kernels run in a child process, so that a driver's crash or an endless loop costs one launch.
//!
//! The child is this same program. Frames go down its standard input, and each but `Open` and
//! `Unload` gets one reply on its standard output, in order.

mod serve;

use std::ops::Range;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use idlegrid_common::protocol::Micros;
use idlegrid_common::{RoundId, Work, frame};
use idlegrid_kernels::{DeviceDescription, Place};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout, Command};

pub use self::serve::serve_if_asked;

/// The argument that makes either program the child.
const MARK: &str = "--kernel-child";
/// How long drivers may take to list their devices.
const LISTING_TIME: Duration = Duration::from_secs(30);

/// Looked up once: after an upgrade has replaced the file, Linux no longer gives its path.
static PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::current_exe().ok());

/// Which device a child opens, and how.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub place: Place,
    pub threads: usize,
    pub kernel_cache: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    FindDevices,
    Open(Setup),
    Load { of: RoundId, work: Arc<Work>, inputs: Vec<PathBuf> },
    Unload(RoundId),
    Launch { of: RoundId, parts: Range<u64> },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Devices(Vec<DeviceDescription>),
    /// After a launch, the payload holds the results of the blocks that it completed.
    Done {
        busy: Micros,
    },
    Failed(String),
}

/// A running child. Dropping this kills it.
pub(crate) struct Child {
    process: tokio::process::Child,
    requests: ChildStdin,
    replies: ChildStdout,
    /// What has been read of the coming replies.
    received: Vec<u8>,
}

impl Child {
    pub async fn open(setup: &Setup) -> Result<Self> {
        let mut child = Self::spawn(setup.threads)?;
        child.send(&Request::Open(setup.clone())).await?;
        Ok(child)
    }

    fn spawn(threads: usize) -> Result<Self> {
        let mut command =
            Command::new(PROGRAM.as_ref().context("cannot find this program's own file")?);
        command.arg(MARK).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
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
        let (requests, replies) = process
            .stdin
            .take()
            .zip(process.stdout.take())
            .context("the kernel process has no pipes")?;
        Ok(Self { process, requests, replies, received: Vec::new() })
    }

    pub async fn send(&mut self, request: &Request) -> Result<()> {
        // If the child has died, the next `receive` says how.
        self.requests.write_all(&frame::encode(request, &[])?).await.ok();
        Ok(())
    }

    /// The next reply and its payload; a failure is an error. Nothing is lost if this is cancelled.
    pub async fn receive(&mut self) -> Result<(Reply, Vec<u8>)> {
        loop {
            let length = self.received.first_chunk().map(frame::length).transpose()?;
            if let Some(length) = length.filter(|&length| length <= self.received.len()) {
                let (reply, payload) = frame::decode(&self.received[..length])?;
                let payload = payload.to_vec();
                self.received.drain(..length);
                return if let Reply::Failed(cause) = reply {
                    Err(anyhow!(cause))
                } else {
                    Ok((reply, payload))
                };
            }
            self.received.reserve(64 << 10);
            if self.replies.read_buf(&mut self.received).await? == 0 {
                bail!("the kernel process died ({})", self.process.wait().await?);
            }
        }
    }
}

/// Asks a child for the OpenCL devices, because a broken driver can crash or hang when it is listed.
pub(crate) async fn find_devices() -> Result<Vec<DeviceDescription>> {
    let mut child = Child::spawn(crate::cores())?;
    child.send(&Request::FindDevices).await?;
    match tokio::time::timeout(LISTING_TIME, child.receive())
        .await
        .context("an OpenCL driver hangs when it is listed")??
    {
        (Reply::Devices(devices), _) => Ok(devices),
        _ => bail!("the kernel process gave no list of devices"),
    }
}
