//! Draco, meshopt and zip.

use serde_json::json;

use super::{
    QUARTERS, assert_quarters, assert_refused, fixture, fixture_path, head_on, mean_error,
    prepare_files, prepare_path, render,
};
use crate::test_scene::Rendered;

const PACKED: [&str; 4] = ["draco", "draco-sequential", "meshopt", "meshopt-khr"];

#[test]
fn a_compressed_figure_has_the_colours_normals_and_motion_of_the_plain_one() {
    let render_frames = |name: &str| {
        let options =
            json!({"size": "24x24", "frames": "0-1", "fps": 2, "layers": true, "bounces": 0});
        let job = prepare_path(&fixture_path(&format!("{name}.gltf")), options);
        assert_eq!(job.warnings, [""; 0], "{name}");
        Rendered::all(&job)
    };
    let plain = render_frames("figure");
    assert!(plain[0].distance(&plain[1]) > 0.03, "{}", plain[0].distance(&plain[1]));
    for name in PACKED {
        for (got, plain) in render_frames(name).iter().zip(&plain) {
            for channel in plain.channels.keys().filter(|&name| name != "Z") {
                let error = mean_error(got, plain, channel);
                assert!(error < 0.002, "{name}: {channel} is off by {error}");
            }
        }
    }
}

#[test]
fn damage_to_any_byte_of_compressed_data_is_an_error_or_another_shape() {
    let image = fixture("quarters.png");
    for name in PACKED {
        let scene = fixture(&format!("{name}.gltf"));
        let buffer_name = format!("{name}.bin");
        let sound = fixture(&buffer_name);
        let named = (0..sound.len()).step_by(7).filter(|&at| {
            let mut buffer = sound.clone();
            buffer[at] ^= 0xa5;
            let files = [("s.gltf", &scene[..]), (&buffer_name, &buffer), ("quarters.png", &image)];
            let error = prepare_files(&files, json!({})).err();
            error.is_some_and(|error| error.to_string().contains("data cannot be read"))
        });
        assert!(named.count() > 5, "{name}");
    }
}

/// The zip has a folder that is named like a scene. Its texture is not where its MTL file says, and
/// has a UTF-8 name without the zip's flag for that.
#[test]
fn a_zip_from_a_model_site_is_drawn_with_its_textures() {
    let zip = fixture("finder.zip");
    assert_quarters(
        "zip",
        &render(prepare_files(&[("a.zip", &zip)], head_on(json!({})))),
        QUARTERS,
        0.01,
    );
    assert_refused(
        prepare_files(&[("a.zip", &zip[..zip.len() - 30])], json!({})),
        "the zip cannot be read",
    );
}
