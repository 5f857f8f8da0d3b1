//! `kind = "sleep"`: blocks that only take time, for measuring the grid itself.

use idlegrid_common::BlockShape;
use idlegrid_common::api::Format;
use idlegrid_common::spec::SleepSpec;
use idlegrid_kernels::sleep::KERNEL;

use crate::{Plan, Result, Upload, refuse};

pub(crate) fn plan(spec: &SleepSpec, upload: &Upload) -> Result<Plan> {
    let table = upload.get(&spec.costs)?.clone();
    Ok(Plan {
        kernel: KERNEL,
        params: vec![(table.len() / size_of::<f64>()) as u32],
        inputs: vec![table],
        blocks: spec.iterations,
        group_size: 1,
        shape: BlockShape { parts: spec.parts, items: 1, floats: 1 },
        costs: None,
        warnings: Vec::new(),
    })
}

/// There is no file, but each block must have come back with its own number.
pub(crate) fn outputs(blocks: &[f32]) -> Result<Vec<(Format, Vec<u8>)>> {
    if let Some((block, _)) = blocks.iter().enumerate().find(|&(block, &id)| id != block as f32) {
        refuse!("block {block} has the result of another");
    }
    Ok(Vec::new())
}
