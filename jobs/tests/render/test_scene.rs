//! Builds test scenes, and renders them with job options.

use std::collections::BTreeMap;
use std::f32::consts::FRAC_1_SQRT_2;
use std::io::Cursor;

use exr::prelude::{Image, ReadChannels, ReadLayers, SpecificChannels, Vec2, WritableImage};
use idlegrid_api::Format;
use idlegrid_api::spec::JobSpec;
use idlegrid_common::BlockRange;
use idlegrid_files::{JobError, Upload};
use idlegrid_jobs::{Assembly, Prepared};
use idlegrid_render::Layout;
use idlegrid_render::glb_writer::{GlbWriter, Shape};
use serde_json::{Value, json};

use crate::support::{Build, compute, mean};

/// The rotation that turns +Y to +Z.
pub const UPRIGHT: [f32; 4] = [FRAC_1_SQRT_2, 0.0, 0.0, FRAC_1_SQRT_2];

/// A scene, and the panorama around it.
#[derive(Default)]
pub struct TestScene {
    pub glb: GlbWriter,
    pub panorama: Option<Vec<u8>>,
}

/// Merges the fields of `more` into `value`, at any depth.
pub fn merged(mut value: Value, more: Value) -> Value {
    match more {
        Value::Object(fields) if value.is_object() => {
            fields
                .into_iter()
                .for_each(|(key, more)| value[&key] = merged(value[&key].take(), more));
            value
        }
        more => more,
    }
}

/// A material's `KHR_materials_` extension.
pub fn extension(name: &str, fields: Value) -> Value {
    json!({"extensions": {format!("KHR_materials_{name}"): fields}})
}

pub fn surface([red, green, blue]: [f32; 3], metallic: f32, roughness: f32) -> Value {
    json!({"pbrMetallicRoughness": {
        "baseColorFactor": [red, green, blue, 1], "metallicFactor": metallic, "roughnessFactor": roughness,
    }})
}

pub fn lambertian(colour: [f32; 3]) -> Value {
    merged(surface(colour, 0.0, 1.0), extension("specular", json!({"specularFactor": 0})))
}

pub fn unlit(colour: [f32; 3]) -> Value {
    merged(surface(colour, 0.0, 1.0), extension("unlit", json!({})))
}

pub fn sheet(colour: [f32; 3], roughness: f32) -> Value {
    let clear = extension("transmission", json!({"transmissionFactor": 1}));
    merged(surface(colour, 0.0, roughness), clear)
}

pub fn glass(roughness: f32) -> Value {
    merged(sheet([1.0; 3], roughness), extension("volume", json!({"thicknessFactor": 1})))
}

/// One white material for each way to scatter light.
pub fn white_materials(roughness: f32) -> Vec<(&'static str, Value)> {
    let plastic = surface([1.0; 3], 0.0, roughness);
    let metal = surface([1.0; 3], 1.0, roughness);
    let with = |base: &Value, name, fields| merged(base.clone(), extension(name, fields));
    let coat = json!({"clearcoatFactor": 1, "clearcoatRoughnessFactor": roughness});
    let sheen = json!({"sheenColorFactor": [1, 1, 1], "sheenRoughnessFactor": roughness});
    let blend = with(
        &surface([1.0; 3], 0.3, roughness),
        "transmission",
        json!({"transmissionFactor": 0.5}),
    );
    let all = with(&with(&blend, "clearcoat", coat.clone()), "sheen", sheen.clone());
    vec![
        ("dense plastic", with(&plastic, "ior", json!({"ior": 2.4}))),
        ("half gloss", with(&plastic, "specular", json!({"specularFactor": 0.5}))),
        ("coated metal", with(&metal, "clearcoat", coat)),
        ("velvet", with(&plastic, "sheen", sheen)),
        ("plastic", plastic),
        ("metal", metal),
        ("sheet", sheet([1.0; 3], roughness)),
        ("glass", glass(roughness)),
        ("everything, solid", with(&all, "volume", json!({"thicknessFactor": 1}))),
        ("everything, thin", all),
    ]
}

impl TestScene {
    /// An empty scene with the same radiance from all around.
    pub fn lit_evenly(radiance: f32) -> Self {
        Self::lit_by([2, 1], |_, _| [radiance; 3])
    }

    pub fn lit_by(
        [width, height]: [usize; 2],
        texel: impl Fn(usize, usize) -> [f32; 3] + Sync,
    ) -> Self {
        let channels = SpecificChannels::rgb(|Vec2(x, y)| <(f32, f32, f32)>::from(texel(x, y)));
        let mut file = Vec::new();
        Image::from_channels((width, height), channels)
            .write()
            .to_buffered(Cursor::new(&mut file))
            .unwrap();
        Self { panorama: Some(file), ..Self::default() }
    }

    /// Adds a mesh with a material of its own, and a node for it with these fields.
    pub fn add(&mut self, shape: &Shape, material: Value, node: Value) -> usize {
        let material = self.glb.push("materials", material);
        let mesh = self.glb.mesh(shape, material);
        self.glb.node(merged(json!({"mesh": mesh}), node));
        mesh
    }

    /// Adds a square that faces +Z, with texture coordinates that show a whole image the right way
    /// up.
    pub fn add_card(&mut self, material: Value, node: Value) -> usize {
        let mesh = self.add(&Shape::square(), material, merged(json!({"rotation": UPRIGHT}), node));
        self.attribute(mesh, "TEXCOORD_0", &[[0.0, 0.0], [0.0, 1.0], [1.0, 1.0], [1.0, 0.0]]);
        mesh
    }

    /// Adds an orthographic camera that looks along -Z at the square from -1 to 1.
    pub fn face_card(&mut self) {
        let lens = json!({"xmag": 1, "ymag": 1, "znear": 0.01, "zfar": 100});
        let camera =
            self.glb.push("cameras", json!({"type": "orthographic", "orthographic": lens}));
        self.glb.node(json!({"camera": camera, "translation": [0, 0, 5]}));
    }

    /// Adds a directional light that shines from this direction.
    pub fn add_sun(&mut self, from: [f32; 3], intensity: f32) {
        let lights = json!({"lights": [{"type": "directional", "intensity": intensity}]});
        self.glb.document["extensions"] = json!({"KHR_lights_punctual": lights});
        let turn = glam::Quat::from_rotation_arc(glam::Vec3::Z, glam::Vec3::from(from).normalize());
        self.glb.node(json!({"rotation": turn.to_array(), "extensions": {"KHR_lights_punctual": {"light": 0}}}));
    }

    pub fn view(&mut self, bytes: &[u8]) -> usize {
        let glb = &mut self.glb;
        let view = json!({"buffer": 0, "byteOffset": glb.binary.len(), "byteLength": bytes.len()});
        glb.binary.extend(bytes);
        glb.binary.resize(glb.binary.len().next_multiple_of(4), 0);
        glb.document["buffers"] = json!([{"byteLength": glb.binary.len()}]);
        glb.push("bufferViews", view)
    }

    pub fn floats<const N: usize>(&mut self, rows: &[[f32; N]]) -> usize {
        let view = self.view(bytemuck::cast_slice(rows.as_flattened()));
        let kind = if N == 1 { "SCALAR".into() } else { format!("VEC{N}") };
        let accessor =
            json!({"bufferView": view, "componentType": 5126, "type": kind, "count": rows.len()});
        self.glb.push("accessors", accessor)
    }

    pub fn attribute<const N: usize>(&mut self, mesh: usize, name: &str, rows: &[[f32; N]]) {
        let accessor = self.floats(rows);
        self.glb.document["meshes"][mesh]["primitives"][0]["attributes"][name] = accessor.into();
    }

    /// Adds a texture, and returns the JSON by which a material refers to it.
    pub fn texture(&mut self, width: u32, texels: &[[u8; 4]], sampler: Value) -> Value {
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, width, texels.len() as u32 / width);
        encoder.set_color(png::ColorType::Rgba);
        encoder.write_header().unwrap().write_image_data(texels.as_flattened()).unwrap();
        let view = self.view(&file);
        let image = self.glb.push("images", json!({"bufferView": view, "mimeType": "image/png"}));
        let sampler = self.glb.push("samplers", sampler);
        json!({"index": self.glb.push("textures", json!({"source": image, "sampler": sampler}))})
    }

    pub fn plain_texture(&mut self, texel: [u8; 4]) -> Value {
        self.texture(1, &[texel], json!({}))
    }

    /// Moves a node from one place to another in the first second.
    pub fn slide(&mut self, node: usize, places: [[f32; 3]; 2]) {
        let sampler =
            json!({"input": self.floats(&[[0.0], [1.0]]), "output": self.floats(&places)});
        let channel = json!({"sampler": 0, "target": {"node": node, "path": "translation"}});
        self.glb.push("animations", json!({"samplers": [sampler], "channels": [channel]}));
    }

    /// Prepares a render, by default of 8x8 pixels with 64 samples.
    pub fn try_prepare(&self, options: Value) -> Result<Prepared, JobError> {
        let mut spec = json!({"kind": "render", "scene": "set.glb", "size": "8x8", "samples": 64});
        let mut upload = Upload::of_file("set.glb", self.glb.to_glb().into()).unwrap();
        if let Some(panorama) = &self.panorama {
            upload.add("sky.exr", panorama.clone().into()).unwrap();
            spec["environment"] = "sky.exr".into();
        }
        idlegrid_jobs::prepare(
            JobSpec::read(merged(spec, options)).unwrap(),
            &upload,
            &std::env::temp_dir(),
        )
    }

    pub fn prepare(&self, options: Value) -> Prepared {
        self.try_prepare(options).unwrap()
    }

    pub fn render_frames(&self, options: Value) -> Vec<Rendered> {
        Rendered::all(&self.prepare(options))
    }

    pub fn render(&self, options: Value) -> Rendered {
        self.render_frames(options).remove(0)
    }
}

/// The channels of an EXR, by name.
#[derive(PartialEq)]
pub struct Rendered {
    pub width: usize,
    pub channels: BTreeMap<String, Vec<f32>>,
}

impl Rendered {
    /// Renders each frame of a job.
    pub fn all(job: &Prepared) -> Vec<Self> {
        let all = BlockRange::new(0, job.work.order.blocks);
        let results = compute(job, Build::Native, 2, 4096);
        let frame = |index| {
            let spec = job.spec.clone();
            let work = job.work.clone();
            let mut assembly =
                Assembly::of_frame(spec, work, index, &std::env::temp_dir()).unwrap();
            assembly.add(all, &results, &all.into()).unwrap();
            let mut files = assembly.finish().unwrap().into_iter();
            Self::read(
                &files.find(|(format, _)| *format == Format::Exr).unwrap().1.bytes().unwrap(),
            )
        };
        (0..Layout::of(&job.work).unwrap().frames).map(frame).collect()
    }

    fn read(file: &[u8]) -> Self {
        let reader = exr::prelude::read().no_deep_data().largest_resolution_level().all_channels();
        let layer = reader
            .first_valid_layer()
            .all_attributes()
            .from_buffered(Cursor::new(file))
            .unwrap()
            .layer_data;
        let channels = layer.channel_data.list.iter();
        let channels = channels
            .map(|each| (each.name.to_string(), each.sample_data.values_as_f32().collect()));
        Self { width: layer.size.width(), channels: channels.collect() }
    }

    /// The pixels of a layer. `prefix` is its name with the dot, or empty for the colour.
    pub fn layer(&self, prefix: &str) -> Vec<[f32; 3]> {
        let channels = ["R", "G", "B"].map(|name| &self.channels[&format!("{prefix}{name}")]);
        (0..channels[0].len()).map(|at| channels.map(|channel| channel[at])).collect()
    }

    pub fn at(&self, x: usize, y: usize) -> [f64; 3] {
        ["R", "G", "B"].map(|name| self.channels[name][y * self.width + x].into())
    }

    pub fn mean(&self) -> [f64; 3] {
        mean(&self.layer(""))
    }

    /// The root mean square of the difference.
    pub fn distance(&self, other: &Self) -> f32 {
        let a = self.layer("").into_flattened();
        let b = other.layer("").into_flattened();
        (a.iter().zip(&b).map(|(a, b)| (a - b).powi(2)).sum::<f32>() / a.len() as f32).sqrt()
    }
}

/// Each channel must be within `tolerance` of its value.
#[track_caller]
pub fn assert_near(what: &str, got: [f64; 3], expected: [f64; 3], tolerance: f64) {
    let is_near = (0..3).all(|c| (got[c] - expected[c]).abs() <= tolerance);
    assert!(is_near, "{what}: {got:?}, not {expected:?}");
}
