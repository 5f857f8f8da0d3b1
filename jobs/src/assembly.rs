//! From blocks, in the order in which they were stored, to a job's output files.

use std::path::Path;

use idlegrid_api::Format;
use idlegrid_api::spec::JobSpec;
use idlegrid_common::{BlockRange, RangeSet, Work};
use idlegrid_files::{Content, Result, refuse};

use crate::kind::{Assembler, frame_blocks};
use crate::kinds::kind_of;

/// Gathers a job's results, in any order, and makes its output files.
pub struct Assembly {
    work: Work,
    assembler: Box<dyn Assembler>,
}

impl Assembly {
    /// An assembly with no blocks yet, for a job that [`prepare`](crate::prepare) made.
    pub fn new(spec: JobSpec, work: Work, drafts: &Path) -> Result<Self> {
        Self::of_frame(spec, work, 0, drafts)
    }

    /// An assembly of one frame of an animation, counted from 0. It ignores the other frames' blocks.
    pub fn of_frame(spec: JobSpec, work: Work, index: u32, drafts: &Path) -> Result<Self> {
        Ok(Self { assembler: kind_of(&spec.kind).assembler(&work, index, drafts)?, work })
    }

    /// The blocks whose results make one frame.
    pub fn blocks_of(work: &Work, frame: u32) -> BlockRange {
        frame_blocks(work, frame)
    }

    /// Takes those of the blocks in `range` that are `accepted`. `results` must have all of `range`.
    pub fn add(&mut self, range: BlockRange, results: &[u8], accepted: &RangeSet) -> Result<()> {
        let bytes = range.len() * self.work.result_bytes() as u64;
        if range.end > self.work.order.blocks || results.len() as u64 != bytes {
            refuse!("the stored result of blocks {range} has the wrong size");
        }
        self.assembler.add(range, results, accepted)
    }

    /// The output in each format that is stored for the job's kind.
    pub fn finish(self) -> Result<Vec<(Format, Content)>> {
        self.assembler.finish()
    }
}
