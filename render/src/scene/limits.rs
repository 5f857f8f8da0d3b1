//! Limits on the size of a scene, which both the importers and the compiler enforce.

use glam::DVec3;
use idlegrid_common::ByteSize;
use idlegrid_files::{JobError, Result, refuse};

/// The most triangles that are stored. Those of an instanced mesh count once.
pub const MAX_TRIANGLES: u64 = 16_000_000;
/// The most emissive triangles, counting every placement of a mesh.
pub const MAX_EMITTERS: u64 = 1_000_000;
/// The most nodes that a scene may place.
pub const MAX_PLACEMENTS: usize = 1_000_000;
/// The most point, spot and directional lights.
pub const MAX_PUNCTUAL_LIGHTS: usize = 1024;
/// The largest coordinate. The triangle test multiplies three lengths, and the product must fit a
/// 32-bit float.
pub const MAX_COORDINATE: f64 = 1e11;

/// About the peak memory that a triangle takes while its BVH is built.
const TRIANGLE_BYTES: u64 = 170;

/// Whether a point's coordinates are numbers within [`MAX_COORDINATE`].
pub fn is_traceable(point: DVec3) -> bool {
    point.abs().cmple(DVec3::splat(MAX_COORDINATE)).all()
}

/// The limit on a scene's stored triangles, by count and by memory.
#[derive(Clone, Copy)]
pub struct TriangleLimit {
    count: u64,
    memory: u64,
}

impl TriangleLimit {
    /// Allows `count` triangles, and `memory` bytes for preparing the job.
    pub fn new(count: u64, memory: u64) -> Self {
        Self { count, memory }
    }

    pub fn check(self, count: u64) -> Result<()> {
        let most = self.count;
        if count > most {
            let whose = if most < MAX_TRIANGLES { " for files of this size" } else { "" };
            refuse!(
                "the scene is too large: it needs {count} triangles stored, or more, and the limit{whose} is {most}"
            );
        }
        self.check_memory(count, 0)
    }

    /// Fails if so many triangles, together with `other_bytes`, do not fit the memory.
    pub fn check_memory(self, triangles: u64, other_bytes: u64) -> Result<()> {
        match triangles.saturating_mul(TRIANGLE_BYTES).saturating_add(other_bytes) <= self.memory {
            true => Ok(()),
            false => Err(JobError::OutOfMemory(ByteSize(self.memory))),
        }
    }
}
