//! A scene as importers deliver it, whatever the file format.

use glam::{DAffine3, DVec3, Vec3};
use idlegrid_kernels::pathtrace::Material;

/// The most triangles that are stored. Those of an instanced mesh count once.
pub const MAX_TRIANGLES: u64 = 16_000_000;
/// The most emissive triangles, counting every placing.
pub const MAX_EMITTERS: u64 = 1_000_000;
/// The most nodes that a scene may place.
pub const MAX_PLACEMENTS: usize = 1_000_000;
/// The most point, spot and directional lights.
pub const MAX_LAMPS: usize = 1024;
/// The triangle test multiplies three lengths, which must stay within a 32-bit float.
pub const MAX_COORDINATE: f64 = 1e11;

#[derive(Default)]
pub struct Scene {
    pub meshes: Vec<Mesh>,
    pub placements: Vec<Placement>,
    pub materials: Vec<Material>,
    pub lamps: Vec<Lamp>,
    pub camera: Option<Camera>,
    pub warnings: Vec<String>,
}

pub type Mesh = Vec<Triangle>;

#[derive(Clone, Copy)]
pub struct Triangle {
    /// Anticlockwise, seen from the front.
    pub corners: [Vec3; 3],
    /// All zero for flat shading.
    pub normals: [Vec3; 3],
    pub material: u32,
}

impl Triangle {
    /// Points to the front, and is twice the area long.
    pub fn cross(&self) -> DVec3 {
        let [a, b, c] = self.corners.map(|corner| corner.as_dvec3());
        (b - a).cross(c - a)
    }
}

#[derive(Clone, Copy)]
pub struct Placement {
    pub mesh: usize,
    pub to_world: DAffine3,
}

#[derive(Clone, Copy)]
pub struct Camera {
    pub eye: DVec3,
    /// Unit vectors.
    pub forward: DVec3,
    pub right: DVec3,
    pub up: DVec3,
    pub orthographic: bool,
    /// Half of the picture's height, one unit ahead.
    pub half_height: f64,
    /// Width over height, where the file states it.
    pub aspect: Option<f64>,
    pub znear: f64,
    pub zfar: f64,
}

/// A point, spot or directional light.
#[derive(Clone, Copy)]
pub struct Lamp {
    /// `None` for a directional light.
    pub place: Option<DVec3>,
    pub axis: DVec3,
    pub colour: Vec3,
    /// A spot's inner and outer angle, in radians.
    pub cone: Option<(f64, f64)>,
    pub range: Option<f64>,
    /// A directional light's angular radius, in radians.
    pub blur: f64,
}

/// Whether a point is a number, and near enough to be traced.
pub fn is_in_reach(point: DVec3) -> bool {
    point.abs().cmple(DVec3::splat(MAX_COORDINATE)).all()
}

pub fn glows(material: &Material) -> bool {
    material.emission.iter().any(|&radiance| radiance > 0.0)
}
