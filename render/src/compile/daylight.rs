//! A sky and a sun, for a scene that has no light of its own.

use std::collections::HashMap;
use std::ptr;

use glam::{DVec3, Vec3};
use idlegrid_kernels::pathtrace::Sky;

use super::model::{Model, cross_of};
use super::placing::Placed;
use crate::scene::{Camera, Lamp};

/// Below this mean radiance over all surfaces, emissive textures are trim, such as a car's
/// headlights, and leave the rest black.
const TRIM: f64 = 0.05;

/// Whether what glows, if anything does, is not meant to light the scene.
pub fn is_needed(placed: &[Placed]) -> bool {
    let glowing = placed.iter().filter(|placed| placed.model.emitters > 0);
    let mut pieces = glowing.flat_map(|placed| &placed.model.pieces).peekable();
    pieces.peek().is_none()
        || pieces.all(|piece| piece.traits.glow_varies || !piece.traits.glows)
            && mean_radiance(placed) < TRIM
}

fn mean_radiance(placed: &[Placed]) -> f64 {
    let mut area = 0.0;
    let mut power = 0.0;
    let mut measured = HashMap::new();
    for &Placed { model, to_world, .. } in placed {
        let own = measured.entry(ptr::from_ref(model)).or_insert_with(|| area_and_power(model));
        // Right for an even scale, and near enough for another, without a pass over each instance.
        let scale = to_world.matrix3.determinant().abs().powf(2.0 / 3.0);
        area += scale * own.0;
        power += scale * own.1;
    }
    power / 3.0 / area
}

/// Power is the sum of each face's area times its glow.
fn area_and_power(model: &Model) -> (f64, f64) {
    let mut area = 0.0;
    let mut power = 0.0;
    for piece in &model.pieces {
        for (face, corners) in piece.faces() {
            let size = cross_of(corners).length() / 2.0;
            area += size;
            power += size * f64::from(piece.glow_of(face));
        }
    }
    (area, power)
}

pub fn sky(strength: f32) -> Sky {
    let [zenith, horizon, ground] = [[0.22, 0.34, 0.58], [0.50, 0.55, 0.62], [0.16, 0.16, 0.17]]
        .map(|colour: [f32; 3]| colour.map(|channel| channel * strength));
    Sky { zenith, horizon, ground }
}

/// It stands over the camera's left shoulder.
pub fn sun(camera: &Camera, strength: f32) -> Lamp {
    let level = |direction: DVec3| direction.with_y(0.0).normalize_or_zero();
    let axis =
        (0.45 * level(camera.forward) + 0.65 * level(camera.right) - 0.9 * DVec3::Y).normalize();
    Lamp {
        place: None,
        axis,
        colour: Vec3::new(2.3, 2.05, 1.65) * strength,
        cone: None,
        range: None,
        blur: 0.06,
    }
}
