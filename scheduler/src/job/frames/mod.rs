//! Animations: when each frame ends, and what one frame's cost says about the next.

mod forecast;
mod tree;

use idlegrid_api::spec::CostMap;
use idlegrid_common::{BlockRange, RangeSet};

use self::forecast::Forecast;
use super::faults::Faults;
use crate::blocks::Costs;
use crate::rules::Ask;
use crate::verification::Ledger;

/// A chunk of the default rule may last this many seconds, even if that spans several frames.
const LEAST_SECONDS: f64 = 1.0;
/// It may also last this long for each byte of a frame's own input, since a device downloads all of
/// that however little of the frame it computes.
const SECONDS_PER_BYTE: f64 = 1e-6;

/// How a loop is divided into frames.
#[derive(Clone, Copy, Debug)]
pub struct Frames {
    /// The blocks in each frame. They correspond from frame to frame.
    pub blocks: u64,
    /// The size of the input that belongs to each frame alone.
    pub input_bytes: u64,
    /// What is learnt from the time that frames take.
    pub learning: Option<Learning>,
}

/// How one frame's cost informs the next.
#[derive(Clone, Copy, Debug)]
pub enum Learning {
    /// Each block's cost moves halfway to what was measured.
    Map,
    /// A prediction binary tree, over this many tiles across and down. A frame's blocks are passes
    /// over the tiles, in the order of the tree's leaves.
    Tree([u32; 2]),
}

impl Learning {
    /// The learning for a kind of cost map, in a picture of `tiles` across and down.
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
    /// The indices of the frames whose end has been announced.
    ended: RangeSet,
    /// The indices of the frames whose blocks have changed since the last announcement.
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

    /// Calls `on_end` for each touched frame that has newly ended. A frame with a failed block never
    /// ends. Nor does any once the job has failed, since the failure may be a block on which hosts disagree.
    pub fn announce(&mut self, ledger: &Ledger, faults: &Faults, mut on_end: impl FnMut(u32)) {
        let size = self.frames.blocks;
        for index in std::mem::take(&mut self.touched).iter().flat_map(|run| run.start..run.end) {
            let frame = BlockRange::new(index, index + 1);
            let blocks = BlockRange::new(index * size, (index + 1) * size);
            let has_failed = faults.fault().is_some()
                || faults.failed_blocks.all().within(blocks).next().is_some();
            match (self.ended.covers(frame), ledger.accepted().covers(blocks)) {
                (false, true) if !has_failed && !ledger.is_checking(blocks) => {
                    self.ended.insert(frame);
                    on_end(index as u32);
                }
                (true, false) => self.ended.remove(frame),
                _ => {}
            }
        }
    }

    /// The number of blocks that the default rule is told remain. A chunk is then a device's share
    /// of one frame, or of a few quick ones, so that frames end in order.
    pub fn horizon(&self, ask: &Ask) -> u64 {
        let seconds = LEAST_SECONDS.max(self.frames.input_bytes as f64 * SECONDS_PER_BYTE);
        let batch = self.frames.blocks.max((ask.total_rate * seconds) as u64);
        ask.remaining.min(batch.saturating_mul(2))
    }
}
