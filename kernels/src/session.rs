//! One job loaded on one device.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use idlegrid_common::Work;
use idlegrid_common::holdings::MAX_LAUNCH_PARTS;

use crate::KernelError;

/// An input file in memory, aligned so that no vector load straddles two cache lines.
pub struct Input(Vec<CacheLine>);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

impl Input {
    /// Reads a whole file.
    pub fn read(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Self::fill(file.metadata()?.len().try_into().map_err(io::Error::other)?, file)
    }

    /// Copies `bytes`.
    pub fn copy(bytes: &[u8]) -> io::Result<Self> {
        Self::fill(bytes.len(), bytes)
    }

    fn fill(length: usize, mut source: impl Read) -> io::Result<Self> {
        let lines = bytemuck::try_zeroed_vec(length.div_ceil(size_of::<CacheLine>()).max(1));
        let mut lines: Vec<CacheLine> = lines.map_err(|()| io::ErrorKind::OutOfMemory)?;
        source.read_exact(&mut bytemuck::cast_slice_mut(&mut lines)[..length])?;
        Ok(Self(lines))
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// A kernel with its parameters and inputs in place.
pub(crate) trait Launcher {
    /// Runs each `[block, part]`, and writes the parts' results to `out`, one after another.
    fn launch(&mut self, parts: &[[u32; 2]], out: &mut [f32]) -> Result<(), KernelError>;
}

/// Runs a job's blocks, in launches of any size, and always gives a block the same result.
pub struct Session {
    work: Arc<Work>,
    launcher: Box<dyn Launcher>,
    out: Vec<f32>,
    /// The sum so far of a block that takes several launches, and the part that it needs next.
    sum: Vec<f64>,
    next_part: u64,
}

impl Session {
    pub(crate) fn new(
        work: Arc<Work>,
        mut launcher: Box<dyn Launcher>,
    ) -> Result<Self, KernelError> {
        let floats = work.shape.result_floats();
        // Drivers put off compiling and copying until the first launch, which would then mismeasure.
        let mut out = vec![0.0; floats];
        launcher.launch(&[[0, 0]], &mut out)?;
        Ok(Self { work, launcher, out, sum: vec![0.0; floats], next_part: 0 })
    }

    /// Runs the whole job in launches of `size` parts, and returns the results in the job's order.
    pub fn run_all(&mut self, size: u64) -> Result<Vec<u8>, KernelError> {
        let total = self.work.order.blocks * u64::from(self.work.shape.parts);
        let mut results = Vec::new();
        for start in (0..total).step_by(size as usize) {
            results.append(&mut self.launch(start..total.min(start + size))?);
        }
        Ok(results)
    }

    /// Runs one launch, and returns the results of the blocks that it completes.
    ///
    /// `parts` counts through the blocks in the job's order: the block at position `p` has the
    /// parts from `p * shape.parts`. It must start a block, or go on where the last launch ended.
    pub fn launch(&mut self, parts: Range<u64>) -> Result<Vec<u8>, KernelError> {
        let Work { order, shape, .. } = *self.work;
        let (per_block, floats) = (u64::from(shape.parts), shape.result_floats());
        let continues = parts.start.is_multiple_of(per_block) || parts.start == self.next_part;
        if parts.is_empty()
            || !continues
            || parts.end > order.blocks * per_block
            || parts.end - parts.start > MAX_LAUNCH_PARTS
        {
            return Err(KernelError::Mismatch(format!("cannot launch the parts {parts:?}")));
        }
        let list: Vec<[u32; 2]> = (parts.clone())
            .map(|part| [order.block_at(part / per_block).0 as u32, (part % per_block) as u32])
            .collect();
        self.out.resize(list.len() * floats, 0.0);
        self.next_part = 0;
        self.launcher.launch(&list, &mut self.out)?;
        self.next_part = parts.end;

        let mut results = Vec::new();
        for (&[_, part], values) in list.iter().zip(self.out.chunks_exact(floats)) {
            if part == 0 {
                self.sum.fill(0.0);
            }
            self.sum.iter_mut().zip(values).for_each(|(sum, &value)| *sum += f64::from(value));
            if part + 1 == shape.parts {
                results.extend(self.sum.iter().flat_map(|&sum| (sum as f32).to_le_bytes()));
            }
        }
        Ok(results)
    }
}
