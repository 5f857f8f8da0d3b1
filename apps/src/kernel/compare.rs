//! An owner's integers must be equal, and their floats within a tolerance.

use idlegrid_common::spec::KernelSpec;
use idlegrid_common::{Scalar, Work};

use crate::compare::{reals, within};

const FLOAT_TOLERANCE: f64 = 1e-4;
const DOUBLE_TOLERANCE: f64 = 1e-9;

/// A number near 0 may be what is left of large ones, so each is also allowed its share of the
/// mean size in its column.
pub(crate) fn is_close(spec: &KernelSpec, work: &Work, a: &[u8], b: &[u8]) -> bool {
    let usual = match spec.output.scalar {
        Scalar::F32 => FLOAT_TOLERANCE,
        Scalar::F64 => DOUBLE_TOLERANCE,
        _ => return false,
    };
    let scalar = if spec.reduce.is_some() { Scalar::F64 } else { work.shape.scalar };
    let (a, b) = (reals(a, scalar.bytes()), reals(b, scalar.bytes()));
    let (tolerance, count) = (spec.tolerance.unwrap_or(usual), spec.output.count as usize);
    (0..count).all(|column| {
        let pairs = || a.iter().zip(&b).skip(column).step_by(count);
        // The lesser of two, so that neither result can widen its own margin.
        let size =
            |(a, b): (&f64, &f64)| Some(a.abs().min(b.abs())).filter(|size| size.is_finite());
        let mean = pairs().filter_map(size).sum::<f64>() / (a.len() / count) as f64;
        pairs()
            .all(|pair| within(*pair.0, *pair.1, tolerance * size(pair).unwrap_or(0.0).max(mean)))
    })
}
