//! Builds the top-level BVH, over instances and triangles copied into world space, and a BVH for
//! each instanced mesh.

use glam::{DAffine3, DVec3};
use idlegrid_files::Result;
use idlegrid_kernels::pathtrace::{ALPHA_TESTED, IN_FRAME, Instance, LANES, NONE, Node};
use rayon::prelude::*;

use super::bounds::{Aabb, Extent};
use super::bvh::{self, BuildNode, Nodes, Reference};
use super::emitters::EmissiveTriangle;
use super::enclosure::{Enclosure, Side};
use super::model::Model;
use super::packets::Packets;
use super::placement::{PlacedModel, check_size, choose_instanced, stretch};
use super::triangle_list::TriangleList;
use crate::scene::TriangleLimit;

pub struct Geometry {
    pub nodes: Vec<Node>,
    pub packets: Packets,
    pub instances: Vec<Instance>,
    pub emitters: Vec<EmissiveTriangle>,
    /// Whether the top-level BVH is empty.
    pub is_empty: bool,
}

/// For each of the scene's meshes, the root node of its own BVH if it is instanced.
pub struct Roots(Vec<Option<u32>>);

impl Geometry {
    /// The geometry that all frames share: the `placed` models, and the BVHs of the meshes that
    /// `moving` will instance. `eye` is the camera's position.
    pub fn still(
        models: &[Model],
        placed: &[PlacedModel],
        moving: &[PlacedModel],
        eye: DVec3,
        triangle_limit: TriangleLimit,
    ) -> Result<(Self, Roots)> {
        let instanced = choose_instanced(models, placed, moving);
        let meshes: Vec<usize> = (0..models.len()).filter(|&mesh| instanced[mesh]).collect();
        let (instances, copied): (Vec<&PlacedModel>, Vec<_>) = placed
            .iter()
            .partition(|placed| placed.instanceable().is_some_and(|mesh| instanced[mesh]));
        let own = || meshes.iter().map(|&mesh| &models[mesh]);
        check_size(copied.iter().map(|placed| placed.model).chain(own()), 0, triangle_limit)?;
        let (mut geometry, found) =
            Self::build(&copied, &instances, &own().collect::<Vec<_>>(), eye, 0, 0);
        let mut roots = Roots(vec![None; models.len()]);
        meshes.iter().zip(found).for_each(|(&mesh, root)| roots.0[mesh] = Some(root));
        geometry.instances = roots.instances(&instances);
        Ok((geometry, roots))
    }

    /// The geometry of a single frame. Its emitters are numbered after the `earlier` static ones.
    pub fn moving(
        placed: &[PlacedModel],
        roots: &Roots,
        eye: DVec3,
        earlier: usize,
        triangle_limit: TriangleLimit,
    ) -> Result<Self> {
        let (instances, copied): (Vec<&PlacedModel>, Vec<_>) =
            placed.iter().partition(|placed| roots.of(placed).is_some());
        check_size(copied.iter().map(|placed| placed.model), earlier, triangle_limit)?;
        let (geometry, _) = Self::build(&copied, &instances, &[], eye, earlier, IN_FRAME);
        Ok(Self { instances: roots.instances(&instances), ..geometry })
    }

    /// Returns the geometry, with `instances` left for the caller to fill, and the root node of
    /// each of the `meshes`.
    fn build(
        copied: &[&PlacedModel],
        instances: &[&PlacedModel],
        meshes: &[&Model],
        eye: DVec3,
        earlier: usize,
        flag: u32,
    ) -> (Self, Vec<u32>) {
        let (world, mut emitters) = world_of(copied, eye, earlier);
        let mut triangle_lists = vec![world];
        triangle_lists.par_extend(meshes.par_iter().map(|model| {
            let mut triangle_list = TriangleList::default();
            triangle_list.add(model, DAffine3::IDENTITY);
            triangle_list
        }));
        let mut references: Vec<_> = triangle_lists
            .par_iter()
            .map(|triangle_list| bvh::references(&triangle_list.triangles))
            .collect();
        let boxes = instances.iter().map(|placed| padded(placed.extent));
        references[0]
            .extend(boxes.enumerate().map(|(index, aabb)| Reference::instance(index, aabb)));
        let is_empty = references[0].is_empty();
        let trees: Vec<_> =
            references.par_iter_mut().map(|references| BuildNode::new(references)).collect();

        let mut nodes = Nodes::new(flag);
        let mut leaves = Vec::new();
        let mut roots = Vec::new();
        for (tree, triangle_list) in trees.iter().zip(&triangle_lists) {
            let mut own = Vec::new();
            roots.push(nodes.add(tree, &mut own));
            leaves.extend(own.into_iter().map(|leaf| (triangle_list, leaf)));
        }
        let packets = Packets::fill(&leaves, &triangle_lists);
        if !emitters.is_empty() {
            for (triangle, detail) in (flag * LANES as u32..).zip(packets.details.as_flattened()) {
                if detail.emitter != NONE {
                    emitters[detail.emitter as usize - earlier].triangle = triangle;
                }
            }
        }
        (
            Self { nodes: nodes.list, packets, instances: Vec::new(), emitters, is_empty },
            roots.split_off(1),
        )
    }
}

impl Roots {
    fn of(&self, placed: &PlacedModel) -> Option<u32> {
        self.0[placed.instanceable()?]
    }

    fn instances(&self, placed: &[&PlacedModel]) -> Vec<Instance> {
        placed
            .iter()
            .filter_map(|placed| Some(instance(placed.to_world, self.of(placed)?)))
            .collect()
    }
}

/// Copies models into world space. Returns all their triangles, and the emissive ones.
fn world_of<'a>(
    copied: &[&PlacedModel<'a>],
    eye: DVec3,
    earlier: usize,
) -> (TriangleList<'a>, Vec<EmissiveTriangle>) {
    let mut world = TriangleList::default();
    let mut emitters = Vec::new();
    for placed in copied {
        let first = world.triangles.len();
        world.add(placed.model, placed.to_world);
        if placed.model.emitters == 0 {
            continue;
        }
        let corners = || world.triangles[first..].iter().map(|triangle| triangle.corners);
        let seen = match placed
            .model
            .submeshes
            .iter()
            .any(|submesh| submesh.traits.is_emissive && submesh.traits.double_sided)
        {
            true => placed
                .model
                .enclosure
                .get_or_init(|| Enclosure::of(placed.model.triangles()))
                .side_seen(corners(), eye),
            false => Side::Front,
        };
        for triangle in &mut world.triangles[first..] {
            let submesh = world.copies[triangle.copy as usize].submesh;
            let emission = submesh.emission_of(triangle.face as usize);
            if emission > 0.0 {
                triangle.emitter = (earlier + emitters.len()) as u32;
                let side = if submesh.traits.double_sided { seen } else { Side::Front };
                let varies =
                    submesh.traits.has_emission_map || submesh.tagged_material & ALPHA_TESTED != 0;
                emitters.push(EmissiveTriangle::new(
                    triangle.corners,
                    submesh.traits.emission,
                    emission,
                    side,
                    varies,
                ));
            }
        }
    }
    (world, emitters)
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
