//! The agent's own child processes, so that their load is not taken for another program's.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// This process's children, so that their load is not taken for another program's.
#[derive(Clone, Default)]
pub(crate) struct Family {
    pub living: Vec<u32>,
    /// How many have ended.
    pub ended: u64,
}

pub(crate) fn family() -> MutexGuard<'static, Family> {
    static FAMILY: Mutex<Family> = Mutex::new(Family { living: Vec::new(), ended: 0 });
    FAMILY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A child's place in the family.
pub(crate) struct Member(u32);

impl Member {
    pub fn new(process: u32) -> Self {
        family().living.push(process);
        Self(process)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let mut family = family();
        family.living.retain(|&process| process != self.0);
        family.ended += 1;
    }
}
