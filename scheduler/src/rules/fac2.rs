//! Textbook factoring: each batch of P requests shares out half of what is left.

use super::{Ask, ChunkRule};

#[derive(Default)]
pub(super) struct Fac2 {
    size: u64,
    left_in_batch: u64,
}

impl ChunkRule for Fac2 {
    fn size(&mut self, ask: &Ask) -> u64 {
        if self.left_in_batch == 0 {
            *self =
                Self { size: ask.remaining.div_ceil(2 * ask.workers), left_in_batch: ask.workers };
        }
        self.left_in_batch -= 1;
        self.size
    }
}
