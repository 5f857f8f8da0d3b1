//! Converts punctual lights to the kernels' layout.

use glam::{DVec3, Vec3};
use idlegrid_kernels::pathtrace;

use crate::scene::PunctualLight;

pub fn for_kernel(light: &PunctualLight, origin: DVec3) -> pathtrace::PunctualLight {
    let (cone_scale, cone_offset) = light.cone.map_or((0.0, 1.0), |(inner, outer)| {
        let scale = 1.0 / (inner.cos() - outer.cos()).max(0.001);
        (scale, -outer.cos() * scale)
    });
    pathtrace::PunctualLight {
        place: light.place.map_or(Vec3::ZERO, |place| (place - origin).as_vec3()).into(),
        axis: light.axis.as_vec3().into(),
        colour: light.colour.into(),
        cone_scale: cone_scale as f32,
        cone_offset: cone_offset as f32,
        range_squared: light.range.map_or(f32::MAX, |range| (range * range) as f32),
        sine_radius: light.angular_radius.sin() as f32,
        directional: light.place.is_none().into(),
    }
}
