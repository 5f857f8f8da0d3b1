//! From blocks, in the order in which they were stored, to a job's output files.

use std::path::Path;

use idlegrid_api::spec::JobSpec;
use idlegrid_common::{BlockInput, BlockRange, RangeSet, Work};
use idlegrid_files::{Result, refuse};

use crate::kind::{Assembler, Coverage, Gaps, Outputs};
use crate::kinds::kind_of;

/// Gathers a job's results, in any order, and makes its output files.
pub struct Assembly {
    spec: JobSpec,
    work: Work,
    /// The positions of the blocks that make the files, and those of them that have been added.
    blocks: BlockRange,
    added: RangeSet,
    assembler: Box<dyn Assembler>,
}

impl Assembly {
    /// An assembly with no blocks yet, for a job that [`prepare`](crate::prepare) made.
    pub fn new(spec: JobSpec, work: Work, drafts: &Path) -> Result<Self> {
        Self::of_frame(spec, work, 0, drafts)
    }

    /// An assembly of one frame of an animation, counted from 0. It ignores the other frames' blocks.
    pub fn of_frame(spec: JobSpec, work: Work, index: u32, drafts: &Path) -> Result<Self> {
        let blocks = Self::blocks_of(&work, index);
        Self::of_blocks(spec, work, blocks, drafts)
    }

    /// An assembly of one frame's blocks, or of those of one epoch of a stepped job.
    pub fn of_blocks(spec: JobSpec, work: Work, blocks: BlockRange, drafts: &Path) -> Result<Self> {
        let assembler = kind_of(&spec.kind).assembler(&work, blocks, drafts)?;
        Ok(Self { spec, work, blocks, added: RangeSet::default(), assembler })
    }

    /// The blocks whose results make one frame. A stepped job's only frame is its last epoch.
    pub fn blocks_of(work: &Work, frame: u32) -> BlockRange {
        work.order.frame(work.tiling().map_or(frame, |tiling| tiling.epochs() - 1))
    }

    /// Takes those of the blocks in `range` that are `accepted`. `results` must have all of `range`.
    pub fn add(&mut self, range: BlockRange, results: &[u8], accepted: &RangeSet) -> Result<()> {
        let bytes = range.len() * self.work.result_bytes() as u64;
        if range.end > self.work.order.blocks || results.len() as u64 != bytes {
            refuse!("the stored result of blocks {range} has the wrong size");
        }
        let wanted = accepted.intersection(&self.blocks.into());
        self.added.extend(wanted.within(range));
        self.assembler.add(range, results, &wanted)
    }

    /// The output in each format that is stored for the job's kind. Fails if a block is missing.
    pub fn finish(self) -> Result<Outputs> {
        if let Some(range) = self.missing().iter().next() {
            refuse!("no result is stored for blocks {range}");
        }
        self.assembler.finish(&RangeSet::default())
    }

    /// The output with the missing blocks marked, and an account of them. `None` if no block has been added,
    /// or if a stepped job's checkpoint lacks any.
    pub fn finish_partly(self) -> Result<Option<(Outputs, Gaps)>> {
        let positions = self.missing();
        if self.added.is_empty() || (self.work.tiling().is_some() && !positions.is_empty()) {
            return Ok(None);
        }
        let id_of = |position| self.work.order.block_at(position).0 - self.blocks.start;
        let mut ids: Vec<_> = positions.positions().map(id_of).collect();
        ids.sort_unstable();
        let runs = ids.chunk_by(|a, b| a + 1 == *b);
        let missing = runs.map(|run| BlockRange::new(run[0], run[0] + run.len() as u64)).collect();
        let coverage = Coverage { blocks: self.blocks, present: self.added.len(), missing };
        let gaps = kind_of(&self.spec.kind).describe_gaps(&self.work, &coverage);
        Ok(Some((self.assembler.finish(&coverage.missing)?, gaps)))
    }

    /// The positions that have no result. A spawning job has none, since its `blocks` are only a limit.
    fn missing(&self) -> RangeSet {
        match self.work.block_input() {
            Some(BlockInput::Items { .. }) => RangeSet::default(),
            _ => RangeSet::from(self.blocks).difference(&self.added),
        }
    }
}
