//! Reads MTL files. Programs disagree on what the keys mean, and this follows Blender.

use std::collections::HashMap;

use glam::{Affine2, Vec2, Vec3};
use idlegrid_files::Result;

use super::resolve;
use super::text::{Lines, Words};
use crate::import::images::{Channel, Recipe, TextureRequests};
use crate::scene::material::{Alpha, Material, Slot, Texture, Volume, Wrap};

const FACTORS: [&str; 15] =
    ["ka", "kd", "ks", "ke", "tf", "ns", "ni", "d", "tr", "illum", "pr", "pm", "ps", "pc", "pcr"];
const MAPS: [&str; 12] = [
    "map_kd", "map_d", "map_ks", "map_ke", "map_ns", "map_pr", "map_refl", "map_pm", "map_ps",
    "map_bump", "bump", "norm",
];

/// A material's statements, by their keys in lower case.
#[derive(Default)]
pub struct MtlMaterial {
    factors: HashMap<&'static str, Vec3>,
    maps: HashMap<&'static str, Map>,
}

struct Map {
    path: String,
    transform: Affine2,
    wrap: Wrap,
    strength: f32,
}

/// Parses the library at `path`, and fills in those `entries` that are still `None`. `names` gives
/// the index of each material that is used.
pub fn read(
    path: &str,
    file: &[u8],
    names: &HashMap<String, u32>,
    entries: &mut [Option<MtlMaterial>],
) -> Result<()> {
    let mut lines = Lines::new(file);
    let mut current = None;
    while let Some((keyword, mut words)) = lines.statement() {
        let among = |keys: &[&'static str]| {
            keys.iter().copied().find(|key| key.as_bytes().eq_ignore_ascii_case(keyword))
        };
        if among(&["newmtl"]).is_some() {
            let entry = names.get(&words.name()).map(|&index| &mut entries[index as usize]);
            current = entry.filter(|entry| entry.is_none()).map(Option::get_or_insert_default);
        } else if let Some(entry) = &mut current {
            if let Some((key, first)) = among(&FACTORS).and_then(|key| Some((key, words.number()?)))
            {
                let [second, third] = [(); 2].map(|()| words.number().unwrap_or(first));
                entry.factors.insert(key, Vec3::new(first, second, third));
            } else if let Some(key) = among(&MAPS) {
                entry.maps.extend(Map::read(path, words).map(|map| (key, map)));
            }
        }
    }
    Ok(())
}

impl Map {
    /// Parses a map statement: a file name that may have spaces, with options before or after it.
    fn read(library: &str, mut words: Words) -> Option<Self> {
        let mut scale = Vec2::ONE;
        let mut offset = Vec2::ZERO;
        let mut wrap = Wrap::Repeat;
        let mut strength = 1.0;
        let pair = |words: &mut Words, usual: f32| {
            let [u, v, _] = [(); 3].map(|()| words.number().unwrap_or(usual));
            Vec2::new(u, v)
        };
        let mut name = None;
        loop {
            let mut rest = words;
            match words.next().unwrap_or_default() {
                b"-s" => scale = pair(&mut words, 1.0),
                b"-o" => offset = pair(&mut words, 0.0),
                b"-bm" => strength = words.number().unwrap_or(1.0),
                b"-clamp" => wrap = if words.next()? == b"on" { Wrap::Clamp } else { Wrap::Repeat },
                b"-t" | b"-mm" | b"-boost" | b"-texres" => _ = pair(&mut words, 0.0),
                b"-blendu" | b"-blendv" | b"-cc" | b"-imfchan" | b"-type" => _ = words.next(),
                _ if name.is_none() => (name, words) = (Some(rest.file_name()), rest),
                _ => break,
            }
        }
        // MTL measures V from the bottom of the image, and a [`Texture`] from the top.
        let corner = Vec2::new(offset.x, 1.0 - scale.y - offset.y);
        let transform = Affine2::from_scale_angle_translation(scale, 0.0, corner);
        Some(Self { path: resolve(library, &name?)?, transform, wrap, strength })
    }
}

impl MtlMaterial {
    fn colour(&self, key: &str) -> Option<Vec3> {
        self.factors.get(key).copied()
    }

    fn factor(&self, key: &str) -> Option<f32> {
        self.colour(key).map(|colour| colour.max_element())
    }

    fn map(&self, keys: &[&str]) -> Option<&Map> {
        keys.iter().find_map(|&key| self.maps.get(key))
    }

    pub fn material(&self, texture_requests: &mut TextureRequests<String>) -> Material {
        let mut material = self.factors();
        self.add_textures(&mut material, texture_requests);
        material
    }

    fn factors(&self) -> Material {
        let model = self.factor("illum").map_or(2, |model| model as u32);
        // `Tr` is transparency, but `Tr 1` comes from programs that take it for opacity.
        let clear = self.factor("tr").filter(|&clear| clear < 1.0);
        let alpha = self.factor("d").unwrap_or(1.0 - clear.unwrap_or(0.0));
        let from_exponent = |exponent: f32| 1.0 - (exponent / 1000.0).clamp(0.0, 1.0).sqrt();
        let roughness = self.factor("pr").or(self.factor("ns").map(from_exponent));
        let mut material = Material {
            base_colour: self.colour("kd").unwrap_or(Vec3::splat(0.8)).extend(alpha),
            // Without the PBR keys, Blender writes the metallic factor as the ambient colour.
            metallic: self
                .factor("pm")
                .or(self.factor("ka").filter(|_| matches!(model, 3 | 6)))
                .unwrap_or(0.0),
            roughness: roughness.unwrap_or(0.5),
            emission: self.colour("ke").unwrap_or_default(),
            alpha: if alpha < 1.0 { Alpha::Blend } else { Alpha::Opaque },
            double_sided: true,
            // Many programs write 0 or 1 for "not stated".
            ior: self.factor("ni").filter(|&ior| ior > 1.0).unwrap_or(1.5),
            specular: if model < 2 {
                0.0
            } else {
                (2.0 * self.factor("ks").unwrap_or(0.5)).min(1.0)
            },
            // Older programs write `Tf 1 1 1` for opaque materials, so `Tf` counts only along with
            // PBR keys.
            transmission: self.factor("pr").and(self.factor("tf")).unwrap_or(0.0),
            clearcoat: self.factor("pc").unwrap_or(0.0),
            clearcoat_roughness: self.factor("pcr").unwrap_or(0.0),
            sheen_colour: self.colour("ps").unwrap_or_default(),
            sheen_roughness: 0.5,
            ..Material::default()
        };
        match model {
            5 if self.factor("pm").is_none() => {
                material.base_colour = self.colour("ks").unwrap_or(Vec3::ONE).extend(alpha);
                material.metallic = 1.0;
            }
            7 if self.factor("pr").is_none() => {
                (material.base_colour, material.alpha) = (Vec3::ONE.extend(1.0), Alpha::Opaque);
                (material.transmission, material.specular) = (1.0, 1.0);
            }
            _ => {}
        }
        material.volume = (material.transmission > 0.0)
            .then_some(Volume { colour: Vec3::ONE, distance: f32::INFINITY });
        material
    }

    /// Adds the textures. In MTL a texture replaces its factor, so that factor is raised to 1.
    fn add_textures(
        &self,
        material: &mut Material,
        texture_requests: &mut TextureRequests<String>,
    ) {
        let mut find = |keys: &[&str]| {
            self.map(keys).map(|map| (map, texture_requests.file(map.path.clone())))
        };
        let colour = find(&["map_kd"]);
        let alpha = find(&["map_d"]);
        let rough = find(&["map_pr", "map_ns"]);
        let metal = find(&["map_pm", "map_refl"]);
        let bumps = find(&["norm", "map_bump", "bump"]);
        let emission = find(&["map_ke"]);
        let specular = find(&["map_ks"]);
        let sheen = find(&["map_ps"]);
        let from = |found: Option<(&Map, usize)>, channel| found.map(|(_, file)| (file, channel));
        let mut add = |slot, map: &Map, recipe| {
            let image = texture_requests.image(recipe);
            let transform = map.transform;
            let wrap = [map.wrap; 2];
            material
                .textures
                .push((slot, Texture { image, uv_set: 0, transform, wrap, nearest: false }));
        };

        if let Some((map, file)) = colour.or(alpha) {
            let [red, green, blue] =
                [Channel::Red, Channel::Green, Channel::Blue].map(|c| from(colour, c));
            let cutout = Recipe::Mixed([red, green, blue, from(alpha, Channel::Coverage)]);
            add(Slot::BaseColour, map, if alpha.is_some() { cutout } else { Recipe::Plain(file) });
        }
        if let Some((map, _)) = rough.or(metal) {
            let channels = [None, from(rough, Channel::Green), from(metal, Channel::Blue), None];
            add(Slot::MetallicRoughness, map, Recipe::Mixed(channels));
        }
        if let Some((map, file)) = bumps {
            add(Slot::Normal, map, Recipe::NormalOrHeight(file));
            material.normal_scale = map.strength;
        }
        for (slot, found) in [
            (Slot::Emission, emission),
            (Slot::SpecularColour, specular),
            (Slot::SheenColour, sheen),
        ] {
            if let Some((map, file)) = found {
                add(slot, map, Recipe::Plain(file));
            }
        }

        let white =
            |found: Option<_>, factor: Vec3| found.map_or(factor, |_| factor.max(Vec3::ONE));
        material.base_colour =
            white(colour, material.base_colour.truncate()).extend(material.base_colour.w);
        material.emission = white(emission, material.emission);
        material.sheen_colour = white(sheen, material.sheen_colour);
        for (found, factor) in [
            (alpha, &mut material.base_colour.w),
            (rough, &mut material.roughness),
            (metal, &mut material.metallic),
            (specular, &mut material.specular),
        ] {
            *factor = found.map_or(*factor, |_| 1.0);
        }
        if alpha.is_some() {
            material.alpha = Alpha::Blend;
        }
    }
}
