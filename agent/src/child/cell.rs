//! The sandbox for one owner's kernel. No other job's kernel or data ever enters it.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use idlegrid_common::Work;
use idlegrid_kernels::DeviceDescription;

use super::{Child, Request, Start};

/// What a compiler may use, and each of a driver's threads.
const BASE_MEMORY: u64 = 2 << 30;
const THREAD_MEMORY: u64 = 64 << 20;
/// How many kernels keep their scratch folder, in which drivers cache what they compiled.
const KEPT_FOLDERS: usize = 32;

pub(crate) struct Cell {
    pub scratch: PathBuf,
    pub memory: u64,
}

impl Cell {
    /// Only the same source gets the same scratch folder again.
    pub fn for_work(work: &Work, folders: &Path, threads: usize) -> Result<Self> {
        let source = work.inputs.first().context("the job has no source")?;
        // An input is copied once on its way to the driver.
        Self::new(folders, &source.to_string(), work.needs.memory.saturating_mul(2), threads)
    }

    fn new(folders: &Path, name: &str, memory: u64, threads: usize) -> Result<Self> {
        let written =
            |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
        let mut others: Vec<_> =
            fs::read_dir(folders).into_iter().flatten().flatten().filter_map(written).collect();
        others.sort();
        for (_, old) in others.iter().rev().skip(KEPT_FOLDERS) {
            fs::remove_dir_all(old).ok();
        }
        let scratch = std::path::absolute(folders.join(name))?;
        fs::create_dir_all(&scratch)
            .with_context(|| format!("cannot make {}", scratch.display()))?;
        Ok(Self {
            scratch,
            memory: memory.saturating_add(BASE_MEMORY + THREAD_MEMORY * threads as u64),
        })
    }
}

/// Shows that a sandbox holds, by having a child in one try the agent's `secret` file and a port,
/// and returns a platform's devices that can be used from within.
pub(crate) async fn prove(
    start: &Start,
    folders: &Path,
    secret: &Path,
    platform: usize,
) -> Result<Vec<DeviceDescription>> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (file, port) = (std::path::absolute(secret)?, listener.local_addr()?.port());
    fs::File::open(&file)?;
    let child = Child::spawn(start, Some(&Cell::new(folders, "probe", 0, crate::cores())?))?;
    child.send(Request::Probe { file, port }, Vec::new());
    child.devices_of(platform).await
}
