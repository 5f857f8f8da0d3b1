//! Runs an owner's kernel on this PC alone, block by block, in the sandbox that a volunteer would
//! use.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use idlegrid_common::{SliceId, Work};
use idlegrid_kernels::self_test::SelfTest;
use idlegrid_kernels::{DeviceDescription, DeviceKind};

use crate::discovery::DiscoveryOptions;
use crate::executor::kernel::process::{KernelProcess, Request, STANDALONE_JOB};
use crate::input_file::InputFile;
use crate::{DeviceChoice, Limits, Priority, discovery};

/// A kernel process with one job in it.
pub struct Trial {
    /// What it runs on.
    pub device: DeviceDescription,
    child: KernelProcess,
    work: Arc<Work>,
    folder: tempfile::TempDir,
}

impl Trial {
    /// Starts a process on the first device that can run `work`, a GPU if there is one.
    pub async fn start(work: Work, kernel_cache: Option<&Path>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let secret = folder.path().join("secret");
        std::fs::write(&secret, "")?;
        let options = DiscoveryOptions {
            limits: Limits {
                allow_custom: true,
                device: DeviceChoice::Opencl,
                ..Limits::default()
            },
            priority: Priority::Normal,
            kernel_cache: kernel_cache.unwrap_or(&folder.path().join("kernels")).to_owned(),
            secret,
            tests: &[SelfTest::KnownAnswer],
        };
        let mut devices = discovery::find(&options).await?.devices;
        devices.sort_by_key(|hardware| hardware.device_for(&work).is_err());
        let hardware = devices.first().context("there is no device")?;
        let device = hardware.device_for(&work)?.clone();
        let child = KernelProcess::for_work(hardware, &work)?;
        Ok(Self { device, child, work: Arc::new(work), folder })
    }

    /// Compiles the kernel, and returns the compiler's log.
    pub async fn load(&mut self, inputs: impl Iterator<Item = impl AsRef<[u8]>>) -> Result<String> {
        let files = inputs.map(|input| self.attach(input.as_ref())).collect::<Result<_>>()?;
        let work = Arc::clone(&self.work);
        let seal = self.device.kind == DeviceKind::Cpu;
        self.child.send(Request::Load { job_id: STANDALONE_JOB, work, seal }, files);
        Ok(String::from_utf8_lossy(&self.child.receive().await?.1).into_owned())
    }

    /// Computes the block at a position, which must have one part. Returns the time that it took,
    /// and its result.
    pub async fn run<B: AsRef<[u8]>>(
        &mut self,
        position: u64,
        read: impl Fn(SliceId) -> Result<B>,
    ) -> Result<(Duration, Vec<u8>)> {
        for slice in self.work.slices_at(position) {
            let file = self.attach(read(slice)?.as_ref())?;
            self.child
                .send(Request::LoadSlice { job_id: STANDALONE_JOB, slice, slot: 0 }, vec![file]);
        }
        self.child.send(
            Request::Launch { job_id: STANDALONE_JOB, parts: position..position + 1 },
            Vec::new(),
        );
        let (busy, result) = self.child.receive_done().await?;
        Ok((busy, result.into()))
    }

    /// Ends the process, and returns what the kernel and its driver printed.
    pub async fn end(self) -> String {
        String::from_utf8_lossy(&self.child.end().await).into_owned()
    }

    fn attach(&self, bytes: &[u8]) -> Result<InputFile> {
        Ok(InputFile::of_bytes(bytes, self.folder.path())?)
    }
}
