//! Builds the top tree, over copied triangles and instances, and a tree for each instanced mesh.

use glam::{DAffine3, DMat3, DVec3};
use idlegrid_kernels::pathtrace::Instance;
use rayon::prelude::*;

use super::bounds::{Aabb, Extent};
use super::bvh::{self, Draft, Reference, Tree};
use super::emitters::Glow;
use super::enclosure::Enclosure;
use super::placing::{Placed, choose_copies, stretch};
use crate::render::scene::{Mesh, Scene, Triangle, glows};
use crate::{Result, refuse};

pub struct Geometry {
    pub tree: Tree,
    pub instances: Vec<Instance>,
    pub emitters: Vec<Glow>,
}

impl Geometry {
    /// `eye` is the camera's place.
    pub fn build(scene: &Scene, placed: Vec<Placed>, eye: DVec3) -> Result<Self> {
        let (copied, instanced) = choose_copies(scene, placed)?;
        let world = World::of(scene, &copied, eye);
        let mut top = bvh::references(&world.triangles);
        top.extend(
            instanced
                .iter()
                .enumerate()
                .map(|(index, placed)| Reference::instance(index, padded(placed.extent))),
        );
        if top.is_empty() {
            refuse!("the scene has no triangles to draw: its nodes scale them all to nothing");
        }

        let mut shared: Vec<usize> = instanced.iter().map(|placed| placed.mesh).collect();
        shared.sort_unstable();
        shared.dedup();
        let mut references: Vec<_> =
            shared.iter().map(|&mesh| bvh::references(&scene.meshes[mesh])).collect();
        let (top, drafts): (_, Vec<_>) = rayon::join(
            || Draft::new(&mut top),
            || references.par_iter_mut().map(|mesh| Draft::new(mesh)).collect(),
        );

        let mut tree = Tree::default();
        tree.add(&top, &world.triangles, &|triangle| world.emitter_of[triangle]);
        let mut roots = vec![0; scene.meshes.len()];
        for (&mesh, draft) in shared.iter().zip(&drafts) {
            roots[mesh] = tree.add(draft, &scene.meshes[mesh], &|_| 0);
        }
        let instances =
            instanced.iter().map(|placed| instance(placed.to_world, roots[placed.mesh])).collect();
        Ok(Self { tree, instances, emitters: world.emitters })
    }
}

/// The triangles that are copied into the world.
#[derive(Default)]
struct World {
    triangles: Vec<Triangle>,
    emitters: Vec<Glow>,
    /// For each triangle, its index among the emitters if it is one.
    emitter_of: Vec<u32>,
}

impl World {
    fn of(scene: &Scene, copied: &[Placed], eye: DVec3) -> Self {
        let mut world = Self::default();
        let mut enclosures: Vec<Option<Enclosure>> = vec![None; scene.meshes.len()];
        for placed in copied {
            let (mesh, first) = (&scene.meshes[placed.mesh], world.triangles.len());
            world.triangles.extend(transformed(mesh, placed.to_world));
            let (copy, mut seen_side) = (&world.triangles[first..], None);
            for triangle in copy {
                world.emitter_of.push(world.emitters.len() as u32);
                let material = &scene.materials[triangle.material as usize];
                if glows(material) {
                    let enclosure =
                        *enclosures[placed.mesh].get_or_insert_with(|| Enclosure::of(mesh));
                    let side = *seen_side.get_or_insert_with(|| enclosure.side_seen(copy, eye));
                    world.emitters.push(Glow::new(triangle, material, side));
                }
            }
        }
        world
    }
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
fn padded(extent: Extent) -> Aabb {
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
