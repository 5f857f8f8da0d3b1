//! The scene compiler: turns an imported scene into the inputs of the path tracer.

mod albedo;
mod bounds;
mod bvh;
mod camera;
mod collapse;
mod daylight;
mod emitters;
mod enclosure;
mod frames;
mod geometry;
mod lights;
mod material_table;
mod model;
mod packets;
mod panorama;
mod placement;
mod sections;
mod split;
mod studio;
mod tangents;
mod triangle_list;

use std::path::Path;

use glam::DVec3;
use idlegrid_api::spec::{DEFAULT_FPS, RenderSpec, Size};
use idlegrid_files::{Content, Result, refuse};
use idlegrid_kernels::pathtrace::{self, Sky};
use rayon::prelude::*;

use self::bounds::Extent;
use self::camera::CameraSelector;
use self::emitters::EmitterTree;
use self::frames::{FrameBuilder, deformed_models};
use self::geometry::Geometry;
use self::material_table::{CURVES, MaterialTable};
use self::model::Model;
use self::placement::{PlacedModel, extent_of};
use self::sections::Sections;
use crate::scene::Scene;
use crate::scene::material::Panorama;

/// To frame a whole animation, its bounds are taken at its start and at this many later times.
const FRAMING_POSES: u32 = 24;

/// A scene in the layout that the path tracer reads.
pub struct Compiled {
    /// The input that all frames share.
    pub shared: Vec<u8>,
    /// The bits of the features that the scene uses.
    pub features: u32,
    /// The per-frame inputs, one after another.
    pub frames: Content,
    /// The size of each frame's input in bytes; 0 for a still.
    pub frame_bytes: u64,
    /// The per-frame input for the start of the animation, on which the exposure is metered.
    pub start: Content,
    /// The size of the whole picture, before any crop.
    pub size: Size,
    /// Whether the default daylight, or the studio, is the only light. Its brightness is known, so it needs no
    /// metering.
    pub has_known_light: bool,
    /// What was left out or simplified.
    pub warnings: Vec<String>,
}

/// Compiles a scene. Temporary files go into the folder `drafts`.
pub fn compile(
    scene: Scene,
    panorama: Option<Panorama>,
    spec: &RenderSpec,
    drafts: &Path,
) -> Result<Compiled> {
    let Scene { meshes, mut materials, images, graph, mut warnings, triangle_limit } = scene;
    let floor_mesh = spec.floor.then(|| studio::floor_mesh(materials.len()));
    materials.extend(spec.floor.then(studio::floor_material));
    let material_table = &MaterialTable::new(&materials, &images);
    let times = frames::times(spec, graph.duration());
    let models: Vec<Model> =
        meshes.par_iter().map(|mesh| Model::new(mesh, material_table)).collect();
    // The framing, the sun, the focus and the exposure follow from the whole animation or from its start, so that a
    // frame is the same whichever others are rendered with it.
    let start = spec.animated().map(|_| 0.0);
    let first = graph.pose(start)?;
    let deformed = deformed_models(&first, material_table);
    let (mut placed, left_out) = placement::place(&first, &models, &deformed, false);
    warnings.extend(left_out.into_iter().chain(timing_warning(spec, graph.duration())));

    let duration = start.and(graph.duration());
    let is_moving = duration.is_some();
    let mut extent = extent_of(&placed);
    for step in (1..=FRAMING_POSES).filter(|_| is_moving) {
        let pose = graph
            .pose(duration.map(|seconds| seconds * f64::from(step) / f64::from(FRAMING_POSES)))?;
        extent = extent.union(extent_of(
            &placement::place(&pose, &models, &deformed_models(&pose, material_table), true).0,
        ));
    }
    if extent.is_empty() {
        let causes: String = warnings.iter().map(|warning| format!("; {warning}")).collect();
        refuse!("the scene has no triangles to draw{causes}");
    }
    let camera_selector = CameraSelector::new(spec, &first, extent, &mut warnings)?;
    let camera = camera_selector.camera(&first)?;
    let size = camera_selector.size;
    let focus = camera_selector.focus(&camera, &placed);

    let strength = spec.environment_strength.unwrap_or(1.0) as f32;
    let has_known_light =
        panorama.is_none() && first.punctual_lights.is_empty() && daylight::is_needed(&placed);
    let panorama = panorama.or_else(|| spec.studio.then(|| studio::panorama(&camera)));
    let is_dark = (has_known_light && !spec.studio) || spec.daylight;
    let sun = (is_dark && strength > 0.0).then(|| daylight::sun(&camera, strength));
    let sky = if sun.is_some() { daylight::sky(strength) } else { Sky::default() };
    if !is_dark && panorama.is_none() && spec.environment_strength.is_some() {
        warnings.push(
            "`environment_strength` has no effect without `daylight`: the scene has its own light"
                .into(),
        );
    }

    // The floor is added last, since it is no part of what is framed or focused on.
    let floor = floor_mesh.as_ref().map(|mesh| Model::new(mesh, material_table));
    placed.extend(floor.as_ref().map(|model| {
        let to_world = studio::floor_transform(extent);
        let extent = Extent::around(model.corners().map(|it| to_world.transform_point3(it)));
        PlacedModel { model, mesh: None, to_world, extent, moves: false }
    }));

    let origin = origin_for(extent);
    let (moving, still): (Vec<PlacedModel>, Vec<_>) = placed
        .into_iter()
        .map(|placed| placed.relative_to(origin))
        .partition(|placed| placed.moves && is_moving);
    let (mut geometry, roots) =
        Geometry::still(&models, &still, &moving, camera.eye - origin, triangle_limit)?;
    if geometry.is_empty && !is_moving {
        refuse!("the scene has no triangles to draw: its nodes scale them all to nothing");
    }

    let used = |holds: bool, feature: u32| if holds { feature } else { 0 };
    let features = material_table.features()
        | used(panorama.is_some(), pathtrace::PANORAMA)
        | used(spec.floor, pathtrace::SHADOWS)
        | used(is_moving, pathtrace::MOTION);
    let emitters = std::mem::take(&mut geometry.emitters);
    let shared = shared_input(
        geometry,
        EmitterTree::build(&emitters),
        material_table,
        panorama.map(|panorama| (panorama, strength)),
        sky,
    );
    let graph = &*graph;
    let models = &models;
    let fixed = (!is_moving).then_some(&first);
    let frame_builder = FrameBuilder {
        spec,
        graph,
        material_table,
        models,
        camera_selector,
        times,
        fixed,
        origin,
        roots,
        emitters,
        sun,
        focus,
        triangle_limit,
    };
    let start = Content::from(frame_builder.frame_at(start, 0.0)?);
    let (frames, frame_bytes) = match spec.animated() {
        Some(_) => frame_builder.all_frames(drafts)?,
        None => (start.clone(), 0),
    };
    Ok(Compiled { shared, features, frames, frame_bytes, start, size, has_known_light, warnings })
}

/// The origin of the kernel's coordinates. Georeferenced models lie far from the world's origin,
/// where 32-bit floats are too coarse, so they are moved to it.
fn origin_for(extent: Extent) -> DVec3 {
    if extent.centre().length() > extent.size().length() { extent.centre() } else { DVec3::ZERO }
}

/// A warning if some of the requested frames would be identical.
fn timing_warning(spec: &RenderSpec, duration: Option<f64>) -> Option<String> {
    let frames = spec.animated().filter(|frames| frames.count() > 1 && !spec.turntable)?;
    let Some(duration) = duration else {
        return Some(
            "nothing in the scene moves, so all frames are the same; `turntable` turns it".into(),
        );
    };
    let last = (duration * spec.fps.unwrap_or(DEFAULT_FPS) - 1e-3).ceil();
    (f64::from(frames.last) > last && !spec.is_looped).then(|| {
        format!("the animation ends at frame {last}; later frames repeat it, unless `loop` starts it again")
    })
}

/// The input that all frames share. `panorama` is paired with its strength.
fn shared_input(
    geometry: Geometry,
    emitters: EmitterTree,
    material_table: &MaterialTable,
    panorama: Option<(Panorama, f32)>,
    sky: Sky,
) -> Vec<u8> {
    let mut sections = Sections::after::<pathtrace::Header>();
    let header = pathtrace::Header {
        geometry: sections.add_geometry(geometry),
        emitters: sections.add_emitters(emitters),
        materials: sections.add(&material_table.materials),
        textures: sections.add(&material_table.textures),
        curves: sections.add(*CURVES),
        tables: sections.add(material_table.tables()),
        panorama: panorama
            .map(|(panorama, strength)| panorama::add(&mut sections, panorama, strength))
            .unwrap_or_default(),
        sky,
        texels: sections.add::<u8>([]),
    };
    material_table.images.iter().for_each(|image| sections.extend(&image.texels));
    sections.finish(header)
}
