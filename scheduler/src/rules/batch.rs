//! A batch is a run of consecutive requests: as many as there were devices at its first request.

use super::Ask;

#[derive(Default)]
pub(super) struct Batch<T> {
    plan: T,
    requests_left: u64,
}

impl<T: Copy> Batch<T> {
    /// Counts a request, and returns what was planned at the start of its batch.
    pub fn next(&mut self, ask: &Ask, plan: impl FnOnce() -> T) -> T {
        if self.requests_left == 0 {
            *self = Self { plan: plan(), requests_left: ask.workers };
        }
        self.requests_left -= 1;
        self.plan
    }
}
