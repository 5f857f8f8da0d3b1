//! Animations on a real grid: frames that finish while the job runs, numbered files, and zips.

use std::fs;
use std::io::{Cursor, Read};
use std::process::Command;

use idlegrid_api::{Frame, JobState, Page};
use idlegrid_common::{Digest, JobId};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::cheat::Cheat;
use crate::support::grid::{Grid, turntable_job, with};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::proxy::{Proxy, Record};
use crate::support::work_dir::WorkDir;
use crate::support::{assert_problem, fixture, on_both_databases, until};

on_both_databases!(a_frame_is_downloaded_while_the_job_runs_and_outlasts_a_crash);

/// The blocks in a frame of [`turntable_job`].
const FRAME_BLOCKS: u64 = 48;

/// The command line that is equivalent to [`turntable_job`].
fn render(work_dir: &WorkDir, grid: Option<&Grid>, flags: &str) -> Command {
    let line = "render --size 64x48 --samples 8 --eye 0,1,0.8 --turntable --frames 0-11";
    let mut command = work_dir.command(grid, &format!("{line} {flags}"));
    command.arg(fixture("scenes/knots.glb"));
    command
}

/// The EXRs of [`turntable_job`], rendered once on a single device with no faults.
fn reference() -> &'static [Vec<u8>] {
    static FRAMES: std::sync::OnceLock<Vec<Vec<u8>>> = std::sync::OnceLock::new();
    FRAMES.get_or_init(|| {
        let work_dir = WorkDir::new();
        Process::ends_with(&mut render(&work_dir, None, "--device native -o ##.exr"), 0);
        let frames: Vec<_> =
            (0..12).map(|number| work_dir.read(&format!("{number:02}.exr"))).collect();
        assert!(frames.windows(2).all(|pair| pair[0] != pair[1]), "the scene does not turn");
        frames
    })
}

fn ended(grid: &Grid, job: JobId) -> Vec<Frame> {
    grid.get(&format!("jobs/{job}/frames")).json::<Page<Frame>>().unwrap().items
}

fn unzipped(zip: Vec<u8>) -> (Vec<String>, Vec<Vec<u8>>) {
    let mut zip = zip::ZipArchive::new(Cursor::new(zip)).unwrap();
    let entry = |index| {
        let mut file = zip.by_index(index).ok()?;
        let mut contents = Vec::new();
        file.read_to_end(&mut contents).unwrap();
        Some((file.name().to_owned(), contents))
    };
    (0..).map_while(entry).unzip()
}

/// A proxy that blocks all calls once `frames` frames' worth of blocks are acknowledged.
fn gated(link: &idlegrid_common::JoinLink, frames: u64) -> Proxy {
    Proxy::start(link, Record { gate: Some(frames * FRAME_BLOCKS), ..Record::default() })
}

/// A job with one chunk per frame, so that [`gated`] stops it early however fast the machine is. It is
/// not checked, since a frame waits for its checks. One that the server gave up would need a host, and the
/// gate shuts those out.
fn frame_by_frame() -> Value {
    let keys = json!({"rule": "css", "rule_params": {"k": FRAME_BLOCKS}, "verify": "none"});
    with(turntable_job(), keys)
}

fn a_frame_is_downloaded_while_the_job_runs_and_outlasts_a_crash(database: Database) {
    let mut grid = Grid::start(database);
    let proxy = gated(&grid.link, 2);
    let job = grid.submit(&frame_by_frame());
    assert_eq!(grid.status(job).blocks, 12 * FRAME_BLOCKS);
    let _first = grid.agent_via("first", &proxy.link);
    let early = until("frames end", || Some(ended(&grid, job)).filter(|all| all.len() >= 2));
    let frame =
        |grid: &Grid, number| grid.get(&format!("jobs/{job}/result?format=exr&frame={number}"));
    assert_eq!((early[1].number, early[1].exr), (1, Digest::of(&reference()[1])));
    assert_problem(frame(&grid, 11), 409, "frame 11 of job 1 has not ended");
    assert_problem(frame(&grid, 12), 404, "job 1 has no frame 12");
    assert_problem(grid.get("jobs/1/result"), 409, "running");

    grid.server.end(Signal::KILL);
    grid.restart();
    assert!(frame(&grid, 1).bytes().unwrap() == reference()[1]);
    assert_eq!(grid.status(job).state, JobState::Running);
    let _second = grid.agent("second");
    let (names, files) = unzipped(grid.finish(job));
    assert_eq!([&names[0], &names[11]], ["job-1-0000.exr", "job-1-0011.exr"]);
    assert!(files == reference());
    let page: Page<Frame> = grid.get("jobs/1/frames?cursor=4&limit=2").json().unwrap();
    assert_eq!((page.items[0].number, page.next), (4, Some(6)));

    let results = grid.admin().get(&grid, "storage")["results"].as_u64().unwrap();
    assert_eq!(results, 12 * 64 * 48 * 12);
    let delete = grid.request(Method::DELETE, "/api/v1/jobs/1").bearer_auth(&grid.token);
    delete.send().unwrap().error_for_status().unwrap();
    until("its files go", || (grid.blob_bytes() == 0).then_some(()));
}

#[test]
fn the_client_writes_frames_as_they_end_and_the_scene_travels_once() {
    let grid = Grid::start(Database::Sqlite);
    let work_dir = WorkDir::new();
    let proxy = gated(&grid.link, 2);
    let _agent = grid.agent_via("agent", &proxy.link);
    let flags = "--rule css --param k=48 -o é.exr --json";
    let mut client = Process::start(&mut render(&work_dir, Some(&grid), flags));
    let first = until("a frame is written", || fs::read(work_dir.path("é-0000.exr")).ok());
    assert!(first == reference()[0] && !client.has_ended());
    let before = proxy.record().bytes_downloaded;
    proxy.record().gate = None;
    assert!(client.wait().success());
    assert_eq!(client.json()["frames"][11], "é-0011.exr");
    assert!(
        (0..12).all(|number| work_dir.read(&format!("é-{number:04}.exr")) == reference()[number])
    );
    let after = proxy.record().bytes_downloaded - before;
    assert!(after < before / 10, "{before} bytes for the first frames, and {after} for the rest");

    Process::ends_with(&mut work_dir.command(Some(&grid), "jobs download 1 -o all.zip"), 0);
    let (names, files) = unzipped(work_dir.read("all.zip"));
    assert_eq!(names[11], "job-1-0011.png");
    assert!(files[3] == grid.get("jobs/1/result?frame=3").bytes().unwrap());
    work_dir.numpy("import zipfile; assert zipfile.ZipFile('all.zip').testzip() is None");
}

/// Renders on a volunteer's host that starts to cheat once frame 0 is saved, and waits until the server withdraws
/// that frame. Returns the client, the agent and its proxy.
fn render_until_a_frame_is_withdrawn(grid: &Grid, work_dir: &WorkDir) -> (Process, Process, Proxy) {
    let proxy = gated(&grid.link_for("mallory"), 2);
    let cheat = grid.agent_via("cheat", &proxy.link);
    let flags = "--rule css --param k=48 -o #.exr";
    let client = Process::start(&mut render(work_dir, Some(grid), flags));
    until("a frame is written", || work_dir.path("0.exr").exists().then_some(()));
    *proxy.record() = Record { cheat: Some(Cheat::Zeros), ..Record::default() };
    grid.server.wait_for_log("frame 0 is done again");
    (client, cheat, proxy)
}

#[test]
fn a_frame_with_a_cheats_blocks_is_withdrawn_and_made_again() {
    let grid = Grid::start(Database::Sqlite);
    let work_dir = WorkDir::new();
    let (mut client, _cheat, _proxy) = render_until_a_frame_is_withdrawn(&grid, &work_dir);
    until("the cheat is out", || (grid.host(1).strikes >= 2).then_some(()));
    let _honest = grid.agent("honest");
    assert!(client.wait().success());
    assert!((0..12).all(|number| work_dir.read(&format!("{number}.exr")) == reference()[number]));
    assert!(unzipped(grid.finish(JobId(1))).1 == reference());
}

#[test]
fn cost_maps_change_which_blocks_go_together_but_not_a_bit_of_a_frame() {
    let grid = Grid::start(Database::Sqlite);
    let _agents = ["a", "b"].map(|name| grid.agent(name));
    for (map, rule) in [("depth", "static"), ("measured", "adaptive"), ("pbt", "adaptive")] {
        let job = grid.submit(&with(turntable_job(), json!({"cost_map": map, "rule": rule})));
        assert!(unzipped(grid.finish(job)).1 == reference(), "{map}");
    }
}

#[test]
fn a_cancelled_animation_keeps_the_frames_that_had_ended() {
    let grid = Grid::start(Database::Sqlite);
    let proxy = gated(&grid.link, 2);
    let job = grid.submit(&frame_by_frame());
    let _agent = grid.agent_via("agent", &proxy.link);
    until("frames end", || (ended(&grid, job).len() >= 2).then_some(()));
    grid.cancel(job);
    let (_, files) = unzipped(grid.get("jobs/1/result?format=exr").bytes().unwrap().into());
    assert!((2..12).contains(&files.len()) && files == reference()[..files.len()]);
}

#[test]
fn a_withdrawn_frame_leaves_the_owners_disk_if_the_job_then_ends() {
    let grid = Grid::start(Database::Sqlite);
    let work_dir = WorkDir::new();
    let (mut client, _cheat, _proxy) = render_until_a_frame_is_withdrawn(&grid, &work_dir);
    grid.cancel(JobId(1));
    assert_eq!(client.wait().code(), Some(1));
    assert!(!work_dir.path("0.exr").exists(), "{}", client.log());
}
