//! Makes the scenes with which an agent tests its devices. `UPDATE_SCENES=1` rewrites their files.

use std::path::Path;

use idlegrid_kernels::self_test::TestJob;
use idlegrid_kernels::{Device, Place, pathtrace};
use idlegrid_render::glb_writer::Shape;
use serde_json::json;

use crate::support::{Build, compute};
use crate::test_scene::{TestScene, extension, glass, lambertian, merged, sheet, surface};

/// A wall, a lamp, a sun, and two copies of a ball that is large enough to be instanced.
fn with_common_objects(
    mut scene: TestScene,
    wall: serde_json::Value,
    ball: serde_json::Value,
) -> TestScene {
    scene.add_card(wall, json!({"translation": [0, 0, -1], "scale": [3, 3, 3]}));
    let glow = json!({"emissiveFactor": [1, 0.8, 0.6], "doubleSided": true});
    scene.add(
        &Shape::square(),
        merged(lambertian([0.5; 3]), glow),
        json!({"translation": [0, 2, 0]}),
    );
    let ball = scene.add(
        &Shape::sphere(9),
        ball,
        json!({"translation": [-1, -1, 0], "scale": [0.5, 0.5, 0.5]}),
    );
    scene.glb.place(ball, [1.0, 1.0, 0.0], [0.5, 0.4, 0.5]);
    scene.add_sun([1.0, 0.5, 1.0], 1.0);
    scene.glb.camera([0.2, 0.3, 4.5], [0.0; 3], 0.7);
    scene
}

fn full() -> TestScene {
    let mut scene =
        TestScene::lit_by([16, 8], |x, y| [if (x, y) == (3, 2) { 9.0 } else { 0.3 }, 0.4, 0.5]);
    let texels: Vec<_> = (0..16).map(|n| [100 + 4 * n, 160 - 4 * n, 240, 255 - 6 * n]).collect();
    let map = scene.texture(4, &texels, json!({}));
    let maps = json!({"normalTexture": map, "pbrMetallicRoughness": {"baseColorTexture": map}, "alphaMode": "BLEND"});
    let coat = extension("clearcoat", json!({"clearcoatFactor": 1}));
    let sheen = json!({"sheenColorFactor": [1, 1, 1], "sheenRoughnessFactor": 0.5});
    let velvet = merged(surface([0.5, 0.1, 0.1], 0.0, 0.8), extension("sheen", sheen));
    for (material, place) in
        [(glass(0.0), [0, 0, 0]), (sheet([0.6, 0.9, 0.6], 0.3), [1, -1, 0]), (velvet, [-1, 1, 0])]
    {
        scene.add(
            &Shape::sphere(4),
            material,
            json!({"translation": place, "scale": [0.6, 0.6, 0.6]}),
        );
    }
    let metal = merged(surface([0.9, 0.6, 0.2], 1.0, 0.3), coat);
    with_common_objects(scene, merged(surface([0.8; 3], 0.0, 0.5), maps), metal)
}

#[test]
fn the_agents_test_scenes_are_what_the_server_would_compile_today() {
    let plain = with_common_objects(
        TestScene::default(),
        lambertian([0.7; 3]),
        lambertian([0.9, 0.6, 0.2]),
    );
    let scenes: [(_, _, _, fn() -> TestJob); 2] = [
        (
            "lambertian.bin",
            plain,
            pathtrace::MATTE | pathtrace::EMITTERS,
            TestJob::lambertian_render,
        ),
        // This one has all that a still can.
        ("full.bin", full(), pathtrace::MOTION - 1, TestJob::full_render),
    ];
    for (file, scene, features, built_in) in scenes {
        let job = scene.prepare(json!({"size": "32x32", "samples": 16}));
        assert_eq!(pathtrace::Params::of(&job.work).unwrap().features, features);
        let inputs: Vec<_> = job.files.iter().map(|file| file.bytes().unwrap().to_vec()).collect();
        if std::env::var_os("UPDATE_SCENES").is_some() {
            let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../kernels/scenes").join(file);
            std::fs::write(path, TestJob::encode(&job.work, &inputs).unwrap()).unwrap();
            continue;
        }
        // The bytes themselves may differ with the system's sine and cosine.
        let built_in = built_in();
        assert!(built_in.inputs.iter().map(Vec::len).eq(inputs.iter().map(Vec::len)), "{file}");
        let drawn = built_in.run(&mut Device::open(Place::Native, 1, None).unwrap()).unwrap();
        let expected = compute(&job, Build::Native, 1, 16);
        let size = job.work.result_bytes();
        for (drawn, expected) in drawn.chunks(size).zip(expected.chunks(size)) {
            assert!(built_in.agree(drawn, expected), "{file}");
            assert!(!built_in.agree(drawn, &vec![0; size]), "a tile of {file} is black");
        }
    }
}
