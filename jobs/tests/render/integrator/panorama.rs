//! Light from a panorama.

use std::f64::consts::{PI, TAU};

use idlegrid_render::glb_writer::Shape;
use serde_json::json;

use crate::support::WHITE;
use crate::test_scene::{TestScene, assert_near, lambertian, merged};

/// The orientation matches Blender's, whose +Y is glTF's -Z.
#[test]
fn its_middle_lies_along_x_and_it_turns_anticlockwise() {
    let mut scene =
        TestScene::lit_by([64, 32], |x, y| [(x as f32 + 0.5) / 64.0, (y as f32 + 0.5) / 32.0, 1e6]);
    scene.add(&Shape::square(), lambertian(WHITE), json!({"translation": [0, -9, 0]}));
    for (towards, options, expected) in [
        ([1, 0, 0], json!({}), [0.5, 0.5, 1.0]),
        ([0, 1, -1], json!({}), [0.25, 0.25, 1.0]),
        ([0, 0, 1], json!({"environment_strength": 2}), [1.5, 1.0, 2.0]),
        ([0, 0, -1], json!({"environment_rotation": 90}), [0.5, 0.5, 1.0]),
    ] {
        let [u, v, blue] = scene
            .render(merged(json!({"eye": [0, 0, 0], "look_at": towards, "fov": 1}), options))
            .mean();
        assert_near(&format!("{towards:?}"), [u, v, blue / 1e6], expected, 0.002);
    }
}

#[test]
fn a_sun_of_one_texel_lights_a_floor_with_hardly_any_noise() {
    let row = 20;
    let sun = 1e5;
    let sky = 0.25;
    let mut scene = TestScene::lit_by([256, 128], |x, y| match (x, y) {
        (70, y) if y == row => [sun, sky, sky],
        // Values that a file may hold, but that are not valid light.
        (_, 100) => [f32::NAN, -1.0, f32::NEG_INFINITY],
        _ => [sky; 3],
    });
    scene.add(&Shape::square(), lambertian(WHITE), json!({}));
    let picture = scene.render(json!({"eye": [0, 1, 1], "fov": 1, "samples": 32}));
    let down = PI * (row as f64 + 0.5) / 128.0;
    let direct = f64::from(sun) * (TAU / 256.0) * (PI / 128.0) * down.sin() * down.cos() / PI;
    let expected = [direct, 0.0, 0.0].map(|direct| direct + f64::from(sky));
    assert_near("floor", picture.mean(), expected, 0.01);
    (0..8).for_each(|at| assert_near("a pixel", picture.at(at, at), expected, 0.01 * direct));
}
