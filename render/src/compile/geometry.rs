//! Builds the top tree, over copied triangles and instances, and a tree for each instanced mesh.

use glam::{DAffine3, DVec3};
use idlegrid_files::Result;
use idlegrid_kernels::integrator::{IN_FRAME, VEILED};
use idlegrid_kernels::pathtrace::{Instance, LANES, NONE, Node};
use rayon::prelude::*;

use super::bounds::{Aabb, Extent};
use super::bvh::{self, Draft, Nodes, Reference};
use super::emitters::Glow;
use super::enclosure::{Enclosure, Side};
use super::model::Model;
use super::packets::Packets;
use super::placing::{Placed, check_size, choose_instanced, stretch};
use super::soup::Soup;
use crate::scene::TriangleLimit;

pub struct Geometry {
    pub nodes: Vec<Node>,
    pub packets: Packets,
    pub instances: Vec<Instance>,
    pub emitters: Vec<Glow>,
    /// Whether its top tree has nothing in it.
    pub is_empty: bool,
}

/// For each of the scene's meshes, its root node if it has a tree.
pub struct Roots(Vec<Option<u32>>);

impl Geometry {
    /// What every frame has, with trees for the meshes that are `moving`. `eye` is the camera's place.
    pub fn still(
        models: &[Model],
        placed: &[Placed],
        moving: &[Placed],
        eye: DVec3,
        most_triangles: TriangleLimit,
    ) -> Result<(Self, Roots)> {
        let instanced = choose_instanced(models, placed, moving);
        let meshes: Vec<usize> = (0..models.len()).filter(|&mesh| instanced[mesh]).collect();
        let (instances, copied): (Vec<&Placed>, Vec<_>) = placed
            .iter()
            .partition(|placed| placed.instanceable().is_some_and(|mesh| instanced[mesh]));
        let own = || meshes.iter().map(|&mesh| &models[mesh]);
        check_size(copied.iter().map(|placed| placed.model).chain(own()), 0, most_triangles)?;
        let (mut geometry, found) =
            Self::build(&copied, &instances, &own().collect::<Vec<_>>(), eye, 0, 0);
        let mut roots = Roots(vec![None; models.len()]);
        meshes.iter().zip(found).for_each(|(&mesh, root)| roots.0[mesh] = Some(root));
        geometry.instances = roots.instances(&instances);
        Ok((geometry, roots))
    }

    /// What one frame adds. Its emitters are numbered after the `earlier` ones.
    pub fn moving(
        placed: &[Placed],
        roots: &Roots,
        eye: DVec3,
        earlier: usize,
        most_triangles: TriangleLimit,
    ) -> Result<Self> {
        let (instances, copied): (Vec<&Placed>, Vec<_>) =
            placed.iter().partition(|placed| roots.of(placed).is_some());
        check_size(copied.iter().map(|placed| placed.model), earlier, most_triangles)?;
        let (geometry, _) = Self::build(&copied, &instances, &[], eye, earlier, IN_FRAME);
        Ok(Self { instances: roots.instances(&instances), ..geometry })
    }

    /// All but the list of instances; and the roots of the `meshes`.
    fn build(
        copied: &[&Placed],
        instances: &[&Placed],
        meshes: &[&Model],
        eye: DVec3,
        earlier: usize,
        mark: u32,
    ) -> (Self, Vec<u32>) {
        let (world, mut emitters) = world_of(copied, eye, earlier);
        let mut soups = vec![world];
        soups.par_extend(meshes.par_iter().map(|model| {
            let mut soup = Soup::default();
            soup.add(model, DAffine3::IDENTITY);
            soup
        }));
        let mut references: Vec<_> =
            soups.par_iter().map(|soup| bvh::references(&soup.triangles)).collect();
        let boxes = instances.iter().map(|placed| padded(placed.extent));
        references[0]
            .extend(boxes.enumerate().map(|(index, aabb)| Reference::instance(index, aabb)));
        let is_empty = references[0].is_empty();
        let drafts: Vec<_> =
            references.par_iter_mut().map(|references| Draft::new(references)).collect();

        let mut nodes = Nodes::new(mark);
        let mut leaves = Vec::new();
        let mut roots = Vec::new();
        for (draft, soup) in drafts.iter().zip(&soups) {
            let mut own = Vec::new();
            roots.push(nodes.add(draft, &mut own));
            leaves.extend(own.into_iter().map(|leaf| (soup, leaf)));
        }
        let packets = Packets::fill(&leaves, &soups);
        if !emitters.is_empty() {
            for (triangle, detail) in (mark * LANES as u32..).zip(packets.details.as_flattened()) {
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
    fn of(&self, placed: &Placed) -> Option<u32> {
        self.0[placed.instanceable()?]
    }

    fn instances(&self, placed: &[&Placed]) -> Vec<Instance> {
        placed
            .iter()
            .filter_map(|placed| Some(instance(placed.to_world, self.of(placed)?)))
            .collect()
    }
}

/// The triangles that are copied into the world, and those of them that glow.
fn world_of<'a>(copied: &[&Placed<'a>], eye: DVec3, earlier: usize) -> (Soup<'a>, Vec<Glow>) {
    let mut world = Soup::default();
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
            .pieces
            .iter()
            .any(|piece| piece.traits.glows && piece.traits.double_sided)
        {
            true => placed
                .model
                .enclosure
                .get_or_init(|| Enclosure::of(placed.model.triangles()))
                .side_seen(corners(), eye),
            false => Side::Front,
        };
        for triangle in &mut world.triangles[first..] {
            let piece = world.copies[triangle.copy as usize].piece;
            let glow = piece.glow_of(triangle.face as usize);
            if glow > 0.0 {
                triangle.emitter = (earlier + emitters.len()) as u32;
                let side = if piece.traits.double_sided { seen } else { Side::Front };
                let varies = piece.traits.glow_varies || piece.marks & VEILED != 0;
                emitters.push(Glow::new(
                    triangle.corners,
                    piece.traits.emission,
                    glow,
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
