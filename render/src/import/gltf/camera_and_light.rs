//! Converts glTF's cameras and punctual lights.

use std::f64::consts::{FRAC_PI_4, PI};

use glam::{DAffine3, DVec3, Vec3};
use idlegrid_files::{Result, refuse};

use super::document;
use crate::import::files::quoted;
use crate::scene::material::MAX_RADIANCE;
use crate::scene::{Camera, MAX_COORDINATE, PunctualLight, is_traceable};

pub fn camera(source: &document::Camera, to_world: DAffine3) -> Result<Camera> {
    let (lens, half_height, aspect) = match (&source.perspective, &source.orthographic) {
        (Some(lens), _) if lens.yfov > 0.0 && lens.yfov < PI => {
            (lens, (lens.yfov / 2.0).tan(), lens.aspect_ratio)
        }
        (Some(lens), _) => {
            refuse!("its camera's yfov is {}, which is not between 0 and pi radians", lens.yfov)
        }
        (_, Some(lens)) if lens.ymag != 0.0 && lens.ymag.abs() <= MAX_COORDINATE => {
            (lens, lens.ymag.abs(), Some((lens.xmag / lens.ymag).abs()))
        }
        (_, Some(lens)) => refuse!("its camera's ymag of {} is out of range", lens.ymag),
        (None, None) => refuse!("its camera is neither perspective nor orthographic"),
    };
    let znear = lens.znear.clamp(0.0, MAX_COORDINATE);
    let zfar = lens.zfar.unwrap_or(f64::INFINITY);
    if zfar <= znear {
        refuse!("its camera's zfar ({zfar}) is not beyond its znear ({znear})");
    }
    // A camera's scale is ignored, but a mirrored one sees a mirrored picture.
    let (eye, forward) = pose(to_world)?;
    let Some(side) = forward.cross(to_world.matrix3.y_axis).try_normalize() else {
        refuse!("its transform leaves the camera with no upward direction");
    };
    Ok(Camera {
        eye,
        forward,
        right: if to_world.matrix3.determinant() < 0.0 { -side } else { side },
        up: side.cross(forward),
        orthographic: source.perspective.is_none(),
        half_height,
        aspect: aspect.filter(|&aspect| aspect > 0.0),
        znear,
        zfar,
    })
}

/// Converts a light, placed at the origin and shining along -Z. `None` if it is black.
pub fn light(source: &document::Light) -> Result<Option<PunctualLight>> {
    let intensity = source.intensity.unwrap_or(1.0).clamp(0.0, MAX_RADIANCE);
    let colour =
        source.color.map_or(Vec3::ONE, Vec3::from).clamp(Vec3::ZERO, Vec3::ONE) * intensity;
    let spot = &source.spot;
    let (place, cone) = match source.kind.as_str() {
        "directional" => (None, None),
        "point" => (Some(DVec3::ZERO), None),
        "spot" => (
            Some(DVec3::ZERO),
            Some((spot.inner_cone_angle, spot.outer_cone_angle.unwrap_or(FRAC_PI_4))),
        ),
        other => refuse!("its light's type {} is unknown", quoted(other)),
    };
    let axis = DVec3::NEG_Z;
    let range = source.range.filter(|&range| range > 0.0);
    Ok((colour != Vec3::ZERO).then_some(PunctualLight {
        place,
        axis,
        colour,
        cone,
        range,
        angular_radius: 0.0,
    }))
}

/// Transforms a light to the world. `None` if the transform is degenerate or out of range, as when
/// an animation scales it to zero.
pub fn place_light(light: PunctualLight, to_world: DAffine3) -> Option<PunctualLight> {
    let (place, axis) = pose(to_world).ok()?;
    Some(PunctualLight { place: light.place.and(Some(place)), axis, ..light })
}

/// Where a node is, and where its -Z axis points.
fn pose(to_world: DAffine3) -> Result<(DVec3, DVec3)> {
    match (-to_world.matrix3.z_axis).try_normalize() {
        Some(forward) if is_traceable(to_world.translation) => Ok((to_world.translation, forward)),
        _ => refuse!("its transform has a scale of zero, or is out of range"),
    }
}
