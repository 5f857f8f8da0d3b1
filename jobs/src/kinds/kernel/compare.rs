//! An owner's integers must be equal, and their floats within a tolerance.

use idlegrid_api::spec::KernelSpec;
use idlegrid_common::{Scalar, Work};

use crate::floats::{reals, within};

const FLOAT_TOLERANCE: f64 = 1e-4;
const DOUBLE_TOLERANCE: f64 = 1e-9;
/// A number near 0 may be what is left of large ones, with their rounding errors. So it may also be off by this
/// many roundings of the typical number in its column.
const CANCELLED_ROUNDINGS: f64 = 16.0;

pub(crate) fn is_close(spec: &KernelSpec, work: &Work, a: &[u8], b: &[u8]) -> bool {
    let (usual, rounding) = match spec.output.scalar {
        Scalar::F32 => (FLOAT_TOLERANCE, f32::EPSILON.into()),
        Scalar::F64 => (DOUBLE_TOLERANCE, f64::EPSILON),
        _ => return false,
    };
    let scalar = if spec.reduce.is_some() { Scalar::F64 } else { work.kernel().shape.scalar };
    let a = reals(a, scalar.bytes());
    let b = reals(b, scalar.bytes());
    let tolerance = spec.tolerance.unwrap_or(usual);
    let count = spec.output.count as usize;
    (0..count).all(|column| {
        let pairs = || a.iter().zip(&b).skip(column).step_by(count);
        // The lesser of two, so that neither result can widen its own margin.
        let size =
            |(a, b): (&f64, &f64)| Some(a.abs().min(b.abs())).filter(|size| size.is_finite());
        // The median, since a few large numbers say nothing of the rest.
        let mut sizes: Vec<f64> = pairs().filter_map(size).collect();
        sizes.sort_by(f64::total_cmp);
        let typical = sizes.get(sizes.len().saturating_sub(1) / 2).copied().unwrap_or(0.0);
        // An owner who allows more error allows more of this too.
        let floor = CANCELLED_ROUNDINGS * rounding * typical * tolerance / usual;
        pairs()
            .all(|pair| within(*pair.0, *pair.1, floor.max(tolerance * size(pair).unwrap_or(0.0))))
    })
}
