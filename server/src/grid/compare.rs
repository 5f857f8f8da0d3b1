//! Carries out the comparisons that the scheduler asks for.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use idlegrid_common::protocol::DeviceInfo;
use idlegrid_common::{AttemptId, BlockRange, Digest, JobId, Likeness};
use idlegrid_jobs::{Prepared, Referee};
use idlegrid_scheduler::{Comparison, Event, SERVER_BLOCK_LIMIT};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::{Grid, retry};
use crate::store::{Ending, StoredResult};
use crate::supervisor::{crash_point, is_crash};

/// A job stays loaded this long after its last comparison.
const KEPT_FOR: Duration = Duration::from_secs(10);

type Outcome = Vec<(BlockRange, Likeness)>;

/// A job, ready for its next comparison.
struct Loaded {
    job_id: JobId,
    job: Arc<Prepared>,
    referee: Option<Referee>,
}

/// One attempt's result for the blocks in question.
struct Evidence {
    bytes: Bytes,
    device: DeviceInfo,
    blob: Option<Digest>,
}

/// A file that no retry will bring back.
#[derive(Debug, thiserror::Error)]
#[error("a file that is needed to check it is missing from the server's blob store, or damaged")]
struct Lost;

impl Grid {
    /// Takes one at a time, and so at most one core.
    pub(super) async fn compare_all(
        self: Arc<Self>,
        mut queue: mpsc::UnboundedReceiver<Comparison>,
    ) {
        let mut loaded = None;
        let mut backoff = idlegrid_common::Backoff::new(0);
        loop {
            let asked = match timeout(KEPT_FOR, queue.recv()).await {
                Ok(Some(asked)) => asked,
                Ok(None) => return,
                Err(_) => {
                    loaded = None;
                    continue;
                }
            };
            while let Err(error) = self.compare(asked, &mut loaded).await {
                let is_missing = |error: &io::Error| {
                    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof)
                };
                let is_lost = error.is::<Lost>() || error.downcast_ref().is_some_and(is_missing);
                if is_lost || is_crash(&error) {
                    let crash = "the server has crashed in checking it, and its log says where";
                    let ending =
                        Ending::Failed(if is_lost { Lost.to_string() } else { crash.into() });
                    retry("store a job's end", || self.end(asked.job_id, &ending)).await;
                    break;
                }
                tracing::error!("cannot compare results, and will try again: {error:#}");
                tokio::time::sleep(backoff.next_delay()).await;
            }
        }
    }

    async fn compare(self: &Arc<Self>, asked: Comparison, kept: &mut Option<Loaded>) -> Result<()> {
        let Some(mut loaded) = self.load(asked.job_id, kept.take()).await? else { return Ok(()) };
        let own = self.evidence(asked.attempt, asked, &loaded.job).await?;
        let other = match asked.other {
            Some(other) => Some(self.evidence(other, asked, &loaded.job).await?),
            None => None,
        };
        let mut blobs: Vec<_> = other.iter().chain([&own]).filter_map(|each| each.blob).collect();
        let comparing = spawn_blocking(move || {
            crash_point("comparison");
            let outcome = match other.or_else(|| loaded.compute(asked.range)) {
                Some(other) => loaded.likenesses(asked, &own, &other),
                None => Ok(Outcome::new()),
            };
            (outcome, loaded)
        });
        let (outcome, loaded) = comparing.await?;
        let outcome = outcome?;
        // No host is to be blamed for the server's own disk.
        if outcome.iter().any(|(_, likeness)| !likeness.agrees()) {
            blobs.extend(loaded.job.work.inputs.iter().filter(|_| asked.other.is_none()));
            for blob in blobs {
                anyhow::ensure!(self.blobs.is_intact(blob).await?, Lost);
            }
        }
        *kept = Some(loaded);
        self.handle(&mut self.live(), Event::Compared(asked, outcome));
        Ok(())
    }

    /// `None` if the job has ended.
    async fn load(&self, job_id: JobId, kept: Option<Loaded>) -> Result<Option<Loaded>> {
        let (spec, work) = {
            let live = self.live();
            let Some((job, work)) = live.jobs.get(&job_id).zip(live.rounds.get(&job_id)) else {
                return Ok(None);
            };
            if let Some(kept) = kept.filter(|kept| kept.job_id == job_id) {
                return Ok(Some(kept));
            }
            (job.stored.spec.clone(), (**work).clone())
        };
        let mut files = Vec::new();
        for file in work.files().collect::<Vec<_>>() {
            files.push(self.blobs.find(file).await?.ok_or(Lost)?);
        }
        let job = Arc::new(Prepared {
            spec,
            work,
            files,
            costs: None,
            warnings: Vec::new(),
            arrays: Vec::new(),
        });
        Ok(Some(Loaded { job_id, job, referee: None }))
    }

    async fn evidence(&self, id: AttemptId, asked: Comparison, job: &Prepared) -> Result<Evidence> {
        let ((attempt, result), range) = (self.store.result(asked.job_id, id).await?, asked.range);
        let size = job.work.result_bytes();
        let skip = (range.start - attempt.range.start) as usize * size;
        let length = range.len() as usize * size;
        let (bytes, blob) = match result {
            StoredResult::Inline(all) => {
                (all.slice_ref(all.get(skip..skip + length).ok_or(Lost)?), None)
            }
            StoredResult::Blob(digest, start) => {
                let content = self.blobs.find(digest).await?.ok_or(Lost)?;
                let mut bytes = vec![0; length];
                let read = move || {
                    content.open(start + skip as u64)?.read_exact(&mut bytes).map(|()| bytes)
                };
                (spawn_blocking(read).await??.into(), Some(digest))
            }
        };
        Ok(Evidence { bytes, device: attempt.device, blob })
    }
}

impl Loaded {
    /// The server's own result; `None` if it cannot have one in good time.
    fn compute(&mut self, range: BlockRange) -> Option<Evidence> {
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
        Some(Evidence { bytes: bytes.into(), device, blob: None })
    }

    /// Runs of blocks that compare alike. Where some have the same bits and some are only close, the run is close.
    fn likenesses(&mut self, asked: Comparison, a: &Evidence, b: &Evidence) -> Result<Outcome> {
        let is_same_class =
            (&a.device.name, &a.device.driver) == (&b.device.name, &b.device.driver);
        // With no other attempt, `b` is the server's own result.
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
            match runs.last_mut() {
                Some((run, last)) if *last == likeness => run.end += 1,
                Some((run, last)) if last.agrees() && likeness.agrees() => {
                    (run.end, *last) = (run.end + 1, Likeness::Close)
                }
                _ => runs.push((BlockRange::new(position, position + 1), likeness)),
            }
        }
        Ok(runs)
    }
}
