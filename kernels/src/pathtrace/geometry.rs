//! The layout of the BVH and of its triangles.

use super::layouts;

/// Children in a node, and triangles in a packet.
pub const LANES: usize = 8;
/// The most levels in the top-level BVH, and in each mesh's, that the kernel's stack can hold.
pub const MAX_LEVELS: u32 = 12;
/// Set in a child's index if it is a packet, or in the light tree an emitter.
pub const TAG_LEAF: u32 = 1 << 31;
/// Set in a child's index if it is an instance.
pub const TAG_INSTANCE: u32 = 1 << 30;
/// Set in the index of a node, packet or instance that is in the frame's input, and not in the
/// shared one.
pub const IN_FRAME: u32 = 1 << 28;
/// Set in a triangle's material index if its [`Detail`] has vertex normals.
pub const SMOOTH: u32 = 1 << 31;
/// Set in a triangle's material index if camera rays ignore its back face. Other rays still hit it.
pub const ONE_SIDED: u32 = 1 << 27;
/// Set in a triangle's material index if its alpha may let a ray pass.
pub const ALPHA_TESTED: u32 = 1 << 30;
/// Set in a triangle's material index if it may be a smooth thin sheet, which shadow rays pass
/// through.
pub const PASS_THROUGH: u32 = 1 << 29;
/// Set in a triangle's material index if it has vertex colours.
pub const COLOURED: u32 = 1 << 28;
/// The index that stands for "none".
pub const NONE: u32 = u32::MAX;
/// How far rays stay off a triangle, relative to its largest coordinate.
pub const MARGIN: f32 = 2e-6;
/// A distance beyond anything in a scene.
pub const FAR: f32 = 1e30;

/// One value for each lane.
pub type Lanes<T = f32> = [T; LANES];

layouts! {
    /// The arrays of one or more BVHs. Those after `instances` have an entry for each lane of each
    /// packet, or are absent.
    Geometry {
        /// The nodes; the first is the root.
        nodes: u32,
        /// The packets of triangles.
        packets: u32,
        /// The shading details of each lane of each packet.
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
        /// The index of a material, with flags such as [`SMOOTH`].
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
}
