//! A spawning job on the server: the tasks that its results have brought.

use std::sync::Arc;

use anyhow::Result;
use idlegrid_apps::Brood;
use idlegrid_common::protocol::Lease;
use idlegrid_common::spec::{JobKind, JobSpec};
use idlegrid_common::{
    AttemptId, BlockRange, DeviceId, Fed, MAX_BLOCKS, Packed, RangeSet, RoundId, Work,
};
use idlegrid_scheduler::Event;

use super::{Grid, Live};
use crate::store::StoredResult;

/// Attempts read at a time.
const PAGE: u32 = 512;

pub struct Nursery {
    brood: Brood,
    /// The last attempt that it has taken in.
    last: AttemptId,
    /// Why the job cannot go on.
    pub fault: Option<String>,
}

/// An attempt, as far as spawning goes. Its result always rides in its row.
pub struct Litter<'a> {
    pub id: AttemptId,
    pub device: DeviceId,
    pub range: BlockRange,
    pub accepted: &'a RangeSet,
    pub result: &'a StoredResult,
}

impl Nursery {
    pub fn blocks(&self) -> u64 {
        self.brood.blocks()
    }

    pub fn tasks(&self, lease: &Lease) -> Packed {
        Packed(self.brood.tasks(&lease.ranges))
    }

    pub fn add(&mut self, &Litter { id, range, accepted, result, .. }: &Litter) {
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
    pub(super) async fn nursery(&self, spec: &JobSpec, work: &Work) -> Result<Option<Nursery>> {
        let (JobKind::Spawning(spec), Some(Fed::Tasks { first, .. })) = (&spec.kind, work.fed)
        else {
            return Ok(None);
        };
        let roots = self.blobs.get(first).await?;
        let fault = roots.is_none().then(|| super::failures::LOST_INPUT.to_owned());
        let brood = Brood::new(spec, roots.unwrap_or_default().into());
        Ok(Some(Nursery { brood, last: AttemptId(0), fault }))
    }

    /// Shows `visit` each of a round's stored attempts, oldest first.
    pub(super) async fn each_litter(
        &self,
        of: RoundId,
        mut visit: impl FnMut(&Litter),
    ) -> Result<()> {
        let mut first = 0;
        loop {
            let all = BlockRange::new(0, MAX_BLOCKS);
            let page = self.store.results(of.job, first..=u64::MAX, all, PAGE).await?;
            for (attempt, result) in &page {
                let (id, device) = (
                    AttemptId(attempt.id),
                    DeviceId { host: attempt.host, index: attempt.device.index },
                );
                visit(&Litter {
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
    pub(super) fn take_litter(self: &Arc<Self>, live: &mut Live, of: RoundId, litter: &Litter) {
        let nursery = live.jobs.get_mut(&of.job).and_then(|job| job.nursery.as_mut());
        let Some(nursery) = nursery.filter(|nursery| nursery.fault.is_none()) else { return };
        let before = nursery.blocks();
        nursery.add(litter);
        match (nursery.fault.clone(), nursery.blocks() - before) {
            (Some(fault), _) => self.fail(of.job, fault),
            (None, 0) => {}
            (None, blocks) => self.handle(live, Event::Spawned(of, litter.device, blocks)),
        }
    }
}
