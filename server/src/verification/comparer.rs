//! Compares results of one job. This is all computation, and runs on a blocking thread.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use bytes::Bytes;
use idlegrid_common::protocol::DeviceInfo;
use idlegrid_common::{BlockRange, Digest, JobId, Likeness};
use idlegrid_jobs::{Prepared, Referee};
use idlegrid_scheduler::{Comparison, SERVER_BLOCK_LIMIT};

/// How alike two results are, for each run of blocks.
pub type Outcome = Vec<(BlockRange, Likeness)>;

/// One device's results for the blocks that are compared.
pub struct BlockResults {
    pub bytes: Bytes,
    pub device: DeviceInfo,
    /// The blob that they were read from, if they were not in their row.
    pub blob: Option<Digest>,
}

pub struct Comparer {
    pub job_id: JobId,
    pub job: Arc<Prepared>,
    /// Computes blocks on the server. It is set up when it is first needed.
    referee: Option<Referee>,
}

impl Comparer {
    pub fn new(job_id: JobId, job: Prepared) -> Self {
        Self { job_id, job: Arc::new(job), referee: None }
    }

    /// Compares `own` with `other`, or if there is none, with the server's own result. The outcome is empty if
    /// the server cannot compute one.
    pub fn compare(
        &mut self,
        asked: Comparison,
        own: &BlockResults,
        other: Option<BlockResults>,
    ) -> Result<Outcome> {
        match other.or_else(|| self.compute(asked.range)) {
            Some(other) => self.likenesses(asked, own, &other),
            None => Ok(Outcome::new()),
        }
    }

    /// Computes blocks on the server; `None` if that fails or takes too long.
    fn compute(&mut self, range: BlockRange) -> Option<BlockResults> {
        let warn =
            |error: &_| tracing::warn!("the server cannot compute job {}: {error}", self.job_id);
        if self.referee.is_none() {
            self.referee = Some(Referee::new(Arc::clone(&self.job)).inspect_err(warn).ok()?);
        }
        let referee = self.referee.as_mut()?;
        let mut bytes = Vec::new();
        for position in range.start..range.end {
            let block = referee.compute(position, Instant::now() + SERVER_BLOCK_LIMIT);
            bytes.append(&mut block.inspect_err(warn).ok()??);
        }
        let device = Referee::device().info(Default::default());
        Some(BlockResults { bytes: bytes.into(), device, blob: None })
    }

    /// Compares two results block by block.
    fn likenesses(
        &mut self,
        asked: Comparison,
        a: &BlockResults,
        b: &BlockResults,
    ) -> Result<Outcome> {
        let is_same_class =
            (&a.device.name, &a.device.driver) == (&b.device.name, &b.device.driver);
        // With no other attempt, `b` is the server's own result. The referee then reviews any difference from a
        // device that rounds in another way.
        let mut referee = self.referee.as_mut().filter(|_| asked.other.is_none() && !is_same_class);
        let size = self.job.work.result_bytes();
        let mut runs = Outcome::new();
        let pairs = a.bytes.chunks(size).zip(b.bytes.chunks(size));
        for (position, (a, b)) in (asked.range.start..).zip(pairs) {
            let likeness = match (self.job.likeness(position, [a, b], is_same_class)?, &mut referee)
            {
                (Likeness::Different, Some(referee)) => {
                    referee.review(position, [b, a], Instant::now() + SERVER_BLOCK_LIMIT)?
                }
                (likeness, _) => likeness,
            };
            extend(&mut runs, position, likeness);
        }
        Ok(runs)
    }
}

/// Adds the next block to an outcome. Neighbours with the same likeness form a run, and a run that mixes identical
/// and close blocks counts as close.
pub fn extend(runs: &mut Outcome, position: u64, likeness: Likeness) {
    match runs.last_mut() {
        Some((run, last)) if *last == likeness => run.end += 1,
        Some((run, last)) if last.agrees() && likeness.agrees() => {
            run.end += 1;
            *last = Likeness::Close;
        }
        _ => runs.push((BlockRange::new(position, position + 1), likeness)),
    }
}
