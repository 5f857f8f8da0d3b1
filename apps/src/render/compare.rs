//! Tells other hardware's rounding from missing samples.
//!
//! Every device follows the same paths, so honest tiles differ in their last bits, and wherever
//! rounding sends a rare path another way. A tile with other samples, or fewer, differs everywhere by
//! its noise, which falls with the root of their number.

use idlegrid_common::Work;
use idlegrid_kernels::pathtrace::Params;

use crate::compare::reals;

/// One stray path can change a pixel by any amount, so this many of the worst are left out.
const STRAY_PIXELS: usize = 4;
/// The rest may differ by this share of the noise of paths that vary by as much as their mean,
const NOISE_SHARE: f64 = 0.03;
/// and always by this share of the tile's light, which is too little to see.
const LEAST_SLACK: f64 = 1e-3;

pub(crate) fn is_close(work: &Work, a: &[u8], b: &[u8]) -> bool {
    let Ok([params]) = bytemuck::try_cast_slice::<u32, Params>(&work.params) else { return false };
    let (a, b) = (reals(a, 4), reals(b, 4));
    if !a.iter().chain(&b).all(|sum| (0.0..f64::INFINITY).contains(sum)) {
        return false;
    }
    let channels = |(a, b): (&[f64], &[f64])| {
        let each = a.iter().zip(b).map(|(&a, &b)| ((a - b).abs(), a.min(b)));
        each.fold((0.0, 0.0), |sums, (apart, light)| (sums.0 + apart, sums.1 + light))
    };
    let mut pixels: Vec<(f64, f64)> = a.chunks(3).zip(b.chunks(3)).map(channels).collect();
    let light: f64 = pixels.iter().map(|pixel| pixel.1).sum();
    pixels.sort_by(|a, b| b.0.total_cmp(&a.0));
    let apart: f64 = pixels.iter().skip(STRAY_PIXELS).map(|pixel| pixel.0).sum();
    let samples = f64::from(params.block_samples.min(params.samples));
    apart <= light * (NOISE_SHARE / samples.sqrt()).max(LEAST_SLACK)
}
