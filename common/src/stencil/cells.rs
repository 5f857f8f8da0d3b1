//! Cutting halos off a tile, and putting a tile together with those of its neighbours.

use std::ops::Range;

use super::{SIDES, Tiling};

/// Columns and rows.
type Area = [Range<u32>; 2];

impl Tiling {
    /// The cells that a tile gives the neighbour on one side.
    pub fn halo_of(self, tile: &[u8], side: u8) -> Vec<u8> {
        self.cut(tile, self.tile, self.halo_area(side))
    }

    fn halo_area(self, side: u8) -> Area {
        let Self { tile, depth, .. } = self;
        SIDES[usize::from(side)].map(|offset| match offset {
            -1 => 0..depth,
            0 => 0..tile,
            _ => tile - depth..tile,
        })
    }

    /// The size of all eight halos of a tile. Together they come in the order of their sides.
    pub fn ring_bytes(self) -> usize {
        self.padded_bytes() - self.tile_bytes()
    }

    /// Where in a padded tile the halos from its neighbours go, row by row. Beyond the plate they are zeros.
    pub fn taken_rows(self) -> impl Iterator<Item = Range<usize>> {
        SIDES
            .into_iter()
            .flat_map(move |side| self.rows(self.tile + 2 * self.depth, self.place(side)))
    }

    /// Where in a padded tile the halos for its neighbours are, row by row.
    pub fn given_rows(self) -> impl Iterator<Item = Range<usize>> {
        (0..8).flat_map(move |side| {
            let area =
                self.halo_area(side).map(|span| span.start + self.depth..span.end + self.depth);
            self.rows(self.tile + 2 * self.depth, area)
        })
    }

    /// A tile with a margin of zeros for its halos.
    pub fn pad(self, tile: &[u8]) -> Vec<u8> {
        let mut padded = vec![0; self.padded_bytes()];
        let rows = self.rows(self.tile + 2 * self.depth, self.place([0, 0]));
        for (row, cells) in rows.zip(tile.chunks_exact((self.tile * self.cell_bytes) as usize)) {
            padded[row].copy_from_slice(cells);
        }
        padded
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
            let taken = |side| match tiling.neighbour(tile, side) {
                Some(other) => tiling.halo_of(&square(other, 0), 7 - side),
                None => vec![0; tiling.halo_bytes(side)],
            };
            let mut padded = tiling.pad(&square(tile, 0));
            let ring: Vec<u8> = (0..8).flat_map(taken).collect();
            assert_eq!(ring.len(), tiling.ring_bytes());
            for (at, cell) in tiling.taken_rows().flatten().zip(ring) {
                padded[at] = cell;
            }
            let given = tiling.given_rows().flatten().map(|at| padded[at]);
            assert!(given.eq((0..8).flat_map(|side| tiling.halo_of(&square(tile, 0), side))));
            assert_eq!((tiling.crop(&padded), padded), (square(tile, 0), square(tile, 2)));
        }
    }
}
