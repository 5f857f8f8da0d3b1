//! `kind = "mandelbrot"`: a picture, and a loop whose blocks differ a thousandfold in cost.

use std::f32::consts::TAU;
use std::io::{self, Write};
use std::path::Path;

use idlegrid_api::spec::{MandelbrotSpec, Size};
use idlegrid_api::{Format, HeatMap};
use idlegrid_common::{BlockId, BlockRange, RangeSet, Scalar, Work};
use idlegrid_files::{Content, Result, ResultBuffer, refuse};
use idlegrid_kernels::mandelbrot::{
    KERNEL_F32, KERNEL_F64, SHAPE, SMOOTHING_STEPS, TILE_HEIGHT, TILE_WIDTH,
};
use idlegrid_render::png_writer;
use rayon::prelude::*;

use crate::array::{ArrayReader, npy};
use crate::floats::within;
use crate::kind::{
    Assembler, Canvas, Coverage, Gaps, InOrder, Kind, Picture, Plan, Planned, Prepared, Results,
    as_codes,
};

/// `f32` is precise enough while a pixel is at least this wide, which is about eighty ulps near 2.
const FLOAT_PIXEL: f64 = 1e-5;
/// Under this, neighbouring pixels are the same double.
const DOUBLE_PIXEL: f64 = 4e-16;

/// The count of a pixel that has not been computed.
const MISSING_STEPS: u32 = u32::MAX;

/// The most cells along a heat map, and the most steps that it may take.
const HEAT_SIDE: u32 = 160;
const HEAT_STEPS: u32 = 1 << 26;

impl Kind for MandelbrotSpec {
    fn plan(&mut self, _reader: &ArrayReader) -> Result<Planned> {
        plan(self).map(Planned::Kernel)
    }

    fn operations(&self, _job: &Prepared) -> f64 {
        operations(self)
    }

    fn results_agree(&self, _job: &Prepared, results: Results) -> io::Result<bool> {
        Ok(!results.is_same_class && is_close(results.a, results.b))
    }

    fn server_can_compute(&self) -> bool {
        true
    }

    fn assembler(
        &self,
        work: &Work,
        blocks: BlockRange,
        drafts: &Path,
    ) -> Result<Box<dyn Assembler>> {
        let spec = self.clone();
        InOrder::start(work, blocks, drafts, move |_, results, missing| {
            outputs(&spec, results, missing)
        })
    }

    fn describe_gaps(&self, _work: &Work, coverage: &Coverage) -> Gaps {
        coverage.describe(&format!(
            "Their pixels are transparent, and their counts are {MISSING_STEPS}."
        ))
    }

    fn describe_block(&self, work: &Work, position: u64) -> Option<String> {
        Some(place_of(self, work.order.block_at(position)))
    }

    fn picture(&self) -> Option<&dyn Picture> {
        Some(self)
    }
}

impl Picture for MandelbrotSpec {
    fn size(&self, _work: &Work) -> Option<Size> {
        Some(self.size)
    }

    fn paint(&self, _work: &Work, block: BlockId, result: &[u8], canvas: &mut Canvas) {
        paint(self, block, result, canvas);
    }

    fn to_png(&self, canvas: &Canvas) -> io::Result<Vec<u8>> {
        canvas.to_png(as_codes)
    }

    fn heat_map(&self, _work: &Work, _files: &[Content]) -> Result<HeatMap> {
        Ok(heat_map(self))
    }
}

fn tiles(Size { width, height }: Size) -> (usize, usize) {
    ((width as usize).div_ceil(TILE_WIDTH), (height as usize).div_ceil(TILE_HEIGHT))
}

fn plan(spec: &MandelbrotSpec) -> Result<Plan> {
    let (Size { width, height }, (across, down)) = (spec.size, tiles(spec.size));
    let pixel = spec.width / f64::from(width);
    if pixel < DOUBLE_PIXEL {
        refuse!("width: a pixel would be {pixel:.1e} wide, and doubles end at {DOUBLE_PIXEL:e}");
    }
    let from_middle =
        |index: usize, side: u32| (index as f64 + 0.5 - f64::from(side) / 2.0) * pixel;
    let reals = (0..across * TILE_WIDTH).map(|x| spec.center[0] + from_middle(x, width));
    let axes =
        reals.chain((0..down * TILE_HEIGHT).map(|y| spec.center[1] - from_middle(y, height)));
    let doubles = pixel < FLOAT_PIXEL;
    let (kernel, axes): (_, Vec<u8>) = match doubles {
        true => (KERNEL_F64, axes.flat_map(f64::to_le_bytes).collect()),
        false => (KERNEL_F32, axes.flat_map(|part| (part as f32).to_le_bytes()).collect()),
    };
    Ok(Plan {
        params: vec![across as u32, spec.max_iterations],
        inputs: vec![axes.into()],
        doubles,
        ..Plan::new(kernel, (across * down) as u64, SHAPE)
    })
}

/// The steps of the middle of each cell of a grid over the picture, up to `most`.
fn steps_on_grid(spec: &MandelbrotSpec, [columns, rows]: [u32; 2], most: u32) -> Vec<f64> {
    let aspect = f64::from(spec.size.height) / f64::from(spec.size.width);
    let offset =
        |index: u32, of: u32| ((f64::from(index) + 0.5) / f64::from(of) - 0.5) * spec.width;
    let steps = |point: u32| {
        let c = [
            spec.center[0] + offset(point % columns, columns),
            spec.center[1] - offset(point / columns, rows) * aspect,
        ];
        let next = |&[x, y]: &[f64; 2]| Some([x * x - y * y + c[0], 2.0 * x * y + c[1]]);
        let orbit = std::iter::successors(Some([0.0; 2]), next).take(most as usize);
        orbit.take_while(|[x, y]| x * x + y * y <= 4.0).count() as f64
    };
    (0..columns * rows).into_par_iter().map(steps).collect()
}

/// Estimates the job's operations, at ten for each step of a coarse grid of points.
fn operations(spec: &MandelbrotSpec) -> f64 {
    let steps = steps_on_grid(spec, [12; 2], spec.max_iterations);
    let pixels = f64::from(spec.size.width) * f64::from(spec.size.height);
    10.0 * pixels * steps.iter().sum::<f64>() / steps.len() as f64
}

fn heat_map(spec: &MandelbrotSpec) -> HeatMap {
    // The more steps a point may take, the fewer points are tried.
    let side = (HEAT_STEPS / spec.max_iterations).isqrt().min(HEAT_SIDE);
    let Size { width, height } = spec.size;
    let grid = [width, height].map(|pixels| (pixels * side).div_ceil(width.max(height)));
    let steps = steps_on_grid(spec, grid, spec.max_iterations);
    HeatMap::new(grid[0], &steps, "The steps of one point in each cell, counted on the server.")
}

fn paint(spec: &MandelbrotSpec, block: BlockId, result: &[u8], canvas: &mut Canvas) {
    let [left, top] = corner_of(spec, block);
    for (index, &pixel) in result.as_chunks::<4>().0.as_chunks().0.iter().enumerate() {
        let place = [left + index % TILE_WIDTH, top + index / TILE_WIDTH];
        canvas.add(place.map(|along| along as u32), colour(spec, pixel).map(f32::from), 1.0);
    }
}

fn corner_of(spec: &MandelbrotSpec, BlockId(block): BlockId) -> [usize; 2] {
    let block = block as usize;
    let across = tiles(spec.size).0;
    [block % across * TILE_WIDTH, block / across * TILE_HEIGHT]
}

/// The steps take only sums and products, which every device rounds alike.
fn is_close(a: &[u8], b: &[u8]) -> bool {
    let pixels = |bytes| bytemuck::cast_slice::<u8, [[u8; 4]; 2]>(bytes).iter();
    pixels(a).zip(pixels(b)).all(|([steps, far], [other_steps, other_far])| {
        let [far, other] = [far, other_far].map(|far| f64::from(f32::from_le_bytes(*far)));
        steps == other_steps && within(far, other, 1e-4 * far.min(other))
    })
}

/// Where in the picture a block is.
fn place_of(spec: &MandelbrotSpec, block: BlockId) -> String {
    let [x, y] = corner_of(spec, block);
    format!("the {TILE_WIDTH}x{TILE_HEIGHT} pixels from x = {x}, y = {y}")
}

fn outputs(
    spec: &MandelbrotSpec,
    mut result_buffer: ResultBuffer,
    missing: &RangeSet,
) -> Result<Vec<(Format, Content)>> {
    result_buffer.fill(missing, &MISSING_STEPS.to_le_bytes())?;
    let colour_type = if missing.is_empty() { png::ColorType::Rgb } else { png::ColorType::Rgba };
    let Size { width, height } = spec.size;
    let mut array = result_buffer.draft();
    let mut picture = result_buffer.draft();
    array.write_all(&npy::header(Scalar::U32, &[height.into(), width.into()]))?;
    let mut png = png_writer(&mut picture, spec.size, colour_type)?;
    let mut rows = png.stream_writer_with_size(1 << 16).map_err(io::Error::from)?;

    let mut rows_left = height as usize;
    result_buffer.each_run(tiles(spec.size).0, |band| {
        let band: &[[[u8; 4]; 2]] = bytemuck::cast_slice(band);
        let at = |x, y| band[(x / TILE_WIDTH * TILE_HEIGHT + y) * TILE_WIDTH + x % TILE_WIDTH];
        let lines =
            (0..rows_left.min(TILE_HEIGHT)).map(|y| (0..width as usize).map(move |x| at(x, y)));
        let pixels: Vec<_> = lines.flatten().collect();
        rows_left = rows_left.saturating_sub(TILE_HEIGHT);
        array
            .write_all(pixels.iter().map(|[steps, _]| *steps).collect::<Vec<_>>().as_flattened())?;
        let colours = pixels.par_iter().map(|&pixel| colour(spec, pixel));
        if missing.is_empty() {
            return rows.write_all(colours.collect::<Vec<_>>().as_flattened());
        }
        let with_alpha = |([r, g, b], [steps, _]): ([u8; 3], &[[u8; 4]; 2])| {
            [r, g, b, if *steps == MISSING_STEPS.to_le_bytes() { 0 } else { u8::MAX }]
        };
        rows.write_all(colours.zip(&pixels).map(with_alpha).collect::<Vec<_>>().as_flattened())
    })?;
    rows.finish().map_err(io::Error::from)?;
    png.finish().map_err(io::Error::from)?;
    Ok(vec![(Format::Png, picture.finish()), (Format::Npy, array.finish())])
}

/// A step squares the radius, so its double logarithm says how far between two steps a point escaped.
fn colour(spec: &MandelbrotSpec, [steps, far]: [[u8; 4]; 2]) -> [u8; 3] {
    let steps = u32::from_le_bytes(steps);
    let squared_radius = f32::from_le_bytes(far);
    if steps >= spec.max_iterations {
        return [0; 3];
    }
    let smooth = (steps + SMOOTHING_STEPS) as f32 - squared_radius.min(f32::MAX).log2().log2();
    let smooth = smooth.max(0.0);
    // The hue goes round ever more slowly, and the far outside is dark.
    let turn = 0.75 * (smooth + 8.0).ln();
    let light = 1.0 - (-0.06 * (smooth + 2.0)).exp();
    [0.0, 0.1, 0.22].map(|lag| (255.0 * light * (0.55 + 0.45 * (TAU * (turn + lag)).cos())) as u8)
}
