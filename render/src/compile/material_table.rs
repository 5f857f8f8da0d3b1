//! Converts a scene's materials and textures to the kernel's layout, clamping every value.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use glam::{Vec2, Vec3};
use idlegrid_kernels::pathtrace::{self, PASS_THROUGH_ROUGHNESS, Table};
use rayon::prelude::*;

use super::albedo;
use crate::scene::Primitive;
use crate::scene::material::{Alpha, Image, MAX_RADIANCE, Material, Slot, Texture, Wrap};

/// At an index of refraction of 1, the half vector of a refraction is undefined.
const MIN_IOR: f32 = 1.01;
const MAX_IOR: f32 = 4.0;
/// Glass materials share an albedo table if their indices of refraction agree to this step, and
/// their specular factors to five times this step.
const GLASS_STEP: f32 = 0.05;
/// A triangle's emission map is averaged over a grid with at most this many points a side.
const EMISSION_POINTS: f32 = 16.0;

/// Lookup tables from a texel's 8-bit code to its value: the linear one, then the sRGB one.
pub static CURVES: LazyLock<[[f32; 256]; 2]> = LazyLock::new(|| {
    let plain = std::array::from_fn(|code| code as f32 / 255.0);
    [
        plain,
        plain.map(
            |x| if x <= 0.040_45 { x / 12.92 } else { ((x + 0.055) / 1.055).powf(2.4).min(1.0) },
        ),
    ]
});

pub struct MaterialTable<'a> {
    sources: &'a [Material],
    pub images: &'a [Image],
    pub materials: Vec<pathtrace::Material>,
    pub traits: Vec<MaterialTraits>,
    pub textures: Vec<pathtrace::Texture>,
    /// The index of each glass albedo table, by its quantised index of refraction and specular
    /// factor.
    glasses: BTreeMap<[u32; 2], u32>,
}

/// The properties of a material that affect how its triangles are stored and sampled.
#[derive(Clone, Copy)]
pub struct MaterialTraits {
    /// Whether the material reads each set of texture coordinates.
    pub uvs: [bool; 2],
    /// The set of texture coordinates from which tangents are derived, if there is a normal map.
    pub normal_map_uvs: Option<usize>,
    /// Whether its alpha mode is other than opaque.
    pub uses_alpha: bool,
    /// Whether rays need an alpha test even if there are no vertex colours.
    pub alpha_tested: bool,
    /// Whether it may be a smooth, thin, transmissive sheet, which shadow rays pass through.
    pub pass_through: bool,
    pub emission: [f32; 3],
    pub is_emissive: bool,
    pub has_emission_map: bool,
    pub double_sided: bool,
    /// Whether camera rays ignore its back faces. Never so for a solid, whose back faces are the
    /// way out of it.
    pub culls_back_faces: bool,
}

/// Clamps a value. NaN becomes `low`.
fn clamped(value: f32, low: f32, high: f32) -> f32 {
    if value > low { value.min(high) } else { low }
}

fn saturate(value: f32) -> f32 {
    clamped(value, 0.0, 1.0)
}

fn texture_of(material: &Material, wanted: Slot) -> Option<&Texture> {
    material.textures.iter().find(|(slot, _)| *slot == wanted).map(|(_, texture)| texture)
}

impl<'a> MaterialTable<'a> {
    pub fn new(sources: &'a [Material], images: &'a [Image]) -> Self {
        let mut material_table = Self {
            sources,
            images,
            materials: Vec::new(),
            traits: Vec::new(),
            textures: Vec::new(),
            glasses: BTreeMap::new(),
        };
        let starts = images
            .iter()
            .scan(0, |next, image| Some(std::mem::replace(next, *next + image.texels.len())));
        let starts: Vec<usize> = starts.collect();
        let has_holes: Vec<bool> = images
            .par_iter()
            .map(|image| image.texels.iter().any(|texel| texel[3] < 255))
            .collect();
        for source in sources {
            let mut material = material_table.convert(source);
            for &(slot, texture) in &source.textures {
                material.maps |= 1 << slot as u32;
                material.texture[slot as usize] = material_table.textures.len() as u32;
                material_table.textures.push(convert_texture(
                    slot,
                    &texture,
                    &images[texture.image],
                    starts[texture.image],
                ));
            }
            material_table.traits.push(traits_of(source, &material, &has_holes));
            material_table.materials.push(material);
        }
        material_table
    }

    fn convert(&mut self, source: &Material) -> pathtrace::Material {
        // glTF lets an index of 0 stand for an infinite one.
        let ior = if source.ior == 0.0 { 1e6 } else { clamped(source.ior, 1.0, 1e6) };
        let reflectance = ((ior - 1.0) / (ior + 1.0)).powi(2);
        let lit = |value: f32| if source.unlit { 0.0 } else { saturate(value) };
        let mut material = pathtrace::Material {
            base_colour: source.base_colour.truncate().to_array().map(saturate),
            opacity: saturate(source.base_colour.w),
            emission: source
                .emission
                .to_array()
                .map(|radiance| lit(1.0) * clamped(radiance, 0.0, MAX_RADIANCE)),
            metallic: lit(source.metallic),
            roughness: saturate(source.roughness),
            specular: lit(source.specular),
            reflectance: source
                .specular_colour
                .to_array()
                .map(|colour| reflectance * clamped(colour, 0.0, 1e6)),
            transmission: lit(source.transmission),
            double_sided: source.double_sided.into(),
            shading: match (source.unlit, source.catches_shadows) {
                (true, _) => pathtrace::UNLIT,
                (_, true) => pathtrace::SHADOW_CATCHER,
                _ => 0,
            },
            cutoff: if let Alpha::Mask(cutoff) = source.alpha {
                clamped(cutoff, 0.0, 2.0)
            } else {
                -1.0
            },
            ior: ior.clamp(MIN_IOR, MAX_IOR),
            normal_scale: clamped(source.normal_scale, -1e3, 1e3),
            clearcoat: lit(source.clearcoat),
            clearcoat_roughness: saturate(source.clearcoat_roughness),
            clearcoat_normal_scale: clamped(source.clearcoat_normal_scale, -1e3, 1e3),
            sheen_colour: source.sheen_colour.to_array().map(lit),
            sheen_roughness: saturate(source.sheen_roughness),
            ..Default::default()
        };
        if let Some(volume) = source.volume.filter(|_| material.transmission > 0.0) {
            let distance = if volume.distance > 0.0 { volume.distance } else { f32::INFINITY };
            material.solid = 1;
            material.absorption = volume
                .colour
                .to_array()
                .map(|kept| clamped(-clamped(kept, 1e-9, 1.0).log2() / distance, 0.0, 1e20));
            let steps = [material.ior, material.specular / 5.0]
                .map(|value| (value / GLASS_STEP).round() as u32);
            let next = (albedo::COMMON.len() + self.glasses.len()) as u32;
            material.glass_table = *self.glasses.entry(steps).or_insert(next);
        }
        material
    }

    /// The albedo tables, in the order in which the materials index them.
    pub fn tables(&self) -> Vec<Table> {
        let mut glasses: Vec<_> = self.glasses.iter().collect();
        glasses.sort_by_key(|(_, table)| **table);
        let table = |(steps, _): &(&[u32; 2], _)| {
            let [ior, gloss] = steps.map(|steps| steps as f32 * GLASS_STEP);
            albedo::glass(ior.max(MIN_IOR), (5.0 * gloss).min(1.0))
        };
        let mut tables = albedo::COMMON.to_vec();
        tables.par_extend(glasses.par_iter().map(table));
        tables
    }

    /// The features of the path tracer that the materials use.
    pub fn features(&self) -> u32 {
        let each = self.materials.iter().zip(&self.traits).flat_map(|(material, traits)| {
            [
                (material.maps != 0, pathtrace::TEXTURES),
                (traits.uses_alpha, pathtrace::CUTOUTS),
                (material.transmission > 0.0, pathtrace::TRANSMISSION),
                (material.clearcoat > 0.0, pathtrace::CLEARCOAT),
                (material.sheen_colour != [0.0; 3], pathtrace::SHEEN),
                (traits.is_emissive, pathtrace::EMITTERS),
            ]
        });
        let is_matte =
            |it: &pathtrace::Material| it.metallic == 0.0 && it.specular == 0.0 && it.shading == 0;
        let each = each.chain([(self.materials.iter().all(is_matte), pathtrace::MATTE)]);
        each.filter(|(used, _)| *used).fold(0, |features, (_, feature)| features | feature)
    }

    /// Estimates a face's mean radiance, summed over the channels. Missing a face's light adds
    /// noise but no bias, because BSDF sampling finds at full weight whatever light sampling leaves
    /// out.
    pub fn emission_of(&self, primitive: &Primitive, face: [u32; 3]) -> f32 {
        let index = primitive.material as usize;
        let emission = Vec3::from(self.materials[index].emission);
        let Some(texture) = texture_of(&self.sources[index], Slot::Emission) else {
            return emission.element_sum();
        };
        let image = &self.images[texture.image];
        let size = Vec2::new(image.width as f32, image.height as f32);
        let uv = |vertex: u32| {
            primitive.uvs[texture.uv_set].get(vertex as usize).copied().unwrap_or_default()
        };
        let [a, b, c] = face.map(|vertex| texture.transform.transform_point2(uv(vertex)) * size);
        let side = clamped((b - a).length().max((c - a).length()).ceil(), 2.0, EMISSION_POINTS);
        let points = (0..(side * side) as u32).map(|n| {
            let u = ((n % side as u32) as f32 + 0.3) / side;
            let v = ((n / side as u32) as f32 + 0.3) / side;
            let (u, v) = if u + v > 1.0 { (1.0 - u, 1.0 - v) } else { (u, v) };
            let at = a + (b - a) * u + (c - a) * v;
            let x = wrapped(at.x, image.width, texture.wrap[0]);
            let y = wrapped(at.y, image.height, texture.wrap[1]);
            let [red, green, blue, _] = image.texels[y * image.width as usize + x];
            Vec3::from([red, green, blue].map(|code| CURVES[1][usize::from(code)])).dot(emission)
        });
        points.sum::<f32>() / (side * side)
    }
}

fn wrapped(texel: f32, size: u32, wrap: Wrap) -> usize {
    let texel = texel.floor() as i64;
    let size = i64::from(size);
    let mirrored = || texel.rem_euclid(2 * size);
    (match wrap {
        Wrap::Repeat => texel.rem_euclid(size),
        Wrap::Clamp => texel.clamp(0, size - 1),
        Wrap::Mirror => mirrored().min(2 * size - 1 - mirrored()),
    }) as usize
}

fn convert_texture(
    slot: Slot,
    texture: &Texture,
    image: &Image,
    first_texel: usize,
) -> pathtrace::Texture {
    pathtrace::Texture {
        transform: texture.transform.to_cols_array(),
        first_texel: first_texel as u32,
        width: image.width,
        height: image.height,
        uv_set: texture.uv_set as u32,
        wrap: texture.wrap.map(|wrap| wrap as u32),
        nearest: texture.nearest.into(),
        curve: matches!(
            slot,
            Slot::BaseColour | Slot::Emission | Slot::SpecularColour | Slot::SheenColour
        )
        .into(),
    }
}

/// `has_holes` says for each image whether any of its texels has an alpha below 1.
fn traits_of(
    source: &Material,
    material: &pathtrace::Material,
    has_holes: &[bool],
) -> MaterialTraits {
    let map = |slot| texture_of(source, slot);
    let uses_alpha = source.alpha != Alpha::Opaque;
    let may_be_smooth =
        material.roughness <= PASS_THROUGH_ROUGHNESS || map(Slot::MetallicRoughness).is_some();
    MaterialTraits {
        uvs: [0, 1].map(|set| source.textures.iter().any(|(_, texture)| texture.uv_set == set)),
        normal_map_uvs: map(Slot::Normal)
            .or(map(Slot::ClearcoatNormal))
            .map(|texture| texture.uv_set),
        uses_alpha,
        alpha_tested: uses_alpha
            && (material.opacity < 1.0
                || material.cutoff > 1.0
                || map(Slot::BaseColour).is_some_and(|texture| has_holes[texture.image])),
        pass_through: material.transmission > 0.0 && material.solid == 0 && may_be_smooth,
        emission: material.emission,
        is_emissive: material.emission != [0.0; 3],
        has_emission_map: map(Slot::Emission).is_some(),
        double_sided: source.double_sided,
        culls_back_faces: !source.double_sided && material.solid == 0,
    }
}
