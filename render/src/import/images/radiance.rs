//! Radiance `.hdr` panoramas.
//!
//! The `image` crate decodes the pixels. It accepts only one orientation and no CRLF in the header,
//! so it is given a minimal header in place of the file's, and the pixels are flipped afterwards.

use std::io::{ErrorKind, Read};

use idlegrid_files::{Result, refuse};
use image::codecs::hdr::HdrDecoder;
use image::{ImageDecoder, ImageError};

use super::{charge_image, run_decoder};
use crate::import::budget::Budget;
use crate::scene::material::Panorama;

pub fn read(file: &[u8], budget: &Budget) -> Result<Panorama> {
    let Header { width, height, bottom_up, right_to_left, pixels } = Header::read(file)?;
    charge_image([width, height], size_of::<[f32; 3]>(), budget)?;

    let header = format!("#?RADIANCE\n\n-Y {height} +X {width}\n");
    let mut texels = vec![[0.0f32; 3]; width * height];
    let is_complete = run_decoder("Radiance", || {
        let decoder = HdrDecoder::new(header.as_bytes().chain(pixels))?;
        match decoder.read_image(bytemuck::cast_slice_mut(&mut texels)) {
            Err(ImageError::IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => {
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    })?;
    if !is_complete {
        refuse!("the file is truncated");
    }
    // Reversing the whole image flips both axes.
    if bottom_up {
        texels.reverse();
    }
    if right_to_left != bottom_up {
        texels.chunks_mut(width).for_each(<[_]>::reverse);
    }
    Ok(Panorama { width: width as u32, height: height as u32, texels })
}

struct Header<'a> {
    width: usize,
    height: usize,
    bottom_up: bool,
    right_to_left: bool,
    /// The rest of the file.
    pixels: &'a [u8],
}

impl<'a> Header<'a> {
    fn read(file: &'a [u8]) -> Result<Self> {
        let mut rest = file;
        let mut next_line = || -> Result<&'a [u8]> {
            let Some(end) = memchr::memchr(b'\n', rest) else { refuse!("the file is truncated") };
            let line = &rest[..end];
            rest = &rest[end + 1..];
            Ok(line.trim_ascii())
        };
        // Like other renderers, this ignores EXPOSURE and PRIMARIES, which are often nonsense.
        while let line @ [_, ..] = next_line()? {
            if line.strip_prefix(b"FORMAT=").is_some_and(|format| !format.ends_with(b"_rgbe")) {
                refuse!("its colours are not RGB; save it as RGBE");
            }
        }
        let resolution = String::from_utf8_lossy(next_line()?);
        let words: Vec<_> = resolution.split_ascii_whitespace().take(5).collect();
        let [down @ ("-Y" | "+Y"), height, across @ ("+X" | "-X"), width] = words[..] else {
            refuse!("its header does not end with a size such as \"-Y 512 +X 1024\"");
        };
        let (Ok(width), Ok(height)) = (width.parse(), height.parse()) else {
            refuse!("the size in its header is not two numbers");
        };
        Ok(Self {
            width,
            height,
            bottom_up: down == "+Y",
            right_to_left: across == "-X",
            pixels: rest,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(header: &str, pixels: &[u8]) -> Result<Vec<[f32; 3]>> {
        let file = [header.as_bytes(), pixels].concat();
        Ok(read(&file, &Budget::new(0, u64::MAX))?.texels)
    }

    fn reds(header: &str, pixels: &[u8]) -> Vec<f32> {
        decode(header, pixels).unwrap().iter().map(|texel| texel[0]).collect()
    }

    #[test]
    fn every_mantissa_and_exponent_gives_its_exact_value() {
        let codes = || (0..=255u8).flat_map(|exponent| (0..=255u8).map(move |red| (red, exponent)));
        let pixels: Vec<u8> =
            codes().flat_map(|(red, exponent)| [red, 128, 255, exponent]).collect();
        let texels = decode("#?RADIANCE\n\n-Y 256 +X 256\n", &pixels).unwrap();
        for ((red, exponent), texel) in codes().zip(texels) {
            let scale = if exponent == 0 { 0.0 } else { 2f64.powi(i32::from(exponent) - 136) };
            assert_eq!(texel, [red, 128, 255].map(|mantissa| (f64::from(mantissa) * scale) as f32));
        }
    }

    #[test]
    fn all_four_orientations_are_read_whatever_else_the_header_has() {
        let pixels = [128, 129, 130, 131].map(|red| [red, 0, 0, 136]).concat();
        for (size, expected) in [
            ("-Y 2 +X 2", [128.0, 129.0, 130.0, 131.0]),
            ("-Y 2 -X 2", [129.0, 128.0, 131.0, 130.0]),
            ("+Y 2 +X 2", [130.0, 131.0, 128.0, 129.0]),
            ("+Y 2 -X 2", [131.0, 130.0, 129.0, 128.0]),
        ] {
            let header =
                format!("#?RGBE\r\nEXPOSURE=x\r\nFORMAT=32-bit_rle_rgbe\r\n\r\n{size}\r\n");
            assert_eq!(reds(&header, &pixels), expected, "{size}");
        }
    }

    #[test]
    fn both_run_length_codings_are_read_and_damage_is_named() {
        let header = "#?RADIANCE\n\n-Y 1 +X 8\n";
        let by_channel = [2, 2, 0, 8, 136, 200, 136, 0, 136, 0, 136, 136];
        assert_eq!(reds(header, &by_channel), [200.0; 8]);
        assert_eq!(reds(header, &[200, 0, 0, 136, 1, 1, 1, 7]), [200.0; 8]);

        let cause = |header, pixels: &[u8]| decode(header, pixels).unwrap_err().to_string();
        assert!(cause(header, &[2, 2, 0, 8, 137, 200]).contains("Radiance data cannot be read"));
        assert!(cause(header, &by_channel[..11]).contains("truncated"));
        assert!(cause("#?RADIANCE\nFORMAT=32-bit_rle_xyze\n\n", &[]).contains("not RGB"));
    }
}
