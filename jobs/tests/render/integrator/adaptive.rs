//! Sampling to a noise threshold.

use idlegrid_kernels::pathtrace::noise_of;
use idlegrid_render::glb_writer::Shape;
use serde_json::json;

use crate::support::{Build, compute};
use crate::test_scene::{TestScene, assert_near, lambertian, surface};

fn still_life() -> TestScene {
    let mut scene =
        TestScene::lit_by([16, 8], |x, y| [if (x, y) == (3, 2) { 20.0 } else { 0.3 }; 3]);
    scene.add(
        &Shape::square(),
        lambertian([0.7; 3]),
        json!({"translation": [0, -1, 0], "scale": [3, 3, 3]}),
    );
    scene.add(&Shape::sphere(8), surface([0.9, 0.6, 0.2], 1.0, 0.3), json!({}));
    scene.glb.camera([0.0, 1.0, 4.0], [0.0; 3], 0.8);
    scene
}

#[test]
fn a_lower_threshold_gives_a_quieter_picture_that_is_about_as_noisy_as_asked() {
    let scene = still_life();
    let options = |noise| json!({"size": "32x32", "samples": 496, "noise": noise});
    let truth = scene.render(json!({"size": "32x32", "samples": 2048, "seed": 1}));
    let errors = [0.1, 0.03, 0.015].map(|noise| {
        let picture = scene.render(options(Some(noise)));
        assert_near("mean", picture.mean(), truth.mean(), 0.01);
        let pixels = picture.layer("");
        let true_pixels = truth.layer("");
        let tile = |tile: usize| {
            let at = |item: usize| (tile / 4 * 8 + item / 8) * 32 + tile % 4 * 8 + item % 8;
            2.0 * noise_of((0..64).map(|item| [pixels[at(item)], true_pixels[at(item)]]))
        };
        let worst = (0..16).map(tile).fold(0.0, f32::max);
        assert!(worst < 2.0 * noise, "{worst} at {noise}");
        picture.distance(&truth)
    });
    let full = scene.render(options(None)).distance(&truth);
    assert!(
        errors[0] > errors[1] && errors[1] > errors[2] && errors[2] > full,
        "{errors:?} {full}"
    );
}

#[test]
fn any_cut_into_launches_gives_the_same_bits() {
    let job = still_life()
        .prepare(json!({"size": "20x20", "samples": 530, "noise": 0.02, "layers": true}));
    let whole = compute(&job, Build::Native, 2, 4096);
    for (threads, size) in [(1, 1), (2, 3), (3, 23)] {
        assert!(compute(&job, Build::Native, threads, size) == whole, "launches of {size}");
    }
}
