//! `kind = "kernel"`: an owner's own loop. Their stepped and spawning kernels are read the same way.

mod body;
mod branches;
mod compare;
mod fed;
mod layout;
mod program;
mod signature;
mod source;
pub(crate) mod spawning;
pub(crate) mod stepped;

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use idlegrid_common::api::Format;
use idlegrid_common::spec::{JobKind, JobSpec, KernelSpec, Rule};
use idlegrid_common::{BlockId, Digit, Fold, Work};
use idlegrid_kernels::custom::KERNEL;

use self::body::Body;
pub(crate) use self::compare::is_close;
use self::layout::{Layout, block_length, result_type};
use self::program::Numbering;
pub use self::source::{MAX_SOURCE_BYTES, files_included};
use crate::array::{Array, npy};
use crate::assembly::Shelf;
use crate::plan::{Plan, Sliced};
use crate::{Content, Draft, Prepared, Result, Upload};

/// The device memory for slices: enough for a launch that fills a GPU.
const RESIDENT_BYTES: u64 = 64 << 20;
/// What an iteration is taken to cost, unless its owner says.
pub(crate) const USUAL_OPERATIONS: f64 = 1000.0;

pub(crate) fn plan(spec: &KernelSpec, upload: &Upload, drafts: &Path) -> Result<Plan> {
    let body = Body::read(spec, upload)?;
    let layout = Layout::new(spec, row_bytes(&body))?;
    let program = program::write(spec, &body, &layout, Numbering::Consecutive)?;
    let mut plan = plan_with(spec, &body, layout, program, drafts, |array| array.in_place(drafts))?;
    plan.params = vec![layout.run as u32, 0];
    Ok(plan)
}

/// A few iterations of a loop.
pub struct Sample {
    /// A job with a block for each.
    pub job: Prepared,
    /// In the whole job, how many iterations a work-item would run in a row.
    pub item_iterations: u64,
    /// And a part, which is the least that is launched.
    pub part_iterations: u64,
}

/// Checks a job as [`prepare`](crate::prepare) would, but prepares only these iterations.
pub fn sample(spec: &KernelSpec, upload: &Upload, drafts: &Path, chosen: &[u64]) -> Result<Sample> {
    let body = Body::read(spec, upload)?;
    let layout = Layout::single_steps(spec, chosen.len() as u64);
    let program = program::write(spec, &body, &layout, Numbering::Listed)?;
    let mut plan = plan_with(spec, &body, layout, program, drafts, |array| {
        let mut rows = Draft::new(drafts);
        chosen.iter().try_for_each(|&row| rows.write_all(&array.read_rows(row..row + 1)?))?;
        Ok((rows.finish(), 0..chosen.len() as u64 * array.row_bytes()))
    })?;
    plan.params = bytemuck::cast_slice(chosen).to_vec();
    // A textbook rule keeps the blocks in order.
    let job = plan.prepare(JobSpec { rule: Rule::Pss, ..JobKind::Kernel(spec.clone()).into() })?;
    let Layout { run, shape, .. } = Layout::new(spec, row_bytes(&body))?;
    Ok(Sample { job, item_iterations: run, part_iterations: run * u64::from(shape.items) })
}

fn row_bytes(body: &Body) -> u64 {
    let sliced = body.arguments.iter().filter(|argument| argument.is_sliced);
    sliced.map(|argument| argument.array.row_bytes()).sum()
}

/// `rows` gives the file in which a sliced array's rows are, and where.
fn plan_with(
    spec: &KernelSpec,
    body: &Body,
    layout: Layout,
    program: String,
    drafts: &Path,
    rows: impl Fn(&Array) -> io::Result<(Content, Range<u64>)>,
) -> Result<Plan> {
    let mut plan = Plan::new(KERNEL, layout.blocks, layout.shape);
    plan.inputs.push(program.into_bytes().into());
    let slice_rows = layout.group * block_length(layout.shape, layout.run);
    let count = layout.blocks.div_ceil(layout.group) as u32;
    for argument in &body.arguments {
        if !argument.is_sliced {
            plan.inputs.push(argument.array.bare(drafts)?);
            continue;
        }
        let (content, extent) = rows(&argument.array)?;
        plan.sliced.push(Sliced {
            content,
            extent,
            slice_bytes: slice_rows * argument.array.row_bytes(),
            numbering: vec![Digit { every: layout.group as u32, count, step: 1 }],
            slots: (RESIDENT_BYTES / (slice_rows * row_bytes(body))).max(2),
        });
    }
    Ok(Plan {
        group_size: layout.group,
        doubles: body.doubles,
        time_limit: Some(spec.time_limit),
        ..plan
    })
}

/// Which iterations a block has.
pub(crate) fn place_of(spec: &KernelSpec, work: &Work, BlockId(block): BlockId) -> Option<String> {
    let length = block_length(work.shape, (*work.params.first()?).into());
    let (first, last) = (block * length, spec.iterations.min((block + 1) * length) - 1);
    Some(if first == last {
        format!("iteration {first}")
    } else {
        format!("iterations {first} to {last}")
    })
}

pub(crate) fn outputs(
    spec: &KernelSpec,
    work: &Work,
    shelf: Shelf,
) -> Result<Vec<(Format, Content)>> {
    let (scalar, count) = (result_type(spec.output.scalar, spec.reduce), spec.output.count.into());
    let Some(reduce) = spec.reduce else {
        let header = npy::header(scalar, &[spec.iterations, count]);
        let file = shelf.into_file(&header, spec.iterations * count * scalar.bytes() as u64)?;
        return Ok(vec![(Format::Npy, file)]);
    };
    let mut fold = Fold::new(reduce, scalar.widest(), count as usize);
    let blocks_at_a_time = ((1 << 20) / work.shape.result_bytes()).max(1);
    shelf.each_run(blocks_at_a_time, |partials| {
        fold.add(partials);
        Ok(())
    })?;
    Ok(vec![(Format::Npy, [npy::header(scalar, &[count]), fold.take(scalar)].concat().into())])
}
