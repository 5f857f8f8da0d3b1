//! Fills the leaves of the BVH: packets of eight triangles, and the triangles' shading attributes.

use glam::{DMat3, Vec2, Vec3, Vec4};
use idlegrid_kernels::pathtrace::{COLOURED, Detail, LANES, Lanes, NONE, Packet, SMOOTH};
use rayon::prelude::*;

use super::bvh::Reference;
use super::model::{Submesh, cross_of};
use super::triangle_list::{PlacedSubmesh, Triangle, TriangleList};

/// A leaf's references, and the list of triangles that they index.
pub type Leaf<'a> = (&'a TriangleList<'a>, &'a [Reference]);

/// Arrays with one entry for each leaf. `uvs`, `colours` and `tangents` are empty unless some
/// triangle needs them.
pub struct Packets {
    pub packets: Vec<Packet>,
    pub details: Vec<Lanes<Detail>>,
    pub uvs: [Vec<Lanes<[[f32; 2]; 3]>>; 2],
    pub colours: Vec<Lanes<[[u16; 4]; 3]>>,
    pub tangents: Vec<Lanes<[u32; 3]>>,
}

impl Packets {
    pub fn fill(leaves: &[Leaf], triangle_lists: &[TriangleList]) -> Self {
        let leaves_if = |needs: &dyn Fn(&Submesh) -> bool| {
            let needed = triangle_lists
                .iter()
                .flat_map(|triangle_list| &triangle_list.copies)
                .any(|copy| needs(copy.submesh));
            if needed { leaves } else { &[] }
        };
        let (packets, details) = leaves.par_iter().map(packet).unzip();
        Self {
            packets,
            details,
            uvs: [0, 1].map(|set| {
                each_lane(leaves_if(&|submesh| submesh.traits.uvs[set]), |copy, face| {
                    uvs(copy, face, set)
                })
            }),
            colours: each_lane(
                leaves_if(&|submesh| submesh.tagged_material & COLOURED != 0),
                colours,
            ),
            tangents: each_lane(leaves_if(&|submesh| submesh.tangents.is_some()), tangents),
        }
    }
}

/// A leaf's triangles, each with its submesh and its vertex indices there.
fn triangles<'a>(
    &(triangle_list, references): &Leaf<'a>,
) -> impl Iterator<Item = (&'a Triangle, &'a PlacedSubmesh<'a>, [u32; 3])> + use<'a> {
    references.iter().map(move |reference| {
        let triangle = &triangle_list.triangles[reference.triangle()];
        let copy = &triangle_list.copies[triangle.copy as usize];
        (triangle, copy, copy.submesh.primitive.faces[triangle.face as usize])
    })
}

fn each_lane<T: Copy + Default + Send>(
    leaves: &[Leaf],
    of: impl Fn(&PlacedSubmesh, [u32; 3]) -> [T; 3] + Sync,
) -> Vec<Lanes<[T; 3]>> {
    let fill = |leaf| {
        let mut lanes = [[T::default(); 3]; LANES];
        for (lane, (_, copy, face)) in lanes.iter_mut().zip(triangles(leaf)) {
            *lane = copy.wound(of(copy, face));
        }
        lanes
    };
    leaves.par_iter().map(fill).collect()
}

fn packet(leaf: &Leaf) -> (Packet, Lanes<Detail>) {
    let mut packet = Packet { corner: [[[f32::NAN; LANES]; 3]; 3], material: [0; LANES] };
    let mut details = [Detail { normal: [0; 3], emitter: NONE }; LANES];
    for (lane, (triangle, copy, face)) in triangles(leaf).enumerate() {
        for (rows, corner) in packet.corner.iter_mut().zip(triangle.corners) {
            (0..3).for_each(|axis| rows[axis][lane] = corner[axis]);
        }
        packet.material[lane] = copy.submesh.tagged_material;
        details[lane].emitter = triangle.emitter;
        let own = at_corners(&copy.submesh.primitive.normals, copy.wound(face), Vec3::ZERO);
        let normals = own.map(|normal| transformed(&copy.cofactors, normal));
        if is_smooth(triangle, normals) {
            packet.material[lane] |= SMOOTH;
            details[lane].normal = normals.map(pack_direction);
        }
    }
    (packet, details)
}

fn at_corners<T: Copy>(values: &[T], face: [u32; 3], absent: T) -> [T; 3] {
    face.map(|vertex| values.get(vertex as usize).copied().unwrap_or(absent))
}

fn transformed(matrix: &DMat3, direction: Vec3) -> Vec3 {
    (*matrix * direction.as_dvec3()).normalize_or_zero().as_vec3()
}

/// Whether the vertex normals need interpolating. Exporters store normals for flat faces too.
fn is_smooth(triangle: &Triangle, normals: [Vec3; 3]) -> bool {
    !normals.contains(&Vec3::ZERO) && {
        let flat = cross_of(triangle.corners).normalize_or_zero().as_vec3();
        normals.iter().any(|normal| normal.dot(flat).abs() < 0.999_99)
    }
}

fn uvs(copy: &PlacedSubmesh, face: [u32; 3], set: usize) -> [[f32; 2]; 3] {
    at_corners(&copy.submesh.primitive.uvs[set], face, Vec2::ZERO).map(Into::into)
}

fn colours(copy: &PlacedSubmesh, face: [u32; 3]) -> [[u16; 4]; 3] {
    let code = |share: f32| (share * 65_535.0 + 0.5) as u16;
    at_corners(&copy.submesh.primitive.colours, face, Vec4::ONE)
        .map(|colour| colour.to_array().map(code))
}

fn tangents(copy: &PlacedSubmesh, face: [u32; 3]) -> [u32; 3] {
    let Some(tangents) = &copy.submesh.tangents else { return [0; 3] };
    let (along, left_handed) = tangents.at(copy.submesh.primitive, face);
    along.map(|along| {
        pack_direction(transformed(&copy.matrix, along)) & !1
            | u32::from(left_handed != copy.mirrored)
    })
}

/// Octahedral encoding in two 16-bit coordinates; the inverse of the kernel's `unpack_direction`.
fn pack_direction(direction: Vec3) -> u32 {
    let Vec3 { x, y, z } = direction / direction.abs().element_sum();
    let (x, y) =
        if z >= 0.0 { (x, y) } else { ((1.0 - y.abs()).copysign(x), (1.0 - x.abs()).copysign(y)) };
    let code = |coordinate: f32| ((coordinate + 1.0) * 32_767.0 + 0.5) as u32;
    code(x) | code(y) << 16
}
