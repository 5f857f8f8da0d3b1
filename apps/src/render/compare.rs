//! Tells other hardware's rounding from missing samples.
//!
//! Every device follows the same paths, so honest tiles differ in their last bits, and wherever
//! rounding sends a rare path another way. A tile with other samples, or fewer, differs everywhere by
//! its noise, which falls with the root of their number.

use std::ops::Range;

use idlegrid_common::Work;
use idlegrid_kernels::studio::{self, noise_of};

use super::Layout;
use crate::compare::reals;

/// One stray path can change a pixel by any amount, so this many of the worst are left out.
const STRAY_PIXELS: usize = 4;
/// The rest may differ by this share of the noise of paths that vary by as much as their mean,
const NOISE_SHARE: f64 = 0.03;
/// and always by this share of the tile's light, which is too little to see.
const LEAST_SLACK: f64 = 1e-3;
/// Rounding may let one device stop at a noise threshold where another goes on. Their tiles then
/// differ by about that much, and may by this many times.
const THRESHOLDS: f32 = 1.5;
/// Their coverage, albedo and normal may then differ by this much in all.
const STOPPED_SLACK: f64 = 0.2;

pub(crate) fn is_close(work: &Work, a: &[u8], b: &[u8]) -> bool {
    let Ok(layout) = Layout::of(work) else { return false };
    let (a, b) = (reals(a, 4), reals(b, 4));
    let pixels = || a.chunks(layout.values()).zip(b.chunks(layout.values()));
    let is_light = |(a, b): (&[f64], &[f64])| a[..3].iter().chain(&b[..3]).all(|&sum| sum >= 0.0);
    if !a.iter().chain(&b).all(|sum| sum.is_finite()) || !pixels().all(is_light) {
        return false;
    }
    let samples = f64::from(layout.tiling.block_samples.min(layout.tiling.samples));
    let slack = (NOISE_SHARE / samples.sqrt()).max(LEAST_SLACK);
    let part =
        |range: Range<usize>| pixels().map(move |(a, b)| (&a[range.clone()], &b[range.clone()]));

    // Coverage, albedo and normal are shares of the samples. Depth is one sample's, and comes last.
    let depth = layout.values() - usize::from(layout.layers);
    let shares_within = |slack: f64| {
        but_strays(part(3..depth).map(apart)) <= slack * samples * pixels().count() as f64
    };
    let depths = part(depth..layout.values())
        .map(|(a, b)| apart((a, b)) / least((a, b)).max(f64::MIN_POSITIVE));
    let by_rounding = but_strays(part(0..3).map(apart))
        <= slack * part(0..3).map(least).sum::<f64>()
        && shares_within(slack);

    let threshold = studio::Params::of(work).map_or(0.0, |params| params.noise);
    let mean = |sums: &[f64]| [0, 1, 2].map(|c| (sums[c] / samples) as f32);
    // The noise of one estimate is half of how far two are apart.
    let by_stopping = || {
        2.0 * noise_of(pixels().map(|(a, b)| [mean(a), mean(b)])) < THRESHOLDS * threshold
            && shares_within(STOPPED_SLACK)
    };
    but_strays(depths) <= LEAST_SLACK * pixels().count() as f64 && (by_rounding || by_stopping())
}

fn apart((a, b): (&[f64], &[f64])) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).sum()
}

fn least((a, b): (&[f64], &[f64])) -> f64 {
    a.iter().zip(b).map(|(a, &b)| a.min(b)).sum()
}

/// The sum of all but the largest few.
fn but_strays(errors: impl Iterator<Item = f64>) -> f64 {
    let mut errors: Vec<f64> = errors.collect();
    errors.sort_by(|a, b| b.total_cmp(a));
    errors.iter().skip(STRAY_PIXELS).sum()
}
