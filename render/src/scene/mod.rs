//! A scene as importers deliver it, whatever the file format. Y is up.

mod limits;
pub mod material;

use glam::{DAffine3, DVec3, Vec2, Vec3, Vec4};
use idlegrid_files::Result;

pub use self::limits::{
    MAX_COORDINATE, MAX_EMITTERS, MAX_PLACEMENTS, MAX_PUNCTUAL_LIGHTS, MAX_TRIANGLES,
    TriangleLimit, is_traceable,
};
use self::material::{Image, Material};

/// What a scene is made of. A [`Pose`] says where it all is.
pub struct Scene {
    /// Those that keep their shape.
    pub meshes: Vec<Mesh>,
    pub materials: Vec<Material>,
    pub images: Vec<Image>,
    pub graph: Box<dyn SceneGraph>,
    pub warnings: Vec<String>,
    /// How many triangles files of its size may have stored.
    pub triangle_limit: TriangleLimit,
}

/// Poses a scene.
pub trait SceneGraph: Send + Sync {
    /// The scene at a time in seconds, or at rest.
    fn pose(&self, seconds: Option<f64>) -> Result<Pose>;

    /// When the last thing stops moving, in seconds; `None` if nothing moves.
    fn duration(&self) -> Option<f64>;
}

/// A scene at one instant.
#[derive(Clone, Default)]
pub struct Pose {
    pub placements: Vec<Placement>,
    /// Skinned and morphed meshes as they are now, each with its transform to the world.
    pub deformed: Vec<(Mesh, DAffine3)>,
    pub punctual_lights: Vec<PunctualLight>,
    /// In the file's order, and the same ones at every time.
    pub cameras: Vec<NamedCamera>,
}

/// A scene in which nothing moves.
impl SceneGraph for Pose {
    fn pose(&self, _: Option<f64>) -> Result<Pose> {
        Ok(self.clone())
    }

    fn duration(&self) -> Option<f64> {
        None
    }
}

pub type Mesh = Vec<Primitive>;

/// Triangles of one material. Every list but `faces` is empty or as long as `positions`.
#[derive(Clone, Default)]
pub struct Primitive {
    /// Those that a face uses are in reach; see [`is_traceable`].
    pub positions: Vec<Vec3>,
    /// Of any length. A face with one that is zero or not finite is shaded flat.
    pub normals: Vec<Vec3>,
    /// Along U, and in W the sign by which normal x tangent points up the image. Where they are
    /// lacking or of no use, the normal map's own coordinates give them.
    pub tangents: Vec<Vec4>,
    /// From the top left of an image. They are finite.
    pub uvs: [Vec<Vec2>; 2],
    /// Linear RGBA, by which the base colour is multiplied.
    pub colours: Vec<Vec4>,
    /// Indices of vertices, anticlockwise seen from the front. A face may have no area.
    pub faces: Vec<[u32; 3]>,
    pub material: u32,
}

#[derive(Clone, Copy)]
pub struct Placement {
    pub mesh: usize,
    pub to_world: DAffine3,
    /// Whether it may be elsewhere at another time. Those that do not are the same in every pose.
    pub moves: bool,
}

#[derive(Clone)]
pub struct NamedCamera {
    /// Its node's name and its own, as far as it has them.
    pub names: Vec<String>,
    /// Or what is wrong with it, which matters only if it is chosen.
    pub camera: Result<Camera, String>,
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
pub struct PunctualLight {
    /// `None` for a directional light.
    pub place: Option<DVec3>,
    pub axis: DVec3,
    pub colour: Vec3,
    /// A spot's inner and outer angle, in radians.
    pub cone: Option<(f64, f64)>,
    pub range: Option<f64>,
    /// A directional light's angular radius, in radians.
    pub angular_radius: f64,
}
