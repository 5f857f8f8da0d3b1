//! Radiance `.hdr` files: a header of text, then rows of three mantissas and a shared exponent.

use idlegrid_files::{JobError, Result, refuse};

use super::admit;
use crate::budget::Budget;
use crate::material::Panorama;

pub fn read(file: &[u8], budget: &Budget) -> Result<Panorama> {
    let mut rest = Rest(file);
    // Like other renderers, this ignores EXPOSURE and PRIMARIES, which are often nonsense.
    while let line @ [_, ..] = rest.line()? {
        if line.strip_prefix(b"FORMAT=").is_some_and(|format| !format.ends_with(b"_rgbe")) {
            refuse!("its colours are not RGB; save it as RGBE");
        }
    }
    let resolution = String::from_utf8_lossy(rest.line()?);
    let words: Vec<_> = resolution.split_ascii_whitespace().take(5).collect();
    let [down @ ("-Y" | "+Y"), height, across @ ("+X" | "-X"), width] = words[..] else {
        refuse!("its header does not end with a size such as \"-Y 512 +X 1024\"");
    };
    let (Ok(width), Ok(height)) = (width.parse(), height.parse()) else {
        refuse!("the size in its header is not two numbers");
    };
    admit([width, height], size_of::<[f32; 3]>(), budget)?;

    let scales: [f32; 256] =
        std::array::from_fn(
            |code| if code == 0 { 0.0 } else { 2f64.powi(code as i32 - 136) as f32 },
        );
    let mut texels = Vec::new();
    let mut row = vec![[0; 4]; width];
    for _ in 0..height {
        rest.row(&mut row)?;
        // Upside down, rows are mirrored here and again when the whole is reversed.
        if (across == "-X") != (down == "+Y") {
            row.reverse();
        }
        texels.extend(row.iter().map(|&[red, green, blue, exponent]| {
            [red, green, blue].map(|mantissa| f32::from(mantissa) * scales[usize::from(exponent)])
        }));
    }
    if down == "+Y" {
        texels.reverse();
    }
    Ok(Panorama { width: width as u32, height: height as u32, texels })
}

/// What is still to read.
struct Rest<'a>(&'a [u8]);

fn overrun() -> JobError {
    JobError::Invalid("it is damaged: a run of pixels does not fit its row".into())
}

impl<'a> Rest<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        match self.0.split_off(..count) {
            Some(bytes) => Ok(bytes),
            None => refuse!("the file is truncated"),
        }
    }

    fn line(&mut self) -> Result<&'a [u8]> {
        let end = memchr::memchr(b'\n', self.0).unwrap_or(self.0.len());
        Ok(self.take(end + 1)?.trim_ascii())
    }

    fn row(&mut self, row: &mut [[u8; 4]]) -> Result<()> {
        let [high, low] = (row.len() as u16).to_be_bytes();
        if row.len() < 8 || !self.0.starts_with(&[2, 2, high, low]) {
            return self.row_of_pixels(row);
        }
        self.take(4)?;
        for channel in 0..4 {
            let mut unfilled = &mut *row;
            while !unfilled.is_empty() {
                let code = usize::from(self.take(1)?[0]);
                let (length, stored) = if code > 128 { (code - 128, 1) } else { (code, code) };
                let run = unfilled.split_off_mut(..length).ok_or_else(overrun)?;
                for (pixel, &byte) in run.iter_mut().zip(self.take(stored)?.iter().cycle()) {
                    pixel[channel] = byte;
                }
            }
        }
        Ok(())
    }

    /// The older form, in which a pixel of ones says how often the one before it is repeated.
    fn row_of_pixels(&mut self, row: &mut [[u8; 4]]) -> Result<()> {
        let mut filled = 0;
        let mut shift = 0;
        while filled < row.len() {
            match self.take(4)?.as_chunks().0[0] {
                [1, 1, 1, count] if filled > 0 && shift <= 8 => {
                    let end = filled + (usize::from(count) << shift);
                    let last = row[filled - 1];
                    row.get_mut(filled..end).ok_or_else(overrun)?.fill(last);
                    (filled, shift) = (end, shift + 8);
                }
                pixel => (row[filled], filled, shift) = (pixel, filled + 1, 0),
            }
        }
        Ok(())
    }
}
