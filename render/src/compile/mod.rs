//! Turns a scene into the inputs of a path tracer.

mod albedo;
mod bounds;
mod bvh;
mod camera;
mod daylight;
mod emitters;
mod enclosure;
mod frames;
mod geometry;
mod lamps;
mod model;
mod packets;
mod palette;
mod panorama;
mod placing;
mod sections;
mod soup;
mod split;
mod tangents;

use std::path::Path;

use glam::DVec3;
use idlegrid_api::spec::{DEFAULT_FPS, RenderSpec, Size};
use idlegrid_files::{Content, Result, refuse};
use idlegrid_kernels::pathtrace::{Sky, View};
use idlegrid_kernels::{integrator, pathtrace};
use rayon::prelude::*;

use self::bounds::Extent;
use self::camera::Director;
use self::emitters::EmitterTree;
use self::frames::{Film, deformed_models};
use self::geometry::Geometry;
use self::model::Model;
use self::palette::{CURVES, Palette};
use self::placing::{Placed, extent_of};
use self::sections::Sections;
use crate::scene::material::Panorama;
use crate::scene::{Lamp, Scene};

/// An animation is measured at its start and so many times after, to frame all of it.
const FRAMING_POSES: u32 = 24;

/// A scene in the layout that the path tracer reads.
pub struct Compiled {
    /// What every block needs.
    pub shared: Vec<u8>,
    /// The path tracer that the scene needs.
    pub kernel: Kernel,
    /// Of the whole picture.
    pub size: Size,
    /// Whether all its light is the daylight, whose brightness is known.
    pub is_unlit: bool,
    /// What was left out or simplified.
    pub warnings: Vec<String>,
}

/// Which of the two path tracers renders a scene.
pub enum Kernel {
    /// It is quicker.
    Matte(View),
    /// The one with every feature.
    Studio {
        /// The bits of the features that the scene uses.
        features: u32,
        /// What changes from frame to frame, for each frame in turn.
        frames: Content,
        /// The size of one frame.
        frame_bytes: u64,
        /// A frame of the scene at its start.
        start: Content,
    },
}

/// Unless `may_be_matte`, the job asks for something that only the full kernel does.
pub fn compile(
    scene: Scene,
    panorama: Option<Panorama>,
    spec: &RenderSpec,
    may_be_matte: bool,
    drafts: &Path,
) -> Result<Compiled> {
    let Scene { meshes, materials, images, stage, mut warnings, most_triangles } = scene;
    let palette = &Palette::new(&materials, &images);
    let times = frames::times(spec);
    let models: Vec<Model> = meshes.par_iter().map(|mesh| Model::new(mesh, palette)).collect();
    // The framing, the sun, the focus and the exposure follow from the whole animation or from its start, so that a
    // frame is the same whichever others are rendered with it.
    let start = spec.animated().map(|_| 0.0);
    let first = stage.pose(start)?;
    let deformed = deformed_models(&first, palette);
    let (placed, left_out) = placing::place(&first, &models, &deformed, false);
    warnings.extend(left_out.into_iter().chain(timing_warning(spec, stage.duration())));

    let duration = start.and(stage.duration());
    let is_moving = duration.is_some();
    let mut extent = extent_of(&placed);
    for step in (1..=FRAMING_POSES).filter(|_| is_moving) {
        let pose = stage
            .pose(duration.map(|seconds| seconds * f64::from(step) / f64::from(FRAMING_POSES)))?;
        extent = extent.union(extent_of(
            &placing::place(&pose, &models, &deformed_models(&pose, palette), true).0,
        ));
    }
    if extent.is_empty() {
        let causes: String = warnings.iter().map(|warning| format!("; {warning}")).collect();
        refuse!("the scene has no triangles to draw{causes}");
    }
    let director = Director::new(spec, &first, extent, &mut warnings)?;
    let camera = director.camera(&first)?;
    let size = director.size;
    let focus = director.focus(&camera, &placed);

    let strength = spec.environment_strength.unwrap_or(1.0) as f32;
    let is_unlit = panorama.is_none() && first.lamps.is_empty() && daylight::is_needed(&placed);
    let is_dark = is_unlit || spec.daylight;
    let sun = (is_dark && strength > 0.0).then(|| daylight::sun(&camera, strength));
    let sky = if sun.is_some() { daylight::sky(strength) } else { Sky::default() };
    if !is_dark && panorama.is_none() && spec.environment_strength.is_some() {
        warnings.push(
            "`environment_strength` has no effect without `daylight`: the scene has its own light"
                .into(),
        );
    }

    let origin = origin_for(extent);
    let (moving, still): (Vec<Placed>, Vec<_>) = placed
        .into_iter()
        .map(|placed| placed.seen_from(origin))
        .partition(|placed| placed.moves && is_moving);
    let (mut geometry, roots) =
        Geometry::still(&models, &still, &moving, camera.eye - origin, most_triangles)?;
    if geometry.is_empty && !is_moving {
        refuse!("the scene has no triangles to draw: its nodes scale them all to nothing");
    }
    if let Some(materials) =
        palette.matte().filter(|_| may_be_matte && geometry.packets.colours.is_empty())
    {
        let lamps = first.lamps.iter().chain(&sun);
        let shared = matte_input(geometry, &materials, lamps, origin, sky);
        let view = director.view(&camera, origin);
        return Ok(Compiled { shared, kernel: Kernel::Matte(view), size, is_unlit, warnings });
    }

    let used = |holds: bool, feature: u32| if holds { feature } else { 0 };
    let features = palette.features()
        | used(panorama.is_some(), integrator::PANORAMA)
        | used(is_moving, integrator::MOTION);
    let emitters = std::mem::take(&mut geometry.emitters);
    let shared = studio_input(
        geometry,
        EmitterTree::build(&emitters),
        palette,
        panorama.map(|panorama| (panorama, strength)),
        sky,
    );
    let stage = &*stage;
    let models = &models;
    let fixed = (!is_moving).then_some(&first);
    let film = Film {
        spec,
        stage,
        palette,
        models,
        director,
        times,
        fixed,
        origin,
        roots,
        emitters,
        sun,
        focus,
        most_triangles,
    };
    let start = Content::from(film.frame_at(start, 0.0)?);
    let (frames, frame_bytes) = match spec.animated() {
        Some(_) => film.all_frames(drafts)?,
        None => (start.clone(), 0),
    };
    Ok(Compiled {
        shared,
        kernel: Kernel::Studio { features, frames, frame_bytes, start },
        size,
        is_unlit,
        warnings,
    })
}

/// Surveyed models sit far from the origin, where 32-bit floats are too coarse.
fn origin_for(extent: Extent) -> DVec3 {
    if extent.centre().length() > extent.size().length() { extent.centre() } else { DVec3::ZERO }
}

/// Says if frames would repeat.
fn timing_warning(spec: &RenderSpec, duration: Option<f64>) -> Option<String> {
    let frames = spec.animated().filter(|frames| frames.count() > 1 && !spec.turntable)?;
    let Some(duration) = duration else {
        return Some(
            "nothing in the scene moves, so all frames are the same; `turntable` turns it".into(),
        );
    };
    let last = (duration * spec.fps.unwrap_or(DEFAULT_FPS) - 1e-3).ceil();
    (f64::from(frames.last) > last)
        .then(|| format!("the animation ends at frame {last}; later frames repeat it"))
}

fn matte_input<'a>(
    geometry: Geometry,
    materials: &[pathtrace::Material],
    lamps: impl Iterator<Item = &'a Lamp>,
    origin: DVec3,
    sky: Sky,
) -> Vec<u8> {
    let mut sections = Sections::after::<pathtrace::Header>();
    let emitters = sections.add_emitters(EmitterTree::build(&geometry.emitters));
    let integrator::Geometry { nodes, packets, details, instances, .. } =
        sections.add_geometry(geometry);
    let lamps: Vec<_> = lamps.map(|lamp| lamps::lamp(lamp, origin)).collect();
    let header = pathtrace::Header {
        nodes,
        packets,
        details,
        instances,
        materials: sections.add(materials),
        emitter_nodes: emitters.nodes,
        emitters: emitters.emitters,
        emitter_count: emitters.count,
        lamp_count: lamps.len() as u32,
        lamps: sections.add(lamps),
        sky,
    };
    sections.finish(header)
}

/// A panorama comes with its strength.
fn studio_input(
    geometry: Geometry,
    emitters: EmitterTree,
    palette: &Palette,
    panorama: Option<(Panorama, f32)>,
    sky: Sky,
) -> Vec<u8> {
    let mut sections = Sections::after::<integrator::Header>();
    let header = integrator::Header {
        geometry: sections.add_geometry(geometry),
        emitters: sections.add_emitters(emitters),
        materials: sections.add(&palette.materials),
        textures: sections.add(&palette.textures),
        curves: sections.add(*CURVES),
        tables: sections.add(palette.tables()),
        panorama: panorama
            .map(|(panorama, strength)| panorama::add(&mut sections, panorama, strength))
            .unwrap_or_default(),
        sky,
        texels: sections.add::<u8>([]),
    };
    palette.images.iter().for_each(|image| sections.extend(&image.texels));
    sections.finish(header)
}
