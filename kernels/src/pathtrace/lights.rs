//! The layout of the light tree, the punctual lights and the environment.

use super::{Lanes, layouts};

/// The most levels in the light tree, since each takes three bits of [`Emitter::bit_trail`].
pub const MAX_EMITTER_LEVELS: u32 = 10;

layouts! {
    /// The arrays of a light tree.
    Emitters {
        /// The tree's nodes.
        nodes: u32,
        /// The emitters.
        emitters: u32,
        /// For each emitter, its triangle if its radiance varies from point to point, and otherwise
        /// `NONE`.
        triangles: u32,
        /// The number of emitters.
        count: u32,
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
        /// The index of a node, or `TAG_LEAF` and that of an emitter.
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

    /// A smooth sky.
    Sky {
        /// Its radiance straight up.
        zenith: [f32; 3],
        /// Its radiance at the horizon.
        horizon: [f32; 3],
        /// Its radiance straight down.
        ground: [f32; 3],
    }

    /// An environment map, and the distributions by which it is sampled.
    Panorama {
        /// The width in texels; 0 if there is no panorama.
        width: u32,
        /// The height in texels.
        height: u32,
        /// The texels. Each is two words, which hold the top 21 bits of the red float and of the
        /// green one. The 11 bits below each hold one half of the top 22 bits of blue.
        texels: u32,
        /// For each row, the factor that turns a texel's weight into a density, times the sine of
        /// the row's angle from straight up.
        row_scales: u32,
        /// The CDF of the rows, then the CDF of the texels in each row.
        sums: u32,
        /// A guide table for each of those CDFs: for evenly spaced values, the index of the first
        /// sum that is greater.
        guides: u32,
        /// The length of the guide table of the rows; a power of two.
        row_guides: u32,
        /// The length of the guide table of each row's texels; a power of two.
        column_guides: u32,
        /// 1 if it is sampled as a light, and 0 if only BSDF sampling finds it.
        sampled: u32,
        /// A texel's weight is the amount by which the sum of its channels exceeds this.
        floor: f32,
    }
}
