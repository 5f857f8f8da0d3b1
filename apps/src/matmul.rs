//! `kind = "matmul"`: the product of two matrices.
//!
//! A block is a tile of the product. It needs one panel of rows from the left matrix and one of
//! columns from the right, and those are the slices. A long inner dimension is cut into slabs, whose
//! tiles are added up here.

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use idlegrid_common::api::{Format, MAX_UPLOAD_BYTES};
use idlegrid_common::spec::MatmulSpec;
use idlegrid_common::{BlockId, BlockShape, ByteSize, Digit, Fold, Gather, Reduce, Scalar, Work};
use idlegrid_kernels::matmul::{KERNEL_F32, KERNEL_F64, ROWS, STRIP_BYTES};

use crate::array::{Array, npy};
use crate::assembly::Shelf;
use crate::plan::{Plan, Sliced};
use crate::{Content, Draft, Result, Upload, refuse};

/// With these a block is some ten milliseconds of a core, and a panel a few MiB.
const MAX_ITEMS: u64 = 32;
const MAX_PARTS: u64 = 16;
const MAX_DEPTH: u64 = 8192;
/// Blocks go down this many tiles before they go across, so that a run of them shares panels on
/// both sides.
const BAND: u64 = 4;
/// The device memory for the panels of one side.
const RESIDENT_BYTES: u64 = 128 << 20;
/// How much of the right matrix is read at a time. Its panels are narrow, and a read should not be.
const READ_BYTES: u64 = 16 << 20;

/// The kernel's parameters, and then what the assembly needs.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Cut {
    depth: u32,
    items: u32,
    parts: u32,
    /// Tiles across, tiles down a band, bands, and slabs.
    across: u32,
    band: u32,
    bands: u32,
    slabs: u32,
    /// The product's size, and whether it has a first and a second axis.
    rows: u32,
    columns: u32,
    axes: [u32; 2],
}

impl Cut {
    fn of(work: &Work) -> Option<Self> {
        bytemuck::try_cast_slice(&work.params).ok()?.first().copied()
    }

    fn tile_rows(self) -> u64 {
        u64::from(self.items) * ROWS as u64
    }

    fn tile_columns(self, scalar: Scalar) -> u64 {
        u64::from(self.parts) * (STRIP_BYTES / scalar.bytes()) as u64
    }
}

/// How many pieces of at most `most` a length needs, made a multiple of `multiple`, and their size.
fn even_pieces(length: u64, most: u64, multiple: u64) -> (u32, u32) {
    let pieces = length.div_ceil(most).next_multiple_of(multiple);
    (pieces as u32, length.div_ceil(pieces) as u32)
}

fn open(upload: &Upload, name: &str) -> Result<Array> {
    let array = Array::open(upload, name, Scalar::F64)?;
    let npy::Header { scalar, shape, .. } = &array.header;
    if !scalar.is_float() {
        refuse!("{name}: it holds {scalar}, and matmul takes f32 or f64; convert it with astype");
    }
    if !(1..=2).contains(&shape.len()) || shape.iter().any(|&length| length > u32::MAX.into()) {
        refuse!(
            "{name}: its shape is {}, and matmul takes a matrix or a vector",
            npy::tuple(shape)
        );
    }
    Ok(array)
}

pub(crate) fn plan(spec: &MatmulSpec, upload: &Upload, drafts: &Path) -> Result<Plan> {
    let (mut a, b) = (open(upload, &spec.a)?, open(upload, &spec.b)?);
    let axes = [&a, &b].map(|array| u32::from(array.header.shape.len() == 2));
    if a.header.shape.last() != b.header.shape.first() {
        let [left, right] = [&a, &b].map(|array| npy::tuple(&array.header.shape));
        refuse!(
            "{} has the shape {left} and {} has {right}, but the columns of the first must be as many \
             as the rows of the second",
            spec.a,
            spec.b
        );
    }
    a.header.shape = vec![a.len() / b.rows(), b.rows()];
    let doubles = [&a, &b].iter().any(|array| array.header.scalar == Scalar::F64);
    let (kernel, scalar) =
        if doubles { (KERNEL_F64, Scalar::F64) } else { (KERNEL_F32, Scalar::F32) };
    let (rows, columns, strip) = (a.rows(), b.row_len(), STRIP_BYTES / scalar.bytes());

    let all_items = rows.div_ceil(ROWS as u64);
    let band = if all_items >= 2 * BAND * MAX_ITEMS { BAND } else { 1 };
    let (down, items) = even_pieces(all_items, MAX_ITEMS, band);
    let (across, parts) = even_pieces(columns.div_ceil(strip as u64), MAX_PARTS, 1);
    let (slabs, depth) = even_pieces(b.rows(), MAX_DEPTH, 1);
    let bytes = u128::from(rows * columns) * u128::from(slabs) * scalar.bytes() as u128;
    if bytes > MAX_UPLOAD_BYTES.into() {
        refuse!("the product's tiles would take over {}", ByteSize(MAX_UPLOAD_BYTES));
    }
    let (band, rows, columns) = (band as u32, rows as u32, columns as u32);
    let cut =
        Cut { depth, items, parts, across, band, bands: down / band, slabs, rows, columns, axes };

    let (left, right) = rayon::join(
        || pack_rows(&a, cut, scalar, Draft::new(drafts)),
        || pack_columns(&b, cut, scalar, Draft::new(drafts)),
    );
    // From the fastest digit up, a block's number has its slab, its row in its band, its column, and
    // its band. The panels of either side are numbered by slab within row, or within column.
    let digit = |every, count, step| Digit { every, count, step };
    let sliced = |content: Content, panels: u32, numbering: &[Digit]| {
        let slice_bytes = content.length / (u64::from(panels) * u64::from(slabs));
        let (extent, slots) = (0..content.length, RESIDENT_BYTES / slice_bytes);
        Sliced { content, extent, slice_bytes, numbering: numbering.into(), slots }
    };
    let (tall, wide) = (slabs * band, slabs * band * across);
    let values = (ROWS * strip) as u32;
    let shape = BlockShape { parts, items, values, scalar, gather: Gather::Join };
    Ok(Plan {
        params: bytemuck::cast_slice(&[cut]).to_vec(),
        sliced: vec![
            sliced(left?, down, &[digit(1, tall, 1), digit(wide, cut.bands, tall)]),
            sliced(right?, across, &[digit(1, slabs, 1), digit(tall, across, slabs)]),
        ],
        // Tiles all cost the same, so nothing is gained by scattering them, and panels are lost.
        group_size: u64::from(wide) * u64::from(cut.bands),
        doubles,
        ..Plan::new(kernel, u64::from(wide) * u64::from(cut.bands), shape)
    })
}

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

fn pack_rows(a: &Array, cut: Cut, scalar: Scalar, mut packed: Draft) -> io::Result<Content> {
    fn interleave<const SIZE: usize>(rows: &[u8], width: usize, item: &mut [u8]) {
        for (index, row) in rows.chunks(width).enumerate() {
            let places = item.as_chunks_mut::<SIZE>().0.as_chunks_mut::<ROWS>().0.iter_mut();
            places.zip(row.as_chunks().0).for_each(|(step, number)| step[index] = *number);
        }
    }
    let mut item = vec![0; cut.depth as usize * ROWS * scalar.bytes()];
    for panel in 0..cut.band * cut.bands {
        for slab in 0..cut.slabs {
            let place = (nth(panel, cut.tile_rows()), nth(slab, cut.depth.into()));
            let (numbers, width) = piece(a, place, scalar)?;
            let mut rows = numbers.chunks(ROWS * width);
            for _ in 0..cut.items {
                item.fill(0);
                let interleave =
                    if scalar == Scalar::F64 { interleave::<8> } else { interleave::<4> };
                interleave(rows.next().unwrap_or_default(), width, &mut item);
                packed.write_all(&item)?;
            }
        }
    }
    Ok(packed.finish())
}

fn pack_columns(b: &Array, cut: Cut, scalar: Scalar, mut packed: Draft) -> io::Result<Content> {
    let mut strip = vec![[0; STRIP_BYTES]; cut.depth as usize];
    let panel_bytes = u64::from(cut.parts) * size_of_val(&strip[..]) as u64;
    let together = if cut.slabs == 1 { (READ_BYTES / panel_bytes).max(1) as u32 } else { 1 };
    for first in (0..cut.across).step_by(together as usize) {
        let (panels, columns) = (together.min(cut.across - first), cut.tile_columns(scalar));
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
    Ok(packed.finish())
}

/// Where in the product a block is.
pub(crate) fn place_of(work: &Work, BlockId(block): BlockId) -> Option<String> {
    let cut = Cut::of(work)?;
    let (tile, band, across) =
        (block / u64::from(cut.slabs), u64::from(cut.band), u64::from(cut.across));
    let row = (tile / (band * across) * band + tile % band) * cut.tile_rows();
    let column = tile / band % across * cut.tile_columns(work.shape.scalar);
    Some(format!("the tile from row {row}, column {column}"))
}

pub(crate) fn outputs(work: &Work, shelf: Shelf) -> Result<Vec<(Format, Content)>> {
    let Some(cut) = Cut::of(work) else {
        refuse!("the job was prepared for {}, which this release does not have", work.kernel);
    };
    let (scalar, tile_bytes) = (work.shape.scalar, work.shape.result_bytes());
    let lengths = [cut.rows, cut.columns].into_iter().zip(cut.axes);
    let shape: Vec<_> =
        lengths.filter(|&(_, is_axis)| is_axis == 1).map(|(n, _)| n.into()).collect();
    let mut file = shelf.draft();
    file.write_all(&npy::header(scalar, &shape))?;

    // A band of the product is put together in memory, a tile at a time.
    let (tile_rows, row_bytes) = (cut.tile_rows() as usize, cut.columns as usize * scalar.bytes());
    let mut rows_left = cut.rows as usize;
    let mut band = vec![0; rows_left.min(cut.band as usize * tile_rows) * row_bytes];
    let mut sum = Fold::new(Reduce::Sum, scalar, tile_bytes / scalar.bytes());
    let mut blocks = 0..;
    shelf.each_run(1, |tile| {
        let (block, total, mut tile) = (blocks.next().unwrap_or_default(), &mut Vec::new(), tile);
        if cut.slabs > 1 {
            sum.add(tile);
            if (block + 1) % cut.slabs != 0 {
                return Ok(());
            }
            *total = sum.take(scalar);
            tile = total;
        }
        let place = block / cut.slabs % (cut.band * cut.across);
        let left = (place / cut.band * cut.parts) as usize * STRIP_BYTES;
        let rows = band.chunks_mut(row_bytes).skip((place % cut.band) as usize * tile_rows);
        for (index, row) in rows.take(tile_rows).enumerate() {
            let strips = tile.as_chunks::<STRIP_BYTES>().0[index..].iter().step_by(tile_rows);
            for (to, from) in row[left.min(row_bytes)..].chunks_mut(STRIP_BYTES).zip(strips) {
                to.copy_from_slice(&from[..to.len()]);
            }
        }
        if place + 1 == cut.band * cut.across {
            let rows = rows_left.min(cut.band as usize * tile_rows);
            file.write_all(&band[..rows * row_bytes])?;
            rows_left -= rows;
        }
        Ok(())
    })?;
    Ok(vec![(Format::Npy, file.finish())])
}
