//! The items of a spawning job: its roots, and those that its results have spawned.

use anyhow::Result;
use idlegrid_api::spec::{JobKind, JobSpec};
use idlegrid_common::protocol::Lease;
use idlegrid_common::{
    AttemptId, BlockInput, BlockRange, DeviceId, JobId, MAX_BLOCKS, Packed, RangeSet, Work,
};
use idlegrid_jobs::SpawnedTree;

use super::failures::LOST_INPUT;
use crate::blobs::Blobs;
use crate::store::{Store, StoredResult};

/// How many attempts are read at a time.
const PAGE: u32 = 512;

pub struct SpawnedItems {
    tree: SpawnedTree,
    /// The last attempt whose items have been added.
    last: AttemptId,
    fault: Option<String>,
}

/// An attempt of a spawning job. Its result lists the items that it spawned, and is always stored in its row.
pub struct SpawnBatch<'a> {
    pub id: AttemptId,
    pub device: DeviceId,
    pub range: BlockRange,
    pub accepted: &'a RangeSet,
    pub result: &'a StoredResult,
}

impl SpawnedItems {
    /// Reads a job's roots. Returns `None` unless it is a spawning job.
    pub async fn from_roots(blobs: &Blobs, spec: &JobSpec, work: &Work) -> Result<Option<Self>> {
        let (JobKind::Spawning(spec), Some(BlockInput::Items { first, .. })) =
            (&spec.kind, work.block_input())
        else {
            return Ok(None);
        };
        let roots = blobs.get(first).await?;
        let fault = roots.is_none().then(|| LOST_INPUT.to_owned());
        let tree = SpawnedTree::new(spec, roots.unwrap_or_default().into());
        Ok(Some(Self { tree, last: AttemptId(0), fault }))
    }

    /// Adds the items that an attempt spawned, unless they have been added already.
    pub fn add(&mut self, &SpawnBatch { id, range, accepted, result, .. }: &SpawnBatch) {
        if let StoredResult::Inline(result) = result
            && id > self.last
            && self.fault.is_none()
        {
            self.last = id;
            self.fault = self.tree.add(range, result, accepted).err().map(|it| it.to_string());
        }
    }

    /// How many blocks the job has so far.
    pub(super) fn blocks(&self) -> u64 {
        self.tree.blocks()
    }

    /// The items of a lease's blocks.
    pub(super) fn of_lease(&self, lease: &Lease) -> Packed {
        Packed(self.tree.items(&lease.ranges))
    }

    /// Why the job cannot go on, if it cannot.
    pub(super) fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }
}

/// Calls `visit` with each of a job's stored attempts, oldest first.
pub async fn for_each_spawn_batch(
    store: &Store,
    job_id: JobId,
    mut visit: impl FnMut(&SpawnBatch),
) -> Result<()> {
    let mut first = 0;
    loop {
        let all = BlockRange::new(0, MAX_BLOCKS);
        let page = store.results(job_id, first..=u64::MAX, all, PAGE).await?;
        for (attempt, result) in &page {
            let id = AttemptId(attempt.id);
            let device = DeviceId { host: attempt.host, index: attempt.device.index };
            let range = attempt.range;
            visit(&SpawnBatch { id, device, range, accepted: &attempt.accepted, result });
        }
        let Some((last, _)) = page.last() else { return Ok(()) };
        first = last.id + 1;
    }
}
