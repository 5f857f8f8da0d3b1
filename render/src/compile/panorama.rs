//! Packs an environment map, with the distributions by which the kernel importance-samples it.

use std::f64::consts::PI;

use idlegrid_kernels::pathtrace;
use rayon::prelude::*;

use super::sections::Sections;
use crate::scene::material::{MAX_RADIANCE, Panorama};

/// Texels for each entry of a guide table. A lookup then takes about half this many steps.
const GUIDE_SPAN: usize = 4;
/// If less than this fraction of a panorama's light is above its mean, only BSDF sampling finds it.
const MIN_CONTRAST: f64 = 0.02;

/// Packs a texel into two words; see `pathtrace::Panorama::texels`.
fn pack(radiance: [f32; 3]) -> [u32; 2] {
    let [red, green, blue] =
        radiance.map(|value| if value > 1e-30 { value.min(MAX_RADIANCE) } else { 0.0 }.to_bits());
    let top = |bits: u32| (bits + 0x400) & !0x7ff;
    let blue = (blue + 0x200) >> 10;
    [top(red) | blue >> 11, top(green) | blue & 0x7ff]
}

/// The sum of a packed texel's channels, exactly as the kernel computes it.
fn level([first, second]: [u32; 2]) -> f32 {
    [first & !0x7ff, second & !0x7ff, first << 21 | (second & 0x7ff) << 10]
        .map(f32::from_bits)
        .iter()
        .sum()
}

/// A discrete distribution: its CDF (`sums`), and a guide table that says where to start searching
/// it.
struct Distribution {
    total: f64,
    sums: Vec<f32>,
    guides: Vec<u32>,
}

impl Distribution {
    fn new(weights: impl Iterator<Item = f64>) -> Self {
        let mut total = 0.0;
        let running: Vec<f64> = weights
            .map(|weight| {
                total += weight;
                total
            })
            .collect();
        let sums: Vec<f32> = running
            .iter()
            .map(|sum| if total > 0.0 { (sum / total) as f32 } else { 1.0 })
            .collect();
        let count = sums.len().div_ceil(GUIDE_SPAN).next_power_of_two();
        let guide =
            |step: usize| sums.partition_point(|&sum| sum <= step as f32 / count as f32) as u32;
        Self { total, guides: (0..count).map(guide).collect(), sums }
    }
}

/// Appends a panorama to `sections`. Only the light above the mean is sampled, because BSDF
/// sampling finds the rest as well and at no cost (MIS compensation; Karlík and others, 2019).
pub fn add(sections: &mut Sections, panorama: Panorama, strength: f32) -> pathtrace::Panorama {
    let Panorama { width, height, texels } = panorama;
    let texels: Vec<[u32; 2]> =
        texels.into_par_iter().map(|texel| pack(texel.map(|value| value * strength))).collect();
    let rows = || texels.par_chunks(width as usize);
    let sines: Vec<f64> =
        (0..height).map(|row| (PI * (f64::from(row) + 0.5) / f64::from(height)).sin()).collect();
    let row_lights: Vec<f64> =
        rows().map(|row| row.iter().map(|&texel| f64::from(level(texel))).sum()).collect();
    let light: f64 = row_lights.iter().zip(&sines).map(|(light, sine)| light * sine).sum();
    let floor = (light / (sines.iter().sum::<f64>() * f64::from(width))) as f32;

    let weight = |&texel: &[u32; 2]| f64::from((level(texel) - floor).max(0.0));
    let columns: Vec<Distribution> =
        rows().map(|row| Distribution::new(row.iter().map(weight))).collect();
    let of_rows = Distribution::new(columns.iter().zip(&sines).map(|(row, sine)| row.total * sine));
    let sampled = of_rows.total > MIN_CONTRAST * light;
    let scale = if sampled { texels.len() as f64 / (2.0 * PI * PI * of_rows.total) } else { 0.0 };

    let mut packed = pathtrace::Panorama {
        width,
        height,
        texels: sections.add(&texels),
        row_scales: sections
            .add(sines.iter().map(|sine| (sine * scale) as f32).collect::<Vec<_>>()),
        sums: sections.add(&of_rows.sums),
        guides: 0,
        row_guides: of_rows.guides.len() as u32,
        column_guides: columns[0].guides.len() as u32,
        sampled: sampled.into(),
        floor,
    };
    columns.iter().for_each(|row| sections.extend(&row.sums));
    packed.guides = sections.add(&of_rows.guides);
    columns.iter().for_each(|row| sections.extend(&row.guides));
    packed
}
