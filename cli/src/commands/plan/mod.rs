//! `idlegrid plan`: shows what a scheduling policy would do, with no grid.

mod chunks;
mod ring;

use anyhow::Result;
use clap::Subcommand;
use idlegrid_console::Outcome;

#[derive(Subcommand)]
pub enum Plan {
    /// Print the chunk sizes that a rule gives workers who ask in turn
    Chunks(chunks::Chunks),
    /// Read keys, one a line, and print the node that owns each on the MD5 ring
    Ring(ring::RingPlan),
}

impl Plan {
    pub fn run(self, is_json: bool) -> Result<Outcome> {
        match self {
            Self::Chunks(chunks) => chunks.run(is_json),
            Self::Ring(ring) => ring.run(is_json),
        }
    }
}
