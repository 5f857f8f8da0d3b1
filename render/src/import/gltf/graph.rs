//! Poses a glTF scene at any time.

use std::collections::BTreeMap;
use std::sync::Arc;

use glam::{Affine3A, DAffine3};
use idlegrid_files::Result;
use rayon::prelude::*;

use super::animation::Motion;
use super::deform::Deformable;
use super::nodes::Trs;
use super::{camera_and_light, document};
use crate::scene::{Mesh, NamedCamera, Placement, Pose, PunctualLight, SceneGraph};

/// A node of the flattened hierarchy. The other types here refer to one by its index.
pub struct GraphNode {
    /// Its index among the document's nodes.
    pub node: usize,
    pub parent: Option<usize>,
    pub rest: DAffine3,
    /// Whether it or an ancestor is animated.
    pub moves: bool,
}

/// For each joint, its graph node and its inverse bind matrix.
pub type Skin = Vec<(usize, DAffine3)>;

/// One placement of a mesh that does not deform.
pub struct RigidMesh {
    pub mesh: usize,
    /// `None` for a skinned mesh, whose vertices are already in world space.
    pub graph_node: Option<usize>,
    /// Its transform relative to its node.
    pub instance: DAffine3,
}

/// A mesh that is morphed or skinned.
pub struct DeformingMesh {
    pub parts: Arc<Vec<Deformable>>,
    pub graph_node: usize,
    pub skin: Option<Arc<Skin>>,
    /// The morph weights at rest.
    pub weights: Vec<f32>,
    pub instances: Vec<DAffine3>,
}

pub struct CameraNode {
    pub graph_node: usize,
    pub names: Vec<String>,
    pub lenses: document::Camera,
}

#[derive(Default)]
pub struct NodeGraph {
    /// The nodes, each after its parent.
    pub nodes: Vec<GraphNode>,
    /// The animation and the rest transform of each animated node, by its index in the document.
    pub motions: BTreeMap<usize, (Motion, Trs)>,
    pub rigid_meshes: Vec<RigidMesh>,
    pub deforming_meshes: Vec<DeformingMesh>,
    pub punctual_lights: Vec<(usize, PunctualLight)>,
    pub cameras: Vec<CameraNode>,
}

impl NodeGraph {
    /// Each graph node's transform to the world, at a time in seconds or at rest.
    pub fn transforms(&self, seconds: Option<f64>) -> Vec<DAffine3> {
        let mut all: Vec<DAffine3> = Vec::with_capacity(self.nodes.len());
        for graph_node in &self.nodes {
            let local = match (seconds, self.motions.get(&graph_node.node)) {
                (Some(seconds), Some((motion, rest))) if motion.moves() => {
                    motion.trs_at(seconds, *rest).transform()
                }
                _ => graph_node.rest,
            };
            all.push(graph_node.parent.map_or(local, |parent| all[parent] * local));
        }
        all
    }

    /// Deforms a mesh. The result is in world space if the mesh is skinned, and otherwise in its
    /// node's space.
    pub fn shape(
        &self,
        deforming: &DeformingMesh,
        seconds: Option<f64>,
        transforms: &[DAffine3],
    ) -> Mesh {
        let motion = self.motions.get(&self.nodes[deforming.graph_node].node);
        let weights = match seconds.zip(motion.and_then(|(motion, _)| motion.weights.as_ref())) {
            Some((seconds, track)) => track.at(seconds).into_iter().map(|w| w as f32).collect(),
            None => deforming.weights.clone(),
        };
        let joints =
            deforming.skin.as_ref().map(|skin| {
                Vec::from_iter(skin.iter().map(|&(graph_node, inverse_bind)| {
                    to_f32(transforms[graph_node] * inverse_bind)
                }))
            });
        let skin =
            joints.as_deref().map(|joints| (joints, to_f32(transforms[deforming.graph_node])));
        deforming.parts.par_iter().map(|part| part.deformed(&weights, skin)).collect()
    }
}

fn to_f32(transform: DAffine3) -> Affine3A {
    Affine3A::from_cols_array(&transform.to_cols_array().map(|number| number as f32))
}

impl SceneGraph for NodeGraph {
    fn pose(&self, seconds: Option<f64>) -> Result<Pose> {
        let transforms = self.transforms(seconds);
        let place = |rigid: &RigidMesh| Placement {
            mesh: rigid.mesh,
            to_world: rigid
                .graph_node
                .map_or(rigid.instance, |graph_node| transforms[graph_node] * rigid.instance),
            moves: rigid.graph_node.is_some_and(|graph_node| self.nodes[graph_node].moves),
        };
        let deform = |deforming: &DeformingMesh| {
            let base = if deforming.skin.is_some() {
                DAffine3::IDENTITY
            } else {
                transforms[deforming.graph_node]
            };
            let copies = std::iter::repeat_n(
                self.shape(deforming, seconds, &transforms),
                deforming.instances.len(),
            );
            Vec::from_iter(copies.zip(deforming.instances.iter().map(|&instance| base * instance)))
        };
        let view = |CameraNode { graph_node, names, lenses }: &CameraNode| NamedCamera {
            names: names.clone(),
            camera: camera_and_light::camera(lenses, transforms[*graph_node])
                .map_err(|error| format!("node {}: {error}", self.nodes[*graph_node].node)),
        };
        let place_light = |&(graph_node, light): &(usize, PunctualLight)| {
            camera_and_light::place_light(light, transforms[graph_node])
        };
        Ok(Pose {
            placements: self.rigid_meshes.iter().map(place).collect(),
            deformed: self.deforming_meshes.par_iter().flat_map_iter(deform).collect(),
            punctual_lights: self.punctual_lights.iter().filter_map(place_light).collect(),
            cameras: self.cameras.iter().map(view).collect(),
        })
    }

    fn duration(&self) -> Option<f64> {
        let motions = self.nodes.iter().filter_map(|graph_node| self.motions.get(&graph_node.node));
        motions.filter_map(|(motion, _)| motion.end()).reduce(f64::max)
    }
}
