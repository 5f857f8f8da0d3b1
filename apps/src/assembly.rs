//! From blocks, in the order in which they were stored, to a job's output files.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use idlegrid_common::api::Format;
use idlegrid_common::spec::{JobKind, JobSpec};
use idlegrid_common::{BlockRange, RangeSet, Work};
use tempfile::NamedTempFile;

use crate::array::npy::HEADER_BYTES;
use crate::kernel::spawning::Harvest;
use crate::{
    Content, Draft, Place, Result, kernel, mandelbrot, matmul, plate, refuse, render, sleep,
};

/// Results of more than this in all are gathered on the disk.
const MEMORY_BYTES: u64 = 32 << 20;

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
        let result_buffer = ResultBuffer::new(bytes, block_bytes, bytes <= MEMORY_BYTES, drafts)?;
        Ok(Self { spec, work, blocks, result_buffer, missing: blocks.into(), harvest })
    }

    /// From the results of the blocks in `range`, takes those that are `accepted`.
    pub fn add(&mut self, range: BlockRange, results: &[u8], accepted: &RangeSet) -> Result<()> {
        let (order, size) = (self.work.order, self.result_buffer.block_bytes);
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

/// Every block's result, in the loop's order.
pub(crate) struct ResultBuffer {
    space: Space,
    block_bytes: usize,
    bytes: u64,
    drafts: PathBuf,
}

enum Space {
    Memory(Vec<u8>),
    /// It starts with room for a header, so that it can become the output without being copied.
    Disk(NamedTempFile),
}

impl ResultBuffer {
    fn new(bytes: u64, block_bytes: usize, in_memory: bool, drafts: &Path) -> io::Result<Self> {
        let space = match in_memory {
            true => Space::Memory(vec![0; bytes as usize]),
            false => Space::Disk(NamedTempFile::new_in(drafts)?),
        };
        Ok(Self { space, block_bytes, bytes, drafts: drafts.into() })
    }

    /// An empty one, for an output that is not written from front to back.
    pub fn another(&self, bytes: u64) -> io::Result<Self> {
        Self::new(bytes, self.block_bytes, bytes <= MEMORY_BYTES, &self.drafts)
    }

    pub fn put(&mut self, at: u64, results: &[u8]) -> io::Result<()> {
        match &mut self.space {
            Space::Memory(bytes) => (&mut bytes[at as usize..]).write_all(results),
            Space::Disk(file) => {
                file.seek(SeekFrom::Start(HEADER_BYTES as u64 + at))?;
                file.write_all(results)
            }
        }
    }

    /// Fills `results` from this block on.
    pub fn read(&mut self, block: u64, results: &mut [u8]) -> io::Result<()> {
        let at = block * self.block_bytes as u64;
        match &mut self.space {
            Space::Memory(bytes) => (&bytes[at as usize..]).read_exact(results),
            Space::Disk(file) => {
                file.seek(SeekFrom::Start(HEADER_BYTES as u64 + at))?;
                file.read_exact(results)
            }
        }
    }

    /// Starts an output file.
    pub fn draft(&self) -> Draft {
        Draft::new(&self.drafts)
    }

    /// The same for one that is not written from front to back.
    pub fn scratch_file(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(&self.drafts)
    }

    /// A file of a `.npy` header and the first `bytes` of the results.
    pub fn into_file(self, header: &[u8], bytes: u64) -> io::Result<Content> {
        match self.space {
            Space::Memory(results) => Ok([header, &results[..bytes as usize]].concat().into()),
            Space::Disk(mut file) => {
                let length = HEADER_BYTES as u64 + bytes;
                file.rewind()?;
                file.write_all(header)?;
                file.as_file().set_len(length)?;
                Ok(Content::new(length, Place::Draft(Arc::new(file.into_temp_path())), None))
            }
        }
    }

    /// Shows `visit` the results of so many blocks at a time.
    pub fn each_run(
        self,
        blocks: usize,
        mut visit: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let size = blocks * self.block_bytes;
        if let Space::Memory(results) = &self.space {
            return results.chunks(size).try_for_each(visit);
        }
        let (start, bytes) = (HEADER_BYTES as u64, self.bytes);
        self.into_file(&[], bytes)?.each_piece(start..start + bytes, size, |run| visit(run))
    }

    fn into_floats(self) -> io::Result<Vec<f32>> {
        let mut floats = Vec::with_capacity(self.bytes as usize / size_of::<f32>());
        self.each_run(1024, |run| {
            floats.extend(run.as_chunks().0.iter().copied().map(f32::from_le_bytes));
            Ok(())
        })?;
        Ok(floats)
    }
}
