//! Shows that the sandbox holds, and that a device computes rightly from within it.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use idlegrid_kernels::self_test::known_answer;
use idlegrid_kernels::{DeviceDescription, DeviceKind, Place};

use super::drivers::within;
use crate::executor::kernel::process::{Cell, Child, ONLY_JOB, Request, Setup};
use crate::hardware::{Found, Start};

/// Has a sandboxed child try to open the agent's `secret` file and a port, and then run an owner's
/// kernel on the device. An error ends with whatever the driver printed.
pub async fn prove_sandbox(
    start: &Start,
    device: &Found,
    secret: &Path,
    limit: Duration,
) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let file = std::path::absolute(secret)?;
    let port = listener.local_addr()?.port();
    fs::File::open(&file)?;
    let start = Start { icd: device.icd.clone(), ..start.clone() };
    let mut child = Child::spawn(&start, Some(&Cell::for_probe(&start)?))?;
    child.send(Request::Probe { file, port }, Vec::new());
    let running = run_known_answer(&mut child, &device.description, start.threads);
    let Err(error) = within(limit, running).await else { return Ok(()) };
    match String::from_utf8_lossy(&child.end().await).trim() {
        "" => Err(error),
        printed => Err(anyhow!("{error:#}; the driver printed: {printed}")),
    }
}

async fn run_known_answer(
    child: &mut Child,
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
    child.send(Request::Open(Setup { place, threads, kernel_cache: None }), Vec::new());
    child.send_bytes(Request::Load { job_id: ONLY_JOB, work, seal }, known_answer::SOURCE.into());
    child.receive_done().await?;
    child.send(Request::Launch { job_id: ONLY_JOB, parts }, Vec::new());
    Ok(known_answer::check(&child.receive_done().await?.1)?)
}
