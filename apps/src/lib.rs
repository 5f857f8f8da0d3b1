//! The kinds of job. Each turns an upload into a kernel's inputs, and blocks into an output file.
//!
//! [`prepare`] and [`Assembly`] are the two ends, and pick the module for a job's kind. Nothing
//! here touches the disk or the network: a job can reach only the files of its [`Upload`].

pub mod render;
mod sleep;
mod upload;

use bytes::Bytes;
use idlegrid_common::api::Format;
use idlegrid_common::spec::{JobKind, JobSpec};
use idlegrid_common::{BlockRange, BlockShape, Digest, RangeSet, Work};

pub use upload::Upload;

/// What is wrong with a job's files, in words for its owner.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct JobError(String);

impl JobError {
    /// Says where the mistake is.
    fn within(self, place: impl std::fmt::Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }
}

type Result<T, E = JobError> = std::result::Result<T, E>;

/// Returns a [`JobError`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::JobError(format!($($message)*))) };
}
use refuse;

/// A job that is ready to be leased.
pub struct Prepared {
    /// The spec, with its defaults filled in.
    pub spec: JobSpec,
    /// What devices are told.
    pub work: Work,
    /// The contents of `work.inputs`.
    pub inputs: Vec<Bytes>,
    /// Its cost map, if it has one: what each block should cost, by position in `work.order`.
    pub costs: Option<Vec<u32>>,
    /// What was left out or simplified.
    pub warnings: Vec<String>,
}

/// What a kind makes of a job.
struct Plan {
    kernel: &'static str,
    params: Vec<u32>,
    inputs: Vec<Bytes>,
    blocks: u64,
    group_size: u64,
    shape: BlockShape,
    /// By block.
    costs: Option<Vec<u32>>,
    warnings: Vec<String>,
}

/// Checks a job's files and builds its kernel's inputs. A large scene takes seconds.
pub fn prepare(mut spec: JobSpec, upload: &Upload) -> Result<Prepared> {
    let plan = match &mut spec.kind {
        JobKind::Render(render) => render::plan(render, upload)?,
        JobKind::Sleep(sleep) => sleep::plan(sleep, upload)?,
    };
    let order = spec.rule.order(plan.blocks, plan.group_size);
    let costs = plan.costs.map(|costs| {
        (0..order.blocks).map(|position| costs[order.block_at(position).0 as usize]).collect()
    });
    let inputs = plan.inputs.iter().map(|input| Digest::of(input)).collect();
    let work = Work {
        kernel: plan.kernel.to_owned(),
        params: plan.params,
        inputs,
        order,
        shape: plan.shape,
    };
    work.check().map_err(|error| JobError(error.to_string()))?;
    Ok(Prepared { spec, work, inputs: plan.inputs, costs, warnings: plan.warnings })
}

/// Names the block at `position` for the job's owner.
pub fn name_block(spec: &JobSpec, work: &Work, position: u64) -> String {
    let block = work.order.block_at(position);
    let place = match spec.kind {
        JobKind::Render(_) => render::place_of(work, block),
        JobKind::Sleep(_) => None,
    };
    format!("block {block}{}", place.map(|place| format!(" ({place})")).unwrap_or_default())
}

/// Gathers a job's results, in any order, and makes its output files.
pub struct Assembly {
    spec: JobSpec,
    work: Work,
    /// Every block's result, by block id.
    values: Vec<f32>,
    missing: RangeSet,
}

impl Assembly {
    /// An assembly with no blocks yet, for a job that [`prepare`] made.
    pub fn new(spec: JobSpec, work: Work) -> Self {
        let values = vec![0.0; work.order.blocks as usize * work.shape.result_floats()];
        Self { spec, missing: BlockRange::new(0, work.order.blocks).into(), work, values }
    }

    /// From the results of the blocks in `range`, takes those that are `accepted`.
    pub fn add(&mut self, range: BlockRange, results: &[u8], accepted: &RangeSet) -> Result<()> {
        let Work { order, shape, .. } = self.work;
        if range.end > order.blocks
            || results.len() as u64 != range.len() * shape.result_bytes() as u64
        {
            refuse!("the stored result of blocks {range} has the wrong size");
        }
        for part in accepted.within(range) {
            let results = results
                .chunks_exact(shape.result_bytes())
                .skip((part.start - range.start) as usize);
            for (position, result) in (part.start..part.end).zip(results) {
                let first = order.block_at(position).0 as usize * shape.result_floats();
                for (value, bytes) in self.values[first..].iter_mut().zip(result.as_chunks().0) {
                    *value = f32::from_le_bytes(*bytes);
                }
            }
            self.missing.remove(part);
        }
        Ok(())
    }

    /// The output in each format that the job's kind has.
    pub fn finish(self) -> Result<Vec<(Format, Vec<u8>)>> {
        if let Some(range) = self.missing.iter().next() {
            refuse!("no result is stored for blocks {range}");
        }
        match &self.spec.kind {
            JobKind::Render(_) => render::outputs(&self.work, self.values),
            JobKind::Sleep(_) => sleep::outputs(&self.values),
        }
    }
}
