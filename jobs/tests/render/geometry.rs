//! What rays hit, and that the answer never depends on how the work is cut.

use idlegrid_render::glb_writer::{GlbWriter, Shape};
use serde_json::json;

use crate::support::{
    BLACK, BUILDS, Build, WHITE, change_view, compute, mean, mesh, pixels, prepare, render,
};
use crate::test_scene::{TestScene, surface, unlit};

#[test]
fn no_ray_slips_between_triangles() {
    for instanced in [false, true] {
        let mut glb = GlbWriter::default();
        let outside = mesh(&mut glb, &Shape::cube(), BLACK, WHITE);
        glb.place(outside, [0.0; 3], [50.0; 3]);
        let shell = mesh(&mut glb, &Shape::sphere(64), BLACK, BLACK);
        glb.place(shell, [0.0; 3], [1.3, 7.7, 0.9]);
        if instanced {
            glb.place(shell, [20.0, 0.0, 0.0], [1.0; 3]);
        }
        // The camera sees a region a few hundred floats wide around the pole, where 128 edges meet.
        glb.camera([0.1, 0.2, 0.3], [0.0, 7.7, 0.0], 1e-5);
        for build in BUILDS {
            assert_eq!(mean(&render(&glb, 32, 64, build)), [0.0; 3], "{build:?}");
        }
    }
}

fn balls(shared: bool) -> GlbWriter {
    let mut glb = GlbWriter::default();
    let mut ball = None;
    for (x, scale) in [(-2.0, [1.0, 0.4, 0.7]), (0.0, [-0.8, 1.3, 1.0]), (2.0, [0.7, 0.7, 0.7])] {
        let ball = *ball.insert(
            ball.filter(|_| shared)
                .unwrap_or_else(|| mesh(&mut glb, &Shape::sphere(48), [0.8, 0.5, 0.2], BLACK)),
        );
        glb.node(json!({"mesh": ball, "translation": [x, 0, 0], "scale": scale, "rotation": [0.3, 0.1, 0.2, 0.9]}));
    }
    glb
}

#[test]
fn instances_look_like_copies_and_are_stored_once() {
    let [shared, copied] =
        [true, false].map(|shared| prepare(balls(shared).to_glb(), 40, 16).unwrap());
    assert!(shared.files[0].length * 5 < copied.files[0].length * 2);
    let expected = pixels(&copied, Build::Native);
    let differs = |(a, b): &(&[f32; 3], &[f32; 3])| (a[0] - b[0]).abs() > 1e-3;
    for build in BUILDS {
        assert!(
            pixels(&shared, build).iter().zip(&expected).filter(differs).count() < 16,
            "{build:?}"
        );
    }
}

/// The needles' boxes all overlap, so a ray has dozens on its stack when it first hits one. They are seen in a
/// mirror, because camera rays are traced by other code. They are unlit, because a bounce off a needle would
/// magnify the builds' differences in rounding.
#[test]
fn the_nearest_hit_is_found_among_many_overlapping_instances() {
    let mut scene = TestScene::lit_evenly(0.0);
    let needles = [0.2, 0.4, 0.6, 0.8, 1.0].map(|shade| {
        let material = scene.glb.push("materials", unlit([shade; 3]));
        scene.glb.mesh(&Shape::sphere(12), material)
    });
    for (number, needle) in (0..700).zip(needles.iter().cycle()) {
        let wave = |frequency: f64| (f64::from(number) * frequency).sin();
        let turn = [1.0, 2.3, 3.7, 5.1].map(|frequency| wave(frequency) + 0.01);
        let length = turn.iter().map(|part| part * part).sum::<f64>().sqrt();
        scene.glb.node(json!({
            "mesh": needle,
            "translation": [wave(0.7), wave(1.9), wave(2.9)],
            "rotation": turn.map(|part| part / length),
            "scale": [3.0, 0.02, 0.02],
        }));
    }
    scene.add_card(surface(WHITE, 1.0, 0.0), json!({"translation": [0, 0, -6]}));
    scene.glb.camera([0.0, 0.0, -5.0], [0.0, 0.0, -6.0], 0.5);
    let job = scene.prepare(json!({"size": "32x32", "samples": 1}));
    let expected = pixels(&job, Build::Baseline);
    assert!(expected.iter().filter(|pixel| pixel[0] > 0.1).count() > 500, "few needles are seen");
    for build in BUILDS {
        let differs = |(a, b): &(&[f32; 3], &[f32; 3])| (a[0] - b[0]).abs() > 0.05;
        let different = pixels(&job, build).iter().zip(&expected).filter(differs).count();
        assert!(different <= 2, "{build:?}: {different} pixels differ");
    }
}

#[test]
fn results_are_the_same_bits_for_any_launch_size_and_thread_count() {
    // The size and the samples leave a partial tile, a partial part and a partial pass.
    let job = prepare(balls(true).to_glb(), 13, 555).unwrap();
    assert_eq!(job.work.order.blocks, 8);
    for build in BUILDS {
        let whole = compute(&job, build, 1, 4096);
        assert!(
            [(2, 1), (3, 7), (2, 50)]
                .into_iter()
                .all(|(threads, size)| compute(&job, build, threads, size) == whole),
            "{build:?}"
        );
    }
}

#[test]
fn every_sample_is_counted_once_however_they_divide() {
    let mut glb = GlbWriter::default();
    let walls = mesh(&mut glb, &Shape::cube(), BLACK, [0.25, 0.5, 2.0]);
    glb.place(walls, [0.0; 3], [1.0; 3]);
    glb.camera([0.0; 3], [1.0; 3], 1.0);
    for (side, samples) in [(1, 1), (9, 17), (3, 255), (11, 1000), (1, 70_001)] {
        assert_eq!(
            render(&glb, side, samples, Build::Native),
            vec![[0.25, 0.5, 2.0]; (side * side) as usize]
        );
    }
}

#[test]
fn a_scene_with_no_camera_or_light_is_framed_under_a_sky() {
    for (shift, size) in [(0.0, 1.0), (5e5, 0.25), (0.0, 1e-4)] {
        let mut glb = GlbWriter::default();
        let cube = mesh(&mut glb, &Shape::cube(), [1.0, 0.0, 0.0], BLACK);
        glb.place(cube, [shift; 3], [size; 3]);
        let picture = render(&glb, 40, 4, Build::Native);
        let on_cube = |index: usize| picture[index][1] == 0.0;
        assert!(picture.iter().all(|pixel| pixel[0] > 0.0), "all is lit");
        assert!(
            (500..1100).contains(&(0..1600).filter(|&index| on_cube(index)).count()),
            "it fills much of the picture"
        );
        assert!(
            !(0..40).flat_map(|i| [i, 1560 + i, 40 * i, 40 * i + 39]).any(on_cube),
            "and none is cut off"
        );
    }
}

#[test]
fn heaps_of_identical_triangles_are_built_and_drawn() {
    let mut glb = GlbWriter::default();
    let heap = Shape { indices: Shape::square().indices.repeat(20_000), ..Shape::square() };
    let heap = mesh(&mut glb, &heap, [0.0, 0.5, 0.0], BLACK);
    glb.place(heap, [0.0; 3], [1.0; 3]);
    glb.camera([0.0, 1.0, 0.1], [0.0; 3], 0.5);
    assert!(
        render(&glb, 4, 4, Build::Native).iter().all(|pixel| pixel[0] == 0.0 && pixel[1] > 0.1)
    );
}

#[test]
fn a_camera_of_nans_sees_nothing_and_does_no_harm() {
    let mut job = prepare(balls(true).to_glb(), 8, 1).unwrap();
    change_view(&mut job, |view| (view.eye, view.forward) = ([f32::NAN; 3], [f32::NAN; 3]));
    for build in BUILDS {
        assert_eq!(mean(&pixels(&job, build)), [0.0; 3], "{build:?}");
    }
}
