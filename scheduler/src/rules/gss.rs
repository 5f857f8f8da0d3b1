//! Guided self-scheduling (Polychronopoulos and Kuck): an equal share of what is left.

use super::{Ask, ChunkRule};

pub(super) struct Gss {
    pub min: u64,
}

impl ChunkRule for Gss {
    fn size(&mut self, ask: &Ask) -> u64 {
        ask.remaining.div_ceil(ask.workers).max(self.min)
    }
}
