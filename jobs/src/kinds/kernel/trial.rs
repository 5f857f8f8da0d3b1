//! A few iterations of an owner's loop, laid out so that a write or a read beyond their arrays shows.
//!
//! Each iteration is two blocks, whose arrays lie between margins that are filled with different bytes. A write
//! changes a margin, and a read makes the two results differ.

use std::io::{self, Read, Write};
use std::path::Path;

use idlegrid_api::spec::{JobKind, JobSpec, KernelSpec, Rule};
use idlegrid_common::{BlockShape, Gather, MAX_RESULT_BYTES, Scalar, SliceStride};
use idlegrid_files::{Draft, Result, Upload};
use idlegrid_kernels::custom::{KERNEL, TRIAL};

use crate::array::ArrayReader;
use crate::kind::{Plan, Prepared, Sliced};
use crate::opencl::body::{Argument, Body};
use crate::opencl::layout::Layout;
use crate::opencl::program;

/// As numbers of any type, both are finite and not zero.
const FILLERS: [u8; 2] = [0x41, 0x3d];
/// Margins and rows are multiples of this, which suits any vector.
const ALIGNMENT: u64 = 128;
const MOST_MARGIN: u64 = 64 << 10;
/// A larger input that is not sliced is not copied, and has no margins.
const MOST_GUARDED_BYTES: u64 = 16 << 20;

/// A few iterations of a loop.
pub struct Sample {
    /// A job with two blocks for each.
    pub job: Prepared,
    /// The length of the whole loop.
    pub iterations: u64,
    /// The iterations, in the order of their blocks.
    pub chosen: Vec<u64>,
    /// In the whole job, how many iterations a work-item would run in a row.
    pub item_iterations: u64,
    /// And a part, which is the least that is launched.
    pub part_iterations: u64,
    out: Padding,
}

/// Some bytes between two margins.
#[derive(Clone, Copy)]
struct Padding {
    bytes: u64,
    margin: u64,
}

impl Padding {
    /// The margins have room for a row, to catch an index that is one row out.
    fn around(bytes: u64) -> Self {
        Self { bytes, margin: (bytes + ALIGNMENT).next_multiple_of(ALIGNMENT).min(MOST_MARGIN) }
    }

    fn whole(self) -> u64 {
        (self.bytes + 2 * self.margin).next_multiple_of(ALIGNMENT)
    }

    /// Writes them with each filler.
    fn write_twice(self, bytes: &[u8], out: &mut Draft) -> io::Result<()> {
        for filler in FILLERS {
            io::copy(&mut io::repeat(filler).take(self.margin), out)?;
            out.write_all(bytes)?;
            io::copy(&mut io::repeat(filler).take(self.whole() - self.margin - self.bytes), out)?;
        }
        Ok(())
    }
}

/// Checks a job as [`prepare`](crate::prepare) would, but prepares only the iterations that `choose` picks
/// from a loop of its length.
pub fn sample<E: From<idlegrid_files::JobError>>(
    spec: &KernelSpec,
    upload: &Upload,
    drafts: &Path,
    choose: impl FnOnce(u64) -> Result<Vec<u64>, E>,
) -> Result<Sample, E> {
    let mut spec = spec.clone();
    let reader = ArrayReader::new(upload, drafts);
    let body = Body::read(&mut spec, &reader)?;
    let Layout { run, shape, .. } = Layout::new(&spec, body.row_bytes())?;
    let chosen = choose(spec.iterations)?;
    let mut out = Padding::around(u64::from(spec.output.count) * spec.output.scalar.bytes() as u64);
    if out.whole() > MAX_RESULT_BYTES as u64 {
        out.margin = 0;
    }
    let plan = plan(&spec, &body, &chosen, out, drafts)?;
    let iterations = spec.iterations;
    // A textbook rule keeps the blocks in order.
    let mut job = plan.prepare(JobSpec { rule: Rule::Pss, ..JobKind::Kernel(spec).into() })?;
    job.arrays = reader.into_summaries();
    let part_iterations = run * u64::from(shape.items);
    Ok(Sample { job, iterations, chosen, item_iterations: run, part_iterations, out })
}

fn plan(
    spec: &KernelSpec,
    body: &Body,
    chosen: &[u64],
    out: Padding,
    drafts: &Path,
) -> Result<Plan> {
    let values = out.whole() as u32;
    let shape = BlockShape { parts: 1, items: 1, values, scalar: Scalar::U8, gather: Gather::Join };
    let blocks = 2 * chosen.len() as u64;
    let mut plan = Plan::new(KERNEL, blocks, shape);
    let mut offsets = Vec::new();
    for Argument { array, is_sliced, .. } in &body.arguments {
        let size = array.header.scalar.bytes() as u64;
        let padding =
            Padding::around(if *is_sliced { array.row_bytes() } else { array.len() * size });
        let margin = padding.margin / size;
        let stride = padding.whole() / size;
        let mut padded = Draft::new(drafts);
        if *is_sliced {
            for &row in chosen {
                padding.write_twice(&array.read_rows(row..row + 1)?, &mut padded)?;
            }
            // The slot of its slice is the third word of a part, or a later one.
            offsets.push(format!("ig_parts[{}] * {stride}UL + {margin}", 2 + plan.sliced.len()));
            plan.sliced.push(Sliced {
                content: padded.finish(),
                extent: 0..blocks * padding.whole(),
                slice_bytes: padding.whole(),
                numbering: vec![SliceStride { every: 1, count: blocks as u32, step: 1 }],
                slots: 2,
            });
        } else if padding.bytes <= MOST_GUARDED_BYTES {
            padding.write_twice(&array.read_rows(0..array.rows())?, &mut padded)?;
            offsets.push(format!("ig_block % 2 * {stride}UL + {margin}"));
            plan.inputs.push(padded.finish());
        } else {
            offsets.push("0".into());
            plan.inputs.push(array.bare(drafts)?);
        }
    }
    let settings = [
        ("MARGIN", out.margin.to_string()),
        ("RESULT_BYTES", out.whole().to_string()),
        ("EVEN_FILLER", FILLERS[0].to_string()),
        ("ODD_FILLER", FILLERS[1].to_string()),
    ];
    let program = program::write(spec, body, TRIAL, settings.into(), &offsets)?;
    plan.inputs.insert(0, program.into_bytes().into());
    let numbers: Vec<u64> = chosen.iter().flat_map(|&iteration| [iteration; 2]).collect();
    Ok(Plan {
        params: bytemuck::cast_slice(&numbers).to_vec(),
        doubles: body.doubles,
        time_limit: Some(spec.time_limit),
        ..plan
    })
}

impl Sample {
    /// What an iteration wrote to its own `out`, given the result of its block at `position`. The error says
    /// where else it wrote.
    pub fn output<'a>(&self, position: u64, result: &'a [u8]) -> Result<&'a [u8], String> {
        let own = self.out.margin as usize..(self.out.margin + self.out.bytes) as usize;
        let filler = FILLERS[position as usize % 2];
        let stray = (0..result.len()).find(|at| !own.contains(at) && result[*at] != filler);
        let JobKind::Kernel(spec) = &self.job.spec.kind else { return Ok(result) };
        match stray {
            None => result.get(own).ok_or_else(|| "its result is too short".into()),
            Some(at) => Err(format!(
                "it writes out[{}], and `output.count` is {}. `out` is this iteration's own row, from out[0] on, \
                 and is not indexed by i",
                (at as i64 - own.start as i64).div_euclid(spec.output.scalar.bytes() as i64),
                spec.output.count
            )),
        }
    }
}
