//! What a large scene and a large picture cost the server.

use idlegrid_common::SplitMix64;
use serde_json::json;

use crate::support::grid::{Grid, small_job, with};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::until;
use crate::support::work_dir::WorkDir;

/// One strip of triangles between random points, which takes seconds to import.
fn write_large_scene(work_dir: &WorkDir) {
    const POINTS: usize = 60_000;
    const CORNERS: usize = 4_000_000;
    let mut random = SplitMix64::new(1);
    let points: Vec<_> = (0..3 * POINTS).map(|_| random.fraction() as f32).collect();
    let corners: Vec<_> =
        (0..CORNERS).map(|_| (random.next_u64() % POINTS as u64) as u16).collect();
    let [points, corners]: [&[u8]; 2] =
        [bytemuck::cast_slice(&points), bytemuck::cast_slice(&corners)];
    work_dir.write("thicket.bin", [points, corners].concat());
    let scene = json!({"asset": {"version": "2.0"}, "scenes": [{"nodes": [0]}], "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "indices": 1, "mode": 5}]}],
        "accessors": [{"bufferView": 0, "componentType": 5126, "count": POINTS, "type": "VEC3"},
            {"bufferView": 1, "componentType": 5123, "count": CORNERS, "type": "SCALAR"}],
        "bufferViews": [{"buffer": 0, "byteLength": points.len()},
            {"buffer": 0, "byteOffset": points.len(), "byteLength": corners.len()}],
        "buffers": [{"uri": "thicket.bin", "byteLength": points.len() + corners.len()}]});
    work_dir.write("thicket.gltf", scene.to_string());
}

#[test]
fn another_job_runs_from_submission_to_download_during_a_long_import() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let work_dir = WorkDir::new();
    let _agent = grid.agent("a");
    write_large_scene(&work_dir);
    let before = grid.server.peak_memory();
    let mut client =
        Process::start(&mut work_dir.command(Some(&grid), "render thicket.gltf -o out.png"));
    until("the import is under way", || {
        assert!(!client.has_ended(), "{}", client.log());
        (grid.server.peak_memory() > before + (100 << 20)).then_some(())
    });
    grid.finish(grid.submit(&small_job()));
    let jobs = grid.admin().get(&grid, "jobs");
    assert!(jobs["items"].as_array().unwrap().len() == 1 && !client.has_ended(), "{jobs}");
}

#[test]
fn a_frame_takes_the_server_less_memory_than_its_picture() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let _agent = grid.agent("a");
    grid.finish(grid.submit(&small_job()));
    let before = grid.server.peak_memory();
    // Crop to a corner beside the box, so that the render is quick.
    let keys = json!({"size": "16000x4000", "crop": "1280x720+0+0", "samples": 1, "layers": true});
    let picture = grid.finish(grid.submit(&with(small_job(), keys))).len() as u64;
    let growth = grid.server.peak_memory() - before;
    assert!(picture > 1280 * 720 * 40 && growth < picture, "{growth} bytes for {picture}");
}
