//! A plan made at the first request, and again whenever the fleet has doubled or halved.

use super::Ask;

#[derive(Default)]
pub(super) struct Replanned<T> {
    plan: T,
    workers: u64,
}

impl<T> Replanned<T> {
    pub fn get(&mut self, ask: &Ask, plan: impl FnOnce() -> T) -> &mut T {
        if ask.workers >= 2 * self.workers || 2 * ask.workers <= self.workers {
            *self = Self { plan: plan(), workers: ask.workers };
        }
        &mut self.plan
    }
}
