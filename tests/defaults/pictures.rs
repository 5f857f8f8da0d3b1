//! Renders scenes in the forms that modelling programs export.

use std::io::Cursor;

use crate::support::process::Process;
use crate::support::work_dir::{WorkDir, assert_has};
use crate::support::{fixture, pixels};

fn render(work_dir: &WorkDir, scene: &str, flags: &str) -> Process {
    let line = format!("render --size=48x32 --samples=16 --device=native {flags}");
    Process::ends_with(work_dir.command(None, &line).arg(fixture("scenes/cases").join(scene)), 0)
}

fn radiance(scene: &str, flags: &str) -> Vec<[f32; 3]> {
    let work_dir = WorkDir::new();
    render(&work_dir, scene, &format!("-o out.exr{flags}"));
    pixels(&work_dir.read("out.exr"))
}

/// The mean difference of two pictures, as a share of the first's brightness.
fn difference(a: &[[f32; 3]], b: &[[f32; 3]]) -> f32 {
    let a = a.as_flattened();
    let b = b.as_flattened();
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).sum::<f32>() / a.iter().sum::<f32>()
}

fn share_of_white(file: &[u8]) -> f64 {
    let mut reader = png::Decoder::new(Cursor::new(file)).read_info().unwrap();
    let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
    reader.next_frame(&mut bytes).unwrap();
    bytes.iter().filter(|&&byte| byte > 240).count() as f64 / bytes.len() as f64
}

#[test]
fn a_lamp_as_blender_exports_it_gives_a_well_exposed_png_and_leaves_the_exr_alone() {
    let work_dir = WorkDir::new();
    assert_has(&render(&work_dir, "lamp.gltf", "-o auto.png").log(), &["its exposure is set to -"]);
    render(&work_dir, "lamp.gltf", "-o raw.png --exposure=0");
    let white = ["auto.png", "raw.png"].map(|name| share_of_white(&work_dir.read(name)));
    assert!(white[0] < 0.05 && white[1] > 0.2, "{white:?}");
    let linear = radiance("lamp.gltf", "");
    assert_eq!(linear, radiance("lamp.gltf", " --exposure=0"));
    assert_ne!(linear, radiance("lamp.gltf", " --daylight"));
}

#[test]
fn a_model_in_map_coordinates_looks_as_it_does_at_the_origin() {
    let apart = difference(&radiance("ball-near.obj", ""), &radiance("ball-utm.obj", ""));
    assert!(apart < 0.01, "{apart}");
}

#[test]
fn of_faces_that_lie_back_to_back_the_camera_sees_the_one_that_faces_it() {
    let middle = |scene| radiance(scene, "")[16 * 48 + 24];
    for scene in ["one.obj", "both.obj", "both.gltf"] {
        let [red, _, blue] = middle(scene);
        assert!(red > 4.0 * blue, "{scene}: {red} and {blue}");
    }
    let apart = difference(&radiance("one.obj", ""), &radiance("both.obj", ""));
    assert!(apart < 0.01, "{apart}");
}

#[test]
fn part_of_an_animation_is_framed_as_the_whole_is() {
    let work_dir = WorkDir::new();
    render(&work_dir, "slide.gltf", "-o whole.exr --frames=1-8");
    render(&work_dir, "slide.gltf", "-o part.exr --frames=5-8");
    assert!(work_dir.read("whole-0006.exr") == work_dir.read("part-0006.exr"));
}
