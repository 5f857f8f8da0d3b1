//! The agent's own child processes, so that their load is not taken for another program's.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// This process's children, so that their load is not taken for another program's.
#[derive(Clone, Default)]
pub(crate) struct ChildProcesses {
    pub living: Vec<u32>,
    /// How many have ended.
    pub ended: u64,
}

pub(crate) fn child_processes() -> MutexGuard<'static, ChildProcesses> {
    static CHILDREN: Mutex<ChildProcesses> =
        Mutex::new(ChildProcesses { living: Vec::new(), ended: 0 });
    CHILDREN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A child's place in the family.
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
