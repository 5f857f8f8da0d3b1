//! `kind = "kernel"`: an owner's own loop.

mod compare;
mod trial;

use std::io;
use std::path::Path;

use idlegrid_api::Format;
use idlegrid_api::spec::KernelSpec;
use idlegrid_common::{BlockId, Fold, SliceStride, Work};
use idlegrid_files::{Content, Result, ResultBuffer};
use idlegrid_kernels::custom::KERNEL;

use self::compare::is_close;
pub use self::trial::{Sample, sample};
use crate::array::{ArrayReader, npy};
use crate::kind::{Assembler, InOrder, Kind, Plan, Prepared, Results, Sliced};
use crate::opencl::body::Body;
use crate::opencl::layout::{Layout, block_length, is_exact_sum, result_type};
pub use crate::opencl::source::{MAX_SOURCE_BYTES, files_included};
use crate::opencl::sum::ExactSum;
use crate::opencl::{USUAL_OPERATIONS, program};

/// The device memory for slices: enough for a launch that fills a GPU.
const RESIDENT_BYTES: u64 = 64 << 20;

impl Kind for KernelSpec {
    fn plan(&mut self, reader: &ArrayReader) -> Result<Plan> {
        plan(self, reader)
    }

    fn operations(&self, _job: &Prepared) -> f64 {
        self.iterations as f64 * self.operations.unwrap_or(USUAL_OPERATIONS)
    }

    fn results_agree(&self, job: &Prepared, results: Results) -> io::Result<bool> {
        Ok(is_close(self, &job.work, results.a, results.b))
    }

    fn server_can_compute(&self) -> bool {
        false
    }

    fn assembler(&self, work: &Work, frame: u32, drafts: &Path) -> Result<Box<dyn Assembler>> {
        let spec = self.clone();
        InOrder::start(work, frame, drafts, move |work, results| outputs(&spec, work, results))
    }

    fn describe_block(&self, work: &Work, position: u64) -> Option<String> {
        place_of(self, work, work.order.block_at(position))
    }
}

/// Fills in `iterations` if the job leaves that to a sliced input.
fn plan(spec: &mut KernelSpec, reader: &ArrayReader) -> Result<Plan> {
    let drafts = reader.drafts;
    let body = &Body::read(spec, reader)?;
    let layout = Layout::new(spec, body.row_bytes())?;
    let program = program::for_job(spec, body, &layout)?;
    let mut plan = Plan::new(KERNEL, layout.blocks, layout.shape);
    plan.inputs.push(program.into_bytes().into());
    let slice_rows = layout.group * block_length(layout.shape, layout.run);
    let count = layout.blocks.div_ceil(layout.group) as u32;
    for argument in &body.arguments {
        if !argument.is_sliced {
            plan.inputs.push(argument.array.bare(drafts)?);
            continue;
        }
        let (content, extent) = argument.array.in_place(drafts)?;
        plan.sliced.push(Sliced {
            content,
            extent,
            slice_bytes: slice_rows * argument.array.row_bytes(),
            numbering: vec![SliceStride { every: layout.group as u32, count, step: 1 }],
            slots: (RESIDENT_BYTES / (slice_rows * body.row_bytes())).max(2),
        });
    }
    Ok(Plan {
        params: vec![layout.run as u32, 0],
        group_size: layout.group,
        doubles: body.doubles,
        time_limit: Some(spec.time_limit),
        ..plan
    })
}

/// Which iterations a block has.
fn place_of(spec: &KernelSpec, work: &Work, BlockId(block): BlockId) -> Option<String> {
    let length = block_length(work.kernel().shape, (*work.kernel().params.first()?).into());
    let first = block * length;
    let last = spec.iterations.min((block + 1) * length) - 1;
    Some(if first == last {
        format!("iteration {first}")
    } else {
        format!("iterations {first} to {last}")
    })
}

fn outputs(
    spec: &KernelSpec,
    work: &Work,
    result_buffer: ResultBuffer,
) -> Result<Vec<(Format, Content)>> {
    let scalar = result_type(spec.output.scalar, spec.reduce);
    let count = spec.output.count.into();
    let Some(reduce) = spec.reduce else {
        let header = npy::header(scalar, &[spec.iterations, count]);
        let file =
            result_buffer.into_file(&header, spec.iterations * count * scalar.bytes() as u64)?;
        return Ok(vec![(Format::Npy, file)]);
    };
    let blocks_at_a_time = ((1 << 20) / work.result_bytes()).max(1);
    let totals = if is_exact_sum(spec) {
        let mut sum =
            ExactSum::new(scalar, count as usize, work.kernel().shape.values > spec.output.count);
        result_buffer.each_run(blocks_at_a_time, |partials| {
            sum.add(partials);
            Ok(())
        })?;
        sum.finish()?
    } else {
        let mut fold = Fold::new(reduce, scalar.widest(), count as usize);
        result_buffer.each_run(blocks_at_a_time, |partials| {
            fold.add(partials);
            Ok(())
        })?;
        fold.take(scalar)
    };
    Ok(vec![(Format::Npy, [npy::header(scalar, &[count]), totals].concat().into())])
}
