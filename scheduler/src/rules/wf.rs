//! Weighted factoring: a batch is shared out by weights that the owner has fixed.

use idlegrid_common::HostId;

use super::batch::Batch;
use super::fac2::half_share;
use super::{Ask, ChunkRule};

pub(super) struct Wf {
    /// The weights of host 1, host 2 and so on. Any other host has weight 1.
    weights: Vec<u32>,
    /// The batch's blocks, and the summed weights of the devices that were online at its start.
    batch: Batch<(u128, u128)>,
}

impl Wf {
    pub fn new(weights: Vec<u32>) -> Self {
        Self { weights, batch: Batch::default() }
    }
}

impl ChunkRule for Wf {
    fn size(&mut self, ask: &Ask) -> u64 {
        let (blocks, total) = self.batch.next(ask, || {
            let over_one = (1..).zip(&self.weights).map(|(host, &weight)| {
                u128::from(weight.saturating_sub(1)) * u128::from((ask.workers_of)(HostId(host)))
            });
            let workers = u128::from(ask.workers);
            (u128::from(half_share(ask)) * workers, workers + over_one.sum::<u128>())
        });
        let place = usize::try_from(ask.worker.host.0.wrapping_sub(1)).unwrap_or(usize::MAX);
        let weight = self.weights.get(place).copied().unwrap_or(1);
        (blocks * u128::from(weight)).div_ceil(total).try_into().unwrap_or(u64::MAX)
    }
}
