//! From blocks, in the order in which they were stored, to a job's output files.

use std::path::Path;

use idlegrid_api::Format;
use idlegrid_api::spec::{JobKind, JobSpec};
use idlegrid_common::{BlockRange, RangeSet, Work};
use idlegrid_files::{Content, Result, ResultBuffer, refuse};

use crate::kinds::kernel::spawning::Harvest;
use crate::kinds::{kernel, mandelbrot, matmul, plate, render, sleep};

/// Gathers a job's results, in any order, and makes its output files.
pub struct Assembly {
    spec: JobSpec,
    work: Work,
    blocks: BlockRange,
    result_buffer: ResultBuffer,
    missing: RangeSet,
    /// In place of the result buffer, for a spawning job.
    harvest: Option<Harvest>,
}

impl Assembly {
    /// An assembly with no blocks yet, for a job that [`prepare`](crate::prepare) made.
    pub fn new(spec: JobSpec, work: Work, drafts: &Path) -> Result<Self> {
        Self::of_frame(spec, work, 0, drafts)
    }

    /// Whose results make a frame. Those of a stepped job's last epoch make its only one.
    pub fn blocks_of(work: &Work, frame: u32) -> BlockRange {
        work.order.frame(work.tiling().map_or(frame, |tiling| tiling.epochs() - 1))
    }

    /// The same for one frame of an animation, counted from 0. It passes over the others' blocks.
    pub fn of_frame(spec: JobSpec, work: Work, index: u32, drafts: &Path) -> Result<Self> {
        let (blocks, harvest) = match &spec.kind {
            JobKind::Spawning(spec) => (BlockRange::new(0, 0), Some(Harvest::new(spec))),
            _ => (Self::blocks_of(&work, index), None),
        };
        let block_bytes = work.result_bytes();
        let bytes = blocks.len() * block_bytes as u64;
        let result_buffer = ResultBuffer::new(bytes, block_bytes, drafts)?;
        Ok(Self { spec, work, blocks, result_buffer, missing: blocks.into(), harvest })
    }

    /// From the results of the blocks in `range`, takes those that are `accepted`.
    pub fn add(&mut self, range: BlockRange, results: &[u8], accepted: &RangeSet) -> Result<()> {
        let order = self.work.order;
        let size = self.work.result_bytes();
        if range.end > order.blocks || results.len() as u64 != range.len() * size as u64 {
            refuse!("the stored result of blocks {range} has the wrong size");
        }
        self.harvest.iter_mut().for_each(|harvest| harvest.add(range, results, accepted));
        let offset = |position: u64| (position - range.start) as usize * size;
        for part in accepted.intersection(&self.blocks.into()).within(range) {
            let mut position = part.start;
            while position < part.end {
                // The blocks of a group follow one another in the loop too.
                let end = part.end.min((position + 1).next_multiple_of(order.group_size.max(1)));
                let at = (order.block_at(position).0 - self.blocks.start) * size as u64;
                self.result_buffer.put(at, &results[offset(position)..offset(end)])?;
                position = end;
            }
            self.missing.remove(part);
        }
        Ok(())
    }

    /// The output in each format that is stored for the job's kind.
    pub fn finish(self) -> Result<Vec<(Format, Content)>> {
        if let Some(range) = self.missing.iter().next() {
            refuse!("no result is stored for blocks {range}");
        }
        match &self.spec.kind {
            JobKind::Render(spec) => render::outputs(spec, &self.work, self.result_buffer),
            JobKind::Kernel(spec) => kernel::outputs(spec, &self.work, self.result_buffer),
            JobKind::Stepped(_) | JobKind::Heat(_) => {
                plate::outputs(&self.work, self.result_buffer)
            }
            JobKind::Spawning(spec) => self.harvest.map_or(Ok(Vec::new()), |it| it.outputs(spec)),
            JobKind::Matmul(_) => matmul::outputs(&self.work, self.result_buffer),
            JobKind::Mandelbrot(spec) => mandelbrot::outputs(spec, self.result_buffer),
            JobKind::Sleep(_) => sleep::outputs(&self.result_buffer.into_floats()?),
        }
    }
}
