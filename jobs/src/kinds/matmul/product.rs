//! From tiles to the product's file.

use idlegrid_api::Format;
use idlegrid_common::{Fold, Reduce, Work};
use idlegrid_files::{Content, Result, ResultBuffer, refuse};
use idlegrid_kernels::matmul::STRIP_BYTES;

use super::Cut;
use crate::array::npy;

/// How much of a row of the product is put together at a time.
const WINDOW_BYTES: usize = 32 << 10;

pub(crate) fn outputs(work: &Work, result_buffer: ResultBuffer) -> Result<Vec<(Format, Content)>> {
    let Some(cut) = Cut::of(work) else {
        refuse!(
            "the job was prepared for {}, which this release does not have",
            work.kernel().name
        );
    };
    let scalar = work.kernel().shape.scalar;
    let tile_bytes = work.result_bytes();
    let lengths = [cut.rows, cut.columns].into_iter().zip(cut.axes);
    let shape: Vec<_> =
        lengths.filter(|&(_, is_axis)| is_axis == 1).map(|(n, _)| n.into()).collect();
    let rows = cut.rows as usize;
    let row_bytes = cut.columns as usize * scalar.bytes();
    let bytes = rows as u64 * row_bytes as u64;
    let mut product = result_buffer.another(bytes)?;

    // A window onto a band of the product is filled in memory, a tile at a time.
    let tile_rows = cut.tile_rows() as usize;
    let tile_width = cut.parts as usize * STRIP_BYTES;
    let band = cut.band as usize;
    let across = cut.across as usize;
    let width = row_bytes.min(WINDOW_BYTES.next_multiple_of(tile_width));
    let mut window = vec![0; band * tile_rows * width];
    let mut sum = Fold::new(Reduce::Sum, scalar, tile_bytes / scalar.bytes());
    let mut blocks = 0..;
    result_buffer.each_run(1, |tile| {
        let block = blocks.next().unwrap_or_default();
        let total = &mut Vec::new();
        let mut tile = tile;
        if cut.slabs > 1 {
            sum.add(tile);
            if (block + 1) % cut.slabs != 0 {
                return Ok(());
            }
            *total = sum.take(scalar);
            tile = total;
        }
        let place = (block / cut.slabs) as usize;
        let top = place / (band * across) * band * tile_rows;
        let left = place / band % across * tile_width;
        if left >= row_bytes {
            return Ok(());
        }
        let lines = window.chunks_mut(width).skip(place % band * tile_rows).take(tile_rows);
        for (index, line) in lines.enumerate() {
            let strips = tile.as_chunks::<STRIP_BYTES>().0[index..].iter().step_by(tile_rows);
            for (to, from) in line[left % width..].chunks_mut(STRIP_BYTES).zip(strips) {
                to.copy_from_slice(&from[..to.len()]);
            }
        }
        let start = left - left % width;
        let end = row_bytes.min(left + tile_width);
        if !(place + 1).is_multiple_of(band) || (end < row_bytes && end - start < width) {
            return Ok(());
        }
        let filled = &window[..rows.saturating_sub(top).min(band * tile_rows) * width];
        let at = |row: usize| (top + row) as u64 * row_bytes as u64 + start as u64;
        match width == row_bytes && !filled.is_empty() {
            true => product.put(at(0), filled),
            false => (filled.chunks(width).enumerate())
                .try_for_each(|(row, line)| product.put(at(row), &line[..end - start])),
        }
    })?;
    Ok(vec![(Format::Npy, product.into_file(&npy::header(scalar, &shape), bytes)?)])
}
