//! Bytes that a kernel reads or writes.

use std::io::{self, Read};

use memmap2::MmapMut;

const HUGE_PAGE: usize = 2 << 20;

/// A page-aligned buffer, so that no vector load straddles two cache lines.
#[derive(Default)]
pub struct Input {
    pages: Option<MmapMut>,
    length: usize,
}

impl AsRef<[u8]> for Input {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl AsMut<[u8]> for Input {
    fn as_mut(&mut self) -> &mut [u8] {
        self.pages.as_mut().map_or(&mut [], |pages| &mut pages[..self.length])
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

    /// Sets the length, and returns the bytes. Their contents are unspecified.
    pub(crate) fn resized(&mut self, length: usize) -> io::Result<&mut [u8]> {
        let pages = match self.pages.take().filter(|pages| pages.len() >= length) {
            Some(pages) => pages,
            None => map(length).map_err(|_| io::ErrorKind::OutOfMemory)?,
        };
        self.length = length;
        Ok(&mut self.pages.insert(pages)[..length])
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.pages.as_ref().map_or(&[], |pages| &pages[..self.length])
    }
}

/// Maps anonymous memory. Huge pages are quicker to fault in and to read through. Linux aligns a
/// mapping whose size is a multiple of them, and padding that is never touched costs nothing.
fn map(length: usize) -> io::Result<MmapMut> {
    if length < HUGE_PAGE {
        return MmapMut::map_anon(length.next_power_of_two());
    }
    let pages = MmapMut::map_anon(length.next_multiple_of(HUGE_PAGE))?;
    #[cfg(target_os = "linux")]
    pages.advise_range(memmap2::Advice::HugePage, 0, length - length % HUGE_PAGE).ok();
    Ok(pages)
}
