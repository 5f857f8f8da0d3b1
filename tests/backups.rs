//! `backup`, `restore` and `fsck`, and the pruning of old jobs' histories.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use idlegrid_api::JobState;
use idlegrid_common::{Digest, JobId};
use idlegrid_server::store::{Store, sqlite_url, while_pinned};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::cluster::ask;
use crate::support::grid::{Grid, medium_job, medium_picture, small_job};
use crate::support::postgres::Database;
use crate::support::process::{Process, idlegrid};
use crate::support::proxy::{Proxy, Record};
use crate::support::s3::S3;
use crate::support::work_dir::{WorkDir, assert_has};
use crate::support::{on_both_databases, scratch, until};

on_both_databases!(fsck_names_each_kind_of_damage, an_old_history_goes_and_its_result_stays);

fn url_of(grid: &Grid) -> String {
    grid.database.url().unwrap_or_else(|| sqlite_url(&grid.path("server/idlegrid.db")))
}

fn blob_path(folder: &Path, contents: &[u8]) -> PathBuf {
    let name = Digest::of(contents).to_string();
    folder.join("blobs").join(&name[..2]).join(name)
}

/// Restores a backup into a new data folder, and starts a server on it.
pub fn restored(backup: &Path, database: Database, flags: &[&str]) -> Grid {
    let folder = scratch();
    let mut restore = idlegrid(["restore", "--data=server"]);
    restore.arg(backup).args(flags).args(database.url().map(|url| format!("--database={url}")));
    Process::ends_with(restore.current_dir(&folder), 0);
    Grid::in_folder(folder, database, &[flags, &["--heartbeat=0.2"]].concat())
}

#[test]
fn a_running_grid_goes_from_sqlite_to_postgres_and_s3_and_back() {
    let grid = Grid::start(Database::Sqlite);
    let proxy = Proxy::start(&grid.link, Record::default());
    let _agent = grid.agent_via("a", &proxy.link);
    let owner = grid.person("Zoë", "owner");
    let picture = grid.finish(grid.submit(&small_job()));
    proxy.record().gate = Some(150);
    let running = grid.submit(&medium_job());
    let deleted = grid.submit(&small_job());
    grid.cancel(deleted);
    grid.admin().ask(&grid, &format!("DELETE jobs/{deleted}"), Value::Null);
    let progress = grid.wait_for_progress(running, 0.1);
    let report = Process::ends_with(&mut grid.data_command(&["backup", "my cöpy"]), 0).json();
    assert_eq!((&report["jobs"], &report["hosts"]), (&json!(2), &json!(1)));

    let s3 = S3::start();
    let large =
        restored(&grid.path("my cöpy"), Database::postgres(), &[&format!("--blobs={}", s3.url())]);
    assert!(large.token == grid.token && large.link.token == grid.link.token);
    assert!(large.status(running).progress >= progress && large.finish(JobId(1)) == picture);
    assert_eq!(owner.get(&large, "account")["name"], "Zoë");
    let _agent = large.agent("b");
    assert!(large.finish(running) == medium_picture());
    assert_eq!(large.submit(&small_job()), JobId(deleted.0 + 1), "no id is given twice");
    large.finish(JobId(deleted.0 + 1));
    large.fsck();
    let again = Process::ends_with(large.data_command(&["restore"]).arg(grid.path("my cöpy")), 1);
    assert_has(&again.log(), &["another server is running"]);

    Process::ends_with(&mut large.data_command(&["backup", "copy"]), 0);
    let small = restored(&large.path("copy"), Database::Sqlite, &[]);
    assert!(small.finish(running) == medium_picture());
    assert_eq!(small.admin().get(&small, "jobs"), large.admin().get(&large, "jobs"));
    assert_eq!(small.contributions(running), large.contributions(running));
    small.fsck();
}

#[test]
fn a_backup_is_brought_up_to_date_and_never_overwrites_anything_else() {
    let mut grid = Grid::start(Database::Sqlite);
    let _agent = grid.agent("a");
    let copy = grid.path("copy");
    let first = grid.finish(grid.submit(&small_job()));
    Process::ends_with(&mut grid.data_command(&["backup", "copy"]), 0);
    let second = grid.finish(
        grid.submit(&json!({"kind": "render", "scene": "box.glb", "size": "8x8", "samples": 1})),
    );
    grid.admin().ask(&grid, "DELETE jobs/1", Value::Null);
    let scene = fs::read(crate::support::fixture("scenes/box.glb")).unwrap();
    fs::write(blob_path(&copy, &scene), "rot").unwrap();
    Process::ends_with(&mut grid.data_command(&["backup", "copy"]), 0);
    assert!(blob_path(&copy, &second).exists() && !blob_path(&copy, &first).exists());
    Process::ends_with(idlegrid(["fsck", "--data"]).arg(&copy), 0);

    grid.server.end(Signal::TERM);
    let refusal =
        |arguments: &[&str]| Process::ends_with(&mut grid.data_command(arguments), 1).log();
    assert_has(&refusal(&["backup", "a"]), &["other files"]);
    assert_has(&refusal(&["backup", "server"]), &["other files"]);
    assert_has(&refusal(&["restore", "a"]), &["no finished backup"]);
    assert_has(&refusal(&["restore", "copy"]), &["has jobs already"]);
    assert_has(
        &WorkDir::new().error_message(None, "backup copy --data nowhere"),
        &["no idlegrid.db"],
    );

    let mut fresh = Grid::start(Database::Sqlite);
    fresh.admin().make(&fresh, "tokens", json!({"name": "tried out"}));
    fresh.server.end(Signal::TERM);
    Process::ends_with(fresh.data_command(&["restore"]).arg(&copy), 0);
    let tokens = ["", ".before-restore"]
        .map(|end| fs::read_to_string(fresh.path(&format!("server/admin.token{end}"))));
    assert_eq!(tokens.map(|token| token.unwrap().trim().to_owned()), [&*grid.token, &*fresh.token]);
    fs::remove_file(fresh.path("server/admin.token")).unwrap();
    assert_has(
        &Process::ends_with(&mut fresh.data_command(&["backup", "copy"]), 1).log(),
        &["no admin.token"],
    );

    ask(&url_of(&grid), "UPDATE _sqlx_migrations SET version = 99 WHERE version = 1");
    let before = fs::read(grid.path("server/idlegrid.db")).unwrap();
    assert_has(&refusal(&["serve", "--listen=127.0.0.1:0"]), &["a later release", "format 99"]);
    assert!(fs::read(grid.path("server/idlegrid.db")).unwrap() == before);
    assert_has(&refusal(&["fsck"]), &["a later release"]);
    assert_has(&refusal(&["backup", "copy"]), &["a later release"]);
}

#[test]
fn no_blob_is_deleted_while_a_backup_reads_and_fsck_has_unused_blobs_deleted() {
    let grid = Grid::start(Database::Sqlite);
    let _agent = grid.agent("a");
    let url = url_of(&grid);
    let data = grid.path("server");
    let output = blob_path(&data, &grid.finish(grid.submit(&small_job())));
    let tidy = || grid.admin().ask(&grid, "PUT settings", json!({"about": "", "keep_days": null}));
    let delete = || {
        let later = grid.submit(&small_job());
        grid.cancel(later);
        // Once the second job's rows are gone, the clean-up pass that deleted the first job's is over.
        for (job, left) in [(JobId(1), 1), (later, 0)] {
            grid.admin().ask(&grid, &format!("DELETE jobs/{job}"), Value::Null);
            until("its rows are gone", || {
                (ask(&url, "SELECT COUNT(*) FROM jobs") == Some(left)).then_some(())
            });
        }
        assert!(output.exists());
    };
    let reading = async {
        std::thread::scope(|scope| scope.spawn(delete).join().unwrap());
        Ok(())
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(while_pinned(&url, reading)).unwrap();
    assert!(!runtime.block_on(async { Store::open(&url).await?.is_pinned().await }).unwrap());
    tidy();
    until("the output is deleted", || (!output.exists()).then_some(()));

    let [old, young] = [b"old", b"new"].map(|contents| blob_path(&data, contents));
    for (path, age) in [(&old, 7200), (&young, 0)] {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::File::create(path)
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(age))
            .unwrap();
    }
    assert_eq!(
        Process::ends_with(&mut grid.data_command(&["fsck", "--clean"]), 0).json()["unused"]["blobs"],
        1
    );
    tidy();
    until("the unused blob is deleted", || (!old.exists()).then_some(()));
    assert!(young.exists());
}

fn fsck_names_each_kind_of_damage(database: Database) {
    let grid = Grid::start(database);
    let _agent = grid.agent("a");
    let url = url_of(&grid);
    let pictures = [(); 5].map(|()| grid.finish(grid.submit(&small_job())));
    grid.fsck();
    let first_of = |job| format!("id = (SELECT MIN(id) FROM attempts WHERE job = {job})");
    let damages = [
        (format!("DELETE FROM attempts WHERE {}", first_of(1)), "job 1: it is done, but"),
        ("UPDATE contributions SET blocks = blocks - 1 WHERE job = 2".into(), "job 2: its hosts' blocks are miscounted"),
        (format!("UPDATE attempts SET result = substr(result, 2) WHERE {}", first_of(3)), "job 3: a result has the wrong size"),
        (
            "UPDATE attempts SET range_start = 0, range_end = 64, accepted = '[{\"start\":0,\"end\":64}]', lease = id WHERE job = 4".into(),
            "job 4: blocks 0..64 are accepted twice",
        ),
        ("UPDATE jobs SET spec = '{' WHERE id = 5".into(), "job 5: EOF"),
        ("UPDATE contributions SET credit = 2 * credit WHERE job = 5".into(), "job 5 has paid host 1 more than it earned"),
        ("DELETE FROM job_files WHERE job = 1 AND role = 'output'".into(), "job 1 is done, but has no output"),
    ];
    for (sql, _) in &damages {
        ask(&url, sql);
    }
    fs::write(blob_path(&grid.path("server"), &pictures[0]), "rot").unwrap();
    let faults = |flags: &[&str]| {
        Process::ends_with(grid.data_command(&["fsck"]).args(flags), 1).json()["faults"].to_string()
    };
    let rot = format!("blob {} is missing or damaged", Digest::of(&pictures[0]));
    assert_has(&faults(&[]), &[&damages.each_ref().map(|damage| damage.1)[..], &[&rot]].concat());
    assert!(!faults(&["--quick"]).contains(&rot));
    assert_has(
        &Process::ends_with(&mut grid.data_command(&["backup", "copy"]), 1).stdout(),
        &[&rot],
    );
    assert!(grid.path("copy/idlegrid.db").exists(), "all the rest is saved");
}

fn an_old_history_goes_and_its_result_stays(database: Database) {
    let grid = Grid::start(database);
    let _agent = grid.agent("a");
    let job = grid.submit(&small_job());
    let picture = grid.finish(job);
    let credit = grid.host(1).credit;
    let set = Process::ends_with(&mut grid.client(&["settings", "--history-days=0.00001"]), 0);
    assert_has(&set.stdout(), &["their histories for 0.00001 days"]);
    until("its attempts are gone", || grid.attempts(job).is_empty().then_some(()));
    assert_eq!(grid.admin().get(&grid, &format!("jobs/{job}/timeline"))["lanes"], 0);
    assert!(grid.get(&format!("jobs/{job}/result?format=exr")).bytes().unwrap() == picture);
    assert_eq!((grid.status(job).state, grid.host(1).credit), (JobState::Done, credit));
    grid.fsck();
}
