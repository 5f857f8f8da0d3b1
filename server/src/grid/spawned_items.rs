//! A spawning job on the server: the tasks that its results have brought.

use std::sync::Arc;

use anyhow::Result;
use idlegrid_api::spec::{JobKind, JobSpec};
use idlegrid_common::protocol::Lease;
use idlegrid_common::{
    AttemptId, BlockInput, BlockRange, DeviceId, JobId, MAX_BLOCKS, Packed, RangeSet, Work,
};
use idlegrid_jobs::SpawnedTree;
use idlegrid_scheduler::Event;

use super::{Grid, Live};
use crate::store::StoredResult;

/// Attempts read at a time.
const PAGE: u32 = 512;

pub struct SpawnedItems {
    brood: SpawnedTree,
    /// The last attempt that it has taken in.
    last: AttemptId,
    /// Why the job cannot go on.
    pub fault: Option<String>,
}

/// An attempt, as far as spawning goes. Its result always rides in its row.
pub struct SpawnBatch<'a> {
    pub id: AttemptId,
    pub device: DeviceId,
    pub range: BlockRange,
    pub accepted: &'a RangeSet,
    pub result: &'a StoredResult,
}

impl SpawnedItems {
    pub fn blocks(&self) -> u64 {
        self.brood.blocks()
    }

    pub fn tasks(&self, lease: &Lease) -> Packed {
        Packed(self.brood.tasks(&lease.ranges))
    }

    pub fn add(&mut self, &SpawnBatch { id, range, accepted, result, .. }: &SpawnBatch) {
        if let StoredResult::Inline(result) = result
            && id > self.last
            && self.fault.is_none()
        {
            self.last = id;
            self.fault = self.brood.add(range, result, accepted).err().map(|it| it.to_string());
        }
    }
}

impl Grid {
    /// With only its roots; `None` unless the job is spawning.
    pub(super) async fn spawned_items(
        &self,
        spec: &JobSpec,
        work: &Work,
    ) -> Result<Option<SpawnedItems>> {
        let (JobKind::Spawning(spec), Some(BlockInput::Items { first, .. })) =
            (&spec.kind, work.block_input())
        else {
            return Ok(None);
        };
        let roots = self.blobs.get(first).await?;
        let fault = roots.is_none().then(|| super::failures::LOST_INPUT.to_owned());
        let brood = SpawnedTree::new(spec, roots.unwrap_or_default().into());
        Ok(Some(SpawnedItems { brood, last: AttemptId(0), fault }))
    }

    /// Shows `visit` each of a round's stored attempts, oldest first.
    pub(super) async fn each_spawn_batch(
        &self,
        job_id: JobId,
        mut visit: impl FnMut(&SpawnBatch),
    ) -> Result<()> {
        let mut first = 0;
        loop {
            let all = BlockRange::new(0, MAX_BLOCKS);
            let page = self.store.results(job_id, first..=u64::MAX, all, PAGE).await?;
            for (attempt, result) in &page {
                let id = AttemptId(attempt.id);
                let device = DeviceId { host: attempt.host, index: attempt.device.index };
                visit(&SpawnBatch {
                    id,
                    device,
                    range: attempt.range,
                    accepted: &attempt.accepted,
                    result,
                });
            }
            let Some((last, _)) = page.last() else { return Ok(()) };
            first = last.id + 1;
        }
    }

    /// Tells the scheduler of the blocks that an attempt has spawned, if its job is one that spawns.
    pub(super) fn take_spawn_batch(
        self: &Arc<Self>,
        live: &mut Live,
        job_id: JobId,
        spawn_batch: &SpawnBatch,
    ) {
        let spawned_items = live.jobs.get_mut(&job_id).and_then(|job| job.spawned_items.as_mut());
        let Some(spawned_items) =
            spawned_items.filter(|spawned_items| spawned_items.fault.is_none())
        else {
            return;
        };
        let before = spawned_items.blocks();
        spawned_items.add(spawn_batch);
        match (spawned_items.fault.clone(), spawned_items.blocks() - before) {
            (Some(fault), _) => self.fail(job_id, fault),
            (None, 0) => {}
            (None, blocks) => self.handle(live, Event::Spawned(job_id, spawn_batch.device, blocks)),
        }
    }
}
