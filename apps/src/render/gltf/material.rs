//! Reduces glTF materials to diffuse and emissive ones.

use std::collections::HashMap;

use super::document::{self, Document, lookup};
use super::features::Undrawn;
use crate::Result;
use crate::render::material::Material;

/// Brighter than the sun in any unit, yet far from overflowing a sum of samples.
pub const MAX_RADIANCE: f32 = 1e15;

/// A textured material's factor is usually pure white, on which no shape can be made out.
const TEXTURE_GREY: f32 = 0.5;

/// The materials that are in use, in the order of first use.
#[derive(Default)]
pub struct Materials {
    list: Vec<Material>,
    by_source: HashMap<Option<usize>, u32>,
}

impl Materials {
    /// The index in the list of the file's material `source`, or of the default one.
    pub fn index_of(
        &mut self,
        document: &Document,
        source: Option<usize>,
        undrawn: &mut Undrawn,
    ) -> Result<u32> {
        if let Some(&index) = self.by_source.get(&source) {
            return Ok(index);
        }
        let material =
            source.map(|index| lookup(&document.materials, index, "material")).transpose()?;
        let index = self.list.len() as u32;
        self.list.push(convert(material.unwrap_or(&document::Material::default()), undrawn));
        self.by_source.insert(source, index);
        Ok(index)
    }

    pub fn into_list(self) -> Vec<Material> {
        self.list
    }
}

fn convert(source: &document::Material, undrawn: &mut Undrawn) -> Material {
    let pbr = &source.pbr_metallic_roughness;
    let metallic = pbr.metallic_factor.unwrap_or(1.0);
    let specular = source.extensions.specular.specular_factor.unwrap_or(1.0);
    for (used, feature) in [
        (metallic > 0.0, "metallic materials (they are drawn matte)"),
        (metallic < 1.0 && specular > 0.0, "specular highlights (surfaces are drawn matte)"),
        (pbr.base_color_texture.is_some(), "base colour textures (a plain grey stands in)"),
        (pbr.metallic_roughness_texture.is_some(), "metallic-roughness textures"),
        (source.normal_texture.is_some(), "normal textures"),
        (source.occlusion_texture.is_some(), "occlusion textures"),
        (source.emissive_texture.is_some(), "emissive textures (such surfaces do not glow)"),
        (
            source.alpha_mode.as_deref().is_some_and(|mode| mode != "OPAQUE"),
            "alpha masks and blending (surfaces are opaque)",
        ),
    ] {
        undrawn.note_if(used, feature);
    }

    let [red, green, blue, _] = pbr.base_color_factor.unwrap_or([1.0; 4]);
    let texture = if pbr.base_color_texture.is_some() { TEXTURE_GREY } else { 1.0 };
    // An emissive texture is mostly black, so its factor alone would set a whole model alight.
    let strength = match source.emissive_texture {
        Some(_) => 0.0,
        None => {
            source.extensions.emissive.emissive_strength.unwrap_or(1.0).clamp(0.0, MAX_RADIANCE)
        }
    };
    Material {
        base_colour: (glam::Vec3::new(red, green, blue) * texture).extend(1.0),
        metallic: 0.0,
        specular: 0.0,
        emission: source
            .emissive_factor
            .map(|factor| (factor.clamp(0.0, MAX_RADIANCE) * strength).min(MAX_RADIANCE))
            .into(),
        double_sided: source.double_sided,
        ..Material::default()
    }
}
