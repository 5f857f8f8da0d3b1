//! From summed tiles to picture files.

use std::io::Cursor;
use std::sync::LazyLock;

use exr::prelude::{Encoding, Image, SpecificChannels, Vec2, WritableImage};
use idlegrid_common::spec::Size;
use idlegrid_kernels::pathtrace::{TILE, Tiling};
use rayon::prelude::*;

use crate::preview::png_of;
use crate::{JobError, Result};

/// Radiance up to this level is shown as it is; brighter colours roll off towards white.
const SHOULDER: f32 = 0.6;
/// Fine enough that the steepest part of the sRGB curve moves a fifth of a code at each step.
const SRGB_STEPS: usize = 1 << 14;

static SRGB: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let encode =
        |x: f64| if x <= 0.003_130_8 { 12.92 * x } else { 1.055 * x.powf(1.0 / 2.4) - 0.055 };
    (0..=SRGB_STEPS)
        .map(|step| (255.0 * encode(step as f64 / SRGB_STEPS as f64)).round() as u8)
        .collect()
});

/// Linear RGB radiance, top row first.
pub(super) struct Picture {
    width: usize,
    height: usize,
    pixels: Vec<[f32; 3]>,
}

impl Picture {
    /// Adds up each pixel's passes, in order, and divides by the samples.
    pub fn from_blocks(params: &Tiling, blocks: Vec<f32>) -> Self {
        let (width, height, tile) = (params.width as usize, params.height as usize, TILE as usize);
        let across = width.div_ceil(tile);
        let pass_length = across * height.div_ceil(tile) * tile * tile;
        let sums: &[[f32; 3]] = blocks.as_chunks().0;
        let mut pixels = vec![[0.0; 3]; width * height];
        pixels.par_chunks_mut(width).enumerate().for_each(|(y, row)| {
            for (x, pixel) in row.iter_mut().enumerate() {
                let first = ((y / tile * across + x / tile) * tile + y % tile) * tile + x % tile;
                let passes = sums.iter().skip(first).step_by(pass_length);
                let total = passes
                    .fold([0.0; 3], |total, sum| [0, 1, 2].map(|c| total[c] + f64::from(sum[c])));
                *pixel = total.map(|total| (total / f64::from(params.samples)) as f32);
            }
        });
        Self { width, height, pixels }
    }

    /// Uncompressed, because noisy floats shrink little and the owner is waiting.
    pub fn to_exr(&self) -> Result<Vec<u8>> {
        let channels = SpecificChannels::rgb(|Vec2(x, y)| {
            <(f32, f32, f32)>::from(self.pixels[y * self.width + x])
        });
        let image = Image::from_encoded_channels(
            (self.width, self.height),
            Encoding::UNCOMPRESSED,
            channels,
        );
        let mut file = Cursor::new(Vec::new());
        image
            .write()
            .non_parallel()
            .to_unbuffered(&mut file)
            .map_err(|error| JobError::Mistake(format!("cannot write the EXR: {error}")))?;
        Ok(file.into_inner())
    }

    pub fn to_png(&self) -> Result<Vec<u8>> {
        let codes: Vec<[u8; 3]> = self.pixels.par_iter().map(|&pixel| display(pixel)).collect();
        let size = Size { width: self.width as u32, height: self.height as u32 };
        Ok(png_of(size, png::ColorType::Rgb, codes.as_flattened())?)
    }
}

/// Tone-maps a pixel and encodes it as sRGB. Hue is kept, so a material shows its own colour.
pub(crate) fn display(mut pixel: [f32; 3]) -> [u8; 3] {
    let peak = pixel[0].max(pixel[1]).max(pixel[2]);
    if peak > SHOULDER {
        let (room, excess) = (1.0 - SHOULDER, peak - SHOULDER);
        let shown = SHOULDER + room * excess / (excess + room);
        let colour_kept = 1.0 / (1.0 + 0.15 * (peak - shown));
        pixel = pixel.map(|c| shown * (1.0 - colour_kept * (1.0 - c / peak)));
    }
    pixel.map(|c| SRGB[((c * SRGB_STEPS as f32 + 0.5) as usize).min(SRGB_STEPS)])
}

#[cfg(test)]
mod tests {
    use super::display;

    #[test]
    fn mid_tones_are_plain_srgb_and_highlights_roll_off_to_white() {
        assert_eq!(display([0.0, 0.18, 0.5]), [0, 118, 188]);
        let greys: Vec<u8> =
            [0.6, 1.0, 2.0, 8.0, 1e6].iter().map(|&c| display([c; 3])[0]).collect();
        assert!(greys.is_sorted_by(|a, b| a < b), "{greys:?}");
        assert_eq!(display([1e6, 1e5, 0.0]), [255; 3]);
        assert_eq!(display([-1.0, f32::NAN, 0.0]), [0; 3]);
    }
}
