//! The agent's own child processes. They are listed, so that their load is not taken for another program's.

use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};

/// The children that are running, and a count of those that have ended.
#[derive(Clone, Default)]
pub(crate) struct ChildProcesses {
    pub living: Vec<u32>,
    /// A change in this count shows that some CPU time has left with its process.
    pub ended: u64,
    /// The CPU time that launchers have reported for themselves and their tasks. They are not among `living`.
    pub task_cpu: Duration,
    /// How many launchers have the GPUs.
    pub gpu_users: usize,
}

pub(crate) fn child_processes() -> MutexGuard<'static, ChildProcesses> {
    static CHILDREN: Mutex<ChildProcesses> = Mutex::new(ChildProcesses {
        living: Vec::new(),
        ended: 0,
        task_cpu: Duration::ZERO,
        gpu_users: 0,
    });
    CHILDREN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lists a process among the agent's children until it is dropped.
pub(crate) struct Registration(u32);

impl Registration {
    pub fn new(process: u32) -> Self {
        child_processes().living.push(process);
        Self(process)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut child_processes = child_processes();
        child_processes.living.retain(|&process| process != self.0);
        child_processes.ended += 1;
    }
}

/// Counts a launcher among those that have the GPUs, until it is dropped.
pub(crate) struct GpuUser(());

impl GpuUser {
    pub fn new() -> Self {
        child_processes().gpu_users += 1;
        Self(())
    }
}

impl Drop for GpuUser {
    fn drop(&mut self) {
        child_processes().gpu_users -= 1;
    }
}

/// This program's path. It is read once, because Linux no longer gives it after an upgrade has replaced the file.
pub(crate) fn own_program() -> Result<&'static PathBuf> {
    static PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::current_exe().ok());
    PROGRAM.as_ref().context("cannot find this program's own file")
}

/// Call this first in `main`. If this process was started as one of an agent's children, it serves the agent and
/// never returns.
pub fn serve_if_child_process() {
    crate::executor::kernel::process::serve_if_kernel_process();
    crate::executor::task::launcher::serve_if_launcher();
    idlegrid_wasm::serve_if_wasi_process();
    idlegrid_tray::serve_if_tray_process();
    own_program().ok();
}
