//! How an owner's loop is cut into blocks. It depends on the job alone, which is what makes a
//! reduction repeatable. Nothing is known of what an iteration costs, so the blocks are small.

use idlegrid_api::MAX_UPLOAD_BYTES;
use idlegrid_api::spec::{KernelSpec, MAX_BATCH};
use idlegrid_common::{
    BlockShape, ByteSize, Gather, MAX_BLOCKS, MAX_PARTS, MAX_RESULT_BYTES, Reduce, Scalar,
};
use idlegrid_files::{Result, refuse};

/// Enough for a large fleet to share. Longer loops get larger blocks, up to `LONG_BLOCK`, and then more.
const WANTED_BLOCKS: u64 = 1 << 14;
const LONG_BLOCK: u64 = 1 << 18;
/// The sums of so many 32-bit numbers fit 64 bits.
const LONGEST_BLOCK: u64 = 1 << 31;
const MOST_BLOCKS: u64 = 1 << 20;
/// A block's result should fit the smallest call of an agent.
const RESULT_BYTES: u64 = 128 << 10;
/// What a reduction's partials may take on the server.
const PARTIALS_BYTES: u64 = 256 << 20;
/// Work-items in a part, and so in a work-group.
const ITEMS: u64 = 64;
/// Each work-item writes a row, which must then be reduced. To keep those to this many, a work-item takes up to
/// `MAX_BATCH` iterations, if their totals fit its registers.
const WANTED_ITEMS: u64 = 1 << 27;
const MAX_RUN_COUNT: u64 = 256;
/// Slices are small enough that two hosts seldom fetch the same, and large enough to be worth a call.
const WANTED_SLICES: u64 = 1024;
const SLICE_BYTES: (u64, u64) = (64 << 10, 4 << 20);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub blocks: u64,
    /// Blocks in a slice.
    pub group: u64,
    /// Iterations in a work-item.
    pub run: u64,
    pub shape: BlockShape,
}

impl Layout {
    /// `row_bytes` is the size of one iteration's rows of all sliced inputs.
    pub fn new(spec: &KernelSpec, row_bytes: u64) -> Result<Self> {
        let iterations = spec.iterations;
        let count = u64::from(spec.output.count * halves(spec));
        let out_bytes = count * spec.output.scalar.bytes() as u64;
        if out_bytes > MAX_RESULT_BYTES as u64 {
            refuse!(
                "output.count: an exact sum has at most {} columns; {}",
                MAX_RESULT_BYTES / 16,
                super::sum::ADVICE
            );
        }
        let slice_bytes =
            (iterations * row_bytes / WANTED_SLICES).clamp(SLICE_BYTES.0, SLICE_BYTES.1);

        let wanted = (iterations / WANTED_BLOCKS).min(LONG_BLOCK).max(iterations / MOST_BLOCKS);
        let wanted = match spec.reduce {
            None => wanted.min(RESULT_BYTES / out_bytes),
            Some(_) => wanted.max(iterations / (PARTIALS_BYTES / (8 * count))),
        };
        let wanted = wanted.min(slice_bytes.checked_div(row_bytes).unwrap_or(u64::MAX)).max(1);
        let run = match spec.reduce {
            Some(_) if count <= MAX_RUN_COUNT => {
                let batch = spec.batch.map_or(iterations / WANTED_ITEMS, u64::from);
                batch.min(wanted / ITEMS).clamp(1, MAX_BATCH.into())
            }
            _ => 1,
        };
        let items = 1 << (wanted / run).min(ITEMS).min(MAX_RESULT_BYTES as u64 / out_bytes).ilog2();
        let parts =
            (wanted / (run * items)).min(MAX_PARTS.into()).min(LONGEST_BLOCK / (run * items));
        let block = run * items * parts;
        let scalar = spec.output.scalar;
        let blocks = iterations.div_ceil(block);
        let (stored, advice) = match spec.reduce {
            None => (iterations.saturating_mul(out_bytes), "set `reduce`"),
            Some(_) => (blocks.saturating_mul(8 * count), "lower `output.count`"),
        };
        if stored > MAX_UPLOAD_BYTES || blocks > MAX_BLOCKS {
            let stored = ByteSize(stored);
            let most = ByteSize(MAX_UPLOAD_BYTES);
            refuse!(
                "the results would take {stored} in {blocks} blocks, and the limits are {most} and \
                 {MAX_BLOCKS}; {advice}, or run fewer iterations"
            );
        }
        Ok(Self {
            blocks,
            group: slice_bytes.checked_div(block * row_bytes).unwrap_or(1).clamp(1, blocks),
            run,
            shape: BlockShape {
                parts: parts as u32,
                items: items as u32,
                values: count as u32,
                scalar: if run > 1 { result_type(scalar, spec.reduce) } else { scalar },
                gather: spec.reduce.map_or(Gather::Join, Gather::Reduce),
            },
        })
    }
}

pub(crate) fn is_exact_sum(spec: &KernelSpec) -> bool {
    spec.reduce == Some(Reduce::Sum) && !spec.output.scalar.is_float() && !spec.wrap
}

/// The numbers in which a device sums each column: 2 for 64-bit integers that must not wrap.
pub(crate) fn halves(spec: &KernelSpec) -> u32 {
    1 + u32::from(is_exact_sum(spec) && spec.output.scalar.bytes() == 8)
}

/// The iterations in each block of a job with this shape, whose work-items each take `run`.
pub(crate) fn block_length(shape: BlockShape, run: u64) -> u64 {
    run * u64::from(shape.items) * u64::from(shape.parts)
}

/// As in NumPy, integers are summed in 64 bits.
pub(crate) fn result_type(scalar: Scalar, reduce: Option<Reduce>) -> Scalar {
    if reduce == Some(Reduce::Sum) && !scalar.is_float() { scalar.widest() } else { scalar }
}
