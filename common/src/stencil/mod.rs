//! Stepped jobs: a plate of cells, cut into tiles that trade their halos from superstep to superstep.
//!
//! A *superstep* is a few steps, for which a tile needs that many cells from each of its eight neighbours.
//! An *epoch* is the supersteps between two checkpoints. The blocks that are leased and stored are the tiles as
//! they are at the end of each epoch, so position `p` is tile `p % tiles` of epoch `p / tiles`.

mod cells;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    BlockRange, BlockShape, Gather, MAX_BLOCKS, MAX_RESULT_BYTES, Order, RangeSet, Scalar,
};

/// The most tiles in a plate.
pub const MAX_TILES: u32 = 1 << 14;
/// The most cells along a tile.
pub const MAX_TILE: u32 = 512;
/// The most steps in a job.
pub const MAX_STEPS: u64 = 1_000_000_000;
/// The most steps in a superstep.
pub const MAX_DEPTH: u32 = 32;
/// The most halos that an exchange carries each way, and their most bytes.
const EXCHANGE: (usize, usize) = (4096, MAX_RESULT_BYTES);
/// The most bytes of tiles that one exchange asks for.
const FETCH_BYTES: usize = 4 * MAX_RESULT_BYTES;
/// The first epochs are short, so that speeds are measured early. Each is this many times the last.
const EPOCH_GROWTH: u64 = 8;
/// A tile's neighbours, in the order of their numbers. The one opposite `side` is `7 - side`.
const SIDES: [[i32; 2]; 8] = [[-1, -1], [0, -1], [1, -1], [-1, 0], [1, 0], [-1, 1], [0, 1], [1, 1]];

/// How a plate and its steps are cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Tiling {
    /// Tiles in a row. They are numbered row by row.
    pub across: u32,
    /// Rows of tiles.
    pub down: u32,
    /// Cells along a tile.
    pub tile: u32,
    /// The size of a cell.
    pub cell_bytes: u32,
    /// Steps in all.
    pub steps: u32,
    /// Steps in a superstep, and cells across a halo.
    pub depth: u32,
    /// Supersteps in a full epoch.
    pub epoch_supersteps: u32,
}

/// The cells that a tile gives one neighbour at the start of a superstep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Halo {
    /// The tile that gives them.
    pub tile: u32,
    /// Towards which neighbour: 0 to 7, row by row from the upper left.
    pub side: u8,
    /// The superstep, counted from the job's first.
    pub superstep: u32,
}

impl Tiling {
    /// How many tiles there are.
    pub fn tiles(self) -> u32 {
        self.across * self.down
    }

    /// The size of one tile.
    pub fn tile_bytes(self) -> usize {
        (self.tile * self.tile) as usize * self.cell_bytes as usize
    }

    /// The size of a tile with its neighbours' halos around it, as a kernel gets it.
    pub fn padded_bytes(self) -> usize {
        (self.tile + 2 * self.depth).pow(2) as usize * self.cell_bytes as usize
    }

    /// The size of a halo.
    pub fn halo_bytes(self, side: u8) -> usize {
        let along = |offset| if offset == 0 { self.tile } else { self.depth } as usize;
        SIDES[usize::from(side)].map(along).iter().product::<usize>() * self.cell_bytes as usize
    }

    /// The size of some halos, which must exist.
    pub fn bytes_of(self, halos: &[Halo]) -> usize {
        halos.iter().map(|halo| self.halo_bytes(halo.side)).sum()
    }

    /// How many of `halos`, counted from the first, fit in one exchange.
    pub fn halos_at_once(self, halos: impl Iterator<Item = Halo>) -> usize {
        let sums = halos.take(EXCHANGE.0).scan(0, |sum, halo| {
            *sum += self.halo_bytes(halo.side);
            Some(*sum)
        });
        sums.take_while(|&sum| sum <= EXCHANGE.1).count()
    }

    /// How many tiles fit in one exchange.
    pub fn tiles_at_once(self) -> usize {
        (FETCH_BYTES / self.tile_bytes()).min(EXCHANGE.0)
    }

    /// The tile on one side of another, if there are both.
    pub fn neighbour(self, tile: u32, side: u8) -> Option<u32> {
        let &[right, down] = SIDES.get(usize::from(side)).filter(|_| tile < self.tiles())?;
        let x = (tile % self.across).checked_add_signed(right).filter(|&x| x < self.across)?;
        let y = (tile / self.across).checked_add_signed(down).filter(|&y| y < self.down)?;
        Some(y * self.across + x)
    }

    /// A tile's neighbours, lowest first, each with the side that it is on.
    pub fn neighbours(self, tile: u32) -> impl Iterator<Item = (u8, u32)> {
        (0..8).filter_map(move |side| Some((side, self.neighbour(tile, side)?)))
    }

    /// How many supersteps there are.
    pub fn supersteps(self) -> u32 {
        self.steps.div_ceil(self.depth)
    }

    /// The steps of a superstep.
    pub fn steps_of(self, superstep: u32) -> Range<u32> {
        let first = superstep * self.depth;
        first..self.steps.min(first.saturating_add(self.depth))
    }

    fn short_epochs(self) -> impl Iterator<Item = u64> {
        let lengths = std::iter::successors(Some(1), |length| Some(length * EPOCH_GROWTH));
        lengths.take_while(move |&length| length < self.epoch_supersteps.into())
    }

    /// How many epochs there are.
    pub fn epochs(self) -> u32 {
        let mut epochs = 0;
        let mut left = u64::from(self.supersteps());
        for length in self.short_epochs() {
            (epochs, left) = (epochs + u32::from(left > 0), left.saturating_sub(length));
        }
        epochs + left.div_ceil(self.epoch_supersteps.into()) as u32
    }

    /// The supersteps of an epoch.
    pub fn supersteps_of(self, epoch: u32) -> Range<u32> {
        let start = |epoch: u32| {
            let short = self.short_epochs().take(epoch as usize);
            let (count, supersteps) = short.fold((0, 0), |sum, length| (sum.0 + 1, sum.1 + length));
            let supersteps =
                supersteps + u64::from(epoch - count) * u64::from(self.epoch_supersteps);
            supersteps.min(self.supersteps().into()) as u32
        };
        start(epoch)..start(epoch + 1)
    }

    /// The positions of an epoch.
    pub fn positions(self, epoch: u32) -> BlockRange {
        let tiles = u64::from(self.tiles());
        BlockRange::new(u64::from(epoch) * tiles, u64::from(epoch + 1) * tiles)
    }

    /// The epoch and the tile at a position.
    pub fn at(self, position: u64) -> (u32, u32) {
        let tiles = u64::from(self.tiles());
        ((position / tiles) as u32, (position % tiles) as u32)
    }

    /// The epoch of a lease, and its tiles; `None` unless it lies within one epoch.
    pub fn leased(self, ranges: &RangeSet) -> Option<(u32, Vec<u32>)> {
        let (epoch, _) = self.at(ranges.iter().next()?.start);
        let end = ranges.iter().next_back()?.end;
        (end <= u64::from(self.epochs()) * u64::from(self.tiles())
            && end <= self.positions(epoch).end)
            .then(|| (epoch, ranges.positions().map(|position| self.at(position).1).collect()))
    }

    /// Its blocks, epoch by epoch.
    pub fn order(self) -> Order {
        Order::sequential(self.tiles().into(), 1).repeated(self.epochs())
    }

    /// The shape of a tile of `scalar` numbers, with a work-item for each row.
    pub fn shape(self, scalar: Scalar) -> BlockShape {
        let values = self.tile * self.cell_bytes / scalar.bytes() as u32;
        BlockShape { parts: 1, items: self.tile, values, scalar, gather: Gather::Join }
    }

    /// Whether no arithmetic here can overflow, and it has this many blocks.
    pub(crate) fn is_sound(self, blocks: u64) -> bool {
        let tiles = u64::from(self.across) * u64::from(self.down);
        (1..=MAX_TILES.into()).contains(&tiles)
            && (1..=MAX_TILE).contains(&self.tile)
            && (1..=MAX_DEPTH.min(self.tile)).contains(&self.depth)
            && (1..=MAX_RESULT_BYTES).contains(&self.tile_bytes())
            && (1..=MAX_STEPS).contains(&self.steps.into())
            && self.epoch_supersteps > 0
            && blocks == tiles * u64::from(self.epochs())
            && blocks <= MAX_BLOCKS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn epochs_grow_to_their_full_length_and_tile_the_supersteps() {
        for (steps, epoch_supersteps) in [(1, 1), (7, 1), (7, 100), (1000, 10), (999, 64), (63, 17)]
        {
            let tiling = Tiling {
                across: 1,
                down: 1,
                tile: 4,
                cell_bytes: 4,
                steps,
                depth: 3,
                epoch_supersteps,
            };
            let epochs: Vec<_> =
                (0..tiling.epochs()).map(|epoch| tiling.supersteps_of(epoch)).collect();
            assert!(
                epochs.iter().all(|epoch| (1..=epoch_supersteps as usize).contains(&epoch.len()))
            );
            assert_eq!(epochs[0], 0..1);
            let taken =
                epochs.into_iter().flatten().flat_map(|superstep| tiling.steps_of(superstep));
            assert!(taken.eq(0..steps));
        }
    }
}
