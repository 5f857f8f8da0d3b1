//! Materials and images as importers deliver them. The model, and every default, is glTF's.

use glam::{Affine2, Vec3, Vec4};

/// Brighter than the sun in any unit, yet far from overflowing a sum of samples.
pub const MAX_RADIANCE: f32 = 1e15;

/// Values may be out of range, or not numbers: the compiler holds them within bounds.
#[derive(Clone, Debug)]
pub struct Material {
    /// Linear RGBA.
    pub base_colour: Vec4,
    pub metallic: f32,
    pub roughness: f32,
    /// Radiance, with its strength multiplied in.
    pub emission: Vec3,
    pub normal_scale: f32,
    pub alpha: Alpha,
    /// Whether the camera sees its back, and that glows too.
    pub double_sided: bool,
    /// It shows its base colour, whatever the light, and lights nothing.
    pub unlit: bool,
    pub ior: f32,
    pub specular: f32,
    pub specular_colour: Vec3,
    pub transmission: f32,
    /// With one, the surface bounds a solid, and bends light. Without, it is a thin sheet.
    pub volume: Option<Volume>,
    pub clearcoat: f32,
    pub clearcoat_roughness: f32,
    pub clearcoat_normal_scale: f32,
    pub sheen_colour: Vec3,
    pub sheen_roughness: f32,
    /// At most one for each slot.
    pub textures: Vec<(Slot, Texture)>,
}

impl Default for Material {
    fn default() -> Self {
        Self {
            base_colour: Vec4::ONE,
            metallic: 1.0,
            roughness: 1.0,
            emission: Vec3::ZERO,
            normal_scale: 1.0,
            alpha: Alpha::Opaque,
            double_sided: false,
            unlit: false,
            ior: 1.5,
            specular: 1.0,
            specular_colour: Vec3::ONE,
            transmission: 0.0,
            volume: None,
            clearcoat: 0.0,
            clearcoat_roughness: 0.0,
            clearcoat_normal_scale: 1.0,
            sheen_colour: Vec3::ZERO,
            sheen_roughness: 0.0,
            textures: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Alpha {
    Opaque,
    /// The surface is there where alpha is at least this.
    Mask(f32),
    Blend,
}

/// White light has this colour after this distance inside.
#[derive(Clone, Copy, Debug)]
pub struct Volume {
    pub colour: Vec3,
    pub distance: f32,
}

/// What a texture multiplies, in the kernel's order. Its channels and colour space are those that glTF
/// gives the slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    BaseColour,
    MetallicRoughness,
    Normal,
    Emission,
    Specular,
    SpecularColour,
    Transmission,
    Clearcoat,
    ClearcoatRoughness,
    ClearcoatNormal,
    SheenColour,
    SheenRoughness,
}

#[derive(Clone, Copy, Debug)]
pub struct Texture {
    /// Among the scene's images.
    pub image: usize,
    /// 0 or 1.
    pub uv_set: usize,
    pub transform: Affine2,
    /// Across and down.
    pub wrap: [Wrap; 2],
    /// Whether texels are shown as squares, and not blended.
    pub nearest: bool,
}

/// In the kernel's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wrap {
    Repeat,
    Clamp,
    Mirror,
}

/// At least one texel, top row first, with the codes that its file has.
pub struct Image<Texel = [u8; 4]> {
    pub width: u32,
    pub height: u32,
    pub texels: Vec<Texel>,
}

/// Linear radiance by longitude and latitude. Values may be negative, or not numbers.
pub type Panorama = Image<[f32; 3]>;
