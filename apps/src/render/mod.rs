//! `kind = "render"`: a path-traced picture of a glTF scene.

mod compare;
mod compile;
pub mod demo;
pub mod glb_writer;
mod gltf;
mod picture;
mod scene;
mod survey;

use idlegrid_common::api::Format;
use idlegrid_common::spec::{MAX_SIDE, RenderSpec, Size};
use idlegrid_common::{BlockId, BlockShape, SplitMix64, Work};
use idlegrid_kernels::pathtrace::{KERNEL, Params, TILE};

pub(crate) use self::compare::is_close;
pub use self::gltf::files_needed;
use self::picture::Picture;
use crate::plan::Plan;
use crate::{Content, Result, Upload, refuse};

const DEFAULT_HEIGHT: u32 = 720;
/// Samples that one work-item takes: few enough for a short launch on a GPU.
const PART_SAMPLES: u32 = 16;
/// A picture with fewer tiles than this is cut by sample range too, so that a fleet can share it,
const WANTED_BLOCKS: u32 = 16_384;
/// but not into blocks of fewer samples a pixel than this, whose results would cost more to send.
const MIN_BLOCK_SAMPLES: u32 = 256;

pub(crate) fn plan(spec: &mut RenderSpec, upload: &Upload) -> Result<Plan> {
    let in_scene = |error: crate::JobError| error.within(&spec.scene);
    let scene =
        gltf::import(&Upload::resolve("", &spec.scene)?, &upload.in_memory()?).map_err(in_scene)?;
    let aspect = scene.camera.and_then(|camera| camera.aspect).unwrap_or(16.0 / 9.0);
    let width = ((f64::from(DEFAULT_HEIGHT) * aspect).round() as u32).clamp(1, MAX_SIDE);
    let size = spec.size.unwrap_or(Size { width, height: DEFAULT_HEIGHT });
    let compiled = compile::compile(scene, size).map_err(in_scene)?;
    spec.size = Some(size);

    let tiles = size.width.div_ceil(TILE) * size.height.div_ceil(TILE);
    let passes = (WANTED_BLOCKS / tiles).min(spec.samples / MIN_BLOCK_SAMPLES).max(1);
    let parts = spec.samples.div_ceil(passes).div_ceil(PART_SAMPLES);
    let block_samples = parts * PART_SAMPLES;
    let key = SplitMix64::new(spec.seed).next_u64();
    let params = Params {
        width: size.width,
        height: size.height,
        samples: spec.samples,
        part_samples: PART_SAMPLES,
        block_samples,
        seed: [key as u32, (key >> 32) as u32],
        ..compiled.view
    };
    let costs = survey::block_costs(spec.cost_map, params, &compiled.input)?;
    let blocks = u64::from(tiles) * u64::from(spec.samples.div_ceil(block_samples));
    Ok(Plan {
        params: bytemuck::cast_slice(&[params]).to_vec(),
        inputs: vec![compiled.input.into()],
        costs,
        warnings: compiled.warnings,
        ..Plan::new(KERNEL, blocks, BlockShape::summed(parts, TILE * TILE, 3))
    })
}

/// A path takes some thousands, and more as the tree of a larger scene gets deeper.
pub(crate) fn operations(spec: &RenderSpec, scene_bytes: u64) -> f64 {
    let pixels = spec.size.map_or(0.0, |size| f64::from(size.width) * f64::from(size.height));
    pixels * f64::from(spec.samples) * 250.0 * (scene_bytes.max(2) as f64).log2()
}

/// Where in the picture a block is.
pub(crate) fn place_of(work: &Work, BlockId(block): BlockId) -> Option<String> {
    let Ok([params]) = bytemuck::try_cast_slice::<u32, Params>(&work.params) else { return None };
    let [x, y] = params.corner_of(block as u32);
    Some(format!("the {TILE}x{TILE} pixels from x = {x}, y = {y}"))
}

pub(crate) fn outputs(work: &Work, blocks: Vec<f32>) -> Result<Vec<(Format, Content)>> {
    let Ok([params]) = bytemuck::try_cast_slice::<u32, Params>(&work.params) else {
        refuse!("the job was prepared for {}, which this release does not have", work.kernel);
    };
    let picture = Picture::from_blocks(params, blocks);
    let (png, exr) = rayon::join(|| picture.to_png(), || picture.to_exr());
    Ok(vec![(Format::Png, png?.into()), (Format::Exr, exr?.into())])
}
