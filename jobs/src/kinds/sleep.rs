//! `kind = "sleep"`: blocks that only take time, for measuring the grid itself.

use std::io;
use std::path::Path;

use idlegrid_api::Format;
use idlegrid_api::spec::SleepSpec;
use idlegrid_common::{BlockRange, BlockShape, Work};
use idlegrid_files::{Content, Result, Upload, refuse};
use idlegrid_kernels::sleep::KERNEL;

use crate::array::ArrayReader;
use crate::kind::{Assembler, InOrder, Kind, Plan, Planned, Prepared, Results};

impl Kind for SleepSpec {
    fn plan(&mut self, reader: &ArrayReader) -> Result<Planned> {
        plan(self, reader.upload).map(Planned::Kernel)
    }

    fn operations(&self, _job: &Prepared) -> f64 {
        0.0
    }

    fn results_agree(&self, _job: &Prepared, _results: Results) -> io::Result<bool> {
        Ok(false)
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
        InOrder::start(work, blocks, drafts, |_, results, _| outputs(&results.into_floats()?))
    }
}

fn plan(spec: &SleepSpec, upload: &Upload) -> Result<Plan> {
    let table = upload.get(&spec.costs)?.clone();
    Ok(Plan {
        params: vec![(table.length / size_of::<f64>() as u64) as u32],
        inputs: vec![table],
        ..Plan::new(KERNEL, spec.iterations, BlockShape::summed(spec.parts, 1, 1))
    })
}

/// There is no file, but each block must have come back with its own number.
fn outputs(blocks: &[f32]) -> Result<Vec<(Format, Content)>> {
    if let Some((block, _)) = blocks.iter().enumerate().find(|&(block, &id)| id != block as f32) {
        refuse!("block {block} has the result of another");
    }
    Ok(Vec::new())
}
