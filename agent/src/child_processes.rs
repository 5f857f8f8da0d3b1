//! The agent's own child processes, so that their load is not taken for another program's.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The children that are running, and a count of those that have ended.
#[derive(Clone, Default)]
pub(crate) struct ChildProcesses {
    pub living: Vec<u32>,
    /// A change in this count shows that some CPU time has left with its process.
    pub ended: u64,
}

pub(crate) fn child_processes() -> MutexGuard<'static, ChildProcesses> {
    static CHILDREN: Mutex<ChildProcesses> =
        Mutex::new(ChildProcesses { living: Vec::new(), ended: 0 });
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
