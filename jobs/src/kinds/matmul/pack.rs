//! Both matrices as panels, in the order in which the kernel reads them.

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use idlegrid_common::Scalar;
use idlegrid_files::{Content, Draft};
use idlegrid_kernels::matmul::STRIP_BYTES;

use super::Cut;
use crate::array::Array;

/// How much of the right matrix is read at a time. Its panels are narrow, and a read should not be.
const READ_BYTES: u64 = 16 << 20;

/// A piece of a matrix in the product's type. It stops at the matrix's edges, and also gives its width
/// in bytes.
fn piece(
    array: &Array,
    (rows, columns): (Range<u64>, Range<u64>),
    scalar: Scalar,
) -> io::Result<(Vec<u8>, usize)> {
    let rows = rows.start..rows.end.min(array.rows());
    let columns = columns.start..columns.end.min(array.row_len());
    if rows.is_empty() || columns.is_empty() {
        return Ok((Vec::new(), scalar.bytes()));
    }
    let width = (columns.end - columns.start) as usize * scalar.bytes();
    let mut numbers = array.read_box(rows, columns)?;
    if array.header.scalar != scalar {
        let widen = |float: &[u8; 4]| f64::from(f32::from_le_bytes(*float)).to_le_bytes();
        numbers = numbers.as_chunks().0.iter().flat_map(widen).collect();
    }
    Ok((numbers, width))
}

fn nth(index: u32, size: u64) -> Range<u64> {
    u64::from(index) * size..u64::from(index + 1) * size
}

/// A file with the left matrix's panels, and where they are. Usually its own file will do.
pub(super) fn pack_rows(
    a: &Array,
    cut: Cut,
    scalar: Scalar,
    drafts: &Path,
) -> io::Result<(Content, Range<u64>)> {
    let panels = cut.band * cut.bands;
    if cut.slabs == 1
        && a.header.scalar == scalar
        && a.rows().div_ceil(cut.tile_rows()) == u64::from(panels)
    {
        return a.in_place(drafts);
    }
    let mut packed = Draft::new(drafts);
    let row_bytes = cut.depth as usize * scalar.bytes();
    for panel in 0..panels {
        for slab in 0..cut.slabs {
            let (numbers, width) =
                piece(a, (nth(panel, cut.tile_rows()), nth(slab, cut.depth.into())), scalar)?;
            let mut padded = vec![0; cut.tile_rows() as usize * row_bytes];
            for (to, row) in padded.chunks_mut(row_bytes).zip(numbers.chunks(width)) {
                to[..width].copy_from_slice(row);
            }
            packed.write_all(&padded)?;
        }
    }
    Ok(all_of(packed))
}

fn all_of(packed: Draft) -> (Content, Range<u64>) {
    let content = packed.finish();
    (content.clone(), 0..content.length)
}

/// A file with the right matrix's panels, and where they are. It is always rewritten.
pub(super) fn pack_columns(
    b: &Array,
    cut: Cut,
    scalar: Scalar,
    drafts: &Path,
) -> io::Result<(Content, Range<u64>)> {
    let mut packed = Draft::new(drafts);
    let mut strip = vec![[0; STRIP_BYTES]; cut.depth as usize];
    let panel_bytes = u64::from(cut.parts) * size_of_val(&strip[..]) as u64;
    let together = if cut.slabs == 1 { (READ_BYTES / panel_bytes).max(1) as u32 } else { 1 };
    for first in (0..cut.across).step_by(together as usize) {
        let panels = together.min(cut.across - first);
        let columns = cut.tile_columns(scalar);
        let columns = u64::from(first) * columns..u64::from(first + panels) * columns;
        for slab in 0..cut.slabs {
            let (numbers, width) =
                piece(b, (nth(slab, cut.depth.into()), columns.clone()), scalar)?;
            for start in (0..).step_by(STRIP_BYTES).take((panels * cut.parts) as usize) {
                strip.fill([0; STRIP_BYTES]);
                for (step, row) in strip.iter_mut().zip(numbers.chunks(width)) {
                    let row = &row[start.min(width)..];
                    match row.first_chunk() {
                        Some(whole) => *step = *whole,
                        None => step[..row.len()].copy_from_slice(row),
                    }
                }
                packed.write_all(strip.as_flattened())?;
            }
        }
    }
    Ok(all_of(packed))
}
