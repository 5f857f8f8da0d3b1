//! A sky and a sun, for a scene that has no light of its own.

use std::collections::HashMap;
use std::ptr;

use glam::{DVec3, Vec3};
use idlegrid_kernels::pathtrace::Sky;

use super::model::{Model, cross_of};
use super::placement::PlacedModel;
use crate::scene::{Camera, PunctualLight};

/// If the mean radiance over all surfaces is below this, emissive textures are taken for details,
/// such as a car's headlights, which would leave the rest of the scene black.
const MIN_LIGHTING_RADIANCE: f64 = 0.05;

/// Whether the scene has no emissive surfaces, or only ones that are not meant to light it.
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
        // This is exact for a uniform scale and near enough for others, and saves a pass over each
        // instance's triangles.
        let scale = to_world.matrix3.determinant().abs().powf(2.0 / 3.0);
        area += scale * own.0;
        power += scale * own.1;
    }
    power / 3.0 / area
}

/// A model's total area, and the sum over its faces of area times emission.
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

/// A sun that shines from above the camera's left shoulder.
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
