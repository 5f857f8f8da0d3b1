//! What a device tells the server, so that work can be put where its data is.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Micros;
use crate::{Digest, JobId, Packed};

/// The most sliced inputs for which a host reports a cache inventory.
pub const MAX_INVENTORIES: usize = 16;
/// The most slices that one cache inventory covers.
pub const MAX_CACHE_INVENTORY_SLICES: u64 = 1 << 17;

/// The slices of one input that a host has in its cache.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CacheInventory {
    /// The input's file of hashes.
    pub hashes: Digest,
    /// The set of their numbers.
    pub slices: Packed,
}

/// What a device has done for one job in this run, so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    /// The job.
    pub job_id: JobId,
    /// The bytes that it has downloaded.
    pub fetched: u64,
    /// The bytes that it needed, and found in its host's cache.
    pub cached: u64,
    /// The blocks that it has computed. In a stepped job, each superstep of a tile counts.
    pub blocks: u64,
    /// The time that they took, apart from any wait for slices.
    pub computing: Micros,
    /// The time of all its launches, including those whose results were not used.
    #[serde(default)]
    pub drawing: Micros,
}

impl Usage {
    /// The usage of a device that has done nothing for the job yet.
    pub fn none(job_id: JobId) -> Self {
        Self { job_id, fetched: 0, cached: 0, blocks: 0, computing: Micros(0), drawing: Micros(0) }
    }

    /// What is new since an `earlier` one. If any figure has fallen, the counting has begun again.
    pub fn since(self, earlier: Option<Self>) -> Self {
        let less = |earlier: Self| {
            Some(Self {
                job_id: self.job_id,
                fetched: self.fetched.checked_sub(earlier.fetched)?,
                cached: self.cached.checked_sub(earlier.cached)?,
                blocks: self.blocks.checked_sub(earlier.blocks)?,
                computing: Micros(self.computing.0.checked_sub(earlier.computing.0)?),
                drawing: Micros(self.drawing.0.checked_sub(earlier.drawing.0)?),
            })
        };
        earlier.and_then(less).unwrap_or(self)
    }
}
