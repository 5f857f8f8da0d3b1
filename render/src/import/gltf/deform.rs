//! Morphs and skins a primitive.

use glam::{Affine3A, Mat3A, Vec3, Vec3A, Vec4};

use crate::import::sanitize;
use crate::scene::Primitive;

/// The vertices that a morph target moves, and by how much.
pub type Offsets = Vec<(u32, Vec3)>;

pub struct MorphTarget {
    pub positions: Offsets,
    pub normals: Offsets,
    pub tangents: Offsets,
}

/// One `JOINTS_n` and `WEIGHTS_n` pair: four joints and their weights for each vertex.
pub struct Influences {
    pub joints: Vec<[u32; 4]>,
    pub weights: Vec<Vec4>,
}

/// A primitive in its rest shape, with its morph targets and skin weights.
pub struct Deformable {
    pub rest: Primitive,
    pub targets: Vec<MorphTarget>,
    pub influences: Vec<Influences>,
}

impl Deformable {
    /// About how many bytes are read and written to deform it once.
    pub fn cost(&self) -> u64 {
        let offsets = |target: &MorphTarget| {
            1 + target.positions.len() + target.normals.len() + target.tangents.len()
        };
        let vertices = self.rest.positions.len() * (64 + 32 * self.influences.len());
        (size_of::<Self>() + vertices + 16 * self.targets.iter().map(offsets).sum::<usize>()) as u64
    }

    /// The highest joint index that has a positive weight.
    pub fn last_joint(&self) -> Option<u32> {
        let vertices = self.influences.iter().flat_map(|set| set.joints.iter().zip(&set.weights));
        let pairs =
            vertices.flat_map(|(&joints, weights)| joints.into_iter().zip(weights.to_array()));
        pairs.filter(|&(_, weight)| weight > 0.0).map(|(joint, _)| joint).max()
    }

    /// Applies the morph `weights`, and then any skin. `skin` holds the joints' world transforms,
    /// which must include index [`Self::last_joint`], and the transform for vertices without
    /// weights.
    pub fn deformed(&self, weights: &[f32], skin: Option<(&[Affine3A], Affine3A)>) -> Primitive {
        let mut shape = self.rest.clone();
        for (target, &weight) in self.targets.iter().zip(weights).filter(|(_, w)| **w != 0.0) {
            for &(vertex, offset) in &target.positions {
                shape.positions[vertex as usize] += weight * offset;
            }
            for &(vertex, offset) in &target.normals {
                shape.normals[vertex as usize] += weight * offset;
            }
            for &(vertex, offset) in &target.tangents {
                shape.tangents[vertex as usize] += weight * offset.extend(0.0);
            }
        }
        if let Some((joints, to_world)) = skin {
            self.skin(&mut shape, joints, to_world);
        }
        sanitize::drop_untraceable(&mut shape);
        shape
    }

    fn skin(&self, shape: &mut Primitive, joints: &[Affine3A], to_world: Affine3A) {
        let mut mirrored = 0;
        for (vertex, position) in shape.positions.iter_mut().enumerate() {
            let transform = self.blend(vertex, joints).unwrap_or(to_world);
            *position = transform.transform_point3(*position);
            let Mat3A { x_axis, y_axis, z_axis } = transform.matrix3;
            let cofactors =
                Mat3A::from_cols(y_axis.cross(z_axis), z_axis.cross(x_axis), x_axis.cross(y_axis));
            let sign = x_axis.dot(cofactors.x_axis).signum();
            mirrored += usize::from(sign < 0.0);
            if let Some(normal) = shape.normals.get_mut(vertex) {
                *normal = (sign * (cofactors * *normal)).normalize_or_zero();
            }
            if let Some(tangent) = shape.tangents.get_mut(vertex) {
                let along = transform.transform_vector3(tangent.truncate()).normalize_or_zero();
                *tangent = along.extend(sign * tangent.w);
            }
        }
        if 2 * mirrored > shape.positions.len() {
            shape.faces.iter_mut().for_each(|face| face.swap(1, 2));
        }
    }

    /// The weighted mean of a vertex's joint transforms; `None` if it has no weights. Weights are
    /// normalised, because they seldom sum to exactly 1 and the error shows far from the origin.
    fn blend(&self, vertex: usize, joints: &[Affine3A]) -> Option<Affine3A> {
        let mut matrix = Mat3A::ZERO;
        let mut translation = Vec3A::ZERO;
        let mut total = 0.0;
        for set in &self.influences {
            let pairs = set.joints[vertex].into_iter().zip(set.weights[vertex].to_array());
            for (joint, weight) in pairs.filter(|&(_, weight)| weight > 0.0) {
                let joint = &joints[joint as usize];
                matrix += joint.matrix3 * weight;
                translation += joint.translation * weight;
                total += weight;
            }
        }
        (total > 0.0)
            .then(|| Affine3A { matrix3: matrix / total, translation: translation / total })
    }
}
