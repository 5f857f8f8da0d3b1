//! Verification tells a device with the largest rounding errors that OpenCL allows from a cheat.

use std::path::{Path, PathBuf};

use idlegrid_api::Trust;
use idlegrid_common::SplitMix64;

use super::{real_scenes, render_without_dispute, started};
use crate::support::cheat::Cheat;
use crate::support::drivers::QuirkyDriver;
use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::proxy::{Proxy, Record};
use crate::support::{fixture, until};

/// A grid with one inexact OpenCL device and one native CPU, which belong to different volunteers.
fn mixed_grid(driver: &QuirkyDriver) -> (Grid, [Process; 2]) {
    let grid = Grid::without_expiry(Database::Sqlite);
    let mut command = grid.agent_command("rounding", &grid.link_for("vera"), "opencl");
    let agents =
        [started(driver.alone(&mut command)), grid.agent_via("native", &grid.link_for("bob"))];
    (grid, agents)
}

fn render(grid: &Grid, scene: &Path, size: &str, samples: u32) {
    render_without_dispute(grid, scene, &["--size", size, "--samples", &samples.to_string()]);
}

#[test]
#[ignore = "slow"]
fn it_gets_no_strike_among_mirrors_and_glass() {
    let driver = QuirkyDriver::new("rounding");
    let (grid, _agents) = mixed_grid(&driver);
    for (size, samples) in [("96x64", 1), ("96x64", 16), ("48x32", 256), ("24x16", 1024)] {
        render(&grid, &fixture("scenes/marbles.gltf"), size, samples);
    }
}

#[test]
#[ignore = "slow"]
fn it_gets_no_strike_where_rounding_decides_which_face_a_ray_hits() {
    let driver = QuirkyDriver::new("rounding");
    let (grid, _agents) = mixed_grid(&driver);
    let mut command = grid.client(&["render", "-o", "out.exr", "--verify=quorum", "--size=48x32"]);
    Process::ends_with(command.arg("--samples=16").arg(fixture("scenes/coplanar.gltf")), 0);
    assert!(grid.hosts().iter().all(|host| host.strikes == 0));
}

fn scenes_in(folder: &Path) -> Vec<PathBuf> {
    let scenes = |path: PathBuf| match path.extension().and_then(|ending| ending.to_str()) {
        _ if path.is_dir() => scenes_in(&path),
        Some("gltf" | "glb" | "obj") => vec![path],
        _ => Vec::new(),
    };
    folder.read_dir().unwrap().flat_map(|entry| scenes(entry.unwrap().path())).collect()
}

#[test]
#[ignore = "takes minutes, and reads other people's scenes"]
fn it_gets_no_strike_on_any_real_scene() {
    let Some(folder) = real_scenes() else { return };
    let driver = QuirkyDriver::new("rounding");
    let (grid, _agents) = mixed_grid(&driver);
    for scene in scenes_in(&folder).into_iter().chain([fixture("scenes/marbles.gltf")]) {
        for (size, samples) in
            [("96x64", 1), ("96x64", 8), ("96x64", 64), ("48x32", 256), ("48x32", 1024)]
        {
            render(&grid, &scene, size, samples);
        }
    }
}

/// Each cheat reports a unique driver, so its results are compared with the widest tolerance.
#[test]
fn every_cheat_is_still_caught_among_mirrors_and_glass() {
    for cheat in [
        Cheat::Zeros,
        Cheat::Noise(SplitMix64::new(1)),
        Cheat::OtherBlock(Vec::new()),
        Cheat::HalfSamples,
    ] {
        let grid = Grid::with_heartbeat(Database::Sqlite, 1.0);
        let record = Record { cheat: Some(cheat), ..Record::default() };
        let proxy = Proxy::start(&grid.link_for("cheat"), record);
        let _cheat = grid.agent_via("cheat", &proxy.link);
        let mut command =
            grid.client(&["render", "-o", "out.exr", "--size=48x32", "--samples=256"]);
        let _render = Process::start(command.arg(fixture("scenes/marbles.gltf")));
        until("it is in quarantine", || (grid.host(1).trust == Trust::Quarantined).then_some(()));
    }
}
