//! A writer that hashes what passes through it, so that a file need not be read again for its digest.

use std::io::{self, Read, Write};

use crate::Digest;

/// Writes to `W`, and keeps the hash of all that `W` has taken.
pub struct HashingWriter<W> {
    inner: W,
    hasher: blake3::Hasher,
}

impl<W> HashingWriter<W> {
    /// Starts with nothing written.
    pub fn new(inner: W) -> Self {
        Self::from_parts(inner, blake3::Hasher::new())
    }

    /// Goes on after the bytes that `hasher` has seen.
    pub fn from_parts(inner: W, hasher: blake3::Hasher) -> Self {
        Self { inner, hasher }
    }

    /// The inner writer, and the state of the hash.
    pub fn into_parts(self) -> (W, blake3::Hasher) {
        (self.inner, self.hasher)
    }

    /// The inner writer.
    pub fn get_ref(&self) -> &W {
        &self.inner
    }

    /// How many bytes have been written.
    pub fn length(&self) -> u64 {
        self.hasher.count()
    }

    /// The hash of the bytes that have been written.
    pub fn digest(&self) -> Digest {
        Digest(self.hasher.finalize())
    }
}

impl<W: Read> HashingWriter<W> {
    /// Reads `inner` to its end, and goes on after what it already holds.
    pub fn resume(mut inner: W) -> io::Result<Self> {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(&mut inner)?;
        Ok(Self { inner, hasher })
    }
}

impl<W: Write> Write for HashingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_hashes_what_was_there_and_only_what_the_writer_took() {
        let mut room = *b"ab...";
        let (_, hasher) = HashingWriter::resume(&room[..2]).unwrap().into_parts();
        let mut writer = HashingWriter::from_parts(&mut room[2..], hasher);
        assert!(writer.write_all(b"cdefg").is_err());
        assert_eq!((writer.length(), writer.digest()), (5, Digest::of(b"abcde")));
    }
}
