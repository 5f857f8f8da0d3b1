//! A mesh with the data that is derived from its materials, worked out once for all its placements.

use std::sync::OnceLock;

use glam::{DVec3, Vec3};
use idlegrid_kernels::pathtrace::{ALPHA_TESTED, COLOURED, ONE_SIDED, PASS_THROUGH};
use rayon::prelude::*;

use super::bounds::Extent;
use super::enclosure::Enclosure;
use super::material_table::{MaterialTable, MaterialTraits};
use super::tangents::Tangents;
use crate::scene::{Mesh, Primitive};

pub struct Model<'a> {
    pub submeshes: Vec<Submesh<'a>>,
    pub extent: Extent,
    /// The number of triangles, not counting degenerate ones.
    pub triangles: u64,
    /// The number of emissive triangles.
    pub emitters: u64,
    pub enclosure: OnceLock<Enclosure>,
}

/// One primitive of a [`Model`].
pub struct Submesh<'a> {
    pub primitive: &'a Primitive,
    pub traits: MaterialTraits,
    /// The material's index, with the flag bits that all of the submesh's triangles have.
    pub tagged_material: u32,
    pub tangents: Option<Tangents>,
    /// Each face's mean radiance, summed over the channels. Empty if the material is not emissive.
    pub emission: Vec<f32>,
}

impl<'a> Model<'a> {
    pub fn new(mesh: &'a Mesh, material_table: &MaterialTable) -> Self {
        let submeshes: Vec<_> =
            mesh.iter().map(|primitive| Submesh::new(primitive, material_table)).collect();
        let mut triangles = 0;
        let mut emitters = 0;
        let corners =
            submeshes.iter().flat_map(|submesh| submesh.faces().map(move |face| (submesh, face)));
        let extent = Extent::around(corners.flat_map(|(submesh, (face, corners))| {
            triangles += 1;
            emitters += u64::from(submesh.emission_of(face) > 0.0);
            corners.map(|corner| corner.as_dvec3())
        }));
        Self { submeshes, extent, triangles, emitters, enclosure: OnceLock::new() }
    }

    pub fn triangles(&self) -> impl Iterator<Item = [Vec3; 3]> {
        self.submeshes.iter().flat_map(Submesh::faces).map(|(_, corners)| corners)
    }

    /// The corners of every triangle.
    pub fn corners(&self) -> impl Iterator<Item = DVec3> {
        self.triangles().flatten().map(|corner| corner.as_dvec3())
    }
}

impl<'a> Submesh<'a> {
    fn new(primitive: &'a Primitive, material_table: &MaterialTable) -> Self {
        let traits = material_table.traits[primitive.material as usize];
        let colours = &primitive.colours;
        let alpha_tested = traits.alpha_tested
            || (traits.uses_alpha && colours.iter().any(|colour| colour.w < 1.0));
        let coloured = colours.iter().any(|colour| colour.min_element() < 1.0);
        let flag = |holds: bool, flag: u32| if holds { flag } else { 0 };
        let emission = |face: &[u32; 3]| material_table.emission_of(primitive, *face);
        Self {
            primitive,
            traits,
            tagged_material: primitive.material
                | flag(alpha_tested, ALPHA_TESTED)
                | flag(traits.pass_through, PASS_THROUGH)
                | flag(traits.culls_back_faces, ONE_SIDED)
                | flag(coloured, COLOURED),
            tangents: traits.normal_map_uvs.map(|set| Tangents::new(primitive, set)),
            emission: if traits.is_emissive {
                primitive.faces.par_iter().map(emission).collect()
            } else {
                Vec::new()
            },
        }
    }

    /// The index and the corners of each face that is not degenerate.
    pub fn faces(&self) -> impl Iterator<Item = (usize, [Vec3; 3])> {
        let Primitive { faces, positions, .. } = self.primitive;
        let corners = faces.iter().map(|face| face.map(|vertex| positions[vertex as usize]));
        corners.enumerate().filter(|&(_, corners)| cross_of(corners) != DVec3::ZERO)
    }

    pub fn emission_of(&self, face: usize) -> f32 {
        self.emission.get(face).copied().unwrap_or(0.0)
    }
}

/// A triangle's front-facing normal, with a length of twice its area.
pub fn cross_of(corners: [Vec3; 3]) -> DVec3 {
    let [a, b, c] = corners.map(|corner| corner.as_dvec3());
    (b - a).cross(c - a)
}
