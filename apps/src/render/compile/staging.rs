//! The camera and the lights, and stand-ins for a scene that lacks them.

use glam::{DVec3, Vec3};
use idlegrid_kernels::pathtrace::{self, FAR, Header, Params};

use super::bounds::Extent;
use crate::render::scene::{Camera, Lamp};

/// A three-quarter view: from the front (+Z in glTF), the right and above.
const VIEW_FROM: DVec3 = DVec3::new(0.55, 0.42, 0.8);
/// About a 50 mm lens.
const HALF_HEIGHT: f64 = 0.3;
/// How much of the picture's width or height the scene's box may fill.
const FILL: f64 = 0.92;

/// A camera that sees all of `extent`.
pub fn frame(extent: Extent, aspect: f64) -> Camera {
    let forward = -VIEW_FROM.normalize();
    let right = forward.cross(DVec3::Y).normalize();
    let up = right.cross(forward);
    let distance_for = |corner: DVec3| {
        let offset = corner - extent.centre();
        let aside = (offset.dot(right).abs() / aspect).max(offset.dot(up).abs());
        aside / (FILL * HALF_HEIGHT) - offset.dot(forward)
    };
    let distance = extent.corners().into_iter().map(distance_for).fold(0.0, f64::max);
    let eye = extent.centre() - forward * distance;
    Camera {
        eye,
        forward,
        right,
        up,
        orthographic: false,
        half_height: HALF_HEIGHT,
        aspect: None,
        znear: 0.0,
        zfar: f64::INFINITY,
    }
}

/// Lights the scene with a daytime sky, and returns its sun, which stands over the camera's left shoulder.
pub fn add_sky(header: &mut Header, camera: &Camera) -> Lamp {
    header.zenith = [0.22, 0.34, 0.58];
    header.horizon = [0.50, 0.55, 0.62];
    header.ground = [0.16, 0.16, 0.17];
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

/// The camera keeps its height of view, and the picture's shape sets the width.
pub fn view(camera: &Camera, origin: DVec3, aspect: f64) -> Params {
    Params {
        orthographic: camera.orthographic.into(),
        eye: (camera.eye - origin).as_vec3().into(),
        forward: camera.forward.as_vec3().into(),
        right: (camera.right * camera.half_height * aspect).as_vec3().into(),
        up: (camera.up * camera.half_height).as_vec3().into(),
        znear: camera.znear as f32,
        zfar: (camera.zfar as f32).min(FAR),
        ..Params::default()
    }
}
