//! The path tracer's arguments, laid out as `cl/pathtrace/layout.cl` reads them.
//!
//! Its first input is a [`Header`] and the arrays that all frames share. Its second is a [`Frame`]
//! and the arrays of that frame alone; in an animation this input is sliced, with one frame in each
//! slice. Fields that name an array hold its offset in [`SECTION_UNIT`]s.

pub(crate) mod compact;
pub mod first_layout;
mod geometry;
mod lights;
mod materials;
mod tiling;

use idlegrid_common::{BlockShape, Work};

pub use self::geometry::*;
pub use self::lights::*;
pub use self::materials::*;
pub use self::tiling::*;

/// The kernel's name. The number changes whenever a layout here does.
pub const KERNEL: &str = "pathtrace/2";
/// The feature of an agent whose kernel has shadow catchers, and that takes an animation of any length.
pub const EXTENDED: &str = "pathtrace-extended/1";
/// Its OpenCL source, in which a test can call single functions.
pub const SOURCE: &str = include_str!(concat!(env!("OUT_DIR"), "/pathtrace.cl"));
/// Arrays start at multiples of this many bytes, which is also the unit of their offsets.
pub const SECTION_UNIT: usize = 64;

/// Feature bit: some material has a texture.
pub const TEXTURES: u32 = 1;
/// Feature bit: some triangle may be [`ALPHA_TESTED`].
pub const CUTOUTS: u32 = 2;
/// Feature bit: some material is transmissive.
pub const TRANSMISSION: u32 = 4;
/// Feature bit: some material has a clear coat.
pub const CLEARCOAT: u32 = 8;
/// Feature bit: some material has a sheen.
pub const SHEEN: u32 = 16;
/// Feature bit: there are emissive triangles.
pub const EMITTERS: u32 = 32;
/// Feature bit: there is an environment map.
pub const PANORAMA: u32 = 64;
/// Feature bit: frames have geometry of their own.
pub const MOTION: u32 = 128;
/// Feature bit: the background is left out, and a pixel has its coverage.
pub const TRANSPARENT: u32 = 256;
/// Feature bit: a pixel has the AOVs albedo, normal and depth.
pub const LAYERS: u32 = 512;
/// Feature bit: some material is a [`SHADOW_CATCHER`].
pub const SHADOWS: u32 = 1024;
/// Feature bit: no material has a specular lobe of its base, or is unlit.
pub const MATTE: u32 = 2048;
/// In the features of a build, this takes the place of [`MATTE`], and means the opposite.
const SPECULAR: u32 = MATTE;
/// The features of the native build for matte scenes. `build.rs` names the same ones.
pub(crate) const MATTE_BUILD: u32 = EMITTERS | PANORAMA;

macro_rules! layouts {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        pub struct $name { $($(#[$field_doc])* pub $field: $kind,)* }
    )*};
}
use layouts;

layouts! {
    /// The kernel's parameters.
    Params {
        /// The size and samples of the rendered region, which is the crop if there is one.
        tiling: ImageTiling,
        /// The job's feature bits. A build may compile out the others.
        features: u32,
        /// The width and height of the whole picture.
        full_size: [u32; 2],
        /// The top left pixel of the rendered region, in the whole picture.
        corner: [u32; 2],
        /// The number of frames; 1 for a still.
        frames: u32,
        /// The length of a frame's slice in [`SECTION_UNIT`]s; 0 if the second input is not sliced.
        frame_units: u32,
        /// 1 if tiles are numbered by [`halved_tile`].
        halving: u32,
        /// The most times that a path changes direction.
        bounces: u32,
        /// The limit on each contribution of light that arrives by two or more bounces.
        clamp: f32,
        /// A block takes no more samples once its [`noise_of`] is below this.
        noise: f32,
    }

    /// A camera.
    View {
        /// 1 if the camera is orthographic.
        orthographic: u32,
        /// Where the camera is.
        eye: [f32; 3],
        /// Where it looks; a unit vector.
        forward: [f32; 3],
        /// From the picture's centre to its right edge, one unit ahead.
        right: [f32; 3],
        /// From the picture's centre to its top edge, one unit ahead.
        up: [f32; 3],
        /// The depth of the near clipping plane.
        znear: f32,
        /// The depth of the far clipping plane.
        zfar: f32,
    }

    /// The start of the input that all frames share.
    Header {
        /// The static geometry, and the BVH of every instanced mesh.
        geometry: Geometry,
        /// The emitters, unless a frame has its own.
        emitters: Emitters,
        /// The [`Material`]s.
        materials: u32,
        /// The [`Texture`]s.
        textures: u32,
        /// Every image's RGBA bytes, top row first.
        texels: u32,
        /// Two lookup tables from a texel's 8-bit code to its value: the linear one, then the sRGB
        /// one.
        curves: u32,
        /// The [`Table`]s: the specular lobe's, as the weights of F0 and F90; the sheen's; then one
        /// for each kind of glass, from outside and from inside.
        tables: u32,
        /// The environment map.
        panorama: Panorama,
        /// The sky, which is used if there is no environment map.
        sky: Sky,
    }

    /// The start of one frame's input.
    Frame {
        /// The geometry that moves.
        geometry: Geometry,
        /// All of the scene's emitters if any of them moves, and otherwise none.
        emitters: Emitters,
        /// The root of the frame's BVH, which is [`IN_FRAME`]; or 0 if the frame has no geometry.
        root: u32,
        /// The punctual lights.
        punctual_lights: u32,
        /// The number of punctual lights.
        punctual_count: u32,
        /// The camera.
        view: View,
        /// Half of the lens's diameter.
        lens_radius: f32,
        /// The focus distance.
        focus: f32,
        /// The cosine and sine of the panorama's rotation about the vertical axis.
        rotation: [f32; 2],
        /// Punctual lights see every surface with at least this GGX alpha, so that mirrors show
        /// them.
        punctual_alpha: f32,
    }
}

impl Params {
    /// A job's parameters; `None` if the job is not for this kernel.
    pub fn of(work: &Work) -> Option<Self> {
        match bytemuck::try_cast_slice(&work.kernel().params) {
            Ok(&[params]) if work.kernel().name == KERNEL => Some(params),
            _ => first_layout::params_of(work),
        }
    }

    /// The features that a build must have. Only a job that fits the native build for matte scenes goes without
    /// specular lobes, so that every device does the same arithmetic.
    pub(crate) fn build_features(&self) -> u32 {
        let used = self.features & !MATTE;
        if self.features & MATTE != 0 && used & !MATTE_BUILD == 0 { used } else { used | SPECULAR }
    }

    /// The number of floats in a pixel: colour, then any coverage, then any albedo, normal and
    /// depth.
    pub fn values(&self) -> u32 {
        3 + u32::from(self.features & TRANSPARENT != 0) + 7 * u32::from(self.features & LAYERS != 0)
    }

    /// Whether a job's buffers are the ones that the kernel will access with these parameters.
    pub(crate) fn fit(&self, work: &Work) -> bool {
        let frames_fit = match &work.sliced[..] {
            [] => work.inputs.len() == 2 && self.frame_units == 0,
            [frames] => {
                work.inputs.len() == 1
                    && frames.slice_bytes == u64::from(self.frame_units) * SECTION_UNIT as u64
            }
            _ => false,
        };
        let ImageTiling { width, height, samples, part_samples, block_samples, .. } = self.tiling;
        frames_fit
            && [width, height, samples, part_samples, block_samples]
                .iter()
                .all(|n| (1..1 << 24).contains(n))
            && u64::from(width) * u64::from(height) < 1 << 30
            && work.kernel().shape
                == BlockShape::summed(work.kernel().shape.parts, TILE * TILE, self.values())
    }
}
