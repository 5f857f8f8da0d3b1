//! Decides which meshes are copied into the world and which are instanced, and builds their trees.

use glam::{DAffine3, DMat3, DVec3};
use idlegrid_kernels::pathtrace::Instance;
use rayon::prelude::*;

use super::bounds::{Aabb, Extent};
use super::bvh::{self, Draft, Reference, Tree};
use super::emitters::Glow;
use super::enclosure::Enclosure;
use crate::render::scene::{
    MAX_COORDINATE, MAX_EMITTERS, MAX_TRIANGLES, Mesh, Placement, Scene, Triangle, glows,
    is_in_reach,
};
use crate::{Result, refuse};

/// A repeated mesh of at most this many triangles is quicker to trace as copies in the top tree. A
/// larger one is as quick as an instance, which stays in the cache, and is built only once.
const SMALL_MESH: u64 = 128;
/// Small meshes are copied, the smallest first, until the copies come to this many triangles.
const COPY_BUDGET: u64 = 250_000;

/// Leaves out what cannot be drawn, and returns the box around the rest.
pub fn measure(scene: &mut Scene) -> Result<Extent> {
    let extents: Vec<Extent> = scene.meshes.iter().map(extent_of).collect();
    let corners =
        |placement: &Placement| extents[placement.mesh].corners_through(placement.to_world);
    scene.placements.retain(|placement| !scene.meshes[placement.mesh].is_empty());
    let before = scene.placements.len();
    scene.placements.retain(|placement| corners(placement).into_iter().all(is_in_reach));
    if let count @ 1.. = before - scene.placements.len() {
        scene.warnings.push(format!(
            "left out {count} node(s) whose transform puts them beyond {MAX_COORDINATE:e}"
        ));
    }
    if scene.placements.is_empty() {
        let causes: String = scene.warnings.iter().map(|warning| format!("; {warning}")).collect();
        refuse!("the scene has no triangles to draw{causes}");
    }
    Ok(Extent::around(scene.placements.iter().flat_map(corners)))
}

fn extent_of(mesh: &Mesh) -> Extent {
    Extent::around(
        mesh.iter().flat_map(|triangle| triangle.corners).map(|corner| corner.as_dvec3()),
    )
}

pub struct Geometry {
    pub tree: Tree,
    pub instances: Vec<Instance>,
    pub emitters: Vec<Glow>,
}

impl Geometry {
    /// Builds it with `origin` moved to zero. `eye` is the camera's place after that move.
    pub fn build(scene: &Scene, origin: DVec3, eye: DVec3) -> Result<Self> {
        let (copied, instanced) = choose_copies(scene)?;
        let moved =
            |placement: &Placement| DAffine3::from_translation(-origin) * placement.to_world;

        let mut enclosures: Vec<Option<Enclosure>> = vec![None; scene.meshes.len()];
        let (mut world, mut emitters, mut emitter_of) = (Vec::new(), Vec::new(), Vec::new());
        for placement in &copied {
            let (mesh, first) = (&scene.meshes[placement.mesh], world.len());
            world.extend(transformed(mesh, moved(placement)));
            let mut seen_side = None;
            for triangle in &world[first..] {
                emitter_of.push(emitters.len() as u32);
                let material = &scene.materials[triangle.material as usize];
                if glows(material) {
                    let enclosure =
                        *enclosures[placement.mesh].get_or_insert_with(|| Enclosure::of(mesh));
                    let side =
                        *seen_side.get_or_insert_with(|| enclosure.side_seen(&world[first..], eye));
                    emitters.push(Glow::new(triangle, material, side));
                }
            }
        }

        let mut shared: Vec<usize> = instanced.iter().map(|placement| placement.mesh).collect();
        shared.sort_unstable();
        shared.dedup();
        let extents: Vec<Extent> = scene.meshes.iter().map(extent_of).collect();
        let mut top = bvh::references(&world);
        top.extend(instanced.iter().enumerate().map(|(index, placement)| {
            Reference::instance(
                index,
                padded(extents[placement.mesh].corners_through(moved(placement))),
            )
        }));
        if top.is_empty() {
            refuse!("the scene has no triangles to draw: its nodes scale them all to nothing");
        }
        let mut references: Vec<_> =
            shared.iter().map(|&mesh| bvh::references(&scene.meshes[mesh])).collect();
        let (top, drafts): (_, Vec<_>) = rayon::join(
            || Draft::new(&mut top),
            || references.par_iter_mut().map(|mesh| Draft::new(mesh)).collect(),
        );

        let mut tree = Tree::default();
        tree.add(&top, &world, &|triangle| emitter_of[triangle]);
        let mut roots = vec![0; scene.meshes.len()];
        for (&mesh, draft) in shared.iter().zip(&drafts) {
            roots[mesh] = tree.add(draft, &scene.meshes[mesh], &|_| 0);
        }
        let instances = instanced
            .iter()
            .map(|placement| instance(moved(placement), roots[placement.mesh]))
            .collect();
        Ok(Self { tree, instances, emitters })
    }
}

/// Parts the placements into those to copy and those to instance.
fn choose_copies(scene: &Scene) -> Result<(Vec<Placement>, Vec<Placement>)> {
    let mut uses = vec![0u64; scene.meshes.len()];
    scene.placements.iter().for_each(|placement| uses[placement.mesh] += 1);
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
    let (copied, instanced): (Vec<Placement>, _) = scene
        .placements
        .iter()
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
fn stretch(matrix: DMat3) -> f64 {
    (matrix.x_axis.abs() + matrix.y_axis.abs() + matrix.z_axis.abs()).max_element()
}

/// A mesh's triangles in the world, less those that end up with no area.
fn transformed(mesh: &Mesh, to_world: DAffine3) -> impl Iterator<Item = Triangle> {
    let DMat3 { x_axis: x, y_axis: y, z_axis: z } = to_world.matrix3;
    // The cofactors map normals even where there is no inverse. The kernel ignores their sign.
    let cofactors = DMat3::from_cols(y.cross(z), z.cross(x), x.cross(y));
    let order = if to_world.matrix3.determinant() < 0.0 { [0, 2, 1] } else { [0, 1, 2] };
    let transform = move |triangle: &Triangle| Triangle {
        corners: order.map(|i| to_world.transform_point3(triangle.corners[i].as_dvec3()).as_vec3()),
        normals: order
            .map(|i| (cofactors * triangle.normals[i].as_dvec3()).normalize_or_zero().as_vec3()),
        material: triangle.material,
    };
    mesh.iter().map(transform).filter(|triangle| triangle.cross() != DVec3::ZERO)
}

/// The box around an instance, with room for the rounding of its 32-bit transform.
fn padded(corners: [DVec3; 8]) -> Aabb {
    let extent = Extent::around(corners);
    let pad = 1e-6 * extent.min.abs().max(extent.max.abs()).max_element();
    Aabb::around([(extent.min - pad).as_vec3(), (extent.max + pad).as_vec3()])
}

fn instance(to_world: DAffine3, root: u32) -> Instance {
    let narrow = |transform: DAffine3| transform.to_cols_array().map(|value| value as f32);
    Instance {
        to_object: narrow(to_world.inverse()),
        to_world: narrow(to_world),
        stretch: stretch(to_world.matrix3) as f32,
        root,
    }
}
