//! What a scene's files may grow to. Every count that a file states is paid for here before memory
//! or time is spent on it, so that a small file cannot stand for an absurd scene.

#![allow(unexpected_cfgs, reason = "scripts/fuzz sets `fuzzing`")]

use std::sync::atomic::{AtomicU64, Ordering};

use idlegrid_common::ByteSize;

use super::scene::MAX_TRIANGLES;
use crate::{Result, refuse};

/// With little to spend, the fuzzer can take any large allocation for a fault.
const FREE_BYTES: u64 = if cfg!(fuzzing) { 8 << 20 } else { 512 << 20 };
const MAX_GROWTH: u64 = 500;
const MAX_BYTES: u64 = 4 << 30;

pub struct Budget {
    limit: u64,
    bytes: AtomicU64,
    triangles: AtomicU64,
}

impl Budget {
    /// For files of this size.
    pub fn for_bytes(size: u64) -> Self {
        let limit = size.saturating_mul(MAX_GROWTH).saturating_add(FREE_BYTES).min(MAX_BYTES);
        Self { limit, bytes: 0.into(), triangles: 0.into() }
    }

    /// Pays for `count` things of `size` bytes.
    pub fn spend(&self, count: u64, size: usize) -> Result<()> {
        if add(&self.bytes, count.saturating_mul(size as u64)) > self.limit {
            refuse!(
                "it is too large: files of this size may unpack to at most {}",
                ByteSize(self.limit)
            );
        }
        Ok(())
    }

    /// Pays for triangles that are stored.
    pub fn spend_triangles(&self, count: u64) -> Result<()> {
        let total = add(&self.triangles, count);
        if total > MAX_TRIANGLES {
            refuse!(
                "the scene is too large: it has {total} triangles or more, and the limit is {MAX_TRIANGLES}"
            );
        }
        self.spend(count, size_of::<[u32; 3]>())
    }

    /// The bytes that are still to spend.
    pub fn left(&self) -> u64 {
        self.limit.saturating_sub(self.bytes.load(Ordering::Relaxed))
    }
}

/// Returns the new total.
fn add(total: &AtomicU64, more: u64) -> u64 {
    let sum = |before: u64| before.saturating_add(more);
    sum(total.update(Ordering::Relaxed, Ordering::Relaxed, sum))
}
