//! Frames of an animation, against stills of the same moments.

use idlegrid_render::glb_writer::Shape;
use serde_json::{Value, json};

use crate::test_scene::{TestScene, lambertian, merged, surface};

/// A floor, a lamp and a ball, which is node 0.
fn room(ball: Value, at: [f32; 3]) -> TestScene {
    let mut scene = TestScene::default();
    scene.add(&Shape::sphere(6), ball, json!({"translation": at}));
    scene.add(
        &Shape::sphere(40),
        lambertian([0.7; 3]),
        json!({"translation": [0, -11, 0], "scale": [10, 10, 10]}),
    );
    scene.add(
        &Shape::cube(),
        merged(lambertian([0.0; 3]), json!({"emissiveFactor": [1, 1, 1]})),
        json!({"translation": [0, 3, 0]}),
    );
    scene.glb.camera([0.0, 1.0, 5.0], [0.0; 3], 0.8);
    scene
}

#[test]
fn a_frame_is_the_still_of_its_moment_whether_or_not_what_moves_glows() {
    let plastic = surface([0.9, 0.2, 0.2], 0.0, 0.5);
    for ball in [plastic.clone(), merged(plastic, json!({"emissiveFactor": [0, 0.5, 0]}))] {
        let mut scene = room(ball.clone(), [0.0; 3]);
        let options = json!({"size": "20x12", "samples": 128});
        scene.slide(0, [[-2.0, 0.0, 0.0], [2.0, 0.0, 0.0]]);
        for cost_map in ["none", "pbt"] {
            let frames = scene.render_frames(merged(
                options.clone(),
                json!({"frames": "1-3", "fps": 4, "cost_map": cost_map}),
            ));
            for (frame, x) in frames.iter().zip([-1.0, 0.0, 1.0]) {
                let still = room(ball.clone(), [x, 0.0, 0.0]).render(options.clone());
                assert!(frame.distance(&still) < 0.004, "{}", frame.distance(&still));
            }
            assert!(frames[0].distance(&frames[1]) > 0.01);
        }
    }
}

#[test]
fn a_frame_carries_only_what_moves() {
    let mut scene = room(surface([0.5; 3], 0.0, 0.5), [0.0; 3]);
    scene.slide(0, [[-2.0, 0.0, 0.0], [2.0, 0.0, 0.0]]);
    let job = scene.prepare(json!({"frames": "1-24"}));
    assert!(job.work.sliced[0].slice_bytes * 100 < job.files[0].length);
}

#[test]
fn a_turntable_turns_the_scene_anticlockwise_under_its_light() {
    let posed = |x: f32, z: f32| {
        let mut scene = TestScene::lit_by([8, 4], |x, y| [x as f32 / 4.0, y as f32 / 4.0, 0.5]);
        scene.add(
            &Shape::sphere(6),
            surface([0.9; 3], 1.0, 0.0),
            json!({"translation": [x, 0, z]}),
        );
        scene
    };
    let view = json!({"size": "16x16", "eye": [0, 2, 6], "look_at": [0, 0, 0]});
    let frames = posed(1.0, 0.0)
        .render_frames(merged(view.clone(), json!({"turntable": true, "frames": "1-4"})));
    for (frame, (x, z)) in frames.iter().zip([(1.0, 0.0), (0.0, -1.0), (-1.0, 0.0), (0.0, 1.0)]) {
        assert!(frame.distance(&posed(x, z).render(view.clone())) < 0.002, "{x} {z}");
    }
}
