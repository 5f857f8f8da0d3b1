//! The small picture on which a preview is painted.

use std::io;

use idlegrid_api::spec::Size;
use idlegrid_render::{png_writer, unpremultiply};

/// Sums of premultiplied colours, coverage and weight, in cells that stand for a square of pixels.
pub struct Canvas {
    picture: Size,
    /// The pixels along one cell.
    shrink: u32,
    cells: Vec<[f32; 5]>,
}

impl Canvas {
    /// An empty canvas, with at most `longest_side` cells along either side.
    pub fn new(picture: Size, longest_side: u32) -> Self {
        let shrink = picture.width.max(picture.height).div_ceil(longest_side);
        let cells = picture.width.div_ceil(shrink) * picture.height.div_ceil(shrink);
        Self { picture, shrink, cells: vec![[0.0; 5]; cells as usize] }
    }

    fn across(&self) -> u32 {
        self.picture.width.div_ceil(self.shrink)
    }

    /// Adds an opaque colour.
    pub fn add(&mut self, pixel: [u32; 2], [r, g, b]: [f32; 3], weight: f32) {
        self.add_covering(pixel, [r, g, b, weight], weight);
    }

    /// Adds a premultiplied colour and its coverage. A pixel beyond the picture's edge is left out.
    pub fn add_covering(&mut self, [x, y]: [u32; 2], [r, g, b, a]: [f32; 4], weight: f32) {
        if x < self.picture.width && y < self.picture.height {
            let at = y / self.shrink * self.across() + x / self.shrink;
            self.cells[at as usize]
                .iter_mut()
                .zip([r, g, b, a, weight])
                .for_each(|(sum, more)| *sum += more);
        }
    }

    /// A copy with at most `longest_side` cells along either side.
    pub fn shrunk(&self, longest_side: u32) -> Self {
        let across = self.across();
        let size = Size { width: across, height: self.cells.len() as u32 / across };
        let mut smaller = Self::new(size, longest_side);
        if smaller.shrink == 1 {
            smaller.cells.copy_from_slice(&self.cells);
            return smaller;
        }
        for (at, &[r, g, b, a, weight]) in (0..).zip(&self.cells) {
            smaller.add_covering([at % across, at / across], [r, g, b, a], weight);
        }
        smaller
    }

    /// Encodes it, with `display` turning each colour into 8-bit sRGB. An empty cell is transparent.
    pub fn to_png(&self, display: impl Fn([f32; 3]) -> [u8; 3]) -> io::Result<Vec<u8>> {
        let code = |&[r, g, b, a, weight]: &[f32; 5]| match weight > 0.0 {
            true => unpremultiply([r, g, b, a].map(|sum| sum / weight), &display),
            false => [0; 4],
        };
        let size = Size { width: self.across(), height: self.picture.height.div_ceil(self.shrink) };
        let codes: Vec<_> = self.cells.iter().map(code).collect();
        png_of(size, png::ColorType::Rgba, codes.as_flattened())
    }
}

/// An sRGB file, compressed quickly because its owner is waiting.
fn png_of(size: Size, colour: png::ColorType, codes: &[u8]) -> io::Result<Vec<u8>> {
    let mut file = Vec::new();
    let mut writer = png_writer(&mut file, size, colour)?;
    writer.write_image_data(codes)?;
    writer.finish()?;
    Ok(file)
}

/// Rounds a colour that is already in sRGB, from 0 to 255.
pub fn as_codes(colour: [f32; 3]) -> [u8; 3] {
    colour.map(|code| (code + 0.5) as u8)
}
