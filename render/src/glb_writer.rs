//! Writes small `.glb` files, for the demo and for tests.

use std::f32::consts::TAU;

use glam::{Mat3, Quat, Vec3};
use serde_json::{Value, json};

/// Indexed triangles.
#[derive(Clone, Default)]
pub struct Shape {
    /// The vertices.
    pub positions: Vec<[f32; 3]>,
    /// One normal for each vertex, or none for flat shading.
    pub normals: Vec<[f32; 3]>,
    /// Three vertex indices for each triangle.
    pub indices: Vec<u32>,
}

impl Shape {
    /// The square from -1 to 1 in x and z, facing up.
    pub fn square() -> Self {
        let positions =
            vec![[-1.0, 0.0, -1.0], [-1.0, 0.0, 1.0], [1.0, 0.0, 1.0], [1.0, 0.0, -1.0]];
        Self { positions, normals: Vec::new(), indices: vec![0, 1, 2, 0, 2, 3] }
    }

    /// The cube from -1 to 1, facing outwards.
    pub fn cube() -> Self {
        let positions =
            (0..8).map(|i| [1, 2, 4].map(|bit| if i & bit == 0 { -1.0 } else { 1.0 })).collect();
        let faces =
            [[0, 4, 6, 2], [1, 3, 7, 5], [0, 1, 5, 4], [2, 6, 7, 3], [0, 2, 3, 1], [4, 5, 7, 6]];
        Self {
            positions,
            normals: Vec::new(),
            indices: faces.iter().flat_map(|&[a, b, c, d]| [a, b, c, a, c, d]).collect(),
        }
    }

    /// A smooth surface from a grid of positions and normals, which wraps around in both
    /// directions.
    pub fn wrapped(rows: u32, columns: u32, vertex: impl Fn(u32, u32) -> (Vec3, Vec3)) -> Self {
        let mut shape = Self::default();
        for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column)))
        {
            let (position, normal) = vertex(row, column);
            shape.positions.push(position.into());
            shape.normals.push(normal.into());
            let at = |down, across| (row + down) % rows * columns + (column + across) % columns;
            shape.indices.extend([at(0, 0), at(0, 1), at(1, 1), at(0, 0), at(1, 1), at(1, 0)]);
        }
        shape
    }

    /// The smooth sphere of radius 1, facing outwards, with `rings` bands from pole to pole.
    pub fn sphere(rings: u32) -> Self {
        let mut shape = Self::wrapped(rings + 1, 2 * rings, |row, column| {
            let step = TAU / (2 * rings) as f32;
            let down = row as f32 * step;
            let azimuth = column as f32 * step;
            let radius = if row == rings { 0.0 } else { down.sin() };
            let point = Vec3::new(radius * azimuth.cos(), down.cos(), radius * azimuth.sin());
            (point, point)
        });
        // Drop the band that wraps around from one pole to the other.
        shape.indices.truncate((12 * rings * rings) as usize);
        shape
    }
}

/// A scene being written.
pub struct GlbWriter {
    /// The JSON so far.
    pub document: Value,
    /// The binary chunk so far.
    pub binary: Vec<u8>,
}

impl Default for GlbWriter {
    fn default() -> Self {
        let document = json!({
            "asset": {"version": "2.0", "generator": "idlegrid"},
            "extensionsUsed": ["KHR_materials_emissive_strength", "KHR_materials_specular"],
            "scenes": [{"nodes": []}],
        });
        Self { document, binary: Vec::new() }
    }
}

impl GlbWriter {
    /// Appends to the array at a top-level key, and returns the new entry's index.
    pub fn push(&mut self, key: &str, entry: Value) -> usize {
        append(&mut self.document[key], entry)
    }

    /// Adds a double-sided Lambertian material.
    pub fn material(&mut self, [red, green, blue]: [f32; 3], emission: [f32; 3]) -> usize {
        let strength = Vec3::from(emission).max_element().max(1.0);
        let material = json!({
            "doubleSided": true,
            "pbrMetallicRoughness": {"baseColorFactor": [red, green, blue, 1], "metallicFactor": 0},
            "emissiveFactor": emission.map(|radiance| radiance / strength),
            "extensions": {
                "KHR_materials_specular": {"specularFactor": 0},
                "KHR_materials_emissive_strength": {"emissiveStrength": strength},
            },
        });
        self.push("materials", material)
    }

    /// Adds a mesh of one primitive.
    pub fn mesh(&mut self, shape: &Shape, material: usize) -> usize {
        let positions = self.accessor(
            bytemuck::cast_slice(&shape.positions),
            5126,
            "VEC3",
            shape.positions.len(),
        );
        let points = || shape.positions.iter().map(|&point| Vec3::from(point));
        self.document["accessors"][positions]["min"] =
            json!(points().fold(Vec3::MAX, Vec3::min).to_array());
        self.document["accessors"][positions]["max"] =
            json!(points().fold(Vec3::MIN, Vec3::max).to_array());
        let mut attributes = json!({"POSITION": positions});
        if !shape.normals.is_empty() {
            attributes["NORMAL"] = self
                .accessor(bytemuck::cast_slice(&shape.normals), 5126, "VEC3", shape.normals.len())
                .into();
        }
        let indices = self.accessor(
            bytemuck::cast_slice(&shape.indices),
            5125,
            "SCALAR",
            shape.indices.len(),
        );
        self.push("meshes", json!({"primitives": [{"attributes": attributes, "indices": indices, "material": material}]}))
    }

    /// Adds a node at the root of the scene.
    pub fn node(&mut self, node: Value) -> usize {
        let index = self.push("nodes", node);
        append(&mut self.document["scenes"][0]["nodes"], index.into());
        index
    }

    /// Places a mesh.
    pub fn place(&mut self, mesh: usize, translation: [f32; 3], scale: [f32; 3]) -> usize {
        self.node(json!({"mesh": mesh, "translation": translation, "scale": scale}))
    }

    /// Places a perspective camera, upright unless it looks straight up or down.
    pub fn camera(&mut self, eye: [f32; 3], target: [f32; 3], yfov: f32) -> usize {
        let camera = self.push(
            "cameras",
            json!({"type": "perspective", "perspective": {"yfov": yfov, "znear": 1e-9}}),
        );
        let back = (Vec3::from(eye) - Vec3::from(target)).normalize();
        let right = Vec3::Y.cross(back).normalize_or(Vec3::X);
        let rotation = Quat::from_mat3(&Mat3::from_cols(right, back.cross(right), back));
        self.node(json!({"camera": camera, "translation": eye, "rotation": rotation.to_array()}))
    }

    /// The finished file.
    pub fn to_glb(&self) -> Vec<u8> {
        let mut json = self.document.to_string().into_bytes();
        json.resize(json.len().next_multiple_of(4), b' ');
        let word = |number: usize| (number as u32).to_le_bytes();
        let length = word(28 + json.len() + self.binary.len());
        [
            &b"glTF"[..],
            &word(2),
            &length,
            &word(json.len()),
            b"JSON",
            &json,
            &word(self.binary.len()),
            b"BIN\0",
            &self.binary,
        ]
        .concat()
    }

    fn accessor(&mut self, bytes: &[u8], component: u32, kind: &str, count: usize) -> usize {
        let view = self.push(
            "bufferViews",
            json!({"buffer": 0, "byteOffset": self.binary.len(), "byteLength": bytes.len()}),
        );
        self.binary.extend_from_slice(bytes);
        self.document["buffers"] = json!([{"byteLength": self.binary.len()}]);
        self.push(
            "accessors",
            json!({"bufferView": view, "componentType": component, "type": kind, "count": count}),
        )
    }
}

fn append(list: &mut Value, entry: Value) -> usize {
    let mut entries = if let Value::Array(entries) = list.take() { entries } else { Vec::new() };
    entries.push(entry);
    let index = entries.len() - 1;
    *list = entries.into();
    index
}
