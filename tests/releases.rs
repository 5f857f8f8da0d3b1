//! The data that earlier releases stored, as `tools/record_release.py` recorded it. Never edit a recording.
//!
//! In each recording job 1 is done, job 2 is paused half way, and host 1 computed all that is stored of both.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use idlegrid_common::protocol::VERSION;
use idlegrid_common::{Digest, HostId, JobId};
use idlegrid_server::store::{CopyOptions, FORMAT, Snapshot, Store, sqlite_url};
use serde_json::{Value, json};
use sqlx::{AnyConnection, Connection};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::backups::restored;
use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::process::{Process, idlegrid};
use crate::support::work_dir::assert_has;
use crate::support::{fixture, pixels, scratch};

const DONE_JOB: JobId = JobId(1);
const PAUSED_JOB: JobId = JobId(2);
const DATABASE: &str = "server/idlegrid.db";
/// Keys of recorded API replies that this release does not have. The changelog names each.
const REMOVED_KEYS: [&str; 1] = ["round"];

/// An unpacked recording.
struct Recording {
    zip: PathBuf,
    folder: TempDir,
    script: Value,
}

impl Recording {
    fn all() -> Vec<Self> {
        let zips = fixture("releases").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let all: Vec<_> = zips.map(Self::open).collect();
        assert!(!all.is_empty());
        all
    }

    fn open(zip: PathBuf) -> Self {
        let folder = unpack(&zip);
        let script = fs::read(folder.path().join("script.json")).unwrap();
        Self { zip, folder, script: serde_json::from_slice(&script).unwrap() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Runs a command on the recorded data folder, and expects it to exit with `code`.
    fn run(&self, arguments: &[&str], code: i32) -> Process {
        let mut command = idlegrid(arguments);
        Process::ends_with(
            command.args(["--data=server", "--json"]).current_dir(&self.folder),
            code,
        )
    }

    /// The hash of host 1's secret, and its credit in the API's unit, as the database has them.
    async fn host(&self) -> (Digest, f64) {
        sqlx::any::install_default_drivers();
        let url = sqlite_url(&self.path(DATABASE));
        let mut connection = AnyConnection::connect(&url).await.unwrap();
        let query = sqlx::query_as("SELECT secret_hash, credit FROM hosts WHERE id = 1");
        let (hash, credit): (String, i64) = query.fetch_one(&mut connection).await.unwrap();
        (hash.try_into().unwrap(), credit as f64 / 1e6)
    }
}

fn unpack(zip: &Path) -> TempDir {
    let folder = scratch();
    zip::ZipArchive::new(File::open(zip).unwrap()).unwrap().extract(&folder).unwrap();
    folder
}

#[test]
fn a_recorded_grid_is_upgraded_in_sqlite_and_goes_on() {
    for recording in Recording::all() {
        check(&Grid::in_folder(unpack(&recording.zip), Database::Sqlite, &[]), &recording);
    }
}

#[test]
fn a_recorded_grid_is_upgraded_in_postgres_and_goes_on() {
    for recording in Recording::all() {
        let database = Database::postgres();
        let folder = unpack(&recording.zip);
        let file = folder.path().join(DATABASE);
        // A copy keeps the recorded format, so the server runs the migrations for Postgres.
        Runtime::new().unwrap().block_on(async {
            let mut snapshot = Snapshot::take(&sqlite_url(&file)).await.unwrap();
            snapshot.copy_to(&database.url().unwrap(), CopyOptions::default()).await.unwrap();
            snapshot.close().await.unwrap();
        });
        fs::remove_file(file).unwrap();
        // From format 8 on, the blob store names the database that owns it, and a copy is not that one.
        fs::remove_file(folder.path().join("server/blobs/idlegrid.owner")).ok();
        check(&Grid::in_folder(folder, database, &[]), &recording);
    }
}

#[test]
fn a_backup_of_a_recorded_grid_is_restored_in_both_databases_and_goes_on() {
    for recording in Recording::all() {
        recording.run(&["backup", "copy"], 0);
        for database in [Database::Sqlite, Database::postgres()] {
            check(&restored(&recording.path("copy"), database, &[]), &recording);
        }
    }
}

#[test]
fn backup_and_fsck_leave_a_recorded_grid_in_its_format() {
    for recording in Recording::all() {
        let format = |file: &str| {
            let url = sqlite_url(&recording.path(file));
            Runtime::new().unwrap().block_on(Snapshot::take(&url)).unwrap().format
        };
        let recorded = format(DATABASE);
        let report = recording.run(&["backup", "copy"], 0).json();
        assert_eq!([&report["format"], &report["jobs"]], [&json!(recorded), &json!(2)]);
        if recorded < FORMAT {
            assert_has(&recording.run(&["fsck", "--clean"], 1).log(), &["start a server on it"]);
        } else {
            recording.run(&["fsck", "--clean"], 0);
        }
        assert_eq!([format(DATABASE), format("copy/idlegrid.db")], [recorded; 2]);
    }
}

fn check(grid: &Grid, recording: &Recording) {
    check_answers(grid, recording);
    check_host(grid, recording);
    finish_paused_job(grid, recording);
    grid.fsck();
}

/// The API says what it said at the time of the recording.
fn check_answers(grid: &Grid, recording: &Recording) {
    for (path, answer) in recording.script["answers"].as_object().unwrap() {
        assert_contains(&grid.admin().get(grid, path), answer, path);
    }
    assert!(grid.finish(DONE_JOB) == recording.read("done.exr"));
    let sign_in = grid.nobody().request(grid, "POST session").header("idlegrid-page", "1");
    assert_eq!(sign_in.json(&recording.script["sign_in"]).send().unwrap().status(), 201);
    grid.fsck();
}

/// Host 1 is still known by its secret, and has its credit.
fn check_host(grid: &Grid, recording: &Recording) {
    let url = grid.database.url().unwrap_or_else(|| sqlite_url(&grid.path(DATABASE)));
    Runtime::new().unwrap().block_on(async {
        let (secret_hash, credit) = recording.host().await;
        let store = Store::open(&url).await.unwrap();
        let host = store.host(secret_hash).await.unwrap().unwrap();
        assert!(host.id == HostId(1) && host.is_trusted());
        let (status, _) = store.hosts(&[host.id]).await.unwrap().remove(0);
        assert!(credit > 0.0 && status.credit == credit);
        store.close().await;
    });
}

/// An agent of this release computes only the blocks that are missing, and the picture is right.
fn finish_paused_job(grid: &Grid, recording: &Recording) {
    let stored = grid.attempts(PAUSED_JOB);
    let credit = grid.host(1).credit;
    grid.act(PAUSED_JOB, "resume").error_for_status().unwrap();
    let _agent = grid.agent("new");
    let picture = pixels(&grid.finish(PAUSED_JOB));
    assert_eq!(json!(grid.attempts(PAUSED_JOB)[..stored.len()]), json!(stored));
    assert!(grid.host(1).credit > credit, "host 1 is paid for its part of the job");

    // Another build or CPU may round differently in the blocks that it computes.
    let recorded = pixels(&recording.read("resumed.exr"));
    assert_eq!(picture.len(), recorded.len());
    let pairs = || picture.as_flattened().iter().zip(recorded.as_flattened());
    let difference: f32 = pairs().map(|(new, old)| (new - old).abs()).sum();
    let total: f32 = recorded.as_flattened().iter().sum();
    assert!(difference < 0.001 * total, "{difference} of {total}");
    let blocks: u64 = stored.iter().map(|attempt| attempt.accepted.len()).sum();
    let share = blocks as f64 / grid.status(PAUSED_JOB).blocks as f64;
    let identical = pairs().filter(|(new, old)| new == old).count();
    assert!(share > 0.0 && identical as f64 >= share * pairs().count() as f64);
}

#[test]
fn the_calls_of_a_recorded_agent_are_served_or_it_is_told_to_upgrade() {
    for recording in Recording::all() {
        let grid = Grid::in_folder(unpack(&recording.zip), Database::Sqlite, &["--heartbeat=60"]);
        grid.act(PAUSED_JOB, "resume").error_for_status().unwrap();
        let calls = recording.script["calls"].as_array().unwrap();
        let send = |number: usize| {
            let call = &calls[number];
            let text = |key: &str| call[key].as_str().unwrap();
            let mut request = grid.request(text("method").parse().unwrap(), text("path"));
            for (name, value) in call["headers"].as_object().unwrap() {
                request = request.header(name, value.as_str().unwrap());
            }
            request.body(recording.read(&format!("calls/{number}"))).send().unwrap()
        };
        if calls[0]["reply"]["version"] != VERSION {
            // Its first call joins, and its second asks for work.
            assert_has(&send(0).text().unwrap(), &["upgrade"]);
            assert!(!send(1).status().is_success());
            continue;
        }
        for (number, call) in calls.iter().enumerate() {
            let reply = send(number);
            assert_eq!(call["status"], reply.status().as_u16(), "call {number}");
            if call["reply"].is_object() {
                let reply: Value = reply.json().unwrap();
                assert_same_types(&reply, &call["reply"], &format!("call {number}"));
                assert_eq!(call["reply"]["receipts"], reply["receipts"], "call {number}");
            }
        }
        assert!(pixels(&grid.finish(PAUSED_JOB)) == pixels(&recording.read("resumed.exr")));
        grid.fsck();
    }
}

/// Asserts that `new` has all that `old` has. A later release may add keys.
#[track_caller]
fn assert_contains(new: &Value, old: &Value, path: &str) {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => {
            for (key, old) in old.iter().filter(|(key, _)| !REMOVED_KEYS.contains(&key.as_str())) {
                assert_contains(&new[key], old, &format!("{path}.{key}"));
            }
        }
        (Value::Array(new), Value::Array(old)) => {
            assert_eq!(new.len(), old.len(), "{path}");
            for (new, old) in new.iter().zip(old) {
                assert_contains(new, old, path);
            }
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

/// Asserts that `new` has every key that `old` has, with a value of the same JSON type.
#[track_caller]
fn assert_same_types(new: &Value, old: &Value, path: &str) {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => {
            for (key, old) in old {
                assert_same_types(&new[key], old, &format!("{path}.{key}"));
            }
        }
        (Value::Array(new), Value::Array(old)) => {
            for (new, old) in new.iter().zip(old) {
                assert_same_types(new, old, path);
            }
        }
        _ => assert_eq!(std::mem::discriminant(new), std::mem::discriminant(old), "{path}"),
    }
}
