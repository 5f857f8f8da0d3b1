//! Other people's models, from outside the repository. These tests are skipped without them.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::{mean_error, prepare_path};
use crate::test_scene::Rendered;

fn folder() -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/scenes/real");
    if !folder.is_dir() {
        eprintln!("skipped: there are no sample models in {}", folder.display());
        return None;
    }
    Some(folder)
}

fn scenes_in(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let found = paths.flat_map(|path| if path.is_dir() { scenes_in(&path) } else { vec![path] });
    let is_scene =
        |ending: &std::ffi::OsStr| ["glb", "gltf", "obj"].iter().any(|known| ending == *known);
    found.filter(|path| path.extension().is_some_and(is_scene)).collect()
}

#[test]
#[ignore = "slow"]
fn all_of_every_file_is_drawn() {
    let Some(folder) = folder() else { return };
    let scenes = scenes_in(&folder);
    assert!(scenes.len() >= 30);
    for path in scenes {
        let job = prepare_path(&path, json!({"samples": 4, "transparent": true}));
        let left_out = job
            .warnings
            .iter()
            .find(|warning| warning.contains("not drawn") || warning.contains("left out"));
        assert_eq!(left_out, None, "{path:?}");
        let light: f64 = Rendered::all(&job)[0].mean().iter().sum();
        assert!(light.is_finite() && light > 1e-4, "{path:?}: {light}");
    }
}

#[test]
fn a_compressed_file_has_the_shape_and_motion_of_its_plain_one() {
    let Some(folder) = folder() else { return };
    for (plain, packed, eye) in [
        ("Fox.glb", "Fox-meshopt.glb", [200, 60, 60]),
        ("AnimatedMorphCube.glb", "AnimatedMorphCube-Quantized/AnimatedMorphCube.gltf", [4, 2, 3]),
        ("BoxInterleaved.glb", "Box-Draco/Box.gltf", [2, 1, 2]),
    ] {
        let options =
            json!({"frames": "1-2", "fps": 1, "eye": eye, "look_at": [0, 0, 0], "layers": true});
        let [expected, got] = [plain, packed]
            .map(|name| Rendered::all(&prepare_path(&folder.join(name), options.clone())));
        for (expected, got) in expected.iter().zip(&got) {
            let error =
                ["normal.R", "normal.G", "normal.B"].map(|name| mean_error(got, expected, name));
            assert!(error.iter().all(|&error| error < 0.003), "{packed}: {error:?}");
        }
    }
}
