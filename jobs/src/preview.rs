//! Small pictures of a job: as far as it has come, and once it is done.

use std::io::{self, BufReader};

use idlegrid_api::spec::{JobKind, JobSpec, Size};
use idlegrid_common::{BlockRange, RangeSet, Work};
use idlegrid_files::{Content, Result, refuse};
use idlegrid_render::png_writer;

use crate::kinds::{mandelbrot, render};

/// Sums of premultiplied colours, coverage and weight, in cells that stand for a square of pixels.
pub(crate) struct Canvas {
    picture: Size,
    shrink: u32,
    cells: Vec<[f32; 5]>,
}

impl Canvas {
    fn new(picture: Size, longest_side: u32) -> Self {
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

    /// A pixel beyond the picture's edge is left out.
    pub fn add_covering(&mut self, [x, y]: [u32; 2], [r, g, b, a]: [f32; 4], weight: f32) {
        if x < self.picture.width && y < self.picture.height {
            let at = y / self.shrink * self.across() + x / self.shrink;
            self.cells[at as usize]
                .iter_mut()
                .zip([r, g, b, a, weight])
                .for_each(|(sum, more)| *sum += more);
        }
    }

    /// A cell with nothing in it is transparent.
    fn to_png(&self, display: impl Fn([f32; 3]) -> [u8; 3]) -> io::Result<Vec<u8>> {
        let code = |&[r, g, b, a, weight]: &[f32; 5]| match weight > 0.0 {
            true => render::unpremultiply([r, g, b, a].map(|sum| sum / weight), &display),
            false => [0; 4],
        };
        let size = Size { width: self.across(), height: self.picture.height.div_ceil(self.shrink) };
        let codes: Vec<_> = self.cells.iter().map(code).collect();
        png_of(size, png::ColorType::Rgba, codes.as_flattened())
    }
}

/// An sRGB file, compressed quickly because its owner is waiting.
pub(crate) fn png_of(size: Size, colour: png::ColorType, codes: &[u8]) -> io::Result<Vec<u8>> {
    let mut file = Vec::new();
    let mut writer = png_writer(&mut file, size, colour)?;
    writer.write_image_data(codes)?;
    writer.finish()?;
    Ok(file)
}

fn as_codes(colour: [f32; 3]) -> [u8; 3] {
    colour.map(|code| (code + 0.5) as u8)
}

/// The blocks of a picture, or of an animation's first frame, that have come so far.
pub struct Preview {
    kind: JobKind,
    work: Work,
    canvas: Canvas,
}

impl Preview {
    /// An empty one, if the job's result is a picture.
    pub fn new(spec: &JobSpec, work: Work, longest_side: u32) -> Option<Self> {
        let size = match &spec.kind {
            JobKind::Render(_) => render::size_of(&work)?,
            JobKind::Mandelbrot(picture) => picture.size,
            _ => return None,
        };
        Some(Self { kind: spec.kind.clone(), work, canvas: Canvas::new(size, longest_side) })
    }

    /// From the results of the blocks in `range`, takes those that are `accepted`.
    pub fn add(&mut self, range: BlockRange, results: &[u8], accepted: &RangeSet) {
        let end = range.end.min(self.work.order.frame(0).end);
        let blocks = (range.start..end).zip(results.chunks_exact(self.work.result_bytes()));
        for (position, result) in
            blocks.filter(|&(at, _)| accepted.covers(BlockRange::new(at, at + 1)))
        {
            let block = self.work.order.block_at(position);
            match &self.kind {
                JobKind::Mandelbrot(spec) => {
                    mandelbrot::paint(spec, block, result, &mut self.canvas)
                }
                _ => render::paint(&self.work, block, result, &mut self.canvas),
            }
        }
    }

    /// A copy, no longer than this on either side.
    pub fn shrunk(&self, longest_side: u32) -> Self {
        let across = self.canvas.across();
        let cells = &self.canvas.cells;
        let mut canvas =
            Canvas::new(Size { width: across, height: cells.len() as u32 / across }, longest_side);
        match canvas.shrink {
            1 => canvas.cells.copy_from_slice(cells),
            _ => (0..).zip(cells).for_each(|(at, &[r, g, b, a, weight])| {
                canvas.add_covering([at % across, at / across], [r, g, b, a], weight)
            }),
        }
        Self { kind: self.kind.clone(), work: self.work.clone(), canvas }
    }

    /// What has no result yet is transparent.
    pub fn to_png(&self) -> io::Result<Vec<u8>> {
        let JobKind::Render(spec) = &self.kind else { return self.canvas.to_png(as_codes) };
        let display = render::Display::of(spec);
        self.canvas.to_png(|radiance| display.codes(radiance))
    }
}

/// A finished PNG, made small. It is read a row at a time.
pub fn shrink_png(file: &Content, longest_side: u32) -> Result<Vec<u8>> {
    let mut reader =
        png::Decoder::new(BufReader::new(file.open(0)?)).read_info().map_err(io::Error::from)?;
    let channels = match reader.output_color_type() {
        (png::ColorType::Rgb, png::BitDepth::Eight) => 3,
        (png::ColorType::Rgba, png::BitDepth::Eight) => 4,
        _ => refuse!("the job's picture is not in 8-bit RGB"),
    };
    let (width, height) = reader.info().size();
    let mut canvas = Canvas::new(Size { width, height }, longest_side);
    for y in 0..height {
        let row = reader.next_row().map_err(io::Error::from)?;
        for (x, codes) in (0..).zip(row.iter().flat_map(|row| row.data().chunks_exact(channels))) {
            let coverage = codes.get(3).map_or(1.0, |&alpha| f32::from(alpha) / 255.0);
            let [r, g, b] = [0, 1, 2].map(|c| f32::from(codes[c]) * coverage);
            canvas.add_covering([x, y], [r, g, b, coverage], 1.0);
        }
    }
    Ok(canvas.to_png(as_codes)?)
}
