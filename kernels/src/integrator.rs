//! The full path tracer's arguments, laid out as `cl/integrator/scene.cl` reads them.
//!
//! Its first input is a [`Header`] and the arrays that all frames share. Its second is a [`Frame`] and
//! the arrays of that frame alone; in an animation it is sliced, with a frame to a slice. Trees and
//! lights are those of [`pathtrace`](crate::pathtrace).

use idlegrid_common::{BlockShape, Work};

use crate::pathtrace::{SECTION_UNIT, Sky, TILE, Tiling, View, layouts};

/// The kernel's name. The number changes whenever a layout here does.
pub const KERNEL: &str = "pathtrace/2";
/// Its OpenCL source, in which a test can call single functions.
pub const SOURCE: &str = include_str!(concat!(env!("OUT_DIR"), "/integrator.cl"));

/// A feature: some material has a texture.
pub const TEXTURES: u32 = 1;
/// Some triangle is [`ALPHA_TESTED`].
pub const CUTOUTS: u32 = 2;
/// Some material lets light through.
pub const TRANSMISSION: u32 = 4;
/// Some material has a clear coat.
pub const CLEARCOAT: u32 = 8;
/// Some material has a sheen.
pub const SHEEN: u32 = 16;
/// There are emitters.
pub const EMITTERS: u32 = 32;
/// There is a panorama.
pub const PANORAMA: u32 = 64;
/// Frames have geometry of their own.
pub const MOTION: u32 = 128;
/// The background is left out, and a pixel has its coverage.
pub const TRANSPARENT: u32 = 256;
/// A pixel has its albedo, normal and depth.
pub const LAYERS: u32 = 512;

/// Marks the index of a node, packet or instance as one of the frame's.
pub const IN_FRAME: u32 = 1 << 28;
/// Marks, in a triangle's material, that its alpha may let a ray pass.
pub const ALPHA_TESTED: u32 = 1 << 30;
/// Marks that it may be a clear sheet, which a shadow ray passes.
pub const PASS_THROUGH: u32 = 1 << 29;
/// Marks that it has vertex colours.
pub const COLOURED: u32 = 1 << 28;

/// A sheet up to this roughness lets light straight through.
pub const PASS_THROUGH_ROUGHNESS: f32 = 0.06;
/// A sheen is never smoother than this.
pub const MIN_SHEEN_ROUGHNESS: f32 = 0.15;
/// The textures that a material can have.
pub const MAPS: usize = 12;
/// A [`Table`]'s rows and columns.
pub const TABLE_SIDE: usize = 32;

/// Pairs of albedos: by roughness from 0 to 1, then by the root of the view's cosine from 0 to 1.
pub type Table = [[[f32; 2]; TABLE_SIDE]; TABLE_SIDE];

layouts! {
    /// What is asked for.
    Params {
        /// The part of the picture that is rendered.
        tiling: Tiling,
        /// What the job uses. A driver compiles out the rest.
        features: u32,
        /// The width and height of the whole picture.
        whole: [u32; 2],
        /// Where in it the part is.
        corner: [u32; 2],
        /// 1 for a still.
        frames: u32,
        /// A slice's length in [`SECTION_UNIT`]s; 0 if the second input is whole.
        frame_units: u32,
        /// 1 if tiles are numbered by [`halved_tile`].
        halving: u32,
        /// The most times that a path changes direction.
        bounces: u32,
        /// The most radiance that a path gains at once by way of two bounces or more.
        clamp: f32,
        /// A block takes no more samples once its [`noise_of`] is below this.
        noise: f32,
    }

    /// Where the arrays of some trees start. Those after `instances` have an entry for each lane of
    /// each packet, or are absent.
    Geometry {
        /// The nodes; the first is the root.
        nodes: u32,
        /// The packets.
        packets: u32,
        /// Their details.
        details: u32,
        /// The instances.
        instances: u32,
        /// Each set of texture coordinates, as three pairs of floats.
        uvs: [u32; 2],
        /// Vertex colours, as three times RGBA of 16 bits.
        colours: u32,
        /// Tangents, packed as normals are. The lowest bit is set where the bitangent is reversed.
        tangents: u32,
    }

    /// Where a tree of emitters starts.
    Emitters {
        /// Its nodes.
        nodes: u32,
        /// The emitters.
        emitters: u32,
        /// For each, its triangle if its light varies from point to point, or else `NONE`.
        triangles: u32,
        /// How many there are.
        count: u32,
    }

    /// A picture of the surroundings, and the means to sample it.
    Panorama {
        /// Texels across; 0 if there is none.
        width: u32,
        /// Texels down.
        height: u32,
        /// Where they start. Each is two words: the top 21 bits of red and green, and in the 11
        /// bits below each, half of the top 22 of blue.
        texels: u32,
        /// For each row, what turns a texel's weight into a density, times the sine of its latitude.
        row_scales: u32,
        /// The running sums of the rows' chances, then of the texels' chances in each row.
        sums: u32,
        /// For even steps through each of those lists, the first sum that is greater.
        guides: u32,
        /// How many guides the rows have; a power of two.
        row_guides: u32,
        /// Likewise the texels of a row.
        column_guides: u32,
        /// 1 if it is sampled, and 0 if it is left to bounces.
        sampled: u32,
        /// A texel's weight is by how much the sum of its channels exceeds this.
        floor: f32,
    }

    /// What all frames share.
    Header {
        /// What does not move, and every instanced mesh.
        geometry: Geometry,
        /// The emitters, unless a frame has its own.
        emitters: Emitters,
        /// The [`Material`]s.
        materials: u32,
        /// The [`Texture`]s.
        textures: u32,
        /// Every image's RGBA bytes, top row first.
        texels: u32,
        /// What each of 256 codes stands for: first as they are, then as sRGB.
        curves: u32,
        /// [`Table`]s: of a gloss, as the factors of its reflectance head-on and at a glance; of a
        /// sheen; then of each kind of glass, from outside and from inside.
        tables: u32,
        /// The surroundings.
        panorama: Panorama,
        /// What stands in for them.
        sky: Sky,
    }

    /// One instant.
    Frame {
        /// What moves.
        geometry: Geometry,
        /// All of the emitters, if any of them moves.
        emitters: Emitters,
        /// [`IN_FRAME`] if it has geometry, or else 0.
        root: u32,
        /// The lamps.
        punctual_lights: u32,
        /// How many there are.
        punctual_count: u32,
        /// The camera.
        view: View,
        /// Half of its aperture.
        lens_radius: f32,
        /// The depth at which it is sharp.
        focus: f32,
        /// The cosine and sine of the panorama's turn about the upward axis.
        rotation: [f32; 2],
        /// Lamps see every surface as having this alpha at least, so that a mirror shows them.
        punctual_alpha: f32,
    }

    /// A glTF material, whose names its fields have.
    Material {
        /// Linear RGB.
        base_colour: [f32; 3],
        /// The base colour's alpha.
        opacity: f32,
        /// Radiance.
        emission: [f32; 3],
        /// From 0 to 1.
        metallic: f32,
        /// The root of GGX's alpha.
        roughness: f32,
        /// The strength of a dielectric's gloss.
        specular: f32,
        /// Its reflectance head-on, by its index of refraction and its specular colour.
        reflectance: [f32; 3],
        /// The share of what is under the gloss that passes through.
        transmission: f32,
        /// A bit for each entry of `texture` that is in use.
        maps: u32,
        /// 1 if its back glows too.
        double_sided: u32,
        /// 1 if it shows its base colour and scatters nothing.
        unlit: u32,
        /// 1 if it bounds a volume.
        solid: u32,
        /// The least alpha at which it is there; negative if alpha is its chance of being there.
        cutoff: f32,
        /// The volume's index of refraction.
        ior: f32,
        /// How often light is halved in a unit of length inside.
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
        /// Indices of [`Texture`]s, in the order in which `cl/integrator/scene.cl` lists the maps.
        texture: [u32; MAPS],
    }

    /// An image, and how it is read.
    Texture {
        /// Applied to the coordinates: three columns of two.
        transform: [f32; 6],
        /// Where its texels start among all.
        first_texel: u32,
        /// Texels across.
        width: u32,
        /// Texels down.
        height: u32,
        /// 0 or 1.
        uv_set: u32,
        /// Across and down: 0 repeats, 1 clamps and 2 mirrors.
        wrap: [u32; 2],
        /// 1 if texels are not blended.
        nearest: u32,
        /// 1 if its colours are sRGB.
        curve: u32,
    }
}

impl Params {
    /// Those of a job for this kernel.
    pub fn of(work: &Work) -> Option<Self> {
        match bytemuck::try_cast_slice(&work.kernel().params) {
            Ok(&[params]) if work.kernel().name == KERNEL => Some(params),
            _ => None,
        }
    }

    /// The numbers in a pixel: colour, then any coverage, then any albedo, normal and depth.
    pub fn values(&self) -> u32 {
        3 + u32::from(self.features & TRANSPARENT != 0) + 7 * u32::from(self.features & LAYERS != 0)
    }

    /// Whether a job gives the kernel the buffers that it will touch.
    pub(crate) fn fit(&self, work: &Work) -> bool {
        let frames_fit = match &work.sliced[..] {
            [] => work.inputs.len() == 2 && self.frame_units == 0,
            [frames] => {
                work.inputs.len() == 1
                    && frames.slice_bytes == u64::from(self.frame_units) * SECTION_UNIT as u64
            }
            _ => false,
        };
        let Tiling { width, height, samples, part_samples, block_samples, .. } = self.tiling;
        frames_fit
            && [width, height, samples, part_samples, block_samples]
                .iter()
                .all(|n| (1..1 << 24).contains(n))
            && u64::from(width) * u64::from(height) < 1 << 30
            && work.kernel().shape
                == BlockShape::summed(work.kernel().shape.parts, TILE * TILE, self.values())
    }
}

/// The column and row of a tile, when tiles are numbered by halving the picture again and again: across
/// its longer side, the width on a tie, with the smaller half first. Every such rectangle is one range.
pub fn halved_tile(mut size: [u32; 2], mut tile: u32) -> [u32; 2] {
    let mut place = [0, 0];
    while size[0] * size[1] > 1 {
        let axis = usize::from(size[0] < size[1]);
        let half = size[axis] / 2;
        match tile.checked_sub(half * size[1 - axis]) {
            None => size[axis] = half,
            Some(rest) => {
                (tile, place[axis], size[axis]) = (rest, place[axis] + half, size[axis] - half)
            }
        }
    }
    place
}

/// How far a tile's colours are from the truth, by how far two estimates of it are apart.
///
/// `pixels` has both for each, row by row. An error counts by how it shows on a screen: over the root
/// of the brightness up to 1, and over the brightness above. It is the root mean square in the worst
/// quarter of the tile, so that an edge is not lost among its calm neighbours.
pub fn noise_of(pixels: impl Iterator<Item = [[f32; 3]; 2]>) -> f32 {
    const DARK: f32 = 1e-3;
    let mut quarters = [0.0; 4];
    for (index, [a, b]) in (0..).zip(pixels) {
        let apart = (0..3).map(|c| (a[c] - b[c]).abs()).sum::<f32>() / 6.0;
        let level = a.iter().chain(&b).sum::<f32>() / 6.0 + DARK;
        let quarter = index / (TILE * TILE / 2) * 2 + index % TILE / (TILE / 2);
        quarters[quarter as usize] += apart * apart / level.max(level * level);
    }
    (quarters.into_iter().fold(0.0, f32::max) / (TILE * TILE / 4) as f32).sqrt()
}
