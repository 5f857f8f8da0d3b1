//! The built-in demo scene: a knot floating over a grid of pillars, some of which glow.

use std::f32::consts::TAU;

use glam::Vec3;
use idlegrid_common::SplitMix64;
use serde_json::json;

use super::glb_writer::{GlbWriter, Shape};

const DARK: [f32; 3] = [0.0; 3];

/// The scene as a `.glb` file.
pub fn scene() -> Vec<u8> {
    seen_from([8.5, 11.5, 16.0], [0.3, 2.9, 0.0])
}

/// The demo scene seen from low down, so that the top of the picture is empty and costs next to
/// nothing to render.
pub fn uneven_scene() -> Vec<u8> {
    seen_from([12.0, 3.0, 24.0], [0.3, 5.5, 0.0])
}

/// A bumpy, glossy torus of about this many triangles, standing in for a 3D scan.
pub fn dense_scene(triangles: usize) -> Vec<u8> {
    let side = (triangles / 2).isqrt().max(2) as u32 + 1;
    let ring = Shape::wrapped(side, side, |row, column| {
        let [along, azimuth] = [row, column].map(|step| TAU * step as f32 / side as f32);
        let outwards = Vec3::new(along.cos(), 0.0, along.sin());
        let normal = outwards * azimuth.cos() + Vec3::Y * azimuth.sin();
        let knobs = 0.1 * (40.0 * along).sin() * (17.0 * azimuth).sin();
        (2.0 * outwards + (1.0 + knobs) * normal, normal)
    });
    let mut glb = GlbWriter::default();
    let steel = glb.push("materials", json!({"pbrMetallicRoughness": {"roughnessFactor": 0.4}}));
    let mesh = glb.mesh(&ring, steel);
    glb.place(mesh, [0.0; 3], [1.0; 3]);
    glb.to_glb()
}

fn seen_from(eye: [f32; 3], target: [f32; 3]) -> Vec<u8> {
    let mut glb = GlbWriter::default();
    add_pillars(&mut glb);

    let coral = glb.material([0.8, 0.13, 0.07], DARK);
    let knot = glb.mesh(&trefoil(), coral);
    glb.node(
        json!({"mesh": knot, "translation": [0, 4.1, 0], "rotation": [-0.14, 0.2, 0.1, 0.964]}),
    );

    let sphere = Shape::sphere(32);
    for (albedo, centre, radius) in
        [([0.9, 0.88, 0.82], [5.2, 2.1, 1.0], 1.15), ([0.9, 0.6, 0.12], [-3.0, 1.5, 4.0], 0.8)]
    {
        let material = glb.material(albedo, DARK);
        let mesh = glb.mesh(&sphere, material);
        glb.place(mesh, centre, [radius; 3]);
    }

    for (radiance, centre, size) in
        [([34.0, 29.0, 23.0], [-5.0, 13.5, 7.5], 2.0), ([1.0, 2.2, 5.0], [10.0, 14.0, -9.0], 5.0)]
    {
        let material = glb.material(DARK, radiance);
        let mesh = glb.mesh(&Shape::square(), material);
        glb.place(mesh, centre, [size; 3]);
    }
    glb.camera(eye, target, 0.5);
    glb.to_glb()
}

fn add_pillars(glb: &mut GlbWriter) {
    let cube = Shape::cube();
    let mut mesh = |albedo, emission| {
        let material = glb.material(albedo, emission);
        glb.mesh(&cube, material)
    };
    let idle =
        [[0.42, 0.5, 0.58], [0.2, 0.36, 0.48], [0.1, 0.26, 0.4]].map(|albedo| mesh(albedo, DARK));
    let busy = [[4.5, 1.7, 0.2], [0.15, 2.2, 2.6]].map(|emission| mesh(DARK, emission));
    glb.place(idle[2], [0.0, -3.0, 0.0], [200.0, 1.0, 200.0]);

    let mut random = SplitMix64::new(11);
    for (x, z) in (-44..16).flat_map(|x| (-44..14).map(move |z| (x as f32, z as f32))) {
        let mut draw = || random.fraction() as f32;
        let distance = x.hypot(z);
        let top = 0.45 * (0.62 * distance + 2.6).cos() + 0.55 * draw();
        if distance < 22.0 && draw() < 0.045 {
            glb.place(busy[usize::from(draw() < 0.35)], [x, top - 0.35, z], [0.36; 3]);
        } else {
            let shade = (distance / 9.0 + 1.2 * draw() - 0.4) as usize;
            glb.place(idle[shade.min(2)], [x, top - 1.5, z], [0.45, 1.5, 0.45]);
        }
    }
}

fn trefoil() -> Shape {
    const STEPS: u32 = 360;
    const SIDES: u32 = 32;
    let curve = |t: f32| {
        Vec3::new(
            t.sin() + 2.0 * (2.0 * t).sin(),
            t.cos() - 2.0 * (2.0 * t).cos(),
            -1.2 * (3.0 * t).sin(),
        ) * 0.85
    };
    Shape::wrapped(STEPS, SIDES, |step, side| {
        let t = TAU * step as f32 / STEPS as f32;
        let azimuth = TAU * side as f32 / SIDES as f32;
        let tangent = (curve(t + 0.01) - curve(t - 0.01)).normalize();
        let across = tangent.cross(Vec3::Z).normalize();
        let normal = across * azimuth.cos() + tangent.cross(across) * azimuth.sin();
        (curve(t) + 0.52 * normal, normal)
    })
}
