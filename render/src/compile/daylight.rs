//! A sky and a sun, for a scene that has no light of its own.

use std::collections::HashMap;
use std::ptr;

use glam::{DVec3, Vec3};
use idlegrid_kernels::pathtrace::Sky;

use super::model::{Model, cross_of};
use super::placement::PlacedModel;
use crate::scene::{Camera, PunctualLight};

/// Below this mean radiance over all surfaces, emissive textures are trim, such as a car's
/// headlights, and leave the rest black.
const MIN_LIGHTING_RADIANCE: f64 = 0.05;

/// Whether what glows, if anything does, is not meant to light the scene.
pub fn is_needed(placed: &[PlacedModel]) -> bool {
    let emissive = placed.iter().filter(|placed| placed.model.emitters > 0);
    let mut submeshes = emissive.flat_map(|placed| &placed.model.submeshes).peekable();
    submeshes.peek().is_none()
        || submeshes.all(|submesh| submesh.traits.has_emission_map || !submesh.traits.is_emissive)
            && mean_radiance(placed) < MIN_LIGHTING_RADIANCE
}

fn mean_radiance(placed: &[PlacedModel]) -> f64 {
    let mut area = 0.0;
    let mut power = 0.0;
    let mut measured = HashMap::new();
    for &PlacedModel { model, to_world, .. } in placed {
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
    for submesh in &model.submeshes {
        for (face, corners) in submesh.faces() {
            let size = cross_of(corners).length() / 2.0;
            area += size;
            power += size * f64::from(submesh.emission_of(face));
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
pub fn sun(camera: &Camera, strength: f32) -> PunctualLight {
    let level = |direction: DVec3| direction.with_y(0.0).normalize_or_zero();
    let axis =
        (0.45 * level(camera.forward) + 0.65 * level(camera.right) - 0.9 * DVec3::Y).normalize();
    PunctualLight {
        place: None,
        axis,
        colour: Vec3::new(2.3, 2.05, 1.65) * strength,
        cone: None,
        range: None,
        angular_radius: 0.06,
    }
}
