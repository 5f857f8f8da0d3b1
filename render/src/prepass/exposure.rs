//! Auto-exposure: meters a scene as a camera does, so that its PNG is neither white nor black.
//!
//! glTF gives punctual lights in candelas and emission in no unit at all, so the brightness of
//! scenes differs by a factor of thousands.

use idlegrid_api::spec::Size;
use idlegrid_kernels::PathProbe;
use rayon::prelude::*;

/// The picture is metered on a grid of `POINTS` by `POINTS` pixels, with `PATHS` paths each.
const POINTS: u32 = 24;
const PATHS: u32 = 3;
/// The *key* is the mean brightness of the lit points between these two quantiles. That leaves out
/// shadows, and lights that are in the picture.
const METERED: [f32; 2] = [0.5, 0.9];
/// A scene whose key is within these bounds is left as it is.
const GOOD_KEYS: std::ops::RangeInclusive<f32> = 0.1..=2.0;
const WANTED_KEY: f32 = 0.35;

/// The stops by which to brighten a picture, rounded to a half. `None` if it is well exposed, or
/// black.
pub fn meter(probe: &PathProbe, Size { width, height }: Size) -> Option<f64> {
    let brightness = |point: u32| {
        let middle = |cell: u32, side: u32| (2 * cell + 1) * side / (2 * POINTS);
        let pixel = [middle(point % POINTS, width), middle(point / POINTS, height)];
        let radiance = probe.radiance(pixel, point * PATHS..(point + 1) * PATHS);
        radiance.into_iter().fold(0.0, f32::max)
    };
    let points = (0..POINTS * POINTS).into_par_iter().map(brightness);
    let mut lit: Vec<f32> = points.filter(|it| it.is_normal()).collect();
    lit.sort_by(f32::total_cmp);
    let [first, last] = METERED.map(|share| (share * lit.len() as f32) as usize);
    let metered = lit.get(first..=last)?;
    let key = metered.iter().sum::<f32>() / metered.len() as f32;
    let stops = f64::from((2.0 * (WANTED_KEY / key).log2()).round() / 2.0);
    (!GOOD_KEYS.contains(&key)).then_some(stops.clamp(-32.0, 32.0))
}
