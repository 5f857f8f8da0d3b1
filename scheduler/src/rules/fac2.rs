//! Factoring by halves: each batch shares out half of what is left.

use super::batch::Batch;
use super::{Ask, ChunkRule};

#[derive(Default)]
pub(super) struct Fac2(Batch<u64>);

/// One device's equal share of half of what is left.
pub(super) fn half_share(ask: &Ask) -> u64 {
    ask.remaining.div_ceil(2 * ask.workers)
}

impl ChunkRule for Fac2 {
    fn size(&mut self, ask: &Ask) -> u64 {
        self.0.next(ask, || half_share(ask))
    }
}
