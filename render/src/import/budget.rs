//! The memory budget of an import. Every count that a file states is charged here before memory or
//! time is spent on it, so that a small file cannot expand into an absurd scene.

#![allow(unexpected_cfgs, reason = "scripts/fuzz sets `fuzzing`")]

use std::sync::atomic::{AtomicU64, Ordering};

use idlegrid_common::ByteSize;
use idlegrid_files::{Result, refuse};

use crate::scene::{MAX_TRIANGLES, TriangleLimit};

/// A limit that grows with the files' size: a base, an increase for each byte, and a ceiling.
struct Allowance(u64, u64, u64);

// Fuzzing uses small limits, so that any large allocation or long run can be reported as a bug.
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

/// What an import may use, and what it has used so far.
pub struct Budget {
    max_bytes: u64,
    pub triangle_limit: TriangleLimit,
    /// The size of the files, which counts against the job's memory too.
    file_bytes: u64,
    bytes: AtomicU64,
    triangles: AtomicU64,
}

impl Budget {
    /// The budget for files of `size` bytes, in a job that may use `memory` bytes to prepare.
    pub fn new(size: u64, memory: u64) -> Self {
        Self {
            max_bytes: BYTES.of(size),
            triangle_limit: TriangleLimit::new(TRIANGLES.of(size), memory),
            file_bytes: size,
            bytes: 0.into(),
            triangles: 0.into(),
        }
    }

    /// Charges for `count` items of `size` bytes each.
    pub fn spend(&self, count: u64, size: usize) -> Result<()> {
        self.check_bytes(add(&self.bytes, count.saturating_mul(size as u64)))
    }

    /// Fails if `bytes` alone would exceed the budget. Nothing is charged.
    pub fn check_bytes(&self, bytes: u64) -> Result<()> {
        if bytes > self.max_bytes {
            refuse!(
                "it is too large: files of this size may unpack to at most {}",
                ByteSize(self.max_bytes)
            );
        }
        // Unpacked data counts twice, because it is copied into the kernel's input.
        let taken = self.file_bytes + 2 * bytes;
        self.triangle_limit.check_memory(self.triangles.load(Ordering::Relaxed), taken)
    }

    /// Charges for triangles that will be stored.
    pub fn spend_triangles(&self, count: u64) -> Result<()> {
        self.triangle_limit.check(add(&self.triangles, count))?;
        self.spend(count, size_of::<[u32; 3]>())
    }

    /// The bytes that are left in the budget.
    pub fn left(&self) -> u64 {
        self.max_bytes.saturating_sub(self.bytes.load(Ordering::Relaxed))
    }
}

/// Returns the new total.
fn add(total: &AtomicU64, more: u64) -> u64 {
    let sum = |before: u64| before.saturating_add(more);
    sum(total.update(Ordering::Relaxed, Ordering::Relaxed, sum))
}
