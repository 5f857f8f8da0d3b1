//! Makes an animation's frames as they end, one at a time, and withdraws those that checking reopens.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use idlegrid_api::spec::{Frames, JobKind, JobSpec};
use idlegrid_api::{Format, JobStatus};
use idlegrid_common::{BlockRange, Digest, JobId, RangeSet, Work};
use idlegrid_scheduler::{Delivery, Findings, Learning};
use tokio::sync::mpsc;

use super::assemble::Part;
use super::{Grid, Live, retry};
use crate::api_error::ApiError;
use crate::store::Ending;

/// An open animation's line to the task that makes its frames, which stops when this is dropped.
pub(super) struct FrameTracker {
    frame_blocks: u64,
    /// For each frame, the first and the last attempt that has had a block of it accepted.
    attempts: BTreeMap<u32, RangeInclusive<u64>>,
    news: mpsc::UnboundedSender<News>,
}

enum News {
    Ended(Part),
    Reopened(u32),
    Finished(Findings),
}

impl FrameTracker {
    pub fn on_stored(&mut self, delivery: &Delivery) {
        let id = delivery.id.0;
        let size = self.frame_blocks;
        for frame in delivery.accepted.iter().flat_map(|range| frames_of(range, size)) {
            let known = self.attempts.entry(frame).or_insert(id..=id);
            *known = id.min(*known.start())..=id.max(*known.end());
        }
    }

    pub fn on_end(&self, frame: u32) {
        let attempts = self.attempts.get(&frame).cloned().unwrap_or(Part::WHOLE.attempts);
        self.news.send(News::Ended(Part { frame, attempts })).ok();
    }

    /// Their frames may have been made before a restart, and so without the scheduler knowing.
    pub fn on_revoked(&self, blocks: &RangeSet) {
        let frames = blocks.iter().flat_map(|range| frames_of(range, self.frame_blocks));
        for frame in frames.collect::<BTreeSet<_>>() {
            self.news.send(News::Reopened(frame)).ok();
        }
    }

    /// Has the job ended, once its last frames are made.
    pub fn on_finish(&self, findings: Findings) {
        self.news.send(News::Finished(findings)).ok();
    }
}

impl Live {
    pub(super) fn frame_tracker(&mut self, job_id: JobId) -> Option<&mut FrameTracker> {
        self.jobs.get_mut(&job_id)?.frame_tracker.as_mut()
    }
}

pub(super) fn for_scheduler(spec: &JobSpec, work: &Work) -> Option<idlegrid_scheduler::Frames> {
    let JobKind::Render(render) = &spec.kind else { return None };
    Some(idlegrid_scheduler::Frames {
        blocks: work.order.frame_blocks?,
        input_bytes: work.sliced.iter().map(|slices| slices.slice_bytes).sum(),
        learning: Learning::of(render.cost_map, idlegrid_jobs::tiles(work)?),
    })
}

fn frames_of(blocks: BlockRange, frame_blocks: u64) -> impl Iterator<Item = u32> {
    (blocks.start / frame_blocks..blocks.end.div_ceil(frame_blocks)).map(|frame| frame as u32)
}

/// Frames are counted from 0 here.
struct FrameMaker {
    grid: Arc<Grid>,
    job_id: JobId,
    spec: JobSpec,
    work: Work,
    numbers: Frames,
    news: mpsc::UnboundedReceiver<News>,
    made: BTreeSet<u32>,
    due: BTreeMap<u32, Part>,
    findings: Option<Findings>,
}

impl Grid {
    /// The blob of a frame that has ended, and the numbers of all the job's frames.
    pub async fn frame(
        &self,
        &JobStatus { id, ref spec, .. }: &JobStatus,
        number: u32,
        format: Format,
    ) -> Result<(Frames, Digest), ApiError> {
        let numbers = spec.frames().filter(|all| (all.first..=all.last).contains(&number));
        let numbers =
            numbers.ok_or_else(|| ApiError::NotFound(format!("job {id} has no frame {number}")))?;
        let early = || ApiError::Conflict(format!("frame {number} of job {id} has not ended"));
        Ok((numbers, self.store.frame(id, number, format).await?.ok_or_else(early)?))
    }

    /// `None` unless the job is an animation. It has `stored` these attempts before.
    pub(super) fn start_frame_tracker(
        self: &Arc<Self>,
        job_id: JobId,
        spec: &JobSpec,
        work: &Work,
        stored: &[Delivery],
    ) -> Option<FrameTracker> {
        let (numbers, frame_blocks) = spec.frames().zip(work.order.frame_blocks)?;
        let (sender, news) = mpsc::unbounded_channel();
        let mut frame_tracker =
            FrameTracker { frame_blocks, attempts: BTreeMap::new(), news: sender };
        stored.iter().for_each(|delivery| frame_tracker.on_stored(delivery));
        // The server may have stopped between revoking blocks and withdrawing their frame.
        let void = stored.iter().filter(|delivery| delivery.is_void);
        let doubtful = void.flat_map(|delivery| frames_of(delivery.range, frame_blocks)).collect();
        let grid = Arc::clone(self);
        let spec = spec.clone();
        let work = work.clone();
        let (made, due, findings) = Default::default();
        self.spawn(
            FrameMaker { grid, job_id, spec, work, numbers, news, made, due, findings }
                .run(doubtful),
        );
        Some(frame_tracker)
    }
}

impl FrameMaker {
    async fn run(mut self, doubtful: BTreeSet<u32>) {
        let store = &self.grid.store;
        let id = self.job_id;
        let earlier = retry("list a job's frames", || store.frames(id, 0, u32::MAX)).await;
        self.made = earlier.iter().map(|frame| frame.number - self.numbers.first).collect();
        for frame in doubtful {
            self.withdraw(frame).await;
        }
        let ending = loop {
            self.catch_up().await;
            if self.news.is_closed() {
                return;
            } else if let Some(part) = self.due.values().next().cloned() {
                if let Err(cause) = self.make(part).await {
                    break Ending::Failed(cause);
                }
            } else if let Some(findings) = self.findings.take() {
                break Ending::Done(Vec::new(), findings);
            } else if let Some(news) = self.news.recv().await {
                self.take(news).await;
            }
        };
        retry("store a job's end", || self.grid.end(id, &ending)).await;
    }

    async fn catch_up(&mut self) {
        while let Ok(news) = self.news.try_recv() {
            self.take(news).await;
        }
    }

    async fn take(&mut self, news: News) {
        match news {
            News::Ended(part) if self.made.contains(&part.frame) => {}
            News::Ended(part) => _ = self.due.insert(part.frame, part),
            News::Reopened(frame) => self.withdraw(frame).await,
            News::Finished(findings) => self.findings = Some(findings),
        }
    }

    async fn withdraw(&mut self, frame: u32) {
        self.due.remove(&frame);
        if self.made.remove(&frame) {
            let store = &self.grid.store;
            let id = self.job_id;
            let number = self.numbers.first + frame;
            retry("withdraw a frame", || store.set_frame(id, number, &[])).await;
            tracing::info!("job {id}: frame {number} is done again");
        }
    }

    /// The error is why the job has failed.
    async fn make(&mut self, part: Part) -> Result<(), String> {
        let outputs = self.grid.outputs(self.job_id, &self.spec, &self.work, &part).await;
        // Blocks that were revoked meanwhile may be missing from it, or worse, in it.
        self.catch_up().await;
        if self.due.get(&part.frame) != Some(&part) || self.news.is_closed() {
            // Whatever was made of it is deleted in time.
            let blobs: Vec<_> = outputs.iter().flatten().map(|(_, held)| held.digest).collect();
            let _turn = self.grid.orphan_lock.lock().await;
            self.grid.store.add_orphans(&blobs).await.ok();
            return Ok(());
        }
        let store = &self.grid.store;
        let id = self.job_id;
        let number = self.numbers.first + part.frame;
        let outputs = outputs.map_err(|cause| format!("frame {number}: {cause}"))?;
        let files: Vec<_> = outputs.iter().map(|(format, held)| (*format, held.digest)).collect();
        retry("store a frame", || store.set_frame(id, number, &files)).await;
        self.due.remove(&part.frame);
        self.made.insert(part.frame);
        Ok(())
    }
}
