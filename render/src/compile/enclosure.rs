//! Finds the side of a closed mesh that the camera's paths can reach.
//!
//! Exporters mark nearly everything as double-sided, so half the light of an emissive mesh goes
//! into its own interior. Sampling only the reachable side halves the noise. A wrong guess adds
//! noise but no bias, because BSDF sampling finds at full weight whatever light sampling leaves
//! out.

use std::collections::HashMap;
use std::f64::consts::TAU;

use glam::{DVec3, Vec3};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Side {
    Front,
    Back,
    Both,
}

/// Whether a mesh is closed.
#[derive(Clone, Copy)]
pub struct Enclosure {
    closed: bool,
}

impl Enclosure {
    /// A mesh is closed if each edge is walked as often in one direction as in the other.
    pub fn of(mesh: impl Iterator<Item = [Vec3; 3]>) -> Self {
        // Adding zero turns -0 into 0.
        let key = |corner: Vec3| (corner + 0.0).to_array().map(f32::to_bits);
        let mut balance = HashMap::new();
        for corners in mesh {
            let [a, b, c] = corners.map(key);
            for (from, to) in [(a, b), (b, c), (c, a)] {
                *balance.entry((from.min(to), from.max(to))).or_insert(0i64) +=
                    if from < to { 1 } else { -1 };
            }
        }
        Self { closed: balance.values().all(|&count| count == 0) }
    }

    /// Which side of the `placed` triangles can be reached from `eye`.
    pub fn side_seen(self, placed: impl Iterator<Item = [Vec3; 3]>, eye: DVec3) -> Side {
        if !self.closed {
            return Side::Both;
        }
        let mut volume = 0.0;
        let mut solid_angle = 0.0;
        for corners in placed {
            let [a, b, c] = corners.map(|corner| corner.as_dvec3() - eye);
            let triple = a.dot(b.cross(c));
            let [la, lb, lc] = [a, b, c].map(DVec3::length);
            volume += triple;
            solid_angle +=
                2.0 * triple.atan2(la * lb * lc + a.dot(b) * lc + b.dot(c) * la + c.dot(a) * lb);
        }
        let faces_outwards = volume > 0.0;
        let eye_is_inside = solid_angle.abs() > TAU;
        if faces_outwards == eye_is_inside { Side::Back } else { Side::Front }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_side_follows_the_eye_and_the_winding() {
        let [o, x, y, z] = [Vec3::ZERO, Vec3::X, Vec3::Y, Vec3::Z];
        let outwards = [[o, y, x], [o, x, z], [o, z, y], [x, y, z]];
        let inwards = outwards.map(|[a, b, c]| [a, c, b]);
        let side = |faces: &[[Vec3; 3]], eye: f64| {
            let mesh = || faces.iter().copied();
            Enclosure::of(mesh()).side_seen(mesh(), DVec3::splat(eye))
        };
        assert_eq!([side(&outwards, 2.0), side(&outwards, 0.2)], [Side::Front, Side::Back]);
        assert_eq!([side(&inwards, 2.0), side(&inwards, 0.2)], [Side::Back, Side::Front]);
        assert_eq!(side(&outwards[1..], 2.0), Side::Both);
    }
}
