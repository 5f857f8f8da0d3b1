//! Turns a scene into the path tracer's input.

mod bounds;
mod bvh;
mod emitters;
mod enclosure;
mod geometry;
mod placing;
mod split;
mod staging;

use bytemuck::cast_slice;
use glam::DVec3;
use idlegrid_common::spec::Size;
use idlegrid_kernels::pathtrace::{Header, Params, SECTION_UNIT};

use self::bounds::Extent;
use self::emitters::EmitterTree;
use self::geometry::Geometry;
use super::scene::Scene;
use crate::Result;

pub struct Compiled {
    pub input: Vec<u8>,
    /// The camera's part of the parameters.
    pub view: Params,
    pub warnings: Vec<String>,
}

pub fn compile(mut scene: Scene, size: Size) -> Result<Compiled> {
    let aspect = f64::from(size.width) / f64::from(size.height);
    let mut placed = placing::place(&mut scene)?;
    let extent =
        Extent::around(placed.iter().flat_map(|placed| [placed.extent.min, placed.extent.max]));
    let camera = scene.camera.unwrap_or_else(|| staging::frame(extent, aspect));
    // Surveyed models sit far from the origin, where 32-bit floats are too coarse.
    let centre = extent.centre();
    let origin = if centre.length() > extent.size().length() { centre } else { DVec3::ZERO };
    for placed in &mut placed {
        placed.to_world.translation -= origin;
        placed.extent = Extent { min: placed.extent.min - origin, max: placed.extent.max - origin };
    }

    let geometry = Geometry::build(&scene, placed, camera.eye - origin)?;
    let emitters = EmitterTree::build(geometry.emitters);
    let mut header = Header { emitter_count: emitters.emitters.len() as u32, ..Header::default() };
    if emitters.emitters.is_empty() && scene.lamps.is_empty() {
        scene.lamps.push(staging::add_sky(&mut header, &camera));
    }
    let lamps: Vec<_> = scene.lamps.iter().map(|lamp| staging::lamp(lamp, origin)).collect();
    header.lamp_count = lamps.len() as u32;

    let tree = geometry.tree;
    let mut input = vec![0; size_of::<Header>()];
    for (start, section) in [
        (&mut header.nodes, cast_slice(&tree.nodes)),
        (&mut header.packets, cast_slice(&tree.packets)),
        (&mut header.details, cast_slice(&tree.details)),
        (&mut header.instances, cast_slice(&geometry.instances)),
        (&mut header.materials, cast_slice(&scene.materials)),
        (&mut header.emitter_nodes, cast_slice(&emitters.nodes)),
        (&mut header.emitters, cast_slice(&emitters.emitters)),
        (&mut header.lamps, cast_slice(&lamps)),
    ] {
        input.resize(input.len().next_multiple_of(SECTION_UNIT), 0);
        *start = (input.len() / SECTION_UNIT) as u32;
        input.extend_from_slice(section);
    }
    input[..size_of::<Header>()].copy_from_slice(bytemuck::bytes_of(&header));
    Ok(Compiled { input, view: staging::view(&camera, origin, aspect), warnings: scene.warnings })
}
