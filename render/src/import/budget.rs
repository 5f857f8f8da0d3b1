//! What a scene's files may grow to. Every count that a file states is paid for here before memory
//! or time is spent on it, so that a small file cannot stand for an absurd scene.

#![allow(unexpected_cfgs, reason = "scripts/fuzz sets `fuzzing`")]

use std::sync::atomic::{AtomicU64, Ordering};

use idlegrid_common::ByteSize;
use idlegrid_files::{Result, refuse};

use crate::scene::{MAX_TRIANGLES, TriangleLimit};

/// A fixed allowance, so much more for each byte of the files, and a ceiling.
struct Allowance(u64, u64, u64);

// With little to spend, the fuzzer can take any large allocation or long run for a fault.
const BYTES: Allowance = Allowance(if cfg!(fuzzing) { 8 << 20 } else { 512 << 20 }, 500, 4 << 30);
const TRIANGLES: Allowance = if cfg!(fuzzing) {
    Allowance(20_000, 0, MAX_TRIANGLES)
} else {
    Allowance(2_000_000, 50, MAX_TRIANGLES)
};

impl Allowance {
    fn of(self, size: u64) -> u64 {
        let Self(free, growth, most) = self;
        size.saturating_mul(growth).saturating_add(free).min(most)
    }
}

pub struct Budget {
    most_bytes: u64,
    pub most_triangles: TriangleLimit,
    /// What the files themselves take of `most_triangles.memory`.
    file_bytes: u64,
    bytes: AtomicU64,
    triangles: AtomicU64,
}

impl Budget {
    /// For files of this size, and a job that may take so much memory.
    pub fn new(size: u64, memory: u64) -> Self {
        Self {
            most_bytes: BYTES.of(size),
            most_triangles: TriangleLimit::new(TRIANGLES.of(size), memory),
            file_bytes: size,
            bytes: 0.into(),
            triangles: 0.into(),
        }
    }

    /// Pays for `count` things of `size` bytes.
    pub fn spend(&self, count: u64, size: usize) -> Result<()> {
        self.afford(add(&self.bytes, count.saturating_mul(size as u64)))
    }

    /// Checks a cost by itself, without paying it.
    pub fn afford(&self, bytes: u64) -> Result<()> {
        if bytes > self.most_bytes {
            refuse!(
                "it is too large: files of this size may unpack to at most {}",
                ByteSize(self.most_bytes)
            );
        }
        // What is unpacked is copied once more, into the kernel's input.
        let taken = self.file_bytes + 2 * bytes;
        self.most_triangles.check_memory(self.triangles.load(Ordering::Relaxed), taken)
    }

    /// Pays for triangles that are stored.
    pub fn spend_triangles(&self, count: u64) -> Result<()> {
        self.most_triangles.check(add(&self.triangles, count))?;
        self.spend(count, size_of::<[u32; 3]>())
    }

    /// The bytes that are still to spend.
    pub fn left(&self) -> u64 {
        self.most_bytes.saturating_sub(self.bytes.load(Ordering::Relaxed))
    }
}

/// Returns the new total.
fn add(total: &AtomicU64, more: u64) -> u64 {
    let sum = |before: u64| before.saturating_add(more);
    sum(total.update(Ordering::Relaxed, Ordering::Relaxed, sum))
}
