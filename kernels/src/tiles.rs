//! Compares two results for a tile of a render, to tell rounding differences between devices from
//! missing samples.
//!
//! Every device traces the same paths, so honest tiles differ only in their last bits, and where
//! rounding sends a path another way. Among mirrors and glass that happens often enough to show,
//! but it stays a small fraction of the tile's noise. A tile with other samples, or fewer, differs
//! by all of its noise.

use std::ops::Range;

use idlegrid_common::Work;

use crate::pathtrace::{LAYERS, Params, TILE, noise_of};

const PIXELS: usize = (TILE * TILE) as usize;
/// One diverging path can change a pixel by any amount, so this many of the worst pixels are
/// ignored.
const OUTLIER_PIXELS: usize = 4;
/// Two tiles may always differ by this fraction of their light, divided by the square root of the
/// samples.
const LIGHT_SHARE: f64 = 0.03;
/// The lower bound on the fraction of their light by which two tiles may differ. It is too little
/// to see.
const MIN_SLACK: f64 = 1e-3;
/// Two tiles may also differ by `NOISE_SHARE` of their own noise, once they have `MANY_SAMPLES`.
/// With fewer samples, diverging paths touch fewer pixels, and the fraction falls with the square
/// root of the samples.
const NOISE_SHARE: f64 = 0.3;
const MANY_SAMPLES: f64 = 128.0;
/// A texture looks like noise, so the noise margin needs evidence that both tiles took the same
/// samples: the pixels that match to within `MATCH_SHARE` of their light must hold `MATCHED_NOISE`
/// of the tile's noise. Different samples would change every noisy pixel.
const MATCH_SHARE: f64 = 1e-3;
const MATCHED_NOISE: f64 = 0.1;
/// With adaptive sampling, rounding may let one device stop where another continues. Their tiles
/// then differ by about the noise threshold, and may differ by this many times it.
const THRESHOLDS: f32 = 1.5;
/// When two devices stopped at different points, a pixel's coverage, albedo and normal may differ
/// by this much in total, on average.
const STOPPED_SLACK: f64 = 0.2;

/// What the result of a render's block holds: for each pixel, sums over the block's samples.
#[derive(Clone, Copy)]
pub struct TileFormat {
    samples: f64,
    /// The number of floats in a pixel. Colour comes first, and any depth last.
    values: usize,
    has_depth: bool,
    /// The noise at which a block stops taking samples, or 0.
    threshold: f32,
}

/// A tile's pixels, row by row.
type Pixels<'a> = Vec<&'a [f32]>;

impl TileFormat {
    /// `None` unless the job is a render.
    pub fn of(work: &Work) -> Option<Self> {
        let Params { tiling, features, noise: threshold, .. } = Params::of(work)?;
        let has_depth = features & LAYERS != 0;
        let samples = tiling.block_samples.min(tiling.samples).into();
        Some(Self { samples, values: work.kernel().shape.values as usize, has_depth, threshold })
    }

    /// Whether rounding can explain how two results differ.
    pub fn agree(&self, a: &[u8], b: &[u8]) -> bool {
        self.compare(a, b, |a, b| {
            let depths = a.iter().zip(b).map(|(a, b)| {
                let a = &a[self.shares().end..];
                let b = &b[self.shares().end..];
                distance(a, b) / lesser(a, b).max(f64::MIN_POSITIVE)
            });
            without_outliers(depths) <= MIN_SLACK * PIXELS as f64
                && (self.agree_by_rounding(a, b) || self.agree_by_stopping(a, b))
        })
        .unwrap_or(false)
    }

    /// The distance between two results, ignoring depth; `None` if either has invalid sums.
    pub fn distance(&self, a: &[u8], b: &[u8]) -> Option<f64> {
        self.compare(a, b, |a, b| difference(a, b, 0..self.shares().end))
    }

    /// Calls `compare` on the pixels of two results. `None` if either has a sum that is not finite,
    /// or negative light.
    fn compare<T>(&self, a: &[u8], b: &[u8], compare: impl Fn(&Pixels, &Pixels) -> T) -> Option<T> {
        let sums = [a, b].map(bytemuck::pod_collect_to_vec::<u8, f32>);
        let [a, b] = sums.each_ref().map(|sums| sums.chunks(self.values).collect::<Pixels>());
        let is_sound = |pixel: &&[f32]| {
            pixel.iter().all(|sum| sum.is_finite()) && pixel[..3].iter().all(|&sum| sum >= 0.0)
        };
        a.iter().chain(&b).all(is_sound).then(|| compare(&a, &b))
    }

    /// The indices in a pixel of coverage, albedo and normal, to which each sample adds at most 1.
    fn shares(&self) -> Range<usize> {
        3..self.values - usize::from(self.has_depth)
    }

    fn shares_within(&self, a: &Pixels, b: &Pixels, slack: f64) -> bool {
        difference(a, b, self.shares()) <= slack * self.samples * PIXELS as f64
    }

    /// The margins use the lesser light and noise of the two results, so that a cheat cannot widen
    /// its own margin.
    fn agree_by_rounding(&self, a: &Pixels, b: &Pixels) -> bool {
        let light: f64 = a.iter().zip(b).map(|(a, b)| lesser(&a[..3], &b[..3])).sum();
        let slack = (LIGHT_SHARE / self.samples.sqrt()).max(MIN_SLACK);
        (difference(a, b, 0..3) <= slack * light || self.agree_within_noise(a, b))
            && self.shares_within(a, b, slack)
    }

    fn agree_within_noise(&self, a: &Pixels, b: &Pixels) -> bool {
        let mut noises: Vec<f64> = (0..PIXELS).map(|at| noise(a, at).min(noise(b, at))).collect();
        let share = NOISE_SHARE * (self.samples / MANY_SAMPLES).min(1.0).sqrt();
        let is_within = difference(a, b, 0..3) <= share * without_outliers(noises.iter().copied());

        // A few bright pixels must not outweigh the rest.
        let most =
            *noises.clone().select_nth_unstable_by(PIXELS - OUTLIER_PIXELS - 1, f64::total_cmp).1;
        noises.iter_mut().for_each(|noise| *noise = noise.min(most));
        let matches = |at: &usize| {
            let a = &a[*at][..3];
            let b = &b[*at][..3];
            distance(a, b) <= MATCH_SHARE * lesser(a, b)
        };
        let matched: f64 = (0..PIXELS).filter(matches).map(|at| noises[at]).sum();
        is_within && matched >= MATCHED_NOISE * noises.iter().sum::<f64>()
    }

    fn agree_by_stopping(&self, a: &Pixels, b: &Pixels) -> bool {
        let mean = |sums: &[f32]| [0, 1, 2].map(|c| sums[c] / self.samples as f32);
        // `noise_of` gives half the distance between its two estimates.
        let apart = 2.0 * noise_of(a.iter().zip(b).map(|(a, b)| [mean(a), mean(b)]));
        apart < THRESHOLDS * self.threshold && self.shares_within(a, b, STOPPED_SLACK)
    }
}

/// Estimates a pixel's noise by how far its colour is from the nearest of its four neighbours'. An edge
/// adds little to that, since a pixel beside one has a neighbour on its own side.
fn noise(pixels: &Pixels, at: usize) -> f64 {
    let side = TILE as usize;
    let neighbours = [
        (!at.is_multiple_of(side)).then(|| at - 1),
        (at % side < side - 1).then(|| at + 1),
        at.checked_sub(side),
        Some(at + side).filter(|&below| below < PIXELS),
    ];
    let distances =
        neighbours.into_iter().flatten().map(|it| distance(&pixels[at][..3], &pixels[it][..3]));
    distances.fold(f64::INFINITY, f64::min)
}

/// The summed distance between two tiles in these `values` of each pixel, without the outlier
/// pixels.
fn difference(a: &Pixels, b: &Pixels, values: Range<usize>) -> f64 {
    without_outliers(a.iter().zip(b).map(|(a, b)| distance(&a[values.clone()], &b[values.clone()])))
}

fn distance(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| (f64::from(a) - f64::from(b)).abs()).sum()
}

fn lesser(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(a, &b)| f64::from(a.min(b))).sum()
}

/// The sum of all but the [`OUTLIER_PIXELS`] largest errors.
fn without_outliers(errors: impl Iterator<Item = f64>) -> f64 {
    let mut errors: Vec<f64> = errors.collect();
    errors.sort_by(|a, b| b.total_cmp(a));
    errors.iter().skip(OUTLIER_PIXELS).sum()
}
