//! What a scene's files may grow to. Every count that a file states is paid for here before memory
//! or time is spent on it, so that a small file cannot stand for an absurd scene.

#![allow(unexpected_cfgs, reason = "scripts/fuzz sets `fuzzing`")]

use std::sync::atomic::{AtomicU64, Ordering};

use idlegrid_common::ByteSize;

use super::scene::MAX_TRIANGLES;
use crate::{Result, refuse};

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
    pub most_triangles: u64,
    bytes: AtomicU64,
    triangles: AtomicU64,
}

impl Budget {
    /// For files of this size.
    pub fn for_bytes(size: u64) -> Self {
        let (most_bytes, most_triangles) = (BYTES.of(size), TRIANGLES.of(size));
        Self { most_bytes, most_triangles, bytes: 0.into(), triangles: 0.into() }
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
        Ok(())
    }

    /// Pays for triangles that are stored.
    pub fn spend_triangles(&self, count: u64) -> Result<()> {
        check_triangles(add(&self.triangles, count), self.most_triangles)?;
        self.spend(count, size_of::<[u32; 3]>())
    }

    /// The bytes that are still to spend.
    pub fn left(&self) -> u64 {
        self.most_bytes.saturating_sub(self.bytes.load(Ordering::Relaxed))
    }
}

/// `most` is a budget's.
pub fn check_triangles(count: u64, most: u64) -> Result<()> {
    if count > most {
        let whose = if most < MAX_TRIANGLES { " for files of this size" } else { "" };
        refuse!(
            "the scene is too large: it needs {count} triangles stored, or more, and the limit{whose} is {most}"
        );
    }
    Ok(())
}

/// Returns the new total.
fn add(total: &AtomicU64, more: u64) -> u64 {
    let sum = |before: u64| before.saturating_add(more);
    sum(total.update(Ordering::Relaxed, Ordering::Relaxed, sum))
}
