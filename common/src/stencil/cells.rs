//! Cutting halos off a tile, and putting a tile together with those of its neighbours.

use std::ops::Range;

use super::{SIDES, Tiling};

/// Columns and rows.
type Area = [Range<u32>; 2];

impl Tiling {
    /// The cells that a tile gives the neighbour on one side.
    pub fn halo_of(self, tile: &[u8], side: u8) -> Vec<u8> {
        let Self { tile: length, depth, .. } = self;
        let area = SIDES[usize::from(side)].map(|offset| match offset {
            -1 => 0..depth,
            0 => 0..length,
            _ => length - depth..length,
        });
        self.cut(tile, length, area)
    }

    /// Appends a tile to `padded`, with the halos that its neighbours gave it, each with the side of the
    /// neighbour that it came from. Beyond the plate there are zeros.
    pub fn pad<'a>(
        self,
        tile: &[u8],
        halos: impl Iterator<Item = (u8, &'a [u8])>,
        padded: &mut Vec<u8>,
    ) {
        let start = padded.len();
        padded.resize(start + self.padded_bytes(), 0);
        let halos = halos.map(|(side, cells)| (SIDES[usize::from(7 - side)], cells));
        for (offsets, cells) in halos.chain([([0, 0], tile)]) {
            let rows = self.rows(self.tile + 2 * self.depth, self.place(offsets));
            rows.fold(cells, |cells, row| {
                let (first, rest) = cells.split_at(row.len());
                padded[start..][row].copy_from_slice(first);
                rest
            });
        }
    }

    /// The tile within a padded one.
    pub fn crop(self, padded: &[u8]) -> Vec<u8> {
        self.cut(padded, self.tile + 2 * self.depth, self.place([0, 0]))
    }

    /// Where in a padded tile the cells from one direction are.
    fn place(self, offsets: [i32; 2]) -> Area {
        let Self { tile, depth, .. } = self;
        offsets.map(|offset| match offset {
            -1 => 0..depth,
            0 => depth..depth + tile,
            _ => depth + tile..2 * depth + tile,
        })
    }

    fn cut(self, cells: &[u8], width: u32, area: Area) -> Vec<u8> {
        let mut cut = Vec::with_capacity(area[0].len() * area[1].len() * self.cell_bytes as usize);
        self.rows(width, area).for_each(|row| cut.extend_from_slice(&cells[row]));
        cut
    }

    /// The bytes of each row of an area, in a square of this width.
    fn rows(self, width: u32, [columns, rows]: Area) -> impl Iterator<Item = Range<usize>> {
        let byte = move |x, y| (y * width + x) as usize * self.cell_bytes as usize;
        rows.map(move |y| byte(columns.start, y)..byte(columns.end, y))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_padded_tile_is_its_part_of_the_plate_with_zeros_beyond() {
        let tiling = Tiling {
            across: 3,
            down: 2,
            tile: 4,
            cell_bytes: 1,
            steps: 2,
            depth: 2,
            epoch_supersteps: 1,
        };
        let square = |tile: u32, margin: i32| -> Vec<u8> {
            let [left, top] = [tile % 3, tile / 3].map(|at| 4 * at as i32);
            let cell = |x, y| match (0..12).contains(&x) && (0..8).contains(&y) {
                true => (1 + 12 * y + x) as u8,
                false => 0,
            };
            let span = |from: i32| from - margin..from + 4 + margin;
            span(top).flat_map(|y| span(left).map(move |x| cell(x, y))).collect()
        };
        for tile in 0..6 {
            let given = |(side, other)| (7 - side, tiling.halo_of(&square(other, 0), 7 - side));
            let (halos, mut padded): (Vec<_>, _) =
                (tiling.neighbours(tile).map(given).collect(), Vec::new());
            assert!(halos.iter().all(|(side, cells)| cells.len() == tiling.halo_bytes(*side)));
            let halos = halos.iter().map(|(side, cells)| (*side, &cells[..]));
            tiling.pad(&square(tile, 0), halos, &mut padded);
            assert_eq!((tiling.crop(&padded), padded), (square(tile, 0), square(tile, 2)));
        }
    }
}
