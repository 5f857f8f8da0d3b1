//! Compares two results for a tile of a render, to tell another device's rounding from missing samples.
//!
//! Every device follows the same paths, so honest tiles differ in their last bits, and wherever rounding
//! sends a path another way. Among mirrors and glass that happens to enough paths to show, but it stays
//! a small share of the tile's noise. A tile with other samples, or fewer, differs by all of its noise.

use std::ops::Range;

use idlegrid_common::Work;

use crate::integrator::{self, noise_of};
use crate::pathtrace::{self, TILE};

const PIXELS: usize = (TILE * TILE) as usize;
/// One stray path can change a pixel by any amount, so this many of the worst are left out.
const OUTLIER_PIXELS: usize = 4;
/// The rest may always differ by this share of the tile's light, over the root of its samples,
const LIGHT_SHARE: f64 = 0.03;
/// or by this share of its light, which is too little to see.
const MIN_SLACK: f64 = 1e-3;
/// They may also differ by this share of the tile's own noise, once there are this many samples. With
/// fewer, the stray paths are in few pixels, and the share falls with the root of the samples.
const NOISE_SHARE: f64 = 0.3;
const MANY_SAMPLES: f64 = 128.0;
/// A texture passes for noise, so that margin needs a sign that the samples were the same: the pixels
/// that match to within `MATCH_SHARE` of their light must hold `MATCHED_NOISE` of the tile's noise.
/// Other samples leave no noisy pixel as it was.
const MATCH_SHARE: f64 = 1e-3;
const MATCHED_NOISE: f64 = 0.1;
/// Rounding may let one device stop at a noise threshold where another goes on. Their tiles then
/// differ by about that much, and may by this many times.
const THRESHOLDS: f32 = 1.5;
/// Their coverage, albedo and normal may then differ by this much in all.
const STOPPED_SLACK: f64 = 0.2;

/// What the result of a render's block holds: for each pixel, sums over the block's samples.
#[derive(Clone, Copy)]
pub struct TileFormat {
    samples: f64,
    /// The numbers in a pixel. Colour comes first, and any depth last.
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
        let (tiling, has_depth, threshold) = match integrator::Params::of(work) {
            Some(params) => {
                (params.tiling, params.features & integrator::LAYERS != 0, params.noise)
            }
            None => (pathtrace::Params::of(work)?.tiling, false, 0.0),
        };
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

    /// How far apart two results are, in all but their depths; `None` if either is no picture.
    pub fn distance(&self, a: &[u8], b: &[u8]) -> Option<f64> {
        self.compare(a, b, |a, b| difference(a, b, 0..self.shares().end))
    }

    /// `None` if a result has a sum that is not finite, or negative light.
    fn compare<T>(&self, a: &[u8], b: &[u8], compare: impl Fn(&Pixels, &Pixels) -> T) -> Option<T> {
        let sums = [a, b].map(bytemuck::pod_collect_to_vec::<u8, f32>);
        let [a, b] = sums.each_ref().map(|sums| sums.chunks(self.values).collect::<Pixels>());
        let is_sound = |pixel: &&[f32]| {
            pixel.iter().all(|sum| sum.is_finite()) && pixel[..3].iter().all(|&sum| sum >= 0.0)
        };
        a.iter().chain(&b).all(is_sound).then(|| compare(&a, &b))
    }

    /// Where a pixel has its coverage, albedo and normal, to which each sample adds at most 1.
    fn shares(&self) -> Range<usize> {
        3..self.values - usize::from(self.has_depth)
    }

    fn shares_within(&self, a: &Pixels, b: &Pixels, slack: f64) -> bool {
        difference(a, b, self.shares()) <= slack * self.samples * PIXELS as f64
    }

    /// Light and noise are each the lesser of the two results', so that neither can widen its own margin.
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
        // The noise of one estimate is half of how far two are apart.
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

/// The summed distance of two tiles in these values of each pixel, less the stray pixels.
fn difference(a: &Pixels, b: &Pixels, values: Range<usize>) -> f64 {
    without_outliers(a.iter().zip(b).map(|(a, b)| distance(&a[values.clone()], &b[values.clone()])))
}

fn distance(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| (f64::from(a) - f64::from(b)).abs()).sum()
}

fn lesser(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(a, &b)| f64::from(a.min(b))).sum()
}

/// The sum of all but the largest few.
fn without_outliers(errors: impl Iterator<Item = f64>) -> f64 {
    let mut errors: Vec<f64> = errors.collect();
    errors.sort_by(|a, b| b.total_cmp(a));
    errors.iter().skip(OUTLIER_PIXELS).sum()
}
