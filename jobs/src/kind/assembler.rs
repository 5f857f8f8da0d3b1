//! How a kind turns its blocks' results into output files.

use std::path::Path;

use idlegrid_api::Format;
use idlegrid_common::{BlockRange, RangeSet, Work};
use idlegrid_files::{Content, Result, ResultBuffer};

/// A job's output in each format that is stored for it.
pub type Outputs = Vec<(Format, Content)>;

/// Gathers results, which come in any order.
pub trait Assembler: Send {
    /// Takes those of the blocks in `range` that are `accepted`. `results` has all of `range`, and
    /// `accepted` has only blocks that this assembler was started for.
    fn add(&mut self, range: BlockRange, results: &[u8], accepted: &RangeSet) -> Result<()>;

    /// Makes the output files. For a partial result, `missing` has the ids of the blocks that were never added,
    /// counted from the frame's first. The files must not show those as if they had been computed.
    fn finish(self: Box<Self>, missing: &RangeSet) -> Result<Outputs>;
}

/// The usual assembler: it puts a frame's results in the order of their block ids, and then calls `write`.
pub struct InOrder<F> {
    work: Work,
    blocks: BlockRange,
    result_buffer: ResultBuffer,
    write: F,
}

impl<F: FnOnce(&Work, ResultBuffer, &RangeSet) -> Result<Outputs> + Send + 'static> InOrder<F> {
    pub fn start(
        work: &Work,
        blocks: BlockRange,
        drafts: &Path,
        write: F,
    ) -> Result<Box<dyn Assembler>> {
        let block_bytes = work.result_bytes();
        let result_buffer =
            ResultBuffer::new(blocks.len() * block_bytes as u64, block_bytes, drafts)?;
        Ok(Box::new(Self { work: work.clone(), blocks, result_buffer, write }))
    }
}

impl<F: FnOnce(&Work, ResultBuffer, &RangeSet) -> Result<Outputs> + Send> Assembler for InOrder<F> {
    fn add(&mut self, range: BlockRange, results: &[u8], accepted: &RangeSet) -> Result<()> {
        let order = self.work.order;
        let size = self.work.result_bytes();
        let offset = |position: u64| (position - range.start) as usize * size;
        for part in accepted.within(range) {
            let mut position = part.start;
            while position < part.end {
                // The blocks of a group have consecutive ids, so they are written together.
                let end = part.end.min((position + 1).next_multiple_of(order.group_size.max(1)));
                let at = (order.block_at(position).0 - self.blocks.start) * size as u64;
                self.result_buffer.put(at, &results[offset(position)..offset(end)])?;
                position = end;
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>, missing: &RangeSet) -> Result<Outputs> {
        (self.write)(&self.work, self.result_buffer, missing)
    }
}
