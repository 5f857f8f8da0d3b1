//! Bytes that a kernel reads or writes.

use std::io::{self, Read};

use bytemuck::{Pod, Zeroable};

/// Bytes in memory, aligned so that no vector load straddles two cache lines.
#[derive(Default)]
pub struct Input {
    lines: Vec<CacheLine>,
    length: usize,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

impl AsRef<[u8]> for Input {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl Input {
    /// Reads exactly `length` bytes.
    pub fn read(length: u64, mut source: impl Read) -> io::Result<Self> {
        let mut input = Self::default();
        source.read_exact(input.resized(length.try_into().map_err(io::Error::other)?)?)?;
        Ok(input)
    }

    /// Copies `bytes`.
    pub fn copy(bytes: &[u8]) -> io::Result<Self> {
        Self::read(bytes.len() as u64, bytes)
    }

    /// Its bytes, at a new length, with no promise of what they hold.
    pub(crate) fn resized(&mut self, length: usize) -> io::Result<&mut [u8]> {
        let lines = length.div_ceil(size_of::<CacheLine>());
        if lines > self.lines.len() {
            self.lines =
                bytemuck::try_zeroed_vec(lines).map_err(|()| io::ErrorKind::OutOfMemory)?;
        }
        self.length = length;
        Ok(&mut bytemuck::cast_slice_mut(&mut self.lines)[..length])
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.lines)[..self.length]
    }
}
