//! Converts glTF's seven primitive modes to triangles. Points and lines become small solids.

use std::f32::consts::TAU;

use glam::Vec3;
use idlegrid_files::{Result, refuse};

use super::accessor::{Accessor, Selection};
use crate::import::budget::Budget;
use crate::scene::is_traceable;

const POINTS: u32 = 0;
const LINES: u32 = 1;
const LINE_LOOP: u32 = 2;
const LINE_STRIP: u32 = 3;
pub const TRIANGLES: u32 = 4;
pub const STRIP: u32 = 5;
const FAN: u32 = 6;

/// The radii of points and lines, as fractions of the diagonal of the primitive's bounds.
const POINT_RADIUS: f32 = 1.0 / 100.0;
const LINE_RADIUS: f32 = 1.0 / 400.0;

const OCTAHEDRON: [[u32; 3]; 8] =
    [[0, 1, 2], [1, 3, 2], [3, 4, 2], [4, 0, 2], [1, 0, 5], [3, 1, 5], [4, 3, 5], [0, 4, 5]];
const PRISM: [[u32; 3]; 6] = [[0, 1, 4], [0, 4, 3], [1, 2, 5], [1, 5, 4], [2, 0, 3], [2, 3, 5]];

/// Triangles, and the vertices that they need.
pub struct Topology {
    /// For each vertex, the element of the attribute accessors that it comes from.
    pub selection: Selection,
    pub positions: Vec<Vec3>,
    pub faces: Vec<[u32; 3]>,
}

impl Topology {
    pub fn read(
        mode: u32,
        indices: Option<Accessor>,
        positions: &Accessor,
        budget: &Budget,
    ) -> Result<Self> {
        let length = indices.as_ref().unwrap_or(positions).count;
        let (count, triangles_each) = match mode {
            POINTS => (length, OCTAHEDRON.len()),
            LINES => (length / 2, PRISM.len()),
            LINE_LOOP => (length, PRISM.len()),
            LINE_STRIP => (length.saturating_sub(1), PRISM.len()),
            TRIANGLES => (length / 3, 1),
            STRIP | FAN => (length.saturating_sub(2), 1),
            _ => refuse!("mode {mode} is unknown"),
        };
        budget.spend_triangles(count.saturating_mul(triangles_each as u64))?;
        let order = match &indices {
            Some(indices) => indices.integers::<1>(&indices.all()?)?.into_flattened(),
            None => (0..length as u32).collect(),
        };
        let each = 0..count as usize;
        if mode < TRIANGLES {
            check(&order, positions)?;
            let ends = |i: usize| match mode {
                POINTS => [i, i],
                LINES => [2 * i, 2 * i + 1],
                _ => [i, (i + 1) % order.len()],
            };
            let six = each.flat_map(|i| [0, 0, 0, 1, 1, 1].map(|end| order[ends(i)[end]]));
            return Self::thickened(Selection::List(six.collect()), positions, mode == POINTS);
        }
        let faces = match mode {
            TRIANGLES => order.as_chunks().0.to_vec(),
            STRIP => each.map(|i| [order[i], order[i + 1 + i % 2], order[i + 2 - i % 2]]).collect(),
            _ => each.map(|i| [order[i + 1], order[i + 2], order[0]]).collect(),
        };
        drop(order);
        Self::of_faces(faces, positions)
    }

    /// Reads only the vertices that `faces` use, and renumbers them. Many primitives may share one
    /// long list of vertices.
    pub fn of_faces(mut faces: Vec<[u32; 3]>, positions: &Accessor) -> Result<Self> {
        let corners = faces.as_flattened_mut();
        let end = check(corners, positions)?;
        let start = corners.iter().copied().min().unwrap_or(0);
        let selection = if (start..end).len() <= corners.len() {
            corners.iter_mut().for_each(|vertex| *vertex -= start);
            Selection::Range(start..end)
        } else {
            let mut used = corners.to_vec();
            used.sort_unstable();
            used.dedup();
            for vertex in corners {
                *vertex = used.partition_point(|other| other < vertex) as u32;
            }
            Selection::List(used)
        };
        Ok(Self { positions: positions.floats(&selection)?, selection, faces })
    }

    /// Turns each run of six selected vertices into an octahedron around a point, or a prism along
    /// a line.
    fn thickened(selection: Selection, source: &Accessor, are_points: bool) -> Result<Self> {
        let mut positions: Vec<Vec3> = source.floats(&selection)?;
        let sound = positions.iter().filter(|point| is_traceable(point.as_dvec3()));
        let (low, high) = sound
            .fold((Vec3::MAX, Vec3::MIN), |(low, high), &point| (low.min(point), high.max(point)));
        let diagonal = Some(low.distance(high)).filter(|size| size.is_normal()).unwrap_or(1.0);
        let shapes = positions.as_chunks_mut::<6>().0;
        // In a dense point cloud, shrink the points until neighbours on a surface about touch.
        let point_radius = POINT_RADIUS.min((shapes.len() as f32).sqrt().recip());
        let mut faces = Vec::new();
        for (first, shape) in (0..).step_by(6).zip(shapes) {
            let (offsets, shape_faces) = if are_points {
                let axes = [Vec3::X, Vec3::Y, Vec3::Z, -Vec3::X, -Vec3::Y, -Vec3::Z];
                (axes.map(|axis| axis * point_radius), &OCTAHEDRON[..])
            } else {
                let along = (shape[3] - shape[0]).normalize_or(Vec3::Z);
                let side = along.any_orthonormal_vector() * LINE_RADIUS;
                let around = |i: usize| side.rotate_axis(along, (i % 3) as f32 * TAU / 3.0);
                (std::array::from_fn(around), &PRISM[..])
            };
            shape.iter_mut().zip(offsets).for_each(|(point, offset)| *point += offset * diagonal);
            faces.extend(shape_faces.iter().map(|face| face.map(|vertex| first + vertex)));
        }
        Ok(Self { selection, positions, faces })
    }
}

/// Checks that all indices are in range, and returns one past the highest.
fn check(indices: &[u32], positions: &Accessor) -> Result<u32> {
    let Some(highest) = indices.iter().copied().max() else { return Ok(0) };
    if u64::from(highest) >= positions.count.min(u32::MAX.into()) {
        refuse!("vertex index {highest} is out of range (there are {} vertices)", positions.count);
    }
    Ok(highest + 1)
}
