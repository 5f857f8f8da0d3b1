//! Where a job's results are put in order, to become its output files.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use idlegrid_common::RangeSet;
use tempfile::NamedTempFile;

use crate::{Content, Draft, Place};

/// The room for a file's header, in front of the results.
pub const HEADER_BYTES: usize = 128;
/// Results of more than this in all are gathered on the disk.
const MEMORY_BYTES: u64 = 32 << 20;

/// Every block's result, in the loop's order.
pub struct ResultBuffer {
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
    /// Room for `bytes` of results, in memory or else in a file in `drafts`. It starts as zeros.
    pub fn new(bytes: u64, block_bytes: usize, drafts: &Path) -> io::Result<Self> {
        let space = match bytes <= MEMORY_BYTES {
            true => Space::Memory(vec![0; bytes as usize]),
            false => {
                let file = NamedTempFile::new_in(drafts)?;
                file.as_file().set_len(HEADER_BYTES as u64 + bytes)?;
                Space::Disk(file)
            }
        };
        Ok(Self { space, block_bytes, bytes, drafts: drafts.into() })
    }

    /// A second, empty buffer, for an output that is not written from front to back.
    pub fn another(&self, bytes: u64) -> io::Result<Self> {
        Self::new(bytes, self.block_bytes, &self.drafts)
    }

    /// Writes `results` from the byte `at` on.
    pub fn put(&mut self, at: u64, results: &[u8]) -> io::Result<()> {
        match &mut self.space {
            Space::Memory(bytes) => (&mut bytes[at as usize..]).write_all(results),
            Space::Disk(file) => {
                file.seek(SeekFrom::Start(HEADER_BYTES as u64 + at))?;
                file.write_all(results)
            }
        }
    }

    /// Fills some blocks with copies of `pattern`, whose length must divide a block's.
    pub fn fill(&mut self, blocks: &RangeSet, pattern: &[u8]) -> io::Result<()> {
        let result = pattern.repeat(self.block_bytes / pattern.len());
        blocks.positions().try_for_each(|block| self.put(block * result.len() as u64, &result))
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

    /// Starts an output file that is not written from front to back.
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

    /// Calls `visit` with the results in order, `blocks` blocks at a time.
    pub fn each_run(
        self,
        blocks: usize,
        mut visit: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let size = blocks * self.block_bytes;
        if let Space::Memory(results) = &self.space {
            return results.chunks(size).try_for_each(visit);
        }
        let start = HEADER_BYTES as u64;
        let bytes = self.bytes;
        self.into_file(&[], bytes)?.each_piece(start..start + bytes, size, |run| visit(run))
    }

    /// All of the results, as 32-bit floats.
    pub fn into_floats(self) -> io::Result<Vec<f32>> {
        let mut floats = Vec::with_capacity(self.bytes as usize / size_of::<f32>());
        self.each_run(1024, |run| {
            floats.extend(run.as_chunks().0.iter().copied().map(f32::from_le_bytes));
            Ok(())
        })?;
        Ok(floats)
    }
}
