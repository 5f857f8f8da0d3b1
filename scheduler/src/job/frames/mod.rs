//! A loop that is a run of frames: when each ends, and what one's cost says of the next.

mod forecast;
mod tree;

use idlegrid_api::spec::CostMap;
use idlegrid_common::{BlockRange, JobId, RangeSet};

pub(crate) use self::forecast::Forecast;
use crate::rules::Ask;
use crate::verification::Ledger;
use crate::{Costs, Effect};

/// A chunk of the default rule lasts at least this long, and this long for each byte of a frame's
/// own input, which a device fetches however little of the frame it computes.
const LEAST_SECONDS: f64 = 1.0;
const SECONDS_PER_BYTE: f64 = 1e-6;

/// How a loop is divided into frames.
#[derive(Clone, Copy, Debug)]
pub struct Frames {
    /// The blocks in each, which are alike from frame to frame.
    pub blocks: u64,
    /// The size of the input that each has to itself.
    pub input_bytes: u64,
    /// What is learnt from the time that they take.
    pub learning: Option<Learning>,
}

/// How one frame's cost informs the next.
#[derive(Clone, Copy, Debug)]
pub enum Learning {
    /// Each block's cost moves halfway to what was measured.
    Map,
    /// By a prediction binary tree over so many tiles across and down. A frame's blocks are passes
    /// over the tiles, in the order of that tree's leaves.
    Tree([u32; 2]),
}

impl Learning {
    /// What a kind of map learns, of a picture of so many tiles across and down.
    pub fn of(map: CostMap, tiles: [u32; 2]) -> Option<Self> {
        match map {
            CostMap::None | CostMap::Depth => None,
            CostMap::Measured => Some(Self::Map),
            CostMap::Pbt => Some(Self::Tree(tiles)),
        }
    }
}

pub(crate) struct FrameState {
    frames: Frames,
    /// By index: those that have been announced, and those whose blocks have changed since.
    ended: RangeSet,
    touched: RangeSet,
    pub forecast: Option<Forecast>,
}

impl FrameState {
    pub fn new(frames: Frames, costs: &Costs) -> Self {
        let forecast = frames.learning.map(|how| Forecast::new(how, frames.blocks, costs));
        Self { frames, ended: RangeSet::default(), touched: RangeSet::default(), forecast }
    }

    pub fn touch(&mut self, BlockRange { start, end }: BlockRange) {
        let size = self.frames.blocks;
        self.touched.insert(BlockRange::new(start / size, end.div_ceil(size)));
    }

    /// Tells of the frames that have ended. None does once the round `has_failed`, which may be over
    /// a block on which hosts disagree.
    pub fn announce(
        &mut self,
        job_id: JobId,
        ledger: &Ledger,
        has_failed: bool,
        effects: &mut Vec<Effect>,
    ) {
        let size = self.frames.blocks;
        for index in std::mem::take(&mut self.touched).iter().flat_map(|run| run.start..run.end) {
            let frame = BlockRange::new(index, index + 1);
            let blocks = BlockRange::new(index * size, (index + 1) * size);
            match (self.ended.covers(frame), ledger.accepted.covers(blocks)) {
                (false, true) if !has_failed && !ledger.is_checking(blocks) => {
                    self.ended.insert(frame);
                    effects.push(Effect::FrameEnded(job_id, index as u32));
                }
                (true, false) => self.ended.remove(frame),
                _ => {}
            }
        }
    }

    /// What the default rule is told is left. A chunk is then a device's share of one frame, or of a
    /// few quick ones, so that frames end in turn.
    pub fn horizon(&self, ask: &Ask) -> u64 {
        let seconds = LEAST_SECONDS.max(self.frames.input_bytes as f64 * SECONDS_PER_BYTE);
        let batch = self.frames.blocks.max((ask.total_rate * seconds) as u64);
        ask.remaining.min(batch.saturating_mul(2))
    }
}
