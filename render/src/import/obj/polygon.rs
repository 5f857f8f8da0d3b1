//! Triangulates polygons, concave ones included.

use glam::{DVec3, Vec3};

use crate::scene::is_traceable;

/// A polygon's normal, with a length of twice its area.
pub fn area(points: &[Vec3]) -> DVec3 {
    let from_first = |point: &Vec3| point.as_dvec3() - points[0].as_dvec3();
    points[1..].windows(2).map(|edge| from_first(&edge[0]).cross(from_first(&edge[1]))).sum()
}

/// Calls `add` with each triangle's indices into `points`. The triangles keep the polygon's
/// winding.
pub fn triangulate(points: &[Vec3], mut add: impl FnMut([usize; 3])) {
    let count = points.len();
    if count == 3 {
        return add([0, 1, 2]);
    }
    let normal = area(points).normalize_or_zero();
    let is_forward = |corners: [usize; 3]| area(&corners.map(|i| points[i])).dot(normal) >= 0.0;
    let fan =
        |hub: usize| (1..count - 1).map(move |i| [hub, (hub + i) % count, (hub + i + 1) % count]);
    let is_sound =
        || normal != DVec3::ZERO && points.iter().all(|point| is_traceable(point.as_dvec3()));
    if fan(0).all(is_forward) || !is_sound() {
        return fan(0).for_each(add);
    }
    if count == 4 {
        return fan(1).for_each(add);
    }
    let (across, up) = normal.any_orthonormal_pair();
    let flat = points.iter().map(|point| [across, up].map(|axis| axis.dot(point.as_dvec3())));
    let mut corners: Vec<usize> = Vec::new();
    earcut::Earcut::new().earcut(flat, &[], &mut corners);
    for &[a, b, c] in corners.as_chunks().0.iter().take(count - 2) {
        add(if is_forward([a, b, c]) { [a, b, c] } else { [a, c, b] });
    }
}
