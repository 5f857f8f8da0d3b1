//! `kind = "kernel"`: an owner's own loop.

mod compare;
mod output;
mod trial;

use std::io;
use std::path::Path;

use idlegrid_api::spec::KernelSpec;
use idlegrid_common::{BlockRange, SliceStride, Work};
use idlegrid_files::Result;
use idlegrid_kernels::custom::KERNEL;

use self::compare::is_close;
pub use self::trial::{Sample, sample};
use crate::array::ArrayReader;
use crate::kind::{
    Assembler, Coverage, Gaps, InOrder, Kind, Plan, Planned, Prepared, Results, Sliced,
};
use crate::opencl::body::Body;
use crate::opencl::layout::{Layout, block_length};
pub use crate::opencl::source::{MAX_SOURCE_BYTES, files_included};
use crate::opencl::{USUAL_OPERATIONS, program};

/// The device memory for slices: enough for a launch that fills a GPU.
const RESIDENT_BYTES: u64 = 64 << 20;

impl Kind for KernelSpec {
    fn plan(&mut self, reader: &ArrayReader) -> Result<Planned> {
        plan(self, reader).map(Planned::Kernel)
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

    fn assembler(
        &self,
        work: &Work,
        blocks: BlockRange,
        drafts: &Path,
    ) -> Result<Box<dyn Assembler>> {
        let spec = self.clone();
        InOrder::start(work, blocks, drafts, move |work, results, missing| {
            output::outputs(&spec, work, results, missing)
        })
    }

    fn describe_gaps(&self, work: &Work, coverage: &Coverage) -> Gaps {
        output::describe_gaps(self, work, coverage)
    }

    fn describe_block(&self, work: &Work, position: u64) -> Option<String> {
        Some(output::place_of(self, work, work.order.block_at(position)))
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
