//! How a plate and its steps are cut. It depends on the job alone.

use idlegrid_common::stencil::{MAX_DEPTH, MAX_STEPS, MAX_TILE, MAX_TILES, Tiling};
use idlegrid_common::{ByteSize, MAX_BLOCKS, MAX_RESULT_BYTES};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::spec::{SpecError, within};

/// Enough for a balancer to share among unequal hosts, if the tiles are then no smaller than the least.
const WANTED_TILES: u64 = 256;
const TILE_SIZES: [u32; 5] = [256, 128, 64, 32, 16];
/// A superstep has a step for every so many cells along a tile, up to the most. The rim that is computed twice
/// then adds at most a quarter, which is less than more supersteps would cost.
const CELLS_PER_STEP: u32 = 8;
const USUAL_DEPTH: u32 = 16;
/// A job has about so many full epochs, unless they would have fewer or more steps than these.
const WANTED_EPOCHS: u64 = 4;
const EPOCH_STEPS: (u64, u64) = (200, 4000);
/// Nor has an epoch more updates of cells than one core does in a few minutes, or few epochs would end before a
/// host has gone.
const EPOCH_UPDATES: u64 = 1 << 38;
/// Any one host may come to hold all of a plate.
const MAX_PLATE_BYTES: u64 = 4 << 30;
/// The server has a row of tiles in its memory at a time.
const MAX_BAND_BYTES: u64 = 128 << 20;

/// How a stepped job is cut. It never changes the result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { checkpoint = 500 }")]
pub struct Cut {
    /// Cells along a tile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tile: Option<u32>,
    /// Steps between two exchanges of halos.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub depth: Option<u32>,
    /// The most steps between two checkpoints.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<u32>,
}

impl Cut {
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// Checks its limits, and the number of `steps`.
    pub fn check(self, steps: u64) -> Result<(), SpecError> {
        within("steps", steps, 1..=MAX_STEPS)?;
        within("cut.tile", self.tile.unwrap_or(4).into(), 4..=MAX_TILE.into())?;
        let deepest = self.tile.unwrap_or(MAX_DEPTH).min(MAX_DEPTH);
        within("cut.depth", self.depth.unwrap_or(1).into(), 1..=deepest.into())?;
        within("cut.checkpoint", self.checkpoint.unwrap_or(1).into(), 1..=MAX_STEPS)
    }

    /// Cuts a plate of `size` cells across and down, filling in what the owner has not chosen.
    pub fn tiling(self, size: [u64; 2], cell_bytes: u32, steps: u64) -> Result<Tiling, SpecError> {
        self.check(steps)?;
        let tiles_of = |tile: u32| size.map(|cells| cells.div_ceil(tile.into()));
        let count = |tile: u32| tiles_of(tile).into_iter().fold(1, u64::saturating_mul);
        let bytes = |tile: u32| u64::from(tile * tile) * u64::from(cell_bytes);
        let fits = |&tile: &u32| {
            bytes(tile) <= MAX_RESULT_BYTES as u64
                && count(tile) <= MAX_TILES.into()
                && count(tile) * bytes(tile) <= MAX_PLATE_BYTES
                && tiles_of(tile)[0] * bytes(tile) <= MAX_BAND_BYTES
                && self.depth.is_none_or(|depth| depth <= tile)
        };
        let sizes = self.tile.as_ref().map_or(&TILE_SIZES[..], std::slice::from_ref);
        let mut sizes = sizes.iter().copied().filter(fits);
        let tile = sizes.clone().find(|&tile| count(tile) >= WANTED_TILES).or(sizes.next_back());
        let Some(tile) = tile else {
            let [width, height] = size;
            let [each, band, all] =
                [MAX_RESULT_BYTES as u64, MAX_BAND_BYTES, MAX_PLATE_BYTES].map(ByteSize);
            return Err(SpecError(format!(
                "{width}x{height} cells of {cell_bytes} bytes cannot be cut into at most {MAX_TILES} \
                 tiles of at most {each}, with {band} in a row and {all} in all{}",
                if self.tile.is_some() { "; change cut.tile" } else { "" }
            )));
        };
        let [across, down] = tiles_of(tile).map(|tiles| tiles as u32);
        let depth = self.depth.unwrap_or((tile / CELLS_PER_STEP).clamp(1, USUAL_DEPTH));
        let usual = (steps / WANTED_EPOCHS).clamp(EPOCH_STEPS.0, EPOCH_STEPS.1);
        let usual = usual.min(EPOCH_UPDATES / (count(tile) * u64::from(tile * tile)).max(1)) as u32;
        let epoch_supersteps = (self.checkpoint.unwrap_or(usual) / depth).max(1);
        let steps = steps as u32;
        let tiling = Tiling { across, down, tile, cell_bytes, steps, depth, epoch_supersteps };
        if count(tile) * u64::from(tiling.epochs()) > MAX_BLOCKS {
            return Err(SpecError(format!(
                "cut.checkpoint: {} checkpoints of {} tiles are more than {MAX_BLOCKS} blocks; raise it",
                tiling.epochs(),
                tiling.tiles()
            )));
        }
        Ok(tiling)
    }
}
