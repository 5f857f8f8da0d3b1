//! The JSON of a glTF file, as far as it is read. Names are those of the specification.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::whole::whole;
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
        #[serde(deserialize_with = "whole")]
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
        #[serde(deserialize_with = "whole")]
        nodes: Vec<usize>,
    }
    Node {
        #[serde(deserialize_with = "whole")]
        children: Vec<usize>,
        matrix: Option<Box<[f64; 16]>>,
        translation: [f64; 3],
        rotation: Option<[f64; 4]>,
        scale: Option<[f64; 3]>,
        #[serde(deserialize_with = "whole")]
        mesh: Option<usize>,
        #[serde(deserialize_with = "whole")]
        camera: Option<usize>,
        #[serde(deserialize_with = "whole")]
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
        #[serde(deserialize_with = "whole")]
        attributes: BTreeMap<String, usize>,
        #[serde(deserialize_with = "whole")]
        indices: Option<usize>,
        #[serde(deserialize_with = "whole")]
        material: Option<usize>,
        #[serde(deserialize_with = "whole")]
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
        #[serde(deserialize_with = "whole")]
        byte_length: u64,
    }
}

#[derive(Deserialize)]
pub struct LightReference {
    #[serde(deserialize_with = "whole")]
    pub light: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BufferView {
    #[serde(deserialize_with = "whole")]
    pub buffer: usize,
    #[serde(default, deserialize_with = "whole")]
    pub byte_offset: u64,
    #[serde(deserialize_with = "whole")]
    pub byte_length: u64,
    #[serde(default, deserialize_with = "whole")]
    pub byte_stride: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Accessor {
    #[serde(default, deserialize_with = "whole")]
    pub buffer_view: Option<usize>,
    #[serde(default, deserialize_with = "whole")]
    pub byte_offset: u64,
    #[serde(deserialize_with = "whole")]
    pub component_type: u32,
    #[serde(default)]
    pub normalized: bool,
    #[serde(deserialize_with = "whole")]
    pub count: u64,
    #[serde(rename = "type")]
    pub kind: String,
    pub sparse: Option<Box<Sparse>>,
}

#[derive(Deserialize)]
pub struct Sparse {
    #[serde(deserialize_with = "whole")]
    pub count: u64,
    pub indices: SparseData,
    pub values: SparseData,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SparseData {
    #[serde(deserialize_with = "whole")]
    pub buffer_view: usize,
    #[serde(default, deserialize_with = "whole")]
    pub byte_offset: u64,
    /// Only `indices` has one.
    #[serde(default, deserialize_with = "whole")]
    pub component_type: u32,
}
