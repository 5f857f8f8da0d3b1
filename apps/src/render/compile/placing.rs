//! Where each mesh ends up, and whether it is copied into the world or instanced.

use glam::{DAffine3, DMat3, DVec3};
use rayon::prelude::*;

use super::bounds::Extent;
use crate::render::scene::{
    MAX_COORDINATE, MAX_EMITTERS, MAX_TRIANGLES, Mesh, Placement, Scene, glows, is_in_reach,
};
use crate::{Result, refuse};

/// A repeated mesh of at most this many triangles is quicker to trace as copies in the top tree. A
/// larger one is as quick as an instance, which stays in the cache, and is built only once.
const SMALL_MESH: u64 = 128;
/// Small meshes are copied, the smallest first, until the copies come to this many triangles.
const COPY_BUDGET: u64 = 250_000;
/// A turned mesh's box is much tighter when it is taken from the vertices than from the corners of
/// the mesh's own box. That is done for up to this many triangles, shared among the placements.
const EXACT_BUDGET: usize = 50_000_000;

/// A placement, with its box in the world.
pub struct Placed {
    pub mesh: usize,
    pub to_world: DAffine3,
    pub extent: Extent,
}

/// The placements that can be drawn; at least one.
pub fn place(scene: &mut Scene) -> Result<Vec<Placed>> {
    scene.placements.retain(|placement| !scene.meshes[placement.mesh].is_empty());
    let own_extents: Vec<Extent> =
        scene.meshes.par_iter().map(|mesh| Extent::around(vertices(mesh))).collect();
    let measure = |&Placement { mesh, to_world }: &Placement| {
        let corners = own_extents[mesh].corners().map(|corner| to_world.transform_point3(corner));
        let extent = match scene.meshes[mesh].len() <= EXACT_BUDGET / scene.placements.len() {
            true => Extent::around(
                vertices(&scene.meshes[mesh]).map(|vertex| to_world.transform_point3(vertex)),
            ),
            false => Extent::around(corners),
        };
        corners.into_iter().all(is_in_reach).then_some(Placed { mesh, to_world, extent })
    };
    let placed: Vec<Placed> = scene.placements.par_iter().filter_map(measure).collect();
    if let count @ 1.. = scene.placements.len() - placed.len() {
        scene.warnings.push(format!(
            "left out {count} node(s) whose transform puts them beyond {MAX_COORDINATE:e}"
        ));
    }
    if placed.is_empty() {
        let causes: String = scene.warnings.iter().map(|warning| format!("; {warning}")).collect();
        refuse!("the scene has no triangles to draw{causes}");
    }
    Ok(placed)
}

fn vertices(mesh: &Mesh) -> impl Iterator<Item = DVec3> {
    mesh.iter().flat_map(|triangle| triangle.corners).map(|corner| corner.as_dvec3())
}

/// Parts the placements into those to copy and those to instance.
pub fn choose_copies(scene: &Scene, placed: Vec<Placed>) -> Result<(Vec<Placed>, Vec<Placed>)> {
    let mut uses = vec![0u64; scene.meshes.len()];
    placed.iter().for_each(|placement| uses[placement.mesh] += 1);
    let size = |mesh: usize| scene.meshes[mesh].len() as u64;
    let glowing = |mesh: &Mesh| {
        mesh.iter().filter(|triangle| glows(&scene.materials[triangle.material as usize])).count()
            as u64
    };
    let glowing: Vec<u64> = scene.meshes.iter().map(glowing).collect();

    // Each emitter needs its own place in the tree of emitters, so a glowing mesh is always copied.
    let mut copy: Vec<bool> =
        (0..uses.len()).map(|mesh| uses[mesh] <= 1 || glowing[mesh] > 0).collect();
    let mut repeated: Vec<usize> =
        (0..uses.len()).filter(|&mesh| !copy[mesh] && size(mesh) <= SMALL_MESH).collect();
    repeated.sort_by_key(|&mesh| size(mesh));
    let mut budget = COPY_BUDGET;
    for mesh in repeated {
        if let Some(left) = budget.checked_sub(uses[mesh] * size(mesh)) {
            (budget, copy[mesh]) = (left, true);
        }
    }
    let (copied, instanced): (Vec<Placed>, _) = placed
        .into_iter()
        .partition(|placement| copy[placement.mesh] || is_nearly_flat(placement.to_world.matrix3));

    let emitters: u64 = copied.iter().map(|placement| glowing[placement.mesh]).sum();
    if emitters > MAX_EMITTERS {
        refuse!(
            "the scene is too large: it has {emitters} emissive triangles, and the limit is {MAX_EMITTERS}"
        );
    }
    let stored: u64 = copied
        .iter()
        .map(|placement| placement.mesh)
        .chain((0..copy.len()).filter(|&mesh| !copy[mesh]))
        .map(size)
        .sum();
    if stored > MAX_TRIANGLES {
        refuse!(
            "the scene is too large: it needs {stored} triangles stored, and the limit is {MAX_TRIANGLES}"
        );
    }
    Ok((copied, instanced))
}

/// Whether a ray could not be taken through the inverse with enough precision.
fn is_nearly_flat(matrix: DMat3) -> bool {
    let well_conditioned =
        matrix.determinant() != 0.0 && stretch(matrix) * stretch(matrix.inverse()) < 1e4;
    !well_conditioned
}

/// The most by which a matrix multiplies the largest coordinate of a vector.
pub fn stretch(matrix: DMat3) -> f64 {
    (matrix.x_axis.abs() + matrix.y_axis.abs() + matrix.z_axis.abs()).max_element()
}
