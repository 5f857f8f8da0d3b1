//! Lamps as the kernels read them.

use glam::{DVec3, Vec3};
use idlegrid_kernels::pathtrace;

use crate::scene::Lamp;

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
