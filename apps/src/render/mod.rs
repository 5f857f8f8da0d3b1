//! `kind = "render"`: a path-traced picture of a glTF scene.

mod archive;
mod compare;
mod compile;
pub mod demo;
pub mod glb_writer;
mod gltf;
mod picture;
mod scene;
mod survey;

use idlegrid_common::api::{Format, HeatMap};
use idlegrid_common::spec::{MAX_SIDE, RenderSpec, Size};
use idlegrid_common::{BlockId, BlockShape, SplitMix64, Work};
use idlegrid_kernels::pathtrace::{KERNEL, Params, TILE};

pub(crate) use self::compare::is_close;
use self::picture::Picture;
pub(crate) use self::picture::display;
use crate::plan::Plan;
use crate::preview::Canvas;
use crate::{Content, Result, Upload, refuse};

const DEFAULT_HEIGHT: u32 = 720;
/// Samples that one work-item takes: few enough for a short launch on a GPU.
const PART_SAMPLES: u32 = 16;
/// A picture with fewer tiles than this is cut by sample range too, so that a fleet can share it,
const WANTED_BLOCKS: u32 = 16_384;
/// but not into blocks of fewer samples a pixel than this, whose results would cost more to send.
const MIN_BLOCK_SAMPLES: u32 = 256;

/// The files beside a scene that it needs. A zip has its own.
pub fn files_needed(scene: &bytes::Bytes) -> Result<Vec<String>> {
    if archive::is_zip(scene) { Ok(Vec::new()) } else { gltf::files_needed(scene) }
}

/// The scene, and any warning about which it is.
fn import(path: &str, upload: &Upload) -> Result<(scene::Scene, Option<String>)> {
    let file = upload.get(path)?.bytes()?;
    if !archive::is_zip(&file) {
        return Ok((gltf::import(path, upload)?, None));
    }
    let archive::Unpacked { scene, files, warning } = archive::unpack(file)?;
    Ok((gltf::import(&scene, &files).map_err(|error| error.within(&scene))?, warning))
}

pub(crate) fn plan(spec: &mut RenderSpec, upload: &Upload) -> Result<Plan> {
    let in_scene = |error: crate::JobError| error.within(&spec.scene);
    let (scene, choice) =
        import(&Upload::resolve("", &spec.scene)?, &upload.in_memory()?).map_err(in_scene)?;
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
        warnings: choice.into_iter().chain(compiled.warnings).collect(),
        ..Plan::new(KERNEL, blocks, BlockShape::summed(parts, TILE * TILE, 3))
    })
}

/// A path takes some thousands, and more as the tree of a larger scene gets deeper.
pub(crate) fn operations(spec: &RenderSpec, scene_bytes: u64) -> f64 {
    let pixels = spec.size.map_or(0.0, |size| f64::from(size.width) * f64::from(size.height));
    pixels * f64::from(spec.samples) * 250.0 * (scene_bytes.max(2) as f64).log2()
}

fn params_of(work: &Work) -> Result<&Params> {
    let Ok([params]) = bytemuck::try_cast_slice(&work.params) else {
        refuse!("the job was prepared for {}, which this release does not have", work.kernel);
    };
    Ok(params)
}

pub(crate) fn heat_map(work: &Work, input: &Content) -> Result<HeatMap> {
    survey::heat_map(*params_of(work)?, input)
}

pub(crate) fn paint(work: &Work, BlockId(block): BlockId, result: &[u8], canvas: &mut Canvas) {
    let Ok(params) = params_of(work) else { return };
    let ([left, top], pass) = (params.corner_of(block as u32), block as u32 / params.tiles());
    let samples = params.block_samples.min(params.samples - pass * params.block_samples);
    for (index, sum) in (0..).zip(result.as_chunks::<4>().0.as_chunks::<3>().0) {
        canvas.add(
            [left + index % TILE, top + index / TILE],
            sum.map(f32::from_le_bytes),
            samples as f32,
        );
    }
}

/// Where in the picture a block is.
pub(crate) fn place_of(work: &Work, BlockId(block): BlockId) -> Option<String> {
    let params = params_of(work).ok()?;
    let [x, y] = params.corner_of(block as u32);
    Some(format!("the {TILE}x{TILE} pixels from x = {x}, y = {y}"))
}

pub(crate) fn outputs(work: &Work, blocks: Vec<f32>) -> Result<Vec<(Format, Content)>> {
    let picture = Picture::from_blocks(params_of(work)?, blocks);
    let (png, exr) = rayon::join(|| picture.to_png(), || picture.to_exr());
    Ok(vec![(Format::Png, png?.into()), (Format::Exr, exr?.into())])
}
