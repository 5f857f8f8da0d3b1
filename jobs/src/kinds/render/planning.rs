//! From a render's settings and files to its kernel, its inputs and its blocks.

use std::path::Path;

use idlegrid_api::spec::{CostMap, Crop, RenderSpec, Size};
use idlegrid_common::{
    BlockShape, MAX_ANIMATION_BLOCKS, MAX_BLOCKS, Order, SliceStride, SplitMix64, Work,
};
use idlegrid_files::{JobError, Result, Upload, refuse};
use idlegrid_kernels::pathtrace::{FAR, ImageTiling, SECTION_UNIT, TILE};
use idlegrid_kernels::{Input, PathProbe, pathtrace};
use idlegrid_render::compile::{Compiled, compile};
use idlegrid_render::{Denoiser, exposure, import};

use crate::kind::{Plan, Sliced};

/// Samples that one work-item takes: few enough for a short launch on a GPU.
const PART_SAMPLES: u32 = 16;
/// A job with fewer tiles than this is cut by sample range too, so that a fleet can share it,
const WANTED_BLOCKS: u32 = 16_384;
/// but not into blocks of fewer samples a pixel than this, whose results would cost more to send.
const MIN_BLOCK_SAMPLES: u32 = 256;
/// Each block of a tile must show by itself that it is quiet, so with a threshold there are fewer.
const WANTED_ADAPTIVE_BLOCKS: u32 = 2048;
/// The frames that a device keeps: the last, the present and the next.
const FRAME_SLOTS: u64 = 3;
/// The denoiser's own memory.
const DENOISING_BYTES: u64 = 400 << 20;

pub(crate) fn plan(spec: &mut RenderSpec, upload: &Upload, drafts: &Path) -> Result<Plan> {
    if spec.denoise {
        Denoiser::load()?;
    }
    let mut compiled = import_and_compile(spec, upload, drafts)?;
    if spec.exposure.is_none() && !compiled.has_known_light {
        spec.exposure = exposure::meter(&probe_at_start(&compiled)?, compiled.size);
        compiled.warnings.extend(spec.exposure.map(|stops| {
            let look = if stops < 0.0 { "white" } else { "black" };
            format!(
                "its PNG would be nearly {look}, so its exposure is set to {stops:+} stops. `exposure` sets another, \
                 and `daylight` adds a sky and a sun"
            )
        }));
    }
    let Compiled { shared, features, frames: content, frame_bytes, size, warnings, .. } = compiled;
    spec.size = Some(size);
    let crop = crop_of(spec, size)?;
    let frames = spec.animated().map_or(1, |frames| frames.count());
    let tiling = tiling_of(spec, crop.size, frames);
    let frame_blocks = u64::from(tiling.tiles()) * u64::from(tiling.passes());
    if frame_blocks * u64::from(frames) > MAX_ANIMATION_BLOCKS {
        refuse!(
            "the animation is too large: at {}, a job has up to {} frames",
            crop.size,
            MAX_ANIMATION_BLOCKS / frame_blocks
        );
    }
    if spec.denoise {
        // The whole picture is then in memory, with its albedo and its normals.
        upload.afford(
            DENOISING_BYTES + 64 * u64::from(crop.size.width) * u64::from(crop.size.height),
        )?;
    }
    let is_extended = spec.floor || frame_blocks * u64::from(frames) > MAX_BLOCKS;

    let used = |holds: bool, feature: u32| if holds { feature } else { 0 };
    // Passes are averaged, so each may be noisier than the picture, and exposure shows noise.
    let allowance = (f64::from(tiling.passes()) / spec.exposure.unwrap_or(0.0).exp2()).sqrt();
    let params = pathtrace::Params {
        tiling,
        features: features
            | used(spec.transparent || spec.background.is_some(), pathtrace::TRANSPARENT)
            | used(spec.layers || spec.denoise, pathtrace::LAYERS),
        full_size: [size.width, size.height],
        corner: [crop.left, crop.top],
        frames,
        frame_units: (frame_bytes / SECTION_UNIT as u64) as u32,
        halving: (spec.animated().is_some()
            && !matches!(spec.cost_map, CostMap::None | CostMap::Depth))
        .into(),
        bounces: spec.bounces.unwrap_or(u32::MAX),
        clamp: spec.clamp.map_or(FAR, |clamp| clamp as f32),
        noise: spec.noise.map_or(0.0, |noise| (noise * allowance) as f32),
    };
    let shape =
        BlockShape::summed(tiling.block_samples / PART_SAMPLES, TILE * TILE, params.values());
    let mut plan = Plan {
        params: bytemuck::cast_slice(&[params]).to_vec(),
        inputs: vec![shared.into()],
        warnings,
        feature: is_extended.then_some(pathtrace::EXTENDED),
        learns_costs: matches!(spec.cost_map, CostMap::Measured | CostMap::Pbt),
        ..Plan::new(pathtrace::KERNEL, frame_blocks * u64::from(frames), shape)
    };
    match spec.animated() {
        None => plan.inputs.push(content),
        Some(_) => plan.sliced.push(Sliced {
            extent: 0..content.length,
            content,
            slice_bytes: frame_bytes,
            numbering: vec![SliceStride { every: frame_blocks as u32, count: frames, step: 1 }],
            // Where frames are small and quick, one launch of a GPU spans many.
            slots: ((64 << 20) / frame_bytes).clamp(FRAME_SLOTS, 64),
        }),
    }
    Ok(plan)
}

/// Follows paths through the whole picture at the scene's start, whatever the job's crop, frames and seed.
fn probe_at_start(Compiled { shared, features, start, size, .. }: &Compiled) -> Result<PathProbe> {
    let tiling = tiling_of(&RenderSpec::new("", None, PART_SAMPLES), *size, 1);
    let inputs = vec![Input::copy(shared)?, Input::copy(&start.bytes()?)?];
    let params = pathtrace::Params {
        tiling,
        features: *features,
        full_size: [size.width, size.height],
        frames: 1,
        bounces: u32::MAX,
        clamp: FAR,
        ..Default::default()
    };
    let params = bytemuck::cast_slice(&[params]).to_vec();
    let order = Order::sequential(tiling.tiles().into(), 1);
    let bare = Work::of_kernel(pathtrace::KERNEL, order, BlockShape::summed(1, TILE * TILE, 3))
        .with_params(params);
    let work = Work { inputs: vec![idlegrid_common::Digest::of(b""); inputs.len()], ..bare };
    PathProbe::new(&work, inputs)
        .map_err(|error| JobError::Invalid(format!("cannot meter it: {error}")))
}

fn import_and_compile(spec: &RenderSpec, upload: &Upload, drafts: &Path) -> Result<Compiled> {
    let upload = &upload.in_memory()?;
    let in_scene = |error: JobError| error.within(&spec.scene);
    let read_panorama = |name: &String| {
        import::panorama(&Upload::resolve("", name)?, upload).map_err(|error| error.within(name))
    };
    let (scene, panorama) = rayon::join(
        || import::scene(spec, upload).map_err(in_scene),
        || spec.environment.as_ref().map(read_panorama).transpose(),
    );
    compile(scene?, panorama?, spec, drafts).map_err(in_scene)
}

fn crop_of(spec: &RenderSpec, size: Size) -> Result<Crop> {
    let crop = spec.crop.unwrap_or(Crop { size, left: 0, top: 0 });
    if crop.left + crop.size.width > size.width || crop.top + crop.size.height > size.height {
        refuse!("the crop {crop} reaches outside the picture, which is {size}");
    }
    Ok(crop)
}

fn tiling_of(spec: &RenderSpec, Size { width, height }: Size, frames: u32) -> ImageTiling {
    let tiles = width.div_ceil(TILE) * height.div_ceil(TILE);
    let wanted = if spec.noise.is_some() { WANTED_ADAPTIVE_BLOCKS } else { WANTED_BLOCKS };
    let passes = (wanted / tiles / frames).min(spec.samples / MIN_BLOCK_SAMPLES).max(1);
    let key = SplitMix64::new(spec.seed).next_u64();
    ImageTiling {
        width,
        height,
        samples: spec.samples,
        part_samples: PART_SAMPLES,
        block_samples: spec.samples.div_ceil(passes).next_multiple_of(PART_SAMPLES),
        seed: [key as u32, (key >> 32) as u32],
    }
}

/// A path takes some thousands, and more as the tree of a larger scene gets deeper.
pub(crate) fn operations(spec: &RenderSpec, scene_bytes: u64) -> f64 {
    let size = spec.crop.map(|crop| crop.size).or(spec.size);
    let pixels = size.map_or(0.0, |size| f64::from(size.width) * f64::from(size.height));
    let frames = spec.animated().map_or(1, |frames| frames.count());
    f64::from(frames)
        * pixels
        * f64::from(spec.samples)
        * 250.0
        * (scene_bytes.max(2) as f64).log2()
}
