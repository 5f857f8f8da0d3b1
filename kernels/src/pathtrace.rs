//! The Lambertian path tracer's arguments, laid out as `cl/pathtrace/layout.cl` and `scene.cl` read
//! them.
//!
//! Its one input is a [`Header`] followed by the arrays that the header points to. The [full path
//! tracer](crate::integrator) uses the same layouts for the BVH and the lights.

use idlegrid_common::Work;

/// The kernel's name. The number changes whenever a layout here does.
pub const KERNEL: &str = "pathtrace/1";
/// The side of a block's tile, in pixels.
pub const TILE: u32 = 8;
/// Children in a node, and triangles in a packet.
pub const LANES: usize = 8;
/// The most levels in the top-level BVH, and in each mesh's, that the kernel's stack can hold.
pub const MAX_LEVELS: u32 = 12;
/// The most levels in the light tree, since each takes three bits of [`Emitter::bit_trail`].
pub const MAX_EMITTER_LEVELS: u32 = 10;
/// Arrays start at multiples of this many bytes, which is also the unit of their offsets.
pub const SECTION_UNIT: usize = 64;
/// Set in a child's index if it is a packet, or in the light tree an emitter.
pub const TAG_LEAF: u32 = 1 << 31;
/// Set in a child's index if it is an instance.
pub const TAG_INSTANCE: u32 = 1 << 30;
/// Set in a triangle's material index if its [`Detail`] has vertex normals.
pub const SMOOTH: u32 = 1 << 31;
/// Set in a triangle's material index if camera rays ignore its back face. Other rays still hit it.
pub const ONE_SIDED: u32 = 1 << 27;
/// The index that stands for "none".
pub const NONE: u32 = u32::MAX;
/// How far rays stay off a triangle, relative to its largest coordinate.
pub const MARGIN: f32 = 2e-6;
/// A distance beyond anything in a scene.
pub const FAR: f32 = 1e30;

/// One value for each lane.
pub type Lanes<T = f32> = [T; LANES];

macro_rules! layouts {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        pub struct $name { $($(#[$field_doc])* pub $field: $kind,)* }
    )*};
}
pub(crate) use layouts;

layouts! {
    /// The kernel's parameters.
    Params {
        /// The picture's size and samples.
        tiling: ImageTiling,
        /// The camera.
        view: View,
    }

    /// A picture's size, and how its samples are divided into blocks and parts.
    ImageTiling {
        /// Pixels across.
        width: u32,
        /// Pixels down.
        height: u32,
        /// Samples in a pixel.
        samples: u32,
        /// Samples that one work-item takes.
        part_samples: u32,
        /// Samples of each pixel in one block. With fewer than `samples`, a tile takes several passes.
        block_samples: u32,
        /// The seed of the random numbers.
        seed: [u32; 2],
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

    /// The start of the input: the offset of each array, in [`SECTION_UNIT`]s, and the sky.
    Header {
        /// The [`Node`]s; the first is the root.
        nodes: u32,
        /// The [`Packet`]s.
        packets: u32,
        /// A [`Detail`] for each lane of each packet.
        details: u32,
        /// The [`Instance`]s.
        instances: u32,
        /// The [`Material`]s.
        materials: u32,
        /// The [`EmitterNode`]s; the first is the root.
        emitter_nodes: u32,
        /// The [`Emitter`]s.
        emitters: u32,
        /// The [`PunctualLight`]s.
        punctual_lights: u32,
        /// How many emitters there are.
        emitter_count: u32,
        /// How many punctual lights there are.
        punctual_count: u32,
        /// The light for rays that hit nothing.
        sky: Sky,
    }

    /// A smooth sky.
    Sky {
        /// Its radiance straight up.
        zenith: [f32; 3],
        /// Its radiance at the horizon.
        horizon: [f32; 3],
        /// Its radiance straight down.
        ground: [f32; 3],
    }

    /// A node of the BVH.
    Node {
        /// The children's minimum x, maximum x, minimum y and so on. An unused lane has an inverted
        /// box.
        bounds: [Lanes; 6],
        /// The index of a node, or a tag and the index of a packet or instance.
        child: Lanes<u32>,
    }

    /// The triangles of a leaf. An unused lane has NaN corners.
    Packet {
        /// The triangles' coordinates, indexed by corner and then by axis.
        corner: [[Lanes; 3]; 3],
        /// The index of a material, perhaps with [`SMOOTH`] and [`ONE_SIDED`].
        material: Lanes<u32>,
    }

    /// The data of a triangle that only shading needs.
    Detail {
        /// The corners' normals, each in octahedral encoding with two 16-bit coordinates.
        normal: [u32; 3],
        /// Its index among the emitters, or [`NONE`].
        emitter: u32,
    }

    /// One placement of a mesh that has its own BVH. Such a mesh holds no emitters or instances.
    Instance {
        /// From the world to the mesh: four columns of three.
        to_object: [f32; 12],
        /// The inverse of `to_object`.
        to_world: [f32; 12],
        /// The most by which `to_world` multiplies a coordinate.
        stretch: f32,
        /// The mesh's root node.
        root: u32,
    }

    /// A Lambertian surface, which may also be emissive.
    Material {
        /// The fraction of light that it reflects, on either side.
        albedo: [f32; 3],
        /// Its emitted radiance.
        emission: [f32; 3],
        /// 1 if its back emits light too.
        double_sided: u32,
    }

    /// A node of the light tree. For each child it bounds the emitters' positions and normals.
    EmitterNode {
        /// The centre of each child's box, by axis.
        centre: [Lanes; 3],
        /// Half of the box's size.
        extent: [Lanes; 3],
        /// Half of the box's diagonal.
        radius: Lanes,
        /// The mean normal.
        axis: [Lanes; 3],
        /// How far any corner is from the centre along the axis.
        thickness: Lanes,
        /// How far any normal is from the axis, as a chord.
        spread: Lanes,
        /// -1 if the child has two-sided emitters, and otherwise 1.
        back: Lanes,
        /// The child's fraction of all emitted power; 0 in an unused lane.
        power: Lanes,
        /// The index of a node, or [`TAG_LEAF`] and that of an emitter.
        child: Lanes<u32>,
    }

    /// An emissive triangle.
    Emitter {
        /// Its first corner.
        corner: [f32; 3],
        /// The edges from the first corner to the other two.
        edge: [[f32; 3]; 2],
        /// The unit normal of the side on which it is sampled.
        normal: [f32; 3],
        /// Its material's emission.
        radiance: [f32; 3],
        /// Its area.
        area: f32,
        /// How far short of it a shadow ray stops.
        margin: f32,
        /// 1 if it is sampled on the other side too.
        two_sided: u32,
        /// The lanes that lead to it from the root, three bits each, lowest first.
        bit_trail: u32,
    }

    /// A point, spot or directional light.
    PunctualLight {
        /// Where it is.
        place: [f32; 3],
        /// Where it shines; a unit vector.
        axis: [f32; 3],
        /// Its radiant intensity, or if it is directional its irradiance.
        colour: [f32; 3],
        /// A spot light's intensity is multiplied by the square of
        /// `cone_offset + cone_scale * cosine`, clamped between 0 and 1.
        cone_scale: f32,
        /// See `cone_scale`.
        cone_offset: f32,
        /// The square of the distance at which its light ends.
        range_squared: f32,
        /// The sine of a directional light's angular radius.
        sine_radius: f32,
        /// 1 if it is infinitely far away.
        directional: u32,
    }
}

impl Params {
    /// A job's parameters; `None` if the job is not for this kernel.
    pub fn of(work: &Work) -> Option<Self> {
        match bytemuck::try_cast_slice(&work.kernel().params) {
            Ok(&[params]) if work.kernel().name == KERNEL => Some(params),
            _ => None,
        }
    }
}

impl ImageTiling {
    /// How many tiles the picture has.
    pub fn tiles(&self) -> u32 {
        self.width.div_ceil(TILE) * self.height.div_ceil(TILE)
    }

    /// How many blocks each tile has.
    pub fn passes(&self) -> u32 {
        self.samples.div_ceil(self.block_samples)
    }

    /// The top left pixel of a tile, counted row by row.
    pub fn corner_of(&self, tile: u32) -> [u32; 2] {
        let across = self.width.div_ceil(TILE);
        [tile % across * TILE, tile / across * TILE]
    }
}
