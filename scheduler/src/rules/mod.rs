//! How large the next chunk is. Each rule has its own file.

mod adaptive;
mod fac2;

use std::time::Duration;

use idlegrid_common::spec::Rule;

/// What a rule may know when a device asks for work.
pub(crate) struct Ask {
    /// Blocks that are neither stored nor leased; at least 1.
    pub remaining: u64,
    /// Devices that are online, the asker included.
    pub workers: u64,
    /// The asker's measured blocks a second in this round.
    pub rate: Option<f64>,
    /// The summed rates of all devices on this round, the asker included.
    pub total_rate: f64,
    /// The largest chunk that the asker has had of this round.
    pub largest_chunk: u64,
    /// How long the asker's calls take.
    pub round_trip: Duration,
}

pub(crate) trait ChunkRule: Send {
    /// The size of the next chunk. The caller holds it between 1 and what remains.
    fn size(&mut self, ask: &Ask) -> u64;

    /// How many separate free ranges a chunk may gather. The textbook rules take one.
    fn max_ranges(&self) -> usize {
        1
    }
}

pub(crate) fn new(rule: Rule) -> Box<dyn ChunkRule> {
    match rule {
        Rule::Adaptive => Box::new(adaptive::Adaptive),
        Rule::Fac2 => Box::new(fac2::Fac2::default()),
    }
}
