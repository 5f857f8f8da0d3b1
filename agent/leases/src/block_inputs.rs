//! The leases of stepped and spawning jobs.

use std::time::Duration;

use idlegrid_common::protocol::Grant;
use idlegrid_common::{BadWork, BlockInput, BlockRange, LeaseId};

use super::{LeaseTable, Run};

/// Checks that a lease has whole tiles of one epoch, or one item for each block.
pub(super) fn check(Grant { lease, work, items, .. }: &Grant) -> Result<(), BadWork> {
    let is_valid = work.block_input().is_none_or(|input| match input {
        BlockInput::Tiles { tiling, .. } => tiling.leased(&lease.ranges).is_some(),
        BlockInput::Items { bytes, .. } => {
            lease.ranges.len().checked_mul(bytes.into()) == Some(items.0.len() as u64)
        }
    });
    if is_valid { Ok(()) } else { Err(BadWork("lease")) }
}

impl LeaseTable {
    /// The leases of stepped jobs that have tiles to compute. [`start`](Self::start) skips them,
    /// since all of their tiles advance together.
    pub fn epochs(&self) -> impl Iterator<Item = &Grant> {
        let open = self.held.iter().filter(|held| !held.is_computed());
        open.map(|held| &held.grant).filter(|grant| grant.work.tiling().is_some())
    }

    /// Whether the queue of unsent results can take more.
    pub fn can_queue_results(&self) -> bool {
        !self.result_queue.is_overflowing()
    }

    /// Queues a tile's cells at the end of its epoch as a result.
    pub fn finish_tile(&mut self, lease: LeaseId, position: u64, busy: Duration, cells: &[u8]) {
        let block = BlockRange::new(position, position + 1);
        for held in self.held.iter_mut().filter(|held| held.grant.lease.id == lease) {
            held.unstarted.remove(block);
            self.result_queue.push(lease, block, busy, cells);
            // Report each tile separately, because the server balances leases by each tile's own
            // time.
            self.result_queue.seal();
        }
    }

    /// Drops a lease whose epoch the server has cancelled, and asks at once for the next.
    pub fn abandon(&mut self, lease: LeaseId) {
        for held in self.held.iter_mut().filter(|held| held.grant.lease.id == lease) {
            held.unstarted = Default::default();
            self.was_refused_work = false;
        }
    }

    /// The spawned items of a run's blocks; `None` unless its job is a spawning one.
    pub fn items_of(&self, run: &Run) -> Option<&[u8]> {
        let grant = &self.held.iter().find(|held| held.grant.lease.id == run.lease)?.grant;
        let Some(BlockInput::Items { bytes, .. }) = grant.work.block_input() else { return None };
        let before = grant.lease.ranges.within(BlockRange::new(0, run.range.start));
        let first: u64 = before.map(BlockRange::len).sum();
        let [start, end] = [first, first + run.range.len()].map(|at| at as usize * bytes as usize);
        grant.items.0.get(start..end)
    }
}
