//! A mesh, with what its materials need of it worked out once for all its placings.

use std::sync::OnceLock;

use glam::{DVec3, Vec3};
use idlegrid_kernels::integrator::{COLOURED, SHEER, VEILED};
use idlegrid_kernels::pathtrace::ONE_SIDED;
use rayon::prelude::*;

use super::bounds::Extent;
use super::enclosure::Enclosure;
use super::palette::{Palette, Traits};
use super::tangents::Tangents;
use crate::scene::{Mesh, Primitive};

pub struct Model<'a> {
    pub pieces: Vec<Piece<'a>>,
    pub extent: Extent,
    /// Those that have an area.
    pub triangles: u64,
    pub emitters: u64,
    pub enclosure: OnceLock<Enclosure>,
}

/// One of its primitives.
pub struct Piece<'a> {
    pub primitive: &'a Primitive,
    pub traits: Traits,
    /// Its material's index, with the marks that all its triangles have.
    pub marks: u32,
    pub tangents: Option<Tangents>,
    /// For each face, the sum of the channels of its mean radiance. Empty if nothing glows.
    pub glow: Vec<f32>,
}

impl<'a> Model<'a> {
    pub fn new(mesh: &'a Mesh, palette: &Palette) -> Self {
        let pieces: Vec<_> = mesh.iter().map(|primitive| Piece::new(primitive, palette)).collect();
        let mut triangles = 0;
        let mut emitters = 0;
        let corners = pieces.iter().flat_map(|piece| piece.faces().map(move |face| (piece, face)));
        let extent = Extent::around(corners.flat_map(|(piece, (face, corners))| {
            triangles += 1;
            emitters += u64::from(piece.glow_of(face) > 0.0);
            corners.map(|corner| corner.as_dvec3())
        }));
        Self { pieces, extent, triangles, emitters, enclosure: OnceLock::new() }
    }

    pub fn triangles(&self) -> impl Iterator<Item = [Vec3; 3]> {
        self.pieces.iter().flat_map(Piece::faces).map(|(_, corners)| corners)
    }

    /// The corners of every triangle.
    pub fn corners(&self) -> impl Iterator<Item = DVec3> {
        self.triangles().flatten().map(|corner| corner.as_dvec3())
    }
}

impl<'a> Piece<'a> {
    fn new(primitive: &'a Primitive, palette: &Palette) -> Self {
        let traits = palette.traits[primitive.material as usize];
        let colours = &primitive.colours;
        let veiled =
            traits.veiled || (traits.heeds_alpha && colours.iter().any(|colour| colour.w < 1.0));
        let coloured = colours.iter().any(|colour| colour.min_element() < 1.0);
        let mark = |holds: bool, mark: u32| if holds { mark } else { 0 };
        let glow = |face: &[u32; 3]| palette.glow_of(primitive, *face);
        Self {
            primitive,
            traits,
            marks: primitive.material
                | mark(veiled, VEILED)
                | mark(traits.sheer, SHEER)
                | mark(traits.hides_back, ONE_SIDED)
                | mark(coloured, COLOURED),
            tangents: traits.bump_uvs.map(|set| Tangents::new(primitive, set)),
            glow: if traits.glows {
                primitive.faces.par_iter().map(glow).collect()
            } else {
                Vec::new()
            },
        }
    }

    /// The number and the corners of each face that has an area.
    pub fn faces(&self) -> impl Iterator<Item = (usize, [Vec3; 3])> {
        let Primitive { faces, positions, .. } = self.primitive;
        let corners = faces.iter().map(|face| face.map(|vertex| positions[vertex as usize]));
        corners.enumerate().filter(|&(_, corners)| cross_of(corners) != DVec3::ZERO)
    }

    pub fn glow_of(&self, face: usize) -> f32 {
        self.glow.get(face).copied().unwrap_or(0.0)
    }
}

/// Points to a triangle's front, and is twice its area long.
pub fn cross_of(corners: [Vec3; 3]) -> DVec3 {
    let [a, b, c] = corners.map(|corner| corner.as_dvec3());
    (b - a).cross(c - a)
}
