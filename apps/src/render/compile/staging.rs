//! Lamps as the kernels read them, and daylight for a scene that has no light.

use glam::{DVec3, Vec3};
use idlegrid_kernels::pathtrace::{self, Sky};

use crate::render::scene::{Camera, Lamp};

pub const DAY_SKY: Sky =
    Sky { zenith: [0.22, 0.34, 0.58], horizon: [0.50, 0.55, 0.62], ground: [0.16, 0.16, 0.17] };

/// The sun of that sky, which stands over the camera's left shoulder.
pub fn sun(camera: &Camera) -> Lamp {
    let level = |direction: DVec3| direction.with_y(0.0).normalize_or_zero();
    let axis =
        (0.45 * level(camera.forward) + 0.65 * level(camera.right) - 0.9 * DVec3::Y).normalize();
    Lamp {
        place: None,
        axis,
        colour: Vec3::new(2.3, 2.05, 1.65),
        cone: None,
        range: None,
        blur: 0.06,
    }
}

pub fn lamp(lamp: &Lamp, origin: DVec3) -> pathtrace::Lamp {
    let (cone_scale, cone_offset) = lamp.cone.map_or((0.0, 1.0), |(inner, outer)| {
        let scale = 1.0 / (inner.cos() - outer.cos()).max(0.001);
        (scale, -outer.cos() * scale)
    });
    pathtrace::Lamp {
        place: lamp.place.map_or(Vec3::ZERO, |place| (place - origin).as_vec3()).into(),
        axis: lamp.axis.as_vec3().into(),
        colour: lamp.colour.into(),
        cone_scale: cone_scale as f32,
        cone_offset: cone_offset as f32,
        range_squared: lamp.range.map_or(f32::MAX, |range| (range * range) as f32),
        blur: lamp.blur.sin() as f32,
        directional: lamp.place.is_none().into(),
    }
}
