//! The triangles of one BVH, in that BVH's coordinates.

use glam::{DAffine3, DMat3, DVec3, Vec3};
use idlegrid_kernels::pathtrace::NONE;

use super::model::{Model, Submesh, cross_of};

#[derive(Default)]
pub struct TriangleList<'a> {
    pub triangles: Vec<Triangle>,
    pub copies: Vec<PlacedSubmesh<'a>>,
}

#[derive(Clone, Copy)]
pub struct Triangle {
    /// Anticlockwise, seen from the front.
    pub corners: [Vec3; 3],
    /// The index of its submesh in [`TriangleList::copies`].
    pub copy: u32,
    /// The index of its face in that submesh.
    pub face: u32,
    /// Its index among the emitters, or [`NONE`].
    pub emitter: u32,
}

/// One placement of a submesh.
pub struct PlacedSubmesh<'a> {
    pub submesh: &'a Submesh<'a>,
    pub matrix: DMat3,
    /// The cofactor matrix, which transforms normals even if `matrix` has no inverse. It may flip
    /// them, which the kernel ignores.
    pub cofactors: DMat3,
    pub mirrored: bool,
}

impl PlacedSubmesh<'_> {
    /// Reorders a face's corners, or their attributes, so that mirroring does not flip its front.
    pub fn wound<T: Copy>(&self, [a, b, c]: [T; 3]) -> [T; 3] {
        if self.mirrored { [a, c, b] } else { [a, b, c] }
    }
}

impl<'a> TriangleList<'a> {
    /// Transforms and adds a model's triangles, leaving out those that become degenerate.
    pub fn add(&mut self, model: &'a Model<'a>, transform: DAffine3) {
        let matrix @ DMat3 { x_axis: x, y_axis: y, z_axis: z } = transform.matrix3;
        let cofactors = DMat3::from_cols(y.cross(z), z.cross(x), x.cross(y));
        self.triangles.reserve(model.triangles as usize);
        for submesh in &model.submeshes {
            let copy =
                PlacedSubmesh { submesh, matrix, cofactors, mirrored: matrix.determinant() < 0.0 };
            let place = |(face, corners): (usize, [Vec3; 3])| Triangle {
                corners: copy
                    .wound(corners)
                    .map(|corner| transform.transform_point3(corner.as_dvec3()).as_vec3()),
                copy: self.copies.len() as u32,
                face: face as u32,
                emitter: NONE,
            };
            let placed = submesh.faces().map(place);
            self.triangles
                .extend(placed.filter(|triangle| cross_of(triangle.corners) != DVec3::ZERO));
            self.copies.push(copy);
        }
    }
}
