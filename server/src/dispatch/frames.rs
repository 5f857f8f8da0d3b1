//! Tracks which attempts belong to which frame of an animation. Frames are counted from 0 here.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use idlegrid_api::spec::{Frames, JobKind, JobSpec};
use idlegrid_common::{BlockRange, JobId, RangeSet, Work};
use idlegrid_scheduler::{Delivery, Findings, Learning};
use tokio::sync::mpsc;

/// The blocks that make one set of output files: a frame, or a whole job.
#[derive(Clone, Debug, PartialEq)]
pub struct OutputPart {
    pub frame: u32,
    /// The ids of its accepted attempts lie in this range.
    pub attempts: RangeInclusive<u64>,
}

impl OutputPart {
    /// All of a job that has no frames.
    pub const WHOLE: Self = Self { frame: 0, attempts: 0..=u64::MAX };
}

pub enum FrameEvent {
    /// Every block of a frame is stored and checked.
    Ended(OutputPart),
    /// Checking has revoked blocks of a frame.
    Reopened(u32),
    /// Every frame has ended, so the job is to end once they are all made.
    JobFinished(Findings),
}

/// What is needed to make an open animation's frames.
pub struct Animation {
    pub job_id: JobId,
    pub spec: JobSpec,
    pub work: Arc<Work>,
    /// The numbers by which users know the frames.
    pub numbers: Frames,
    /// The frames with revoked attempts. The server may have stopped before it withdrew their files.
    pub suspect_frames: BTreeSet<u32>,
    /// Closed when the job ends.
    pub events: mpsc::UnboundedReceiver<FrameEvent>,
}

/// Sends an [`Animation`] its events.
pub struct FrameTracker {
    frame_blocks: u64,
    /// For each frame, the first and the last attempt that was accepted for one of its blocks.
    attempts: BTreeMap<u32, RangeInclusive<u64>>,
    events: mpsc::UnboundedSender<FrameEvent>,
}

impl FrameTracker {
    /// `None` unless the job is an animation. `stored` lists the attempts that it has already.
    pub(super) fn new(
        job_id: JobId,
        spec: &JobSpec,
        work: &Arc<Work>,
        stored: &[Delivery],
    ) -> Option<(Self, Animation)> {
        let (numbers, frame_blocks) = spec.frames().zip(work.order.frame_blocks)?;
        let (sender, events) = mpsc::unbounded_channel();
        let mut tracker = Self { frame_blocks, attempts: BTreeMap::new(), events: sender };
        for delivery in stored {
            tracker.on_stored(delivery);
        }
        let revoked = stored.iter().filter(|delivery| delivery.is_void);
        let suspect_frames =
            revoked.flat_map(|delivery| frames_of(delivery.range, frame_blocks)).collect();
        let spec = spec.clone();
        let work = Arc::clone(work);
        Some((tracker, Animation { job_id, spec, work, numbers, suspect_frames, events }))
    }

    pub(super) fn on_stored(&mut self, delivery: &Delivery) {
        let id = delivery.id.0;
        let size = self.frame_blocks;
        for frame in delivery.accepted.iter().flat_map(|range| frames_of(range, size)) {
            let known = self.attempts.entry(frame).or_insert(id..=id);
            *known = id.min(*known.start())..=id.max(*known.end());
        }
    }

    pub(super) fn on_end(&self, frame: u32) {
        let attempts = self.attempts.get(&frame).cloned().unwrap_or(OutputPart::WHOLE.attempts);
        self.events.send(FrameEvent::Ended(OutputPart { frame, attempts })).ok();
    }

    /// Reopens every frame of the revoked blocks. A frame may have been made before a restart, so this does not
    /// depend on whether the scheduler has seen it end.
    pub(super) fn on_revoked(&self, blocks: &RangeSet) {
        let frames = blocks.iter().flat_map(|range| frames_of(range, self.frame_blocks));
        for frame in frames.collect::<BTreeSet<_>>() {
            self.events.send(FrameEvent::Reopened(frame)).ok();
        }
    }

    /// Has the job ended once its remaining frames are made.
    pub fn on_job_finished(&self, findings: Findings) {
        self.events.send(FrameEvent::JobFinished(findings)).ok();
    }
}

/// What the scheduler needs to know of a job's frames; `None` if it has none.
pub fn for_scheduler(spec: &JobSpec, work: &Work) -> Option<idlegrid_scheduler::Frames> {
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

#[cfg(test)]
mod tests {
    use idlegrid_common::{AttemptId, HostId};

    use super::*;

    #[test]
    fn a_frame_spans_its_own_attempts_and_is_reopened_by_a_revoked_block() {
        let (sender, mut events) = mpsc::unbounded_channel();
        let mut tracker =
            FrameTracker { frame_blocks: 10, attempts: BTreeMap::new(), events: sender };
        for (id, start, end) in [(1, 0, 8), (2, 8, 12), (3, 20, 30), (4, 12, 20)] {
            let range = BlockRange::new(start, end);
            tracker.on_stored(&Delivery {
                id: AttemptId(id),
                host: HostId(1),
                range,
                accepted: range.into(),
                checks: RangeSet::default(),
                is_void: false,
                unpaid: Default::default(),
            });
        }
        tracker.on_end(1);
        tracker.on_revoked(&BlockRange::new(19, 20).into());
        let expected = OutputPart { frame: 1, attempts: 2..=4 };
        assert!(matches!(events.try_recv(), Ok(FrameEvent::Ended(part)) if part == expected));
        assert!(matches!(events.try_recv(), Ok(FrameEvent::Reopened(1))));
        assert!(events.try_recv().is_err());
    }
}
