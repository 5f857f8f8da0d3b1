//! Static chunking: one equal piece for each device that is there at the first request.

use super::{Ask, ChunkRule};
use crate::blocks::Costs;

#[derive(Default)]
pub(super) struct Static {
    blocks: u64,
    pieces: u64,
    given: u64,
}

impl Static {
    fn plan_once(&mut self, ask: &Ask) {
        if self.pieces == 0 {
            (self.blocks, self.pieces) = (ask.remaining, ask.workers);
        }
    }
}

impl ChunkRule for Static {
    fn size(&mut self, ask: &Ask) -> u64 {
        self.plan_once(ask);
        self.given += 1;
        if self.given > self.pieces {
            // A lost piece goes whole to the next asker.
            return self.blocks.div_ceil(self.pieces);
        }
        self.blocks / self.pieces + u64::from(self.given <= self.blocks % self.pieces)
    }

    fn cut(&mut self, ask: &Ask, costs: &Costs, start: u64) -> Option<u64> {
        self.plan_once(ask);
        // After a restart the remaining blocks are no longer the whole map, so the map is not cut.
        (self.blocks == costs.blocks()).then(|| costs.next_cut(self.pieces, start))
    }
}
