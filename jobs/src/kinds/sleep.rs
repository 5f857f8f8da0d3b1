//! `kind = "sleep"`: blocks that only take time, for measuring the grid itself.

use idlegrid_api::Format;
use idlegrid_api::spec::SleepSpec;
use idlegrid_common::BlockShape;
use idlegrid_files::{Content, Result, Upload, refuse};
use idlegrid_kernels::sleep::KERNEL;

use crate::plan::Plan;

pub(crate) fn plan(spec: &SleepSpec, upload: &Upload) -> Result<Plan> {
    let table = upload.get(&spec.costs)?.clone();
    Ok(Plan {
        params: vec![(table.length / size_of::<f64>() as u64) as u32],
        inputs: vec![table],
        ..Plan::new(KERNEL, spec.iterations, BlockShape::summed(spec.parts, 1, 1))
    })
}

/// There is no file, but each block must have come back with its own number.
pub(crate) fn outputs(blocks: &[f32]) -> Result<Vec<(Format, Content)>> {
    if let Some((block, _)) = blocks.iter().enumerate().find(|&(block, &id)| id != block as f32) {
        refuse!("block {block} has the result of another");
    }
    Ok(Vec::new())
}
