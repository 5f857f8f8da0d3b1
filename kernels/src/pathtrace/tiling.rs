//! How a picture is divided into tiles, and its samples into blocks and parts.

use super::layouts;

/// The side of a block's tile, in pixels.
pub const TILE: u32 = 8;

layouts! {
    /// A picture's size, and how its samples are divided into blocks and parts.
    ImageTiling {
        /// Pixels across.
        width: u32,
        /// Pixels down.
        height: u32,
        /// Samples in a pixel.
        samples: u32,
        /// Samples that one work-item takes.
        part_samples: u32,
        /// Samples of each pixel in one block. With fewer than `samples`, a tile takes several passes.
        block_samples: u32,
        /// The seed of the random numbers.
        seed: [u32; 2],
    }
}

impl ImageTiling {
    /// How many tiles the picture has.
    pub fn tiles(&self) -> u32 {
        self.width.div_ceil(TILE) * self.height.div_ceil(TILE)
    }

    /// How many blocks each tile has.
    pub fn passes(&self) -> u32 {
        self.samples.div_ceil(self.block_samples)
    }

    /// The top left pixel of a tile, counted row by row.
    pub fn corner_of(&self, tile: u32) -> [u32; 2] {
        let across = self.width.div_ceil(TILE);
        [tile % across * TILE, tile / across * TILE]
    }
}

/// The column and row of a tile, when tiles are numbered by recursive bisection of a picture of
/// `size` tiles. Each cut is across the longer side (the width on a tie), and the smaller half
/// comes first. Every rectangle of the bisection is then one range of tile numbers.
pub fn halved_tile(mut size: [u32; 2], mut tile: u32) -> [u32; 2] {
    let mut place = [0, 0];
    while size[0] * size[1] > 1 {
        let axis = usize::from(size[0] < size[1]);
        let half = size[axis] / 2;
        match tile.checked_sub(half * size[1 - axis]) {
            None => size[axis] = half,
            Some(rest) => {
                (tile, place[axis], size[axis]) = (rest, place[axis] + half, size[axis] - half)
            }
        }
    }
    place
}

/// Estimates a tile's noise from the difference between two independent estimates of it.
///
/// `pixels` has both estimates of each pixel, row by row. An error is weighted by how visible it is
/// on a screen: it is divided by the square root of the brightness up to 1, and by the brightness
/// above that. The result is the root mean square over the tile's worst quarter, so that a noisy
/// edge is not averaged away by smooth neighbours.
pub fn noise_of(pixels: impl Iterator<Item = [[f32; 3]; 2]>) -> f32 {
    const DARK: f32 = 1e-3;
    let mut quarters = [0.0; 4];
    for (index, [a, b]) in (0..).zip(pixels) {
        let apart = (0..3).map(|c| (a[c] - b[c]).abs()).sum::<f32>() / 6.0;
        let level = a.iter().chain(&b).sum::<f32>() / 6.0 + DARK;
        let quarter = index / (TILE * TILE / 2) * 2 + index % TILE / (TILE / 2);
        quarters[quarter as usize] += apart * apart / level.max(level * level);
    }
    (quarters.into_iter().fold(0.0, f32::max) / (TILE * TILE / 4) as f32).sqrt()
}
