//! Checks that the sandbox blocks files and the network, and that a device computes correctly
//! inside it.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use idlegrid_kernels::self_test::known_answer;
use idlegrid_kernels::{DeviceDescription, DeviceKind, Place};

use super::drivers::within;
use crate::executor::kernel::process::{
    DeviceSetup, KernelProcess, Request, STANDALONE_JOB, Sandbox,
};
use crate::hardware::{ListedDevice, ProcessOptions};

/// Has a sandboxed child try to open the agent's `secret` file and a port, and then run an owner's
/// kernel on the device. An error ends with whatever the driver printed.
pub async fn prove_sandbox(
    process_options: &ProcessOptions,
    device: &ListedDevice,
    secret: &Path,
    limit: Duration,
) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let file = std::path::absolute(secret)?;
    let port = listener.local_addr()?.port();
    fs::File::open(&file)?;
    let process_options = ProcessOptions { icd: device.icd.clone(), ..process_options.clone() };
    let mut child =
        KernelProcess::spawn(&process_options, Some(&Sandbox::for_probe(&process_options)?))?;
    child.send(Request::Probe { file, port }, Vec::new());
    let running = run_known_answer(&mut child, &device.description, process_options.threads);
    let Err(error) = within(limit, running).await else { return Ok(()) };
    match String::from_utf8_lossy(&child.end().await).trim() {
        "" => Err(error),
        printed => Err(anyhow!("{error:#}; the driver printed: {printed}")),
    }
}

async fn run_known_answer(
    child: &mut KernelProcess,
    device: &DeviceDescription,
    threads: usize,
) -> Result<()> {
    let place @ Place::OpenCl { platform, .. } = device.place else { bail!("it has no driver") };
    let seen = child.devices_of(platform).await?;
    let is_seen = seen.iter().any(|seen| seen.place == place && seen.name == device.name);
    ensure!(is_seen, "its driver does not list it there");

    let work = Arc::new(known_answer::work());
    let parts = 0..work.order.blocks;
    let seal = device.kind == DeviceKind::Cpu;
    child.send(Request::Open(DeviceSetup { place, threads, kernel_cache: None }), Vec::new());
    child.send_bytes(
        Request::Load { job_id: STANDALONE_JOB, work, seal },
        known_answer::SOURCE.into(),
    );
    child.receive_done().await?;
    child.send(Request::Launch { job_id: STANDALONE_JOB, parts }, Vec::new());
    Ok(known_answer::check(&child.receive_done().await?.1)?)
}
