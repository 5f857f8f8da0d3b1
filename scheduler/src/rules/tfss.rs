//! Trapezoid factoring: each batch gets the mean of the trapezoid's next sizes.

use super::batch::Batch;
use super::replanned::Replanned;
use super::tss::Trapezoid;
use super::{Ask, ChunkRule};

#[derive(Default)]
pub(super) struct Tfss {
    sizes: Replanned<Trapezoid>,
    batch: Batch<u64>,
}

impl ChunkRule for Tfss {
    fn size(&mut self, ask: &Ask) -> u64 {
        self.batch.next(ask, || self.sizes.get(ask, || Trapezoid::new(ask)).take_mean(ask.workers))
    }
}
