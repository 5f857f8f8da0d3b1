//! Every build draws the same picture, with all features compiled in or with few.

use idlegrid_jobs::Prepared;
use idlegrid_kernels::pathtrace;
use idlegrid_render::glb_writer::Shape;
use serde_json::json;

use crate::comparing::disputed;
use crate::support::{Build, compute};
use crate::test_scene::{TestScene, lambertian, merged, surface, white_materials};

fn features(job: &Prepared) -> u32 {
    pathtrace::Params::of(&job.work).unwrap().features
}

fn everything() -> TestScene {
    let mut scene =
        TestScene::lit_by([16, 8], |x, y| [if (x, y) == (3, 2) { 20.0 } else { 0.3 }, 0.4, 0.5]);
    let texels: Vec<_> = (0..16).map(|n| [100 + 4 * n, 160 - 4 * n, 240, 17 * n]).collect();
    let map = scene.texture(4, &texels, json!({}));
    let maps = json!({"normalTexture": map, "pbrMetallicRoughness": {"baseColorTexture": map}, "alphaMode": "BLEND"});
    let materials = [0.0, 0.4].into_iter().flat_map(white_materials);
    for ((_, material), n) in materials.zip(0..) {
        let at = [n % 5 - 2, n / 5 - 2, 0];
        scene.add(
            &Shape::sphere(5),
            material,
            json!({"translation": at, "scale": [0.45, 0.45, 0.45]}),
        );
    }
    scene.add_card(
        merged(surface([0.8; 3], 0.0, 0.5), maps),
        json!({"translation": [0, 0, -1], "scale": [3, 3, 3]}),
    );
    let glow = json!({"emissiveFactor": [1, 1, 1], "emissiveTexture": map, "doubleSided": true});
    scene.add_card(merged(lambertian([0.5; 3]), glow), json!({"translation": [2, 2, 1]}));
    scene.add_sun([1.0, 1.0, 1.0], 1.0);
    scene.slide(0, [[-2.0, -2.0, 0.0], [2.0, -2.0, 2.0]]);
    scene.glb.camera([0.0, 0.0, 6.0], [0.0; 3], 0.9);
    scene
}

#[test]
fn builds_agree_and_another_seed_does_not() {
    let all = json!({"frames": "1-2", "layers": true, "transparent": true, "aperture": 0.1, "cost_map": "pbt"});
    let mut plain = TestScene::default();
    plain.add(&Shape::sphere(8), surface([0.8; 3], 0.0, 0.4), json!({}));
    plain.glb.camera([0.0, 0.0, 1.5], [0.0; 3], 0.9);
    for (scene, options, expected) in
        [(everything(), all, 2 * pathtrace::LAYERS - 1), (plain, json!({}), 0)]
    {
        let options = merged(options, json!({"size": "40x32", "samples": 32}));
        let job = scene.prepare(options.clone());
        assert_eq!(features(&job), expected);
        let native = compute(&job, Build::Native, 2, 4096);
        assert!(compute(&job, Build::Native, 1, 7) == native);
        for build in [Build::Baseline, Build::OpenCl, Build::Staged] {
            assert_eq!(disputed(&job, &native, &compute(&job, build, 2, 4096)), 0.0, "{build:?}");
        }
        let other = scene.prepare(merged(options, json!({"seed": 1})));
        assert!(disputed(&job, &native, &compute(&other, Build::Native, 2, 4096)) > 0.7);
    }
}

/// Natively, paths are shaded eight at a time, in groups that depend on what their neighbours hit. A crop changes
/// the groups.
#[test]
fn a_path_has_the_same_bits_in_a_group_as_alone() {
    let options = json!({"size": "40x32", "samples": 13, "frames": "1-2", "layers": true, "transparent": true});
    let whole = everything().render(options.clone());
    let cropped = everything().render(merged(options, json!({"crop": "21x17+3+5"})));
    for (x, y) in (0..21).flat_map(|x| (0..17).map(move |y| (x, y))) {
        assert_eq!(cropped.at(x, y), whole.at(x + 3, y + 5), "at {x}, {y}");
    }
}

#[test]
fn a_matte_scene_looks_the_same_on_its_own_build_and_on_the_full_one() {
    let mut scene = TestScene::default();
    scene.add(
        &Shape::square(),
        lambertian([0.7; 3]),
        json!({"translation": [0, -1, 0], "scale": [3, 3, 3]}),
    );
    scene.add(&Shape::sphere(8), lambertian([0.9, 0.6, 0.2]), json!({}));
    let options = [json!({"samples": 512}), json!({"samples": 512, "layers": true})];
    let used = options.clone().map(|options| features(&scene.prepare(options)));
    assert_eq!(used, [pathtrace::MATTE, pathtrace::MATTE | pathtrace::LAYERS]);
    let [lambertian, full] = options.map(|options| scene.render(options));
    assert!(lambertian.distance(&full) < 0.003, "{}", lambertian.distance(&full));
}
