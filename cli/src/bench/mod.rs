//! `idlegrid bench`.

mod overhead;
mod wake;

use anyhow::Result;
use clap::Subcommand;
use idlegrid_agent::process::Outcome;
use tokio_util::sync::CancellationToken;

#[derive(Subcommand)]
pub enum Bench {
    /// A render through server and agent, against the same kernel run directly
    Overhead(overhead::Overhead),
    /// The time from submitting a job to a waiting agent holding a lease on it
    Wake(wake::Wake),
}

impl Bench {
    pub async fn run(self, stop: CancellationToken) -> Result<Outcome> {
        match self {
            Self::Overhead(overhead) => crate::unless_stopped(&stop, overhead.run()).await,
            Self::Wake(wake) => crate::unless_stopped(&stop, wake.run()).await,
        }
    }
}

/// `values` must not be empty.
fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}
