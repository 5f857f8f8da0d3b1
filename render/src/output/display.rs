//! Tone mapping: from radiance to 8-bit sRGB.

use std::sync::LazyLock;

use idlegrid_api::spec::{RenderSpec, ToneMap};

/// The neutral tone map leaves radiance up to this level unchanged.
const SHOULDER: f32 = 0.6;
/// The filmic tone map leaves this grey unchanged.
const GREY: f32 = 0.18;
/// The exponent of the filmic curve in the shadows.
const CONTRAST: f32 = 1.25;
/// The filmic map's crosstalk between channels, by which even a pure colour saturates to white.
const SPILL: f32 = 0.15;
/// Radiance is clamped to this, which is white under every tone map and keeps their arithmetic
/// finite.
const BRIGHTEST: f32 = 1e9;
/// The size of the sRGB lookup table. Where the curve is steepest, one step is a fifth of a code.
const SRGB_STEPS: usize = 1 << 14;

static SRGB: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let encode =
        |x: f64| if x <= 0.003_130_8 { 12.92 * x } else { 1.055 * x.powf(1.0 / 2.4) - 0.055 };
    (0..=SRGB_STEPS)
        .map(|step| (255.0 * encode(step as f64 / SRGB_STEPS as f64)).round() as u8)
        .collect()
});

/// An exposure and a tone map.
#[derive(Clone, Copy)]
pub struct Display {
    gain: f32,
    tone_map: ToneMap,
}

impl Display {
    /// The exposure and tone map that a job asks for.
    pub fn of(spec: &RenderSpec) -> Self {
        Self { gain: spec.exposure.unwrap_or(0.0).exp2() as f32, tone_map: spec.tone_map }
    }

    /// The sRGB codes of a radiance.
    pub fn codes(self, radiance: [f32; 3]) -> [u8; 3] {
        let exposed = radiance.map(|c| if c > 0.0 { (c * self.gain).min(BRIGHTEST) } else { 0.0 });
        let shown = match self.tone_map {
            ToneMap::Neutral => neutral(exposed),
            ToneMap::Filmic => filmic(exposed),
            ToneMap::None => exposed,
        };
        shown.map(|c| SRGB[((c * SRGB_STEPS as f32 + 0.5) as usize).min(SRGB_STEPS)])
    }
}

/// Compresses highlights while keeping their hue, so that a material shows its own colour.
fn neutral(pixel: [f32; 3]) -> [f32; 3] {
    let peak = pixel[0].max(pixel[1]).max(pixel[2]);
    if peak <= SHOULDER {
        return pixel;
    }
    let room = 1.0 - SHOULDER;
    let excess = peak - SHOULDER;
    let shown = SHOULDER + room * excess / (excess + room);
    let colour_kept = 1.0 / (1.0 + 0.15 * (peak - shown));
    pixel.map(|c| shown * (1.0 - colour_kept * (1.0 - c / peak)))
}

/// Applies an S-curve in log exposure to each channel. The crosstalk is undone afterwards, which
/// gives mid-tones their saturation back.
fn filmic(pixel: [f32; 3]) -> [f32; 3] {
    let mean = |pixel: [f32; 3]| pixel.iter().sum::<f32>() / 3.0;
    let spilt = SPILL * mean(pixel);
    let developed = pixel.map(|c| {
        let odds = (((1.0 - SPILL) * c + spilt) / GREY).powf(CONTRAST) * GREY / (1.0 - GREY);
        odds / (1.0 + odds)
    });
    let spilt = SPILL * mean(developed);
    developed.map(|c| (c - spilt) / (1.0 - SPILL))
}

/// Converts a premultiplied pixel to the straight alpha of a PNG. `codes` encodes the colour.
pub fn unpremultiply(pixel: [f32; 4], codes: impl Fn([f32; 3]) -> [u8; 3]) -> [u8; 4] {
    let [r, g, b, coverage] = pixel;
    match (255.0 * coverage + 0.5) as u8 {
        0 => [0; 4],
        alpha => {
            let [r, g, b] = codes([r, g, b].map(|c| c / coverage));
            [r, g, b, alpha]
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(tone_map: ToneMap, exposure: f64, radiance: [f32; 3]) -> [u8; 3] {
        Display::of(&RenderSpec { tone_map, exposure: Some(exposure), ..RenderSpec::default() })
            .codes(radiance)
    }

    #[test]
    fn mid_grey_is_plain_srgb_under_every_map_and_a_stop_doubles_the_light() {
        for map in [ToneMap::Neutral, ToneMap::Filmic, ToneMap::None] {
            assert_eq!(shown(map, 0.0, [0.18; 3]), [118; 3]);
            assert_eq!(shown(map, -2.0, [0.72; 3]), [118; 3]);
            assert_eq!(shown(map, 0.0, [-1.0, f32::NAN, 0.0]), [0; 3]);
            assert_eq!(shown(map, 32.0, [f32::MAX; 3]), [255; 3]);
        }
        assert_eq!(shown(ToneMap::Neutral, 0.0, [0.0, 0.18, 0.5]), [0, 118, 188]);
    }

    #[test]
    fn highlights_roll_off_to_white_unless_they_are_cut_off() {
        for map in [ToneMap::Neutral, ToneMap::Filmic] {
            let greys = [0.6, 1.0, 2.0, 8.0, 1e6].map(|c| shown(map, 0.0, [c; 3])[0]);
            assert!(greys.is_sorted_by(|a, b| a < b), "{map:?}: {greys:?}");
            assert_eq!(shown(map, 0.0, [1e6, 0.0, 0.0]), [255; 3]);
        }
        assert_eq!(shown(ToneMap::None, 0.0, [1e6, 1.0, 0.0]), [255, 255, 0]);
    }
}
