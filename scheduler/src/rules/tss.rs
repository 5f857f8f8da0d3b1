//! Trapezoid self-scheduling (Tzen and Ni): sizes fall by a fixed step.

use super::replanned::Replanned;
use super::{Ask, ChunkRule};

/// The sizes that are still to come.
#[derive(Default)]
pub(super) struct Trapezoid {
    next: u64,
    step: u64,
}

impl Trapezoid {
    pub fn new(ask: &Ask) -> Self {
        let first = (ask.remaining / (2 * ask.workers)).max(1);
        let chunks = (2 * u128::from(ask.remaining)).div_ceil(u128::from(first) + 1).max(2);
        Self { next: first, step: (u128::from(first - 1) / (chunks - 1)) as u64 }
    }

    /// Takes the next `count` sizes, and returns their mean, rounded down.
    pub fn take_mean(&mut self, count: u64) -> u64 {
        // Sizes stop falling at 1.
        let falling = (self.next - 1).checked_div(self.step).map_or(count, |n| count.min(n + 1));
        let last = self.next - (falling - 1) * self.step;
        let sum = u128::from(falling) * (u128::from(self.next) + u128::from(last)) / 2;
        self.next = last.saturating_sub(self.step).max(1);
        ((sum + u128::from(count - falling)) / u128::from(count)) as u64
    }
}

#[derive(Default)]
pub(super) struct Tss(Replanned<Trapezoid>);

impl ChunkRule for Tss {
    fn size(&mut self, ask: &Ask) -> u64 {
        self.0.get(ask, || Trapezoid::new(ask)).take_mean(1)
    }
}
