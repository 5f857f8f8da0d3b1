//! Chunk self-scheduling: `k` blocks at a time. With `k = 1` it is pure self-scheduling.

use super::replanned::Replanned;
use super::{Ask, ChunkRule};

/// How many chunks each device gets, when the owner gives no `k`.
const DEFAULT_CHUNKS: u64 = 20;

pub(super) struct Css {
    k: Option<u64>,
    default: Replanned<u64>,
}

impl Css {
    pub fn new(k: Option<u64>) -> Self {
        Self { k, default: Replanned::default() }
    }
}

impl ChunkRule for Css {
    fn size(&mut self, ask: &Ask) -> u64 {
        let plan = || ask.remaining.div_ceil(DEFAULT_CHUNKS * ask.workers);
        self.k.unwrap_or_else(|| *self.default.get(ask, plan))
    }
}
