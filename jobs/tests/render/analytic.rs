//! Light transport against answers that are known exactly.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use idlegrid_render::glb_writer::{GlbWriter, Shape};
use serde_json::{Value, json};

use crate::support::{BLACK, BUILDS, WHITE, assert_mean, mesh, render};

/// Inside walls that all emit 1 and reflect `a`, the radiance is 1 / (1 - a), whatever their shape.
#[test]
fn a_furnace_glows_at_the_sum_of_all_bounces_at_any_scale_and_place() {
    let albedo = [0.1, 0.5, 0.9];
    for (scale, shift) in [(1.0, 0.0), (1e-5, 0.0), (1e7, 0.0), (1.0, 1e6)] {
        let mut glb = GlbWriter::default();
        let cube = mesh(&mut glb, &Shape::cube(), albedo, WHITE);
        glb.place(cube, [shift, 0.0, 0.0], [scale, 1.5 * scale, -2.0 * scale]);
        glb.place(cube, [shift, -0.5 * scale, -scale], [0.3 * scale; 3]);
        glb.camera([shift, 0.0, scale], [shift, 0.0, 0.0], 1.5);
        assert_mean(&glb, 256, albedo.map(|a| 1.0 / (1.0 - f64::from(a))), 0.01);
    }
}

/// A white object in a uniformly emissive room is invisible, unless rays hit the triangle that they
/// start from.
#[test]
fn white_instances_vanish_in_a_furnace() {
    let mut glb = GlbWriter::default();
    let walls = mesh(&mut glb, &Shape::cube(), BLACK, WHITE);
    glb.place(walls, [0.0; 3], [300.0; 3]);
    let ball = mesh(&mut glb, &Shape { normals: Vec::new(), ..Shape::sphere(40) }, WHITE, BLACK);
    for (x, scale) in [(199.0, [0.9, 2.0, 0.3]), (201.0, [-1.0, 1.7, 1.0])] {
        glb.node(json!({"mesh": ball, "translation": [x, 0, 0], "scale": scale, "rotation": [0.1, 0.2, 0.0, 0.97]}));
    }
    glb.camera([200.0, 0.0, 4.0], [200.0, 0.0, 0.0], 0.7);
    assert_mean(&glb, 256, [1.0; 3], 0.004);
}

#[test]
fn a_white_room_with_no_way_out_still_finishes() {
    let mut glb = GlbWriter::default();
    let room = mesh(&mut glb, &Shape::cube(), WHITE, BLACK);
    glb.place(room, [0.0; 3], [1.0; 3]);
    glb.camera([0.0; 3], [0.0, 0.0, -1.0], 1.0);
    assert_mean(&glb, 16, [0.0; 3], 0.0);
}

const FLOOR_ALBEDO: f64 = 0.5;

/// A floor, seen through a very narrow lens at its origin.
fn floor() -> GlbWriter {
    let mut glb = GlbWriter::default();
    let floor = mesh(&mut glb, &Shape::square(), [FLOOR_ALBEDO as f32; 3], BLACK);
    glb.place(floor, [0.0; 3], [10.0; 3]);
    glb.camera([0.0, 0.3, 0.4], [0.0; 3], 0.002);
    glb
}

fn radiance_for(irradiance: f64) -> [f64; 3] {
    [irradiance * FLOOR_ALBEDO / PI; 3]
}

#[test]
fn a_square_lamp_gives_the_irradiance_of_its_form_factor() {
    for height in [0.5, 1.0, 4.0] {
        let mut glb = floor();
        let lamp = mesh(&mut glb, &Shape::square(), BLACK, [3.0; 3]);
        glb.place(lamp, [0.0, height as f32, 0.0], [1.0; 3]);
        let side = 1.0 / f64::hypot(1.0, height);
        assert_mean(&glb, 256, radiance_for(3.0 * 4.0 * side * side.atan()), 0.003);
    }
}

#[test]
fn a_single_sided_lamp_shines_only_from_its_front_even_when_mirrored() {
    for (scale, form) in [
        ([1.0, 1.0, 1.0], 0.0),
        ([-1.0, 1.0, 1.0], 0.0),
        ([1.0, -1.0, 1.0], 4.0 * FRAC_1_SQRT_2 * FRAC_1_SQRT_2.atan()),
    ] {
        let mut glb = floor();
        let lamp = mesh(&mut glb, &Shape::square(), BLACK, WHITE);
        glb.document["materials"][1]["doubleSided"] = false.into();
        glb.place(lamp, [0.0, 1.0, 0.0], scale);
        assert_mean(&glb, 256, radiance_for(form), 0.003);
    }
}

/// A sphere gives pi L (r / d)^2 cos(angle). These have 25,000 triangles, so the tree is deep.
#[test]
fn spheres_of_many_emitters_give_the_irradiance_of_their_solid_angles() {
    let mut glb = floor();
    let mut expected = 0.0;
    for (centre, radius, radiance) in
        [([0.0f32, 2.0, 0.0], 0.5f32, 2.0f32), ([3.0, 1.5, -1.0], 0.2, 90.0)]
    {
        let ball = mesh(&mut glb, &Shape::sphere(56), BLACK, [radiance; 3]);
        glb.place(ball, centre, [radius; 3]);
        let distance = centre.iter().map(|c| c * c).sum::<f32>().sqrt();
        expected += PI * f64::from(radiance * radius.powi(2) * centre[1] / distance.powi(3));
    }
    assert_mean(&glb, 512, radiance_for(expected), 0.006);
}

#[test]
fn punctual_lights_follow_their_definitions_and_add_up() {
    let down = [-FRAC_1_SQRT_2, 0.0, 0.0, FRAC_1_SQRT_2];
    let spot = |inner: f64, outer: f64| json!({"type": "spot", "intensity": 50, "spot": {"innerConeAngle": inner, "outerConeAngle": outer}});
    // Each light is at (3, 4, 0), pointing down: 5 away, at a cosine of 0.8.
    let fade = (0.8 - 0.9f64.cos()) / (0.3f64.cos() - 0.9f64.cos());
    let cases: [(Value, f64); 5] = [
        (json!({"type": "point", "intensity": 50}), 1.6),
        (json!({"type": "point", "intensity": 50, "range": 10}), 1.6 * (1.0 - 0.5f64.powi(4))),
        (spot(0.3, 0.9), 1.6 * fade * fade),
        (spot(0.1, 0.5), 0.0),
        (json!({"type": "directional", "intensity": 2}), 2.0),
    ];
    for chosen in cases.chunks(1).chain([&cases[..]]) {
        let mut glb = floor();
        let lights: Vec<_> = chosen.iter().map(|(light, _)| light).collect();
        glb.document["extensions"] = json!({"KHR_lights_punctual": {"lights": lights}});
        for index in 0..chosen.len() {
            glb.node(json!({"translation": [3, 4, 0], "rotation": down, "extensions": {"KHR_lights_punctual": {"light": index}}}));
        }
        assert_mean(
            &glb,
            16,
            radiance_for(chosen.iter().map(|(_, irradiance)| irradiance).sum()),
            0.001,
        );
    }
}

/// Under a light along the view, a smooth ball's brightness is the cosine of its true normal.
#[test]
fn smooth_normals_hide_the_facets() {
    let mut glb = GlbWriter::default();
    let ball = mesh(&mut glb, &Shape::sphere(12), WHITE, BLACK);
    glb.node(json!({"mesh": ball, "rotation": [0.8, 0.3, 0.1, 0.5]}));
    glb.document["extensions"] =
        json!({"KHR_lights_punctual": {"lights": [{"type": "directional", "intensity": PI}]}});
    glb.push("cameras", json!({"type": "orthographic", "orthographic": {"xmag": 0.6, "ymag": 0.6, "znear": 0, "zfar": 9}}));
    glb.node(json!({"camera": 0, "translation": [0, 0, 3], "extensions": {"KHR_lights_punctual": {"light": 0}}}));
    for build in BUILDS {
        for (index, pixel) in render(&glb, 32, 16, build).iter().enumerate() {
            let [x, y] = [index % 32, index / 32].map(|i| 0.6 * ((i as f32 + 0.5) / 16.0 - 1.0));
            assert!(
                (pixel[0] - (1.0 - x * x - y * y).sqrt()).abs() < 0.025,
                "{build:?}: {pixel:?} at {x}, {y}"
            );
        }
    }
}
