//! `kind = "mandelbrot"`: a picture, and a loop whose blocks differ a thousandfold in cost.

use std::f32::consts::TAU;
use std::io::{self, Write};

use idlegrid_common::api::Format;
use idlegrid_common::spec::{MandelbrotSpec, Size};
use idlegrid_common::{BlockId, Scalar};
use idlegrid_kernels::mandelbrot::{
    KERNEL_F32, KERNEL_F64, SHAPE, SMOOTHING_STEPS, TILE_HEIGHT, TILE_WIDTH,
};
use rayon::prelude::*;

use crate::array::npy;
use crate::assembly::Shelf;
use crate::compare::within;
use crate::plan::Plan;
use crate::{Content, Result, refuse};

/// Floats will do while a pixel is at least this wide, which is some eighty of their steps near 2.
const FLOAT_PIXEL: f64 = 1e-5;
/// Under this, neighbouring pixels are the same double.
const DOUBLE_PIXEL: f64 = 4e-16;

fn tiles(Size { width, height }: Size) -> (usize, usize) {
    ((width as usize).div_ceil(TILE_WIDTH), (height as usize).div_ceil(TILE_HEIGHT))
}

pub(crate) fn plan(spec: &MandelbrotSpec) -> Result<Plan> {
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

/// Ten for each step, counted on a coarse grid of points.
pub(crate) fn operations(spec: &MandelbrotSpec) -> f64 {
    const SIDE: u32 = 12;
    let (width, height) = (f64::from(spec.size.width), f64::from(spec.size.height));
    let offset = |index: u32| ((f64::from(index) + 0.5) / f64::from(SIDE) - 0.5) * spec.width;
    let steps = |point: u32| {
        let c = [
            spec.center[0] + offset(point % SIDE),
            spec.center[1] + offset(point / SIDE) * height / width,
        ];
        let next = |&[x, y]: &[f64; 2]| Some([x * x - y * y + c[0], 2.0 * x * y + c[1]]);
        let orbit = std::iter::successors(Some([0.0; 2]), next).take(spec.max_iterations as usize);
        orbit.take_while(|[x, y]| x * x + y * y <= 4.0).count()
    };
    let steps: usize = (0..SIDE * SIDE).into_par_iter().map(steps).sum();
    10.0 * width * height * steps as f64 / f64::from(SIDE * SIDE)
}

/// The steps take only sums and products, which every device rounds alike.
pub(crate) fn is_close(a: &[u8], b: &[u8]) -> bool {
    let pixels = |bytes| bytemuck::cast_slice::<u8, [[u8; 4]; 2]>(bytes).iter();
    pixels(a).zip(pixels(b)).all(|([steps, far], [other_steps, other_far])| {
        let [far, other] = [far, other_far].map(|far| f64::from(f32::from_le_bytes(*far)));
        steps == other_steps && within(far, other, 1e-4 * far.min(other))
    })
}

/// Where in the picture a block is.
pub(crate) fn place_of(spec: &MandelbrotSpec, BlockId(block): BlockId) -> String {
    let (block, across) = (block as usize, tiles(spec.size).0);
    let (x, y) = (block % across * TILE_WIDTH, block / across * TILE_HEIGHT);
    format!("the {TILE_WIDTH}x{TILE_HEIGHT} pixels from x = {x}, y = {y}")
}

pub(crate) fn outputs(spec: &MandelbrotSpec, shelf: Shelf) -> Result<Vec<(Format, Content)>> {
    let Size { width, height } = spec.size;
    let (mut array, mut picture) = (shelf.draft(), shelf.draft());
    array.write_all(&npy::header(Scalar::U32, &[height.into(), width.into()]))?;
    let mut encoder = png::Encoder::new(&mut picture, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_source_srgb(png::SrgbRenderingIntent::Perceptual);
    encoder.set_compression(png::Compression::Fast);
    let mut png = encoder.write_header().map_err(io::Error::from)?;
    let mut rows = png.stream_writer_with_size(1 << 16).map_err(io::Error::from)?;

    let mut rows_left = height as usize;
    shelf.each_run(tiles(spec.size).0, |band| {
        let band: &[[[u8; 4]; 2]] = bytemuck::cast_slice(band);
        let at = |x, y| band[(x / TILE_WIDTH * TILE_HEIGHT + y) * TILE_WIDTH + x % TILE_WIDTH];
        let lines =
            (0..rows_left.min(TILE_HEIGHT)).map(|y| (0..width as usize).map(move |x| at(x, y)));
        let pixels: Vec<_> = lines.flatten().collect();
        rows_left = rows_left.saturating_sub(TILE_HEIGHT);
        array
            .write_all(pixels.iter().map(|[steps, _]| *steps).collect::<Vec<_>>().as_flattened())?;
        let colours = pixels.par_iter().map(|&[steps, far]| match u32::from_le_bytes(steps) {
            steps if steps >= spec.max_iterations => [0; 3],
            steps => colour(steps, f32::from_le_bytes(far)),
        });
        rows.write_all(colours.collect::<Vec<_>>().as_flattened())
    })?;
    rows.finish().map_err(io::Error::from)?;
    png.finish().map_err(io::Error::from)?;
    Ok(vec![(Format::Png, picture.finish()), (Format::Npy, array.finish())])
}

/// A step squares the radius, so its double logarithm says how far between two steps a point escaped.
fn colour(steps: u32, squared_radius: f32) -> [u8; 3] {
    let smooth = (steps + SMOOTHING_STEPS) as f32 - squared_radius.min(f32::MAX).log2().log2();
    let smooth = smooth.max(0.0);
    // The hue goes round ever more slowly, and the far outside is dark.
    let (turn, light) = (0.75 * (smooth + 8.0).ln(), 1.0 - (-0.06 * (smooth + 2.0)).exp());
    [0.0, 0.1, 0.22].map(|lag| (255.0 * light * (0.55 + 0.45 * (TAU * (turn + lag)).cos())) as u8)
}
