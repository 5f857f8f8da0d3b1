//! `kind = "matmul"`: the product of two matrices.
//!
//! A block is a tile of the product. It needs one panel of rows from the left matrix and one of
//! columns from the right, and those are the slices. A long inner dimension is cut into slabs, whose
//! tiles are added up here.

mod compare;
mod pack;
mod product;

use std::io;
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use idlegrid_api::MAX_UPLOAD_BYTES;
use idlegrid_api::spec::MatmulSpec;
use idlegrid_common::{
    BlockId, BlockRange, BlockShape, ByteSize, Gather, Scalar, SliceStride, Work,
};
use idlegrid_files::{Result, refuse};
use idlegrid_kernels::matmul::{KERNEL_F32, KERNEL_F64, ROWS, STRIP_BYTES};

use self::compare::is_close;
use self::pack::{pack_columns, pack_rows};
use self::product::outputs;
use crate::array::{Array, ArrayReader, npy};
use crate::kind::{
    Assembler, Coverage, Gaps, InOrder, Kind, Plan, Planned, Prepared, Results, Sliced, fill_value,
};

/// With these a block is some ten milliseconds of a core, and a panel a few MiB. Where the product is
/// narrow one way, a tile is longer the other.
const ITEMS: u64 = 32;
const PARTS: u64 = 16;
const MAX_DEPTH: u64 = 8192;
/// Blocks go down this many tiles before they go across, so that a run of them shares panels on
/// both sides.
const BAND: u64 = 4;
/// The device memory for the panels of one side.
const RESIDENT_BYTES: u64 = 128 << 20;

impl Kind for MatmulSpec {
    fn plan(&mut self, reader: &ArrayReader) -> Result<Planned> {
        plan(self, reader).map(Planned::Kernel)
    }

    fn operations(&self, job: &Prepared) -> f64 {
        operations(&job.work)
    }

    fn results_agree(&self, job: &Prepared, results: Results) -> io::Result<bool> {
        Ok(!results.is_same_class && is_close(job, results.position, results.a, results.b)?)
    }

    fn server_can_compute(&self) -> bool {
        true
    }

    fn assembler(
        &self,
        work: &Work,
        blocks: BlockRange,
        drafts: &Path,
    ) -> Result<Box<dyn Assembler>> {
        InOrder::start(work, blocks, drafts, |work, mut tiles, missing| {
            tiles.fill(missing, &fill_value(work.kernel().shape.scalar).0)?;
            outputs(work, tiles)
        })
    }

    fn describe_gaps(&self, _work: &Work, coverage: &Coverage) -> Gaps {
        coverage.describe("The entries that need them are NaN.")
    }

    fn describe_block(&self, work: &Work, position: u64) -> Option<String> {
        place_of(work, work.order.block_at(position))
    }
}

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
        bytemuck::try_cast_slice(&work.kernel().params).ok()?.first().copied()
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

fn open(reader: &ArrayReader, name: &str) -> Result<Array> {
    let array = reader.open(name, Scalar::F64)?;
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

fn plan(spec: &MatmulSpec, reader: &ArrayReader) -> Result<Plan> {
    let drafts = reader.drafts;
    let mut a = open(reader, &spec.a)?;
    let b = open(reader, &spec.b)?;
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
    let rows = a.rows();
    let columns = b.row_len();
    let strip = STRIP_BYTES / scalar.bytes();

    let (slabs, depth) = even_pieces(b.rows(), MAX_DEPTH, 1);
    let all_items = rows.div_ceil(ROWS as u64);
    let stretch = MAX_DEPTH / u64::from(depth);
    let most_parts = (ITEMS * PARTS / all_items.min(ITEMS)).min(PARTS * stretch);
    let (across, parts) = even_pieces(columns.div_ceil(strip as u64), most_parts, 1);
    let most_items = (ITEMS * PARTS / u64::from(parts)).min(ITEMS * stretch);
    let band = if across > 1 && all_items >= 2 * BAND * most_items { BAND } else { 1 };
    let (down, items) = even_pieces(all_items, most_items, band);
    let sides = [
        u64::from(down) * u64::from(items) * ROWS as u64,
        u64::from(across) * u64::from(parts) * strip as u64,
    ];
    let [tall, wide] = sides.map(u128::from);
    let numbers = u128::from(slabs) * (tall * wide).max((tall + wide) * u128::from(depth));
    if numbers * scalar.bytes() as u128 > MAX_UPLOAD_BYTES.into() {
        refuse!("the product's panels or tiles would take over {}", ByteSize(MAX_UPLOAD_BYTES));
    }
    let band = band as u32;
    let rows = rows as u32;
    let columns = columns as u32;
    let cut =
        Cut { depth, items, parts, across, band, bands: down / band, slabs, rows, columns, axes };

    let (left, right) = rayon::join(
        || pack_rows(&a, cut, scalar, drafts),
        || pack_columns(&b, cut, scalar, drafts),
    );
    // From the fastest digit up, a block's number has its slab, its row in its band, its column, and
    // its band. The panels of either side are numbered by slab within row, or within column.
    let digit = |every, count, step| SliceStride { every, count, step };
    let sliced = |(content, extent), side: u64, numbering: &[SliceStride]| {
        let slice_bytes = side * u64::from(depth) * scalar.bytes() as u64;
        let slots = RESIDENT_BYTES / slice_bytes;
        Sliced { content, extent, slice_bytes, numbering: numbering.into(), slots }
    };
    let tall = slabs * band;
    let wide = slabs * band * across;
    let values = (ROWS * strip) as u32;
    let shape = BlockShape { parts, items, values, scalar, gather: Gather::Join };
    Ok(Plan {
        params: bytemuck::cast_slice(&[cut]).to_vec(),
        sliced: vec![
            sliced(left?, cut.tile_rows(), &[digit(1, tall, 1), digit(wide, cut.bands, tall)]),
            sliced(
                right?,
                cut.tile_columns(scalar),
                &[digit(1, slabs, 1), digit(tall, across, slabs)],
            ),
        ],
        // Tiles all cost the same, so nothing is gained by scattering them, and panels are lost.
        group_size: u64::from(wide) * u64::from(cut.bands),
        doubles,
        ..Plan::new(kernel, u64::from(wide) * u64::from(cut.bands), shape)
    })
}

fn operations(work: &Work) -> f64 {
    let sides = |cut: Cut| [2, cut.rows, cut.columns, cut.depth, cut.slabs].map(f64::from);
    Cut::of(work).map_or(0.0, |cut| sides(cut).iter().product())
}

/// Where in the product a block is.
fn place_of(work: &Work, BlockId(block): BlockId) -> Option<String> {
    let cut = Cut::of(work)?;
    let tile = block / u64::from(cut.slabs);
    let band = u64::from(cut.band);
    let across = u64::from(cut.across);
    let row = (tile / (band * across) * band + tile % band) * cut.tile_rows();
    let column = tile / band % across * cut.tile_columns(work.kernel().shape.scalar);
    Some(format!("the tile from row {row}, column {column}"))
}
