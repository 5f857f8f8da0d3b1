//! Poses a glTF scene at any time.

use std::collections::BTreeMap;
use std::sync::Arc;

use glam::{Affine3A, DAffine3};
use idlegrid_files::Result;
use rayon::prelude::*;

use super::animation::Motion;
use super::deform::Pliable;
use super::nodes::Parts;
use super::{document, rig};
use crate::scene::{Lamp, Mesh, NamedCamera, Placement, Pose, Stage};

/// A branch of the tree of nodes. Everything else here names one by its index.
pub struct Bone {
    pub node: usize,
    pub parent: Option<usize>,
    pub rest: DAffine3,
    /// Whether it or an ancestor is animated.
    pub moves: bool,
}

/// Each joint's bone, and its inverse bind matrix.
pub type Skin = Vec<(usize, DAffine3)>;

/// A mesh that keeps its shape.
pub struct Prop {
    pub mesh: usize,
    /// `None` for the world itself.
    pub bone: Option<usize>,
    /// Within its node.
    pub instance: DAffine3,
}

/// A mesh that is morphed or skinned.
pub struct Actor {
    pub parts: Arc<Vec<Pliable>>,
    pub bone: usize,
    pub skin: Option<Arc<Skin>>,
    /// At rest.
    pub weights: Vec<f32>,
    pub instances: Vec<DAffine3>,
}

pub struct Viewpoint {
    pub bone: usize,
    pub names: Vec<String>,
    pub lenses: document::Camera,
}

#[derive(Default)]
pub struct Theatre {
    /// Parents first.
    pub bones: Vec<Bone>,
    /// By node, with its transform at rest.
    pub motions: BTreeMap<usize, (Motion, Parts)>,
    pub props: Vec<Prop>,
    pub actors: Vec<Actor>,
    pub lamps: Vec<(usize, Lamp)>,
    pub viewpoints: Vec<Viewpoint>,
}

impl Theatre {
    /// Each bone's transform to the world.
    pub fn transforms(&self, seconds: Option<f64>) -> Vec<DAffine3> {
        let mut all: Vec<DAffine3> = Vec::with_capacity(self.bones.len());
        for bone in &self.bones {
            let local = match (seconds, self.motions.get(&bone.node)) {
                (Some(seconds), Some((motion, rest))) if motion.moves() => {
                    motion.parts_at(seconds, *rest).transform()
                }
                _ => bone.rest,
            };
            all.push(bone.parent.map_or(local, |parent| all[parent] * local));
        }
        all
    }

    /// A skinned mesh comes out in the world, and another in its node.
    pub fn shape(&self, actor: &Actor, seconds: Option<f64>, transforms: &[DAffine3]) -> Mesh {
        let motion = self.motions.get(&self.bones[actor.bone].node);
        let weights = match seconds.zip(motion.and_then(|(motion, _)| motion.weights.as_ref())) {
            Some((seconds, track)) => track.at(seconds).into_iter().map(|w| w as f32).collect(),
            None => actor.weights.clone(),
        };
        let joints = actor.skin.as_ref().map(|skin| {
            Vec::from_iter(skin.iter().map(|&(bone, unbind)| single(transforms[bone] * unbind)))
        });
        let skin = joints.as_deref().map(|joints| (joints, single(transforms[actor.bone])));
        actor.parts.par_iter().map(|part| part.shaped(&weights, skin)).collect()
    }
}

fn single(transform: DAffine3) -> Affine3A {
    Affine3A::from_cols_array(&transform.to_cols_array().map(|number| number as f32))
}

impl Stage for Theatre {
    fn pose(&self, seconds: Option<f64>) -> Result<Pose> {
        let transforms = self.transforms(seconds);
        let place = |prop: &Prop| Placement {
            mesh: prop.mesh,
            to_world: prop.bone.map_or(prop.instance, |bone| transforms[bone] * prop.instance),
            moves: prop.bone.is_some_and(|bone| self.bones[bone].moves),
        };
        let act = |actor: &Actor| {
            let base =
                if actor.skin.is_some() { DAffine3::IDENTITY } else { transforms[actor.bone] };
            let copies =
                std::iter::repeat_n(self.shape(actor, seconds, &transforms), actor.instances.len());
            Vec::from_iter(copies.zip(actor.instances.iter().map(|&instance| base * instance)))
        };
        let view = |Viewpoint { bone, names, lenses }: &Viewpoint| NamedCamera {
            names: names.clone(),
            camera: rig::camera(lenses, transforms[*bone])
                .map_err(|error| format!("node {}: {error}", self.bones[*bone].node)),
        };
        let light = |&(bone, lamp): &(usize, Lamp)| rig::place_lamp(lamp, transforms[bone]);
        Ok(Pose {
            placements: self.props.iter().map(place).collect(),
            deformed: self.actors.par_iter().flat_map_iter(act).collect(),
            lamps: self.lamps.iter().filter_map(light).collect(),
            cameras: self.viewpoints.iter().map(view).collect(),
        })
    }

    fn duration(&self) -> Option<f64> {
        let motions = self.bones.iter().filter_map(|bone| self.motions.get(&bone.node));
        motions.filter_map(|(motion, _)| motion.end()).reduce(f64::max)
    }
}
