//! Cameras, and what a picture holds besides its colours.

use idlegrid_render::glb_writer::Shape;
use serde_json::{Value, json};

use crate::support::WHITE;
use crate::test_scene::{TestScene, assert_near, lambertian, merged, surface, unlit};

/// A white square in the dark.
fn card(node: Value) -> TestScene {
    let mut scene = TestScene::lit_evenly(0.0);
    scene.add_card(unlit(WHITE), node);
    scene
}

#[test]
fn a_camera_is_chosen_by_name_or_number_or_placed() {
    let mut scene = card(json!({}));
    for (name, distance) in [("near", 2.0), ("Far", 4.0)] {
        let node = scene.glb.camera([0.0, 0.0, distance], [0.0; 3], 90f32.to_radians());
        scene.glb.document["nodes"][node]["name"] = name.into();
    }
    for (options, covered) in [
        (json!({}), 1.0 / 4.0),
        (json!({"camera": "far"}), 1.0 / 16.0),
        (json!({"camera": "2"}), 1.0 / 16.0),
        (json!({"camera": "Far", "fov": 2.0 * 0.5f64.atan().to_degrees()}), 1.0 / 4.0),
        (json!({"eye": [0, 0, 8], "fov": 90}), 1.0 / 64.0),
        // The square is one-sided, and so invisible from behind.
        (json!({"eye": [0, 0, -8], "fov": 90}), 0.0),
        (json!({"eye": [0, 0, 2], "look_at": [0, 0, 3]}), 0.0),
        // Seen from 60 degrees aside, and with no perspective.
        (json!({"eye": [3f64.sqrt(), 0, 1], "fov": 90, "orthographic": true}), 1.0 / 8.0),
    ] {
        assert_near(&options.to_string(), scene.render(options).mean(), [covered; 3], 0.002);
    }
    let error = scene.try_prepare(json!({"camera": "wide"})).err().unwrap().to_string();
    assert!(error.contains(r#"no camera "wide", only 1 ("near"), 2 ("Far")"#), "{error}");
}

/// The square's edge is in the middle of the picture, and a pixel is a tenth wide there.
#[test]
fn a_lens_blurs_an_edge_by_its_distance_from_the_focus() {
    let scene = card(json!({"translation": [1, 0, 0]}));
    let view = json!({"eye": [0, 0, 4], "look_at": [0, 0, 0], "fov": 2.0 * 0.1f64.atan().to_degrees(), "samples": 4096});
    let row = |lens: Value| {
        let picture = scene.render(merged(view.clone(), lens));
        std::array::from_fn::<_, 8, _>(|x| picture.at(x, 4)[0])
    };
    assert_eq!(
        row(json!({"aperture": 0.6})).map(|lit| (lit * 100.0).round()),
        [0., 0., 0., 0., 100., 100., 100., 100.]
    );
    // Each point is then a disc with a radius of three pixels.
    let covered = |x: f64| {
        let t = ((x - 4.0) / 3.0).clamp(-1.0, 1.0);
        0.5 + (t.asin() + t * (1.0 - t * t).sqrt()) / std::f64::consts::PI
    };
    for (lit, x) in row(json!({"aperture": 0.6, "focus": 2})).into_iter().zip(0..) {
        assert_near("blurred", [lit; 3], [covered(f64::from(x) + 0.5); 3], 0.01);
    }
}

#[test]
fn a_crop_has_the_very_pixels_of_the_whole() {
    let mut scene = TestScene::default();
    scene.add(&Shape::sphere(8), surface([0.8, 0.3, 0.2], 0.0, 0.3), json!({}));
    let whole = scene.render(json!({"size": "30x20", "samples": 16}));
    let part = scene.render(json!({"size": "30x20", "samples": 16, "crop": "11x9+13+5"}));
    assert_eq!((part.width, part.layer("").len()), (11, 99));
    assert!((0..99).all(|at| part.at(at % 11, at / 11) == whole.at(13 + at % 11, 5 + at / 11)));
    let error = scene.try_prepare(json!({"size": null, "crop": "9x9+0+715"})).err().unwrap();
    assert!(error.to_string().contains("outside the picture, which is 1280x720"), "{error}");
}

#[test]
fn coverage_albedo_normal_and_depth_are_those_of_the_first_surface() {
    let mut scene = TestScene::lit_evenly(2.0);
    scene.add_card(lambertian([0.1, 0.2, 0.4]), json!({"translation": [1.125, 0, -2]}));
    scene.face_card();
    for noise in [Value::Null, json!(0.1)] {
        let picture = scene
            .render(json!({"transparent": true, "layers": true, "samples": 600, "noise": noise}));
        for (x, covered) in [(3, 0.0), (4, 0.5), (5, 1.0)] {
            let layer = |prefix| picture.layer(prefix)[x].map(f64::from);
            assert_near("alpha", [picture.channels["A"][x].into(); 3], [covered; 3], 0.02);
            assert_near("colour", layer(""), [0.2, 0.4, 0.8].map(|c| c * covered), 0.02);
            assert_near("albedo", layer("albedo."), [0.1, 0.2, 0.4].map(|c| c * covered), 0.02);
            assert_near("normal", layer("normal."), [0.0, 0.0, covered], 0.02);
        }
        assert!((picture.channels["Z"][5] - 7.0).abs() < 1e-4 && picture.channels["Z"][3] > 1e9);
    }
}
