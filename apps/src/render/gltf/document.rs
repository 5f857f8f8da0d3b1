//! The JSON of a glTF file, as far as it is read. Names are those of the specification.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{Result, refuse};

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

objects! {
    Document {
        asset: Asset,
        extensions_used: Vec<String>,
        extensions_required: Vec<String>,
        extensions: DocumentExtensions,
        scene: Option<usize>,
        scenes: Vec<SceneRoots>,
        nodes: Vec<Node>,
        meshes: Vec<Mesh>,
        materials: Vec<Material>,
        cameras: Vec<Camera>,
        accessors: Vec<Accessor>,
        buffer_views: Vec<BufferView>,
        buffers: Vec<Buffer>,
        animations: Vec<IgnoredAny>,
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
        nodes: Vec<usize>,
    }
    Node {
        children: Vec<usize>,
        matrix: Option<Box<[f64; 16]>>,
        translation: [f64; 3],
        rotation: Option<[f64; 4]>,
        scale: Option<[f64; 3]>,
        mesh: Option<usize>,
        camera: Option<usize>,
        skin: Option<usize>,
        extensions: NodeExtensions,
    }
    NodeExtensions {
        #[serde(rename = "KHR_lights_punctual")]
        light: Option<LightReference>,
    }
    Mesh {
        primitives: Vec<Primitive>,
    }
    Primitive {
        attributes: BTreeMap<String, usize>,
        indices: Option<usize>,
        material: Option<usize>,
        mode: Option<u32>,
        targets: Vec<IgnoredAny>,
    }
    Material {
        pbr_metallic_roughness: Pbr,
        emissive_factor: [f32; 3],
        emissive_texture: Option<IgnoredAny>,
        normal_texture: Option<IgnoredAny>,
        occlusion_texture: Option<IgnoredAny>,
        alpha_mode: Option<String>,
        double_sided: bool,
        extensions: MaterialExtensions,
    }
    Pbr {
        base_color_factor: Option<[f32; 4]>,
        base_color_texture: Option<IgnoredAny>,
        metallic_factor: Option<f32>,
        metallic_roughness_texture: Option<IgnoredAny>,
    }
    MaterialExtensions {
        #[serde(rename = "KHR_materials_emissive_strength")]
        emissive: EmissiveStrength,
        #[serde(rename = "KHR_materials_specular")]
        specular: Specular,
    }
    EmissiveStrength {
        emissive_strength: Option<f32>,
    }
    Specular {
        specular_factor: Option<f32>,
    }
    Camera {
        perspective: Option<Lens>,
        orthographic: Option<Lens>,
    }
    Lens {
        yfov: f64,
        aspect_ratio: Option<f64>,
        xmag: f64,
        ymag: f64,
        znear: f64,
        zfar: Option<f64>,
    }
    Buffer {
        uri: Option<String>,
        byte_length: u64,
    }
}

#[derive(Deserialize)]
pub struct LightReference {
    pub light: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BufferView {
    pub buffer: usize,
    #[serde(default)]
    pub byte_offset: u64,
    pub byte_length: u64,
    pub byte_stride: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Accessor {
    pub buffer_view: Option<usize>,
    #[serde(default)]
    pub byte_offset: u64,
    pub component_type: u32,
    #[serde(default)]
    pub normalized: bool,
    pub count: u64,
    #[serde(rename = "type")]
    pub kind: String,
    pub sparse: Option<Box<Sparse>>,
}

#[derive(Deserialize)]
pub struct Sparse {
    pub count: u64,
    pub indices: SparseData,
    pub values: SparseData,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SparseData {
    pub buffer_view: usize,
    #[serde(default)]
    pub byte_offset: u64,
    /// Only `indices` has one.
    #[serde(default)]
    pub component_type: u32,
}
