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
    max_bytes: u64,
    pub triangle_limit: TriangleLimit,
    /// What the files themselves take of `triangle_limit.memory`.
    file_bytes: u64,
    bytes: AtomicU64,
    triangles: AtomicU64,
}

impl Budget {
    /// For files of this size, and a job that may take so much memory.
    pub fn new(size: u64, memory: u64) -> Self {
        Self {
            max_bytes: BYTES.of(size),
            triangle_limit: TriangleLimit::new(TRIANGLES.of(size), memory),
            file_bytes: size,
            bytes: 0.into(),
            triangles: 0.into(),
        }
    }

    /// Pays for `count` things of `size` bytes.
    pub fn spend(&self, count: u64, size: usize) -> Result<()> {
        self.check_bytes(add(&self.bytes, count.saturating_mul(size as u64)))
    }

    /// Checks a cost by itself, without paying it.
    pub fn check_bytes(&self, bytes: u64) -> Result<()> {
        if bytes > self.max_bytes {
            refuse!(
                "it is too large: files of this size may unpack to at most {}",
                ByteSize(self.max_bytes)
            );
        }
        // What is unpacked is copied once more, into the kernel's input.
        let taken = self.file_bytes + 2 * bytes;
        self.triangle_limit.check_memory(self.triangles.load(Ordering::Relaxed), taken)
    }

    /// Pays for triangles that are stored.
    pub fn spend_triangles(&self, count: u64) -> Result<()> {
        self.triangle_limit.check(add(&self.triangles, count))?;
        self.spend(count, size_of::<[u32; 3]>())
    }

    /// The bytes that are still to spend.
    pub fn left(&self) -> u64 {
        self.max_bytes.saturating_sub(self.bytes.load(Ordering::Relaxed))
    }
}

/// Returns the new total.
fn add(total: &AtomicU64, more: u64) -> u64 {
    let sum = |before: u64| before.saturating_add(more);
    sum(total.update(Ordering::Relaxed, Ordering::Relaxed, sum))
}
