//! Chi-squared tests: directions are drawn with the density that the kernel claims for them.

use bytemuck::{cast_slice, pod_collect_to_vec};
use idlegrid_api::spec::JobSpec;
use idlegrid_common::Scalar;
use idlegrid_files::Upload;
use idlegrid_jobs::array::npy;
use idlegrid_kernels::pathtrace;
use idlegrid_render::glb_writer::Shape;
use serde_json::json;

use crate::support::{Build, compute};
use crate::test_scene::{TestScene, white_materials};

const ROWS: usize = 16;
const COLUMNS: usize = 16;
const DRAWS: u32 = 50_000;

/// For each case, and each cell of the sphere: how many draws fell in it, and how many should have.
fn probe(scene: &TestScene, cases: &[[f32; 3]]) -> Vec<Vec<[f32; 2]>> {
    let source = [pathtrace::SOURCE, include_str!("sampling.cl")].concat();
    let mut upload = Upload::of_file("probe.cl", source.into_bytes().into()).unwrap();
    let inputs = scene.prepare(json!({"environment_rotation": 25})).files;
    for (name, input) in ["shared.npy", "frame.npy"].iter().zip(inputs) {
        let header = npy::header(Scalar::U32, &[input.length / 4]);
        upload.add(name, [&header[..], &input.bytes().unwrap()].concat().into()).unwrap();
    }
    let header = npy::header(Scalar::F32, &[cases.len() as u64, 3]);
    upload.add("cases.npy", [&header[..], cast_slice(cases)].concat().into()).unwrap();
    let spec = json!({
        "kind": "kernel", "source": "probe.cl", "iterations": cases.len(),
        "params": {"ROWS": ROWS, "COLUMNS": COLUMNS, "DRAWS": DRAWS, "STEPS": 32},
        "output": {"type": "f32", "count": 2 * ROWS * COLUMNS},
        "inputs": [{"file": "shared.npy"}, {"file": "frame.npy"}, {"file": "cases.npy", "slice": true}],
    });
    let job = idlegrid_jobs::prepare(JobSpec::read(spec).unwrap(), &upload, &std::env::temp_dir())
        .unwrap();
    let cells: Vec<[f32; 2]> = pod_collect_to_vec(&compute(&job, Build::OpenCl, 2, 4096));
    cells.chunks(ROWS * COLUMNS).take(cases.len()).map(<[_]>::to_vec).collect()
}

/// By how many standard deviations chi-squared exceeds its mean. Cells with few draws are pooled.
fn excess(cells: impl Iterator<Item = [f32; 2]>) -> f32 {
    let (mut cells, few): (Vec<_>, Vec<_>) = cells.partition(|[_, expected]| *expected >= 10.0);
    let [seen, expected] = [0, 1].map(|at| few.iter().map(|cell| cell[at]).sum::<f32>());
    cells.push([seen + 10.0, expected + 10.0]);
    let squares: f32 =
        cells.iter().map(|[seen, expected]| (seen - expected).powi(2) / expected).sum();
    (squares - cells.len() as f32) / (2.0 * cells.len() as f32).sqrt()
}

#[test]
fn materials_and_panoramas_are_sampled_as_their_densities_say() {
    let is_sun = |x, y| [(5, 4), (0, 9), (20, 0)].contains(&(x, y));
    let mut scene = TestScene::lit_by([32, 16], |x, y| {
        [if is_sun(x, y) { 90.0 } else { 0.0 }, x as f32 / 8.0, 1.0]
    });
    let mut cases = vec![[-1.0, 1.0, 1.0]];
    let mut names = vec!["the panorama".to_owned()];
    for roughness in [0.4, 0.9] {
        for (name, material) in white_materials(roughness) {
            let number = scene.add(&Shape::square(), material, json!({})) as f32;
            for (cosine, front) in [(0.95, 1.0), (0.6, 0.0), (0.2, 1.0)] {
                cases.push([number, cosine, front]);
                names.push(format!("{name}, roughness {roughness}, cosine {cosine}"));
            }
        }
    }
    let results = probe(&scene, &cases);
    for (name, cells) in names.iter().zip(&results) {
        assert!(cells.iter().map(|cell| cell[0]).sum::<f32>() > 0.3 * DRAWS as f32, "{name}");
        let excess = excess(cells.iter().copied());
        assert!(excess < 5.0, "{name}: {excess}");
    }
    // The test is sensitive enough to tell two similar plastics apart.
    assert!(excess(results[1].iter().zip(&results[4]).map(|(a, b)| [a[0], b[1]])) > 5.0);
}
