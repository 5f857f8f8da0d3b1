//! The scratch folder and the memory limit of the sandbox for one owner's kernel. No other job's
//! kernel or data ever enters it.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use idlegrid_common::Work;

use crate::hardware::ProcessOptions;

/// The folder, among the compiled kernels, for the scratch folders.
const FOLDERS: &str = "custom";
/// The memory that is allowed for the compiler, and for each of a driver's threads.
const BASE_MEMORY: u64 = 2 << 30;
const THREAD_MEMORY: u64 = 64 << 20;
/// How many kernels keep their scratch folder, in which drivers cache what they compiled.
const KEPT_FOLDERS: usize = 32;

pub(crate) struct Sandbox {
    pub scratch: PathBuf,
    pub memory: u64,
}

impl Sandbox {
    /// The scratch folder is named by the hash of the kernel's source, so no other kernel ever sees
    /// it.
    pub fn for_work(work: &Work, process_options: &ProcessOptions) -> Result<Self> {
        let source = work.inputs.first().context("the job has no source")?;
        // Twice the job's memory, because an input is copied once on its way to the driver.
        Self::new(process_options, &source.to_string(), work.needs.memory.saturating_mul(2))
    }

    pub fn for_probe(process_options: &ProcessOptions) -> Result<Self> {
        Self::new(process_options, "probe", 0)
    }

    fn new(process_options: &ProcessOptions, name: &str, memory: u64) -> Result<Self> {
        let folders = process_options.kernel_cache.join(FOLDERS);
        let written =
            |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
        let mut others: Vec<_> =
            fs::read_dir(&folders).into_iter().flatten().flatten().filter_map(written).collect();
        others.sort();
        for (_, old) in others.iter().rev().skip(KEPT_FOLDERS) {
            fs::remove_dir_all(old).ok();
        }
        let scratch = std::path::absolute(folders.join(name))?;
        fs::create_dir_all(&scratch)
            .with_context(|| format!("cannot make {}", scratch.display()))?;
        Ok(Self {
            scratch,
            memory: memory
                .saturating_add(BASE_MEMORY + THREAD_MEMORY * process_options.threads as u64),
        })
    }
}
