//! The JSON of a glTF file, as far as it is read. Names are those of the specification.

use std::collections::BTreeMap;

use idlegrid_files::{Result, refuse};
use serde::Deserialize;

use super::integer::integer;
use super::material_json::{Image, Material, Sampler, Texture};

/// The entry that an index in the file refers to.
pub fn lookup<'a, T>(list: &'a [T], index: usize, what: &str) -> Result<&'a T> {
    match list.get(index) {
        Some(entry) => Ok(entry),
        None => refuse!("{what} index {index} is out of range (the file has {})", list.len()),
    }
}

/// Declares structs in which every key may be left out.
macro_rules! objects {
    ($($name:ident { $($(#[$attribute:meta])* $field:ident: $kind:ty,)* })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($(#[$attribute])* pub $field: $kind,)* }
    )*};
}
pub(super) use objects;

/// The index of each attribute's accessor, by the attribute's name.
pub type Attributes = BTreeMap<String, usize>;

#[derive(Deserialize)]
pub struct Target(#[serde(deserialize_with = "integer")] pub Attributes);

objects! {
    Document {
        asset: Asset,
        extensions_used: Vec<String>,
        extensions_required: Vec<String>,
        extensions: DocumentExtensions,
        #[serde(deserialize_with = "integer")]
        scene: Option<usize>,
        scenes: Vec<SceneRoots>,
        nodes: Vec<Node>,
        meshes: Vec<Mesh>,
        materials: Vec<Material>,
        cameras: Vec<Camera>,
        accessors: Vec<Accessor>,
        buffer_views: Vec<BufferView>,
        buffers: Vec<Buffer>,
        textures: Vec<Texture>,
        samplers: Vec<Sampler>,
        images: Vec<Image>,
        skins: Vec<Skin>,
        animations: Vec<Animation>,
    }
    Asset {
        version: String,
    }
    DocumentExtensions {
        #[serde(rename = "KHR_lights_punctual")]
        punctual: Lights,
    }
    Lights {
        lights: Vec<Light>,
    }
    Light {
        #[serde(rename = "type")]
        kind: String,
        color: Option<[f32; 3]>,
        intensity: Option<f32>,
        range: Option<f64>,
        spot: Spot,
    }
    Spot {
        inner_cone_angle: f64,
        outer_cone_angle: Option<f64>,
    }
    SceneRoots {
        #[serde(deserialize_with = "integer")]
        nodes: Vec<usize>,
    }
    Node {
        name: String,
        #[serde(deserialize_with = "integer")]
        children: Vec<usize>,
        matrix: Option<Box<[f64; 16]>>,
        translation: [f64; 3],
        rotation: Option<[f64; 4]>,
        scale: Option<[f64; 3]>,
        #[serde(deserialize_with = "integer")]
        mesh: Option<usize>,
        #[serde(deserialize_with = "integer")]
        camera: Option<usize>,
        #[serde(deserialize_with = "integer")]
        skin: Option<usize>,
        weights: Option<Vec<f32>>,
        extensions: NodeExtensions,
    }
    NodeExtensions {
        #[serde(rename = "KHR_lights_punctual")]
        light: Option<LightReference>,
        #[serde(rename = "EXT_mesh_gpu_instancing")]
        instancing: Option<Instancing>,
    }
    Instancing {
        #[serde(deserialize_with = "integer")]
        attributes: Attributes,
    }
    Skin {
        #[serde(deserialize_with = "integer")]
        joints: Vec<usize>,
        #[serde(deserialize_with = "integer")]
        inverse_bind_matrices: Option<usize>,
    }
    Animation {
        name: String,
        channels: Vec<Channel>,
        samplers: Vec<AnimationSampler>,
    }
    Channel {
        #[serde(deserialize_with = "integer")]
        sampler: usize,
        target: ChannelTarget,
    }
    ChannelTarget {
        #[serde(deserialize_with = "integer")]
        node: Option<usize>,
        path: String,
    }
    Mesh {
        primitives: Vec<Primitive>,
        weights: Vec<f32>,
    }
    Primitive {
        #[serde(deserialize_with = "integer")]
        attributes: Attributes,
        #[serde(deserialize_with = "integer")]
        indices: Option<usize>,
        #[serde(deserialize_with = "integer")]
        material: Option<usize>,
        #[serde(deserialize_with = "integer")]
        mode: Option<u32>,
        targets: Vec<Target>,
        extensions: PrimitiveExtensions,
    }
    PrimitiveExtensions {
        #[serde(rename = "KHR_draco_mesh_compression")]
        draco: Option<Draco>,
    }
    ViewExtensions {
        #[serde(rename = "EXT_meshopt_compression", alias = "KHR_meshopt_compression")]
        meshopt: Option<Box<Meshopt>>,
    }
    BufferExtensions {
        #[serde(rename = "EXT_meshopt_compression", alias = "KHR_meshopt_compression")]
        meshopt: Fallback,
    }
    Fallback {
        fallback: bool,
    }
    Camera {
        name: String,
        perspective: Option<Lens>,
        orthographic: Option<Lens>,
    }
    Buffer {
        uri: Option<String>,
        #[serde(deserialize_with = "integer")]
        byte_length: u64,
        extensions: BufferExtensions,
    }
}

#[derive(Deserialize)]
pub struct LightReference {
    #[serde(deserialize_with = "integer")]
    pub light: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BufferView {
    #[serde(deserialize_with = "integer")]
    pub buffer: usize,
    #[serde(default, deserialize_with = "integer")]
    pub byte_offset: u64,
    #[serde(deserialize_with = "integer")]
    pub byte_length: u64,
    #[serde(default, deserialize_with = "integer")]
    pub byte_stride: Option<u64>,
    #[serde(default)]
    pub extensions: ViewExtensions,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Meshopt {
    #[serde(deserialize_with = "integer")]
    pub buffer: usize,
    #[serde(default, deserialize_with = "integer")]
    pub byte_offset: u64,
    #[serde(deserialize_with = "integer")]
    pub byte_length: u64,
    #[serde(deserialize_with = "integer")]
    pub byte_stride: usize,
    #[serde(deserialize_with = "integer")]
    pub count: usize,
    pub mode: String,
    pub filter: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Draco {
    #[serde(deserialize_with = "integer")]
    pub buffer_view: usize,
    /// Each attribute's id within the Draco stream, by the attribute's name.
    #[serde(deserialize_with = "integer")]
    pub attributes: BTreeMap<String, u32>,
}

/// The keyframe times and values of an animation channel.
#[derive(Deserialize)]
pub struct AnimationSampler {
    #[serde(deserialize_with = "integer")]
    pub input: usize,
    #[serde(deserialize_with = "integer")]
    pub output: usize,
    #[serde(default)]
    pub interpolation: Interpolation,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
pub enum Interpolation {
    Step,
    #[default]
    Linear,
    CubicSpline,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Accessor {
    #[serde(default, deserialize_with = "integer")]
    pub buffer_view: Option<usize>,
    #[serde(default, deserialize_with = "integer")]
    pub byte_offset: u64,
    #[serde(deserialize_with = "integer")]
    pub component_type: u32,
    #[serde(default)]
    pub normalized: bool,
    #[serde(deserialize_with = "integer")]
    pub count: u64,
    #[serde(rename = "type")]
    pub kind: String,
    pub sparse: Option<Box<Sparse>>,
}

#[derive(Deserialize)]
pub struct Sparse {
    #[serde(deserialize_with = "integer")]
    pub count: u64,
    pub indices: SparseData,
    pub values: SparseData,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SparseData {
    #[serde(deserialize_with = "integer")]
    pub buffer_view: usize,
    #[serde(default, deserialize_with = "integer")]
    pub byte_offset: u64,
    /// Present only in `sparse.indices`.
    #[serde(default, deserialize_with = "integer")]
    pub component_type: u32,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lens {
    pub yfov: f64,
    pub aspect_ratio: Option<f64>,
    pub xmag: f64,
    pub ymag: f64,
    pub znear: f64,
    pub zfar: Option<f64>,
}
