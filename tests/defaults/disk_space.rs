//! What is refused takes no room on the server's disk, and the admin hears before the disk is full.

use std::fs;

use idlegrid_common::protocol::{SyncRequest, VERSION};
use idlegrid_common::{BlockRange, Digest, frame};
use rustix::process::Signal;
use serde_json::json;

use super::blob_path;
use crate::support::grid::{Grid, unchecked_job, with};
use crate::support::postgres::Database;
use crate::support::process::{Process, idlegrid_with_fault, statfs_giving};
use crate::support::scripted::{Scripted, reporting};
use crate::support::work_dir::{WorkDir, assert_has};
use crate::support::{shim, until};

#[test]
fn the_upload_of_a_refused_job_is_listed_and_can_be_deleted() {
    let grid = Grid::start(Database::Sqlite);
    let owner = grid.person("olga", "owner");
    let work_dir = WorkDir::new();
    let file = vec![b'x'; 5 << 20];
    work_dir.write("job.toml", "kind = 'matmul'\na = 'a.npy'\nb = 'a.npy'");
    work_dir.write("a.npy", &file);
    let run = |line: &str, code| {
        Process::ends_with(
            work_dir.command(Some(&grid), line).env("IDLEGRID_TOKEN", &owner.0),
            code,
        )
    };
    run("run job.toml -o out.npy", 1);
    let hash = &Digest::of(&file).to_string()[..12];
    assert_has(&run("files", 0).stdout(), &[hash, "whole"]);
    run(&format!("files delete {hash}"), 0);
    assert_eq!(owner.get(&grid, "account")["usage"]["storage"], 0);
    until("its blob is gone", || (!blob_path(&grid.path("server"), &file).exists()).then_some(()));
}

#[test]
fn the_blob_of_results_that_could_not_be_committed_is_deleted() {
    let mut grid = Grid::start(Database::Sqlite);
    let (_folder, library) = shim("full_disk");
    let full = grid.path("full");
    grid.server.end(Signal::TERM);
    grid.restart_with(&[
        ("LD_PRELOAD", &library),
        ("FULL_FOLDER", &grid.path("server/idlegrid.db-wal")),
        ("FULL_WHILE", &full),
    ]);
    let keys = json!({"size": "512x512", "rule": "css", "rule_params": {"k": 1024}});
    grid.submit(&with(unchecked_job(), keys));
    let mut host = Scripted::join(&grid, "pc");
    let grant = host.lease(&grid);
    let range: BlockRange = grant.lease.ranges.iter().next().unwrap();
    // It is too large to be stored in a row.
    let payload = vec![1; range.len() as usize * grant.work.result_bytes()];
    let call = SyncRequest { version: VERSION, call: 2, ..reporting(&grant, range, payload.len()) };

    fs::write(&full, "").unwrap();
    assert_eq!(host.send(&grid, frame::encode(&call, &payload).unwrap()).status(), 503);
    let blob = blob_path(&grid.path("server"), &payload);
    assert!(blob.exists());
    grid.server.wait_for_log("cannot delete old jobs and files");
    fs::remove_file(full).unwrap();
    until("the blob is gone", || (!blob.exists()).then_some(()));
}

#[test]
fn the_admin_is_warned_of_a_disk_that_is_nearly_full() {
    const EXT4: u64 = 0xef53;
    let mut grid = Grid::without_expiry(Database::Sqlite);
    let settings = |grid: &Grid| Process::ends_with(&mut grid.client(&["settings"]), 0).log();
    for (free_blocks, is_warned) in [(11 << 18, false), (9 << 18, true)] {
        grid.server.end(Signal::TERM);
        let disk = statfs_giving(&[EXT4, 4096, 100 << 18, free_blocks, free_blocks]);
        let mut serve = idlegrid_with_fault(&disk, &["serve", "--listen", grid.address()]);
        grid.server = Process::start(serve.arg("--data").arg(grid.path("server")));
        until("it is up", || grid.server.stdout().contains("Serving at").then_some(()));
        assert_eq!(settings(&grid).contains("the server's disk has only"), is_warned);
    }
    grid.server.wait_for_log("the server's disk has only");
}
