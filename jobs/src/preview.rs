//! Small pictures of a job: as far as it has come, and once it is done.

use std::io::{self, BufReader};

use idlegrid_api::spec::{JobKind, JobSpec, Size};
use idlegrid_common::{BlockRange, RangeSet, Work};
use idlegrid_files::{Content, Result, refuse};

use crate::kind::{Canvas, as_codes};
use crate::kinds::kind_of;

/// The blocks of a picture, or of an animation's first frame, that have come so far.
pub struct Preview {
    kind: JobKind,
    work: Work,
    canvas: Canvas,
}

impl Preview {
    /// An empty preview, or `None` if the job's result is no picture.
    pub fn new(spec: &JobSpec, work: Work, longest_side: u32) -> Option<Self> {
        let size = kind_of(&spec.kind).picture()?.size(&work)?;
        Some(Self { kind: spec.kind.clone(), work, canvas: Canvas::new(size, longest_side) })
    }

    /// Paints those of the blocks in `range` that are `accepted`. `results` has all of `range`.
    pub fn add(&mut self, range: BlockRange, results: &[u8], accepted: &RangeSet) {
        let Some(picture) = kind_of(&self.kind).picture() else { return };
        let end = range.end.min(self.work.order.frame(0).end);
        for (position, result) in
            (range.start..end).zip(results.chunks_exact(self.work.result_bytes()))
        {
            if accepted.covers(BlockRange::new(position, position + 1)) {
                picture.paint(
                    &self.work,
                    self.work.order.block_at(position),
                    result,
                    &mut self.canvas,
                );
            }
        }
    }

    /// A copy with at most `longest_side` pixels along either side.
    pub fn shrunk(&self, longest_side: u32) -> Self {
        Self {
            kind: self.kind.clone(),
            work: self.work.clone(),
            canvas: self.canvas.shrunk(longest_side),
        }
    }

    /// Encodes it. Blocks with no result yet are transparent.
    pub fn to_png(&self) -> io::Result<Vec<u8>> {
        kind_of(&self.kind).picture().ok_or(io::ErrorKind::Unsupported)?.to_png(&self.canvas)
    }
}

/// Makes a thumbnail of a finished PNG, reading it a row at a time.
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
