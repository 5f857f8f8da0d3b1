//! A render's options, from flags and job files to its output files.

use std::collections::BTreeMap;
use std::io::Cursor;

use exr::prelude::{ReadChannels, ReadLayers};
use idlegrid_common::JobId;
use serde_json::json;

use crate::support::fixture;
use crate::support::grid::{Grid, with};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::work_dir::{WorkDir, assert_has};

/// A grey Radiance image of 2 x 1 pixels, whose value is `SKY_RADIANCE`.
const SKY: &[u8] =
    b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y 1 +X 2\n\x80\x80\x80\x7f\x80\x80\x80\x7f";
const SKY_RADIANCE: f32 = 0.25;

/// One matte triangle in the plane z = 0, around the origin.
const TRIANGLE: &str = r#"{"asset": {"version": "2.0"}, "scenes": [{"nodes": [0]}], "nodes": [{"mesh": 0}],
    "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "material": 0}]}],
    "materials": [{"pbrMetallicRoughness": {"baseColorFactor": [0.8, 0.4, 0.2, 1], "metallicFactor": 0}}],
    "accessors": [{"bufferView": 0, "componentType": 5126, "count": 3, "type": "VEC3", "min": [-1, -1, 0], "max": [1, 1, 0]}],
    "bufferViews": [{"buffer": 0, "byteLength": 36}], "buffers": [{"uri": "corners.bin", "byteLength": 36}]}"#;

fn work_dir() -> WorkDir {
    let work_dir = WorkDir::new();
    let corners = [[-1f32, -1.0, 0.0], [1.0, -1.0, 0.0], [0.0, 1.0, 0.0]];
    work_dir.write("triangle.gltf", TRIANGLE);
    work_dir.write("corners.bin", bytemuck::cast_slice(&corners));
    std::fs::create_dir(work_dir.path("skies")).unwrap();
    work_dir.write("skies/Grey é.HDR", SKY);
    work_dir
}

fn channels(exr: &[u8]) -> BTreeMap<String, Vec<f32>> {
    let reader = exr::prelude::read().no_deep_data().largest_resolution_level().all_channels();
    let image = reader.first_valid_layer().all_attributes().from_buffered(Cursor::new(exr));
    let all = image.unwrap().layer_data.channel_data.list.into_iter();
    all.map(|one| (one.name.to_string(), one.sample_data.values_as_f32().collect())).collect()
}

fn codes(png: &[u8]) -> Vec<u8> {
    let mut reader = png::Decoder::new(Cursor::new(png)).read_info().unwrap();
    let mut codes = vec![0; reader.output_buffer_size().unwrap()];
    reader.next_frame(&mut codes).unwrap();
    codes
}

fn srgb(linear: f32) -> f32 {
    255.0 * (1.055 * linear.min(1.0).powf(1.0 / 2.4) - 0.055)
}

#[test]
fn an_exr_is_linear_and_premultiplied_with_named_layers_and_a_png_is_exposed_and_straight() {
    let grid = Grid::start(Database::Sqlite);
    let work_dir = work_dir();
    let _agent = grid.agent("a");
    let line = "render triangle.gltf --size 21x21 --samples 64 --eye 0,0,4 --look-at 0,0,-1 --fov 40 \
        --transparent --layers --exposure -.5 --tone-map none --environment-strength 4 -o out.exr";
    Process::ends_with(work_dir.command(Some(&grid), line).args(["--env", "skies/Grey é.HDR"]), 0);
    let exr = channels(&work_dir.read("out.exr"));
    let names: Vec<_> = exr.keys().map(String::as_str).collect();
    assert_eq!(names.join(" "), "A B G R Z albedo.B albedo.G albedo.R normal.B normal.G normal.R");
    let middle = 21 * 21 / 2;
    for (name, expected) in [
        ("A", 1.0),
        ("R", 0.8),
        ("albedo.R", 0.8),
        ("albedo.B", 0.2),
        ("normal.B", 1.0),
        ("Z", 4.0),
    ] {
        assert!((exr[name][middle] - expected).abs() < 0.1, "{name}: {}", exr[name][middle]);
    }
    assert_eq!([exr["A"][0], exr["R"][0]], [0.0; 2]);

    let png = codes(&grid.get("jobs/1/result").bytes().unwrap());
    let edge = exr["A"].iter().position(|alpha| (0.3..0.7).contains(alpha)).unwrap();
    for at in [middle, edge] {
        let red = exr["R"][at];
        let alpha = exr["A"][at];
        assert!((red / alpha - 0.8).abs() < 0.2, "{red} is not premultiplied by {alpha}");
        assert!((f32::from(png[4 * at]) - srgb(red / alpha / 2f32.sqrt())).abs() <= 1.0);
        assert!((f32::from(png[4 * at + 3]) - 255.0 * alpha).abs() <= 0.5);
    }
    assert!(codes(&grid.get("jobs/1/preview?small=true").bytes().unwrap()) == png);
}

#[test]
fn a_job_file_names_its_environment_and_a_crop_is_that_part_of_the_picture() {
    let grid = Grid::start(Database::Sqlite);
    let work_dir = work_dir();
    let _agent = grid.agent("a");
    let keys = "kind = 'render'\nscene = 'triangle.gltf'\nsize = '30x20'\nsamples = 4\n\
        environment = 'skies\\grey é.hdr'\neye = [0, 0, -4.5]\n";
    let render = |more: &str| {
        work_dir.write("job.toml", format!("{keys}{more}"));
        Process::ends_with(&mut work_dir.command(Some(&grid), "run job.toml -o out.exr"), 0);
        channels(&work_dir.read("out.exr")).remove("G").unwrap()
    };
    let whole = render("");
    let part = render("crop = '11x9+10+5'");
    assert!((whole[0] - SKY_RADIANCE).abs() < 0.01, "{}", whole[0]);
    let expected: Vec<_> = whole.chunks(30).skip(5).take(9).flat_map(|row| &row[10..21]).collect();
    assert_eq!(part.iter().collect::<Vec<_>>(), expected);
    assert_eq!(json!(grid.status(JobId(2)).spec)["environment"], "skies/grey é.hdr");
}

/// The results must agree although the server launches a block in parts, and an agent launches many
/// blocks at once.
#[test]
fn tiles_that_stop_at_a_noise_threshold_pass_their_checks() {
    let grid = Grid::start(Database::Sqlite);
    let spec = json!({"kind": "render", "scene": "knots.glb", "size": "32x24", "samples": 100,
        "layers": true, "transparent": true, "frames": "1-2"});
    let run = |keys| {
        let job = grid.submit(&with(spec.clone(), keys));
        grid.finish(job);
        grid.get(&format!("jobs/{job}/result?format=exr&frame=2")).bytes().unwrap()
    };
    let _ann = grid.agent_via("ann", &grid.link_for("ann"));
    let full = run(json!({}));
    let spot = run(json!({"noise": 0.05}));
    let _bob = grid.agent_via("bob", &grid.link_for("bob"));
    assert!(spot != full && spot == run(json!({"noise": 0.05, "verify": "quorum"})));
    let [spot, quorum] = [2, 3].map(|id| grid.status(JobId(id)).checking.unwrap().counts);
    assert!(spot.by_server > 0 && quorum.checked == 24, "{spot:?}, {quorum:?}");
    assert!(spot.redone + quorum.redone == 0 && grid.hosts().iter().all(|host| host.strikes == 0));
}

#[test]
fn a_wrong_flag_is_a_wrong_call_that_names_it() {
    let work_dir = WorkDir::new();
    for (flags, cause) in [
        ("--fov -3 -o a.png", "--fov: -3 is not from"),
        ("--exposure nan -o a.png", "--exposure: NaN is not"),
        ("--eye -1,2 -o a.png", "a point looks like"),
        ("--environment-rotation -90 -o a.png", "--environment-rotation: it has no effect"),
        ("--size 8x8 --crop 8x8+1+0 -o a.png", "--crop: 8x8+1+0 reaches outside"),
        ("--fps 30 -o a.png", "--fps: it has no effect without frames"),
        ("-o a.zip", "only an animation's result is a zip"),
    ] {
        let mut command = work_dir.command(None, &format!("render {flags}"));
        assert_has(&Process::ends_with(command.arg(fixture("scenes/box.glb")), 2).log(), &[cause]);
    }
}
