//! From the blocks of an owner's loop to its array, whole or in part.

use idlegrid_api::Format;
use idlegrid_api::spec::KernelSpec;
use idlegrid_common::{BlockId, BlockRange, Fold, RangeSet, Work, words};
use idlegrid_files::{Result, ResultBuffer};

use crate::array::npy;
use crate::kind::{Coverage, Gaps, Outputs, fill_value};
use crate::opencl::layout::{block_length, is_exact_sum, result_type};
use crate::opencl::sum::ExactSum;

/// The iterations of the blocks with these ids.
fn iterations_of(spec: &KernelSpec, work: &Work, blocks: BlockRange) -> BlockRange {
    let run = work.kernel().params.first().copied().unwrap_or(1);
    let length = block_length(work.kernel().shape, run.into());
    BlockRange::new(blocks.start * length, spec.iterations.min(blocks.end * length))
}

/// Which iterations a block has.
pub(super) fn place_of(spec: &KernelSpec, work: &Work, BlockId(block): BlockId) -> String {
    let iterations = iterations_of(spec, work, BlockRange::new(block, block + 1));
    let noun = if iterations.len() == 1 { "iteration" } else { "iterations" };
    format!("{noun} {}", words::runs(&iterations.into()))
}

pub(super) fn describe_gaps(spec: &KernelSpec, work: &Work, coverage: &Coverage) -> Gaps {
    let missing: RangeSet =
        coverage.missing.iter().map(|blocks| iterations_of(spec, work, blocks)).collect();
    let marked = match spec.reduce {
        Some(_) => "The reduction leaves them out.".into(),
        None => format!("Their rows are {}, or empty in a CSV.", fill_value(spec.output.scalar).1),
    };
    let Gaps { summary, .. } = Gaps::listing(&missing, spec.iterations, "iteration", &marked);
    Gaps { summary, iterations: Some(missing) }
}

pub(super) fn outputs(
    spec: &KernelSpec,
    work: &Work,
    mut results: ResultBuffer,
    missing: &RangeSet,
) -> Result<Outputs> {
    let scalar = result_type(spec.output.scalar, spec.reduce);
    let count = spec.output.count.into();
    let Some(reduce) = spec.reduce else {
        results.fill(missing, &fill_value(scalar).0)?;
        let header = npy::header(scalar, &[spec.iterations, count]);
        let file = results.into_file(&header, spec.iterations * count * scalar.bytes() as u64)?;
        return Ok(vec![(Format::Npy, file)]);
    };
    let totals = if is_exact_sum(spec) {
        let mut sum =
            ExactSum::new(scalar, count as usize, work.kernel().shape.values > spec.output.count);
        for_each_present(work, results, missing, |partials| sum.add(partials))?;
        sum.finish()?
    } else {
        let mut fold = Fold::new(reduce, scalar.widest(), count as usize);
        for_each_present(work, results, missing, |partials| fold.add(partials))?;
        fold.take(scalar)
    };
    Ok(vec![(Format::Npy, [npy::header(scalar, &[count]), totals].concat().into())])
}

/// Calls `visit` with runs of the blocks' results, in order, and skips the blocks that are `missing`.
fn for_each_present(
    work: &Work,
    results: ResultBuffer,
    missing: &RangeSet,
    mut visit: impl FnMut(&[u8]),
) -> std::io::Result<()> {
    let size = work.result_bytes();
    let mut first = 0;
    results.each_run(((1 << 20) / size).max(1), |run| {
        let blocks = BlockRange::new(first, first + (run.len() / size) as u64);
        let absent = missing.within(blocks).collect();
        for present in RangeSet::from(blocks).difference(&absent).iter() {
            visit(&run[(present.start - first) as usize * size..][..present.len() as usize * size]);
        }
        first = blocks.end;
        Ok(())
    })
}
