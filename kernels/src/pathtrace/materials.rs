//! The layout of materials and textures.

use super::layouts;

/// A material's `shading`: it shows its base colour, and scatters nothing.
pub const UNLIT: u32 = 1;
/// A material's `shading`: the camera sees what is behind it, darkened by the shadows on it.
pub const SHADOW_CATCHER: u32 = 2;

/// A thin sheet up to this roughness lets light straight through.
pub const PASS_THROUGH_ROUGHNESS: f32 = 0.06;
/// The lower bound on a sheen's roughness.
pub const MIN_SHEEN_ROUGHNESS: f32 = 0.15;
/// The number of textures that a material can have.
pub const MAPS: usize = 12;
/// The number of a [`Table`]'s rows, and of its columns.
pub const TABLE_SIDE: usize = 32;

/// A directional albedo table with two values in each entry. Rows go by roughness from 0 to 1, and
/// columns by the square root of the view's cosine from 0 to 1.
pub type Table = [[[f32; 2]; TABLE_SIDE]; TABLE_SIDE];

layouts! {
    /// A material. Its fields are named after glTF's.
    Material {
        /// Linear RGB.
        base_colour: [f32; 3],
        /// The base colour's alpha.
        opacity: f32,
        /// The emitted radiance.
        emission: [f32; 3],
        /// From 0 to 1.
        metallic: f32,
        /// The square root of GGX's alpha.
        roughness: f32,
        /// The strength of the dielectric specular lobe.
        specular: f32,
        /// F0 of the dielectric specular lobe, from the index of refraction and the specular
        /// colour.
        reflectance: [f32; 3],
        /// The fraction of the light under the specular layer that is transmitted.
        transmission: f32,
        /// A bit for each entry of `texture` that is in use.
        maps: u32,
        /// 1 if its back emits light too.
        double_sided: u32,
        /// [`UNLIT`], [`SHADOW_CATCHER`], or 0 for any other surface.
        shading: u32,
        /// 1 if it bounds a volume.
        solid: u32,
        /// The alpha cutoff of a mask; negative if alpha is the probability that a ray stops.
        cutoff: f32,
        /// The volume's index of refraction.
        ior: f32,
        /// How many times light is halved in a unit of length inside the volume.
        absorption: [f32; 3],
        /// Multiplies the normal map's tilt.
        normal_scale: f32,
        /// The strength of its clear coat.
        clearcoat: f32,
        /// The coat's roughness.
        clearcoat_roughness: f32,
        /// Multiplies the tilt of the coat's normal map.
        clearcoat_normal_scale: f32,
        /// Linear RGB.
        sheen_colour: [f32; 3],
        /// The sheen's roughness.
        sheen_roughness: f32,
        /// The [`Table`] of its glass, if it is solid.
        glass_table: u32,
        /// Indices of [`Texture`]s, in the order in which `cl/pathtrace/layout.cl` lists the maps.
        texture: [u32; MAPS],
    }

    /// An image, and how it is read.
    Texture {
        /// Applied to the coordinates: three columns of two.
        transform: [f32; 6],
        /// The index of its first texel in the header's `texels`.
        first_texel: u32,
        /// The width in texels.
        width: u32,
        /// The height in texels.
        height: u32,
        /// Which set of texture coordinates it uses: 0 or 1.
        uv_set: u32,
        /// The wrap modes along U and V: 0 repeats, 1 clamps and 2 mirrors.
        wrap: [u32; 2],
        /// 1 for nearest-neighbour filtering, and 0 for bilinear.
        nearest: u32,
        /// 1 if its colours are sRGB.
        curve: u32,
    }
}
