//! A server survives large jobs, its own crashes, slow connections and strict proxies.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::time::Duration;

use idlegrid_api::JobState;
use idlegrid_common::Digest;
use rustix::process::Signal;
use serde_json::json;

use super::{blob_path, ended};
use crate::support::grid::{Grid, small_job, with};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::proxy::{Proxy, Record};
use crate::support::relay::Relay;
use crate::support::s3::S3;
use crate::support::until;
use crate::support::work_dir::{WorkDir, assert_has};

fn crashing(step: &str) -> Grid {
    let mut grid = Grid::start(Database::Sqlite);
    grid.server.end(Signal::TERM);
    grid.restart_with(&[("IDLEGRID_CRASH_IN", Path::new(step))]);
    grid
}

#[test]
fn a_crash_in_storing_ends_the_server_and_loses_nothing() {
    let mut grid = crashing("panic commit");
    let job = grid.submit(&small_job());
    let _agent = grid.agent("a");
    assert_eq!(grid.server.wait().code(), Some(1));
    grid.server.expect_panic();
    grid.restart();
    grid.finish(job);
}

#[test]
fn a_crash_in_checking_or_assembling_fails_that_job_alone() {
    for step in ["panic comparison", "panic assembly"] {
        let mut grid = crashing(step);
        let _agents = ["a", "b"].map(|name| grid.agent(name));
        let job = ended(&grid, grid.submit(&with(small_job(), json!({"verify": "quorum"}))));
        assert_has(&job.error.unwrap(), &["the server has crashed"]);
        grid.server.expect_panic();
        assert!(!grid.server.has_ended());
    }
}

#[test]
fn a_job_that_kills_the_server_cannot_stop_it_from_starting() {
    let mut grid = crashing("abort assembly");
    let job = grid.submit(&small_job());
    let _agent = grid.agent("a");
    grid.server.wait();
    for _ in 1..8 {
        let mut serve = grid.data_command(&["serve", "--listen=127.0.0.1:0", "--heartbeat=0.05"]);
        Process::start(serve.env("IDLEGRID_CRASH_IN", "abort assembly")).wait();
    }
    grid.restart_with(&[("IDLEGRID_CRASH_IN", Path::new("abort assembly"))]);
    assert_eq!(ended(&grid, job).state, JobState::Failed);
}

/// Writes a scene of `count` meshes that all share one accessor of 12,000 triangles.
fn write_shared_meshes(work_dir: &WorkDir, count: usize) {
    let mut random = idlegrid_common::SplitMix64::new(1);
    let corners: Vec<_> =
        (0..108_000).map(|at| (at / 9) as f32 + random.fraction() as f32).collect();
    work_dir.write("shared.bin", bytemuck::cast_slice(&corners));
    let nodes: Vec<_> =
        (0..count).map(|at| json!({"mesh": at, "translation": [at, 0, 0]})).collect();
    let scene = json!({"asset": {"version": "2.0"}, "scenes": [{"nodes": Vec::from_iter(0..count)}],
        "nodes": nodes, "meshes": vec![json!({"primitives": [{"attributes": {"POSITION": 0}}]}); count],
        "accessors": [{"bufferView": 0, "componentType": 5126, "count": 36_000, "type": "VEC3"}],
        "bufferViews": [{"buffer": 0, "byteLength": 432_000}],
        "buffers": [{"uri": "shared.bin", "byteLength": 432_000}]});
    work_dir.write("shared.gltf", scene.to_string());
}

#[test]
fn a_table_on_one_line_and_meshes_that_share_their_data_take_little_memory() {
    let grid = Grid::with_flags(Database::Sqlite, &["--memory=256MiB"]);
    let _agent = grid.willing_agent("a", &[]);
    grid.finish(grid.submit(&small_job()));
    let before = grid.server.peak_memory();
    let work_dir = WorkDir::with_kernel(
        "iterations = 1\noutput = { type = 'u8' }\ninputs = [{ file = 'line.csv' }]",
        "void iteration(ulong i, __global uchar *out, __global const uchar *all) { *out = all[2000000]; }",
    );
    work_dir.write("line.csv", "7,".repeat(2 << 20) + "7");
    Process::ends_with(&mut work_dir.command(Some(&grid), "run job.toml -o out.csv --no-check"), 0);
    assert_eq!(work_dir.read("out.csv"), b"7\n");
    write_shared_meshes(&work_dir, 200);
    let render = "render shared.gltf --size=8x8 --samples=1 -o out.png";
    Process::ends_with(&mut work_dir.command(Some(&grid), render), 0);
    let growth = grid.server.peak_memory() - before;
    assert!(growth < 40 << 20, "{growth} bytes");

    let small = Grid::with_flags(Database::Sqlite, &["--memory=2MiB"]);
    assert_has(&work_dir.error_message(Some(&small), render), &["of memory that the server has"]);
}

#[test]
fn under_a_limit_on_address_space_the_allocator_leaves_room_for_jobs() {
    let mut grid = Grid::without_expiry(Database::Sqlite);
    grid.server.end(Signal::TERM);
    let mut limited = std::process::Command::new("prlimit");
    limited.args([
        "--as=1073741824",
        env!("CARGO_BIN_EXE_idlegrid"),
        "serve",
        "--listen",
        grid.address(),
    ]);
    grid.server = Process::start(
        crate::support::process::isolate(&mut limited).arg("--data").arg(grid.path("server")),
    );
    until("it is up", || grid.server.stdout().contains("Serving at").then_some(()));
    let _agent = grid.agent("a");
    grid.finish(grid.submit(&small_job()));
    let status = fs::read_to_string(format!("/proc/{}/status", grid.server.id())).unwrap();
    let kib: u64 =
        status.split_once("VmPeak:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    assert!(kib < 400 << 10, "{kib} KiB");
}

#[test]
#[ignore = "slow"]
fn a_bucket_behind_a_slow_line_that_breaks_is_written_and_backed_up() {
    let s3 = S3::start();
    let line = Relay::start(s3.port());
    let grid = Grid::with_flags(Database::Sqlite, &[&format!("--blobs={}", s3.url_at(line.port))]);
    let file = vec![7; 1 << 20];
    let digest = Digest::of(&file);
    // At this speed the single request that uploads the file takes over a minute.
    line.slow_uploads_to(16_500);
    let put = grid.admin().request(&grid, &format!("PUT files/{digest}?size={}", file.len()));
    assert_eq!(
        put.body(file.clone()).timeout(Duration::from_secs(200)).send().unwrap().status(),
        200
    );
    line.slow_uploads_to(u64::MAX);

    let mut backup = grid.data_command(&["backup", "copy"]);
    fs::remove_dir_all(grid.path("server/.idlegrid-cache")).ok();
    line.cut_a_download_after(Duration::from_secs(11));
    Process::ends_with(&mut backup, 0);
    assert!(line.has_cut() && fs::read(blob_path(&grid.path("copy"), &file)).unwrap() == file);
}

#[test]
fn files_get_through_a_proxy_that_takes_only_small_requests_and_its_refusal_is_named() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let _agent = grid.agent("a");
    let proxy =
        Proxy::start(&grid.link, Record { largest_body: Some(1 << 20), ..Record::default() });
    let work_dir = WorkDir::new();
    work_dir.write("job.toml", "kind = 'matmul'\na = 'a.npy'\nb = 'b.npy'");
    let run = || {
        let mut command = work_dir.command(Some(&grid), "run job.toml -o out.npy");
        command.env("IDLEGRID_SERVER", proxy.link.server.to_string());
        command
    };
    work_dir.numpy(
        "np.save('a', np.ones((3, 500000), 'f4')); np.save('b', np.ones((500000, 1), 'f4'))",
    );
    Process::ends_with(&mut run(), 0);
    work_dir.numpy("same(np.load('out.npy'), np.full((3, 1), 500000, 'f4')); np.save('a', np.zeros((3, 500000), 'f4'))");
    proxy.record().largest_body = Some(1000);
    assert_has(
        &Process::ends_with(&mut run(), 1).log(),
        &["a proxy in front of the server refuses"],
    );
}

#[test]
fn a_pooler_that_refuses_a_startup_parameter_is_answered_with_its_setting() {
    let pooler = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://grid@{}/grid?sslmode=disable", pooler.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut line, _) = pooler.accept().unwrap();
        assert!(line.read(&mut [0; 1000]).unwrap() > 0);
        let fields = b"SFATAL\0C08P01\0Munsupported startup parameter: extra_float_digits\0\0";
        line.write_all(&[b"E", &(fields.len() as u32 + 4).to_be_bytes()[..], fields].concat())
            .unwrap();
    });
    let refusal = WorkDir::new()
        .error_message(None, &format!("serve --data=d --listen=127.0.0.1:0 --database={url}"));
    assert_has(&refusal, &["ignore_startup_parameters = extra_float_digits"]);
}
