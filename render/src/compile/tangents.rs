//! Tangents for normal mapping.

use glam::{Vec2, Vec3, Vec4};

use super::model::cross_of;
use crate::scene::Primitive;

/// Gives the file's own tangents where they are usable, and otherwise smooth ones derived from the
/// texture coordinates.
pub struct Tangents {
    uv_set: usize,
    /// For each vertex, the summed tangents of its right-handed faces and of its left-handed ones.
    /// A single sum would cancel where a texture is mirrored. Empty if all the file's tangents are
    /// usable.
    sums: Vec<[Vec3; 2]>,
}

fn is_usable(tangent: &Vec4) -> bool {
    tangent.truncate().try_normalize().is_some()
}

impl Tangents {
    pub fn new(primitive: &Primitive, uv_set: usize) -> Self {
        let mut tangents = Self { uv_set, sums: Vec::new() };
        if !primitive.tangents.is_empty() && primitive.tangents.iter().all(is_usable) {
            return tangents;
        }
        tangents.sums.resize(primitive.positions.len(), [Vec3::ZERO; 2]);
        for &face in &primitive.faces {
            let (along, left_handed) = tangents.of_face(primitive, face);
            let corners = face.map(|vertex| primitive.positions[vertex as usize]);
            for c in 0..3 {
                // Weighting by angle makes the sum independent of how a polygon was triangulated.
                let [to_next, to_last] =
                    [1, 2].map(|step| (corners[(c + step) % 3] - corners[c]).normalize_or_zero());
                let angle = to_next.dot(to_last).clamp(-1.0, 1.0).acos();
                tangents.sums[face[c] as usize][usize::from(left_handed)] += along * angle;
            }
        }
        tangents
    }

    /// The direction in which U grows on a face, or zero if there is none; and whether the face is
    /// left-handed, meaning that normal x tangent points down the image.
    fn of_face(&self, primitive: &Primitive, face: [u32; 3]) -> (Vec3, bool) {
        let [a, b, c] = face.map(|vertex| primitive.positions[vertex as usize]);
        let uv = |vertex: u32| {
            primitive.uvs[self.uv_set].get(vertex as usize).copied().unwrap_or(Vec2::ZERO)
        };
        let first = uv(face[1]) - uv(face[0]);
        let second = uv(face[2]) - uv(face[0]);
        let area = first.perp_dot(second);
        let along = ((b - a) * second.y - (c - a) * first.y) * area.signum();
        (if area == 0.0 { Vec3::ZERO } else { along.normalize_or_zero() }, area > 0.0)
    }

    /// The non-zero tangents at a face's corners, and whether they are left-handed.
    pub fn at(&self, primitive: &Primitive, face: [u32; 3]) -> ([Vec3; 3], bool) {
        let own =
            face.map(|vertex| primitive.tangents.get(vertex as usize).filter(|own| is_usable(own)));
        if let [Some(a), Some(b), Some(c)] = own {
            return ([a, b, c].map(|own| own.truncate().normalize()), a.w < 0.0);
        }
        let (_, left_handed) = self.of_face(primitive, face);
        let any = || {
            let normal = cross_of(face.map(|vertex| primitive.positions[vertex as usize]));
            normal.normalize().as_vec3().any_orthonormal_vector()
        };
        let smooth =
            |vertex: u32| self.sums[vertex as usize][usize::from(left_handed)].try_normalize();
        (face.map(|vertex| smooth(vertex).unwrap_or_else(any)), left_handed)
    }
}
