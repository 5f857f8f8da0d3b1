//! A data folder, database, blob store or backup belongs to one grid, and other grids refuse it.

use std::fs;

use idlegrid_server::store::sqlite_url;
use rustix::process::Signal;

use crate::support::cluster::ask;
use crate::support::grid::{Grid, small_job};
use crate::support::postgres::Database;
use crate::support::process::{Process, idlegrid, idlegrid_with_fault, statfs_giving};
use crate::support::scratch;
use crate::support::work_dir::assert_has;

/// Runs a command in the grid's folder, expects it to fail, and returns the error.
#[track_caller]
fn refusal(grid: &Grid, arguments: &[&str]) -> String {
    let listen = (arguments[0] == "serve").then_some("--listen=127.0.0.1:0");
    Process::ends_with(idlegrid(arguments).args(listen).current_dir(grid.path("")), 1).log()
}

#[test]
fn a_new_grid_never_replaces_the_backup_of_one_that_was_lost() {
    let mut grid = Grid::without_expiry(Database::Sqlite);
    grid.submit(&small_job());
    Process::ends_with(&mut grid.data_command(&["backup", "copy"]), 0);
    let saved = fs::read(grid.path("copy/idlegrid.db")).unwrap();
    grid.server.end(Signal::TERM);
    fs::remove_dir_all(grid.path("server")).unwrap();
    grid.restart();
    assert_has(&refusal(&grid, &["backup", "copy", "--data=server"]), &["backup of another grid"]);
    assert!(fs::read(grid.path("copy/idlegrid.db")).unwrap() == saved);
}

#[test]
fn a_server_does_not_start_without_its_blobs_or_its_database() {
    let disk = scratch();
    let blobs = format!("--blobs={}", disk.path().join("blobs").display());
    let mut grid = Grid::with_flags(Database::Sqlite, &[&blobs]);
    let job = grid.submit(&small_job());
    grid.server.end(Signal::TERM);
    assert_has(&refusal(&grid, &["serve", "--data=server"]), &["it keeps its blobs in"]);
    assert_has(&refusal(&grid, &["serve", "--data=new", &blobs]), &["belongs to another grid"]);
    for (path, cause) in [
        (disk.path().join("blobs"), "is its disk mounted?"),
        (grid.path("server/idlegrid.db"), "is not there"),
    ] {
        let aside = path.with_file_name("aside");
        fs::rename(&path, &aside).unwrap();
        assert_has(&refusal(&grid, &["serve", "--data=server", &blobs]), &[cause]);
        fs::remove_dir_all(&path).ok();
        fs::rename(aside, path).unwrap();
    }
    grid.restart();
    let _agent = grid.agent("a");
    grid.finish(job);
}

#[test]
fn a_server_whose_database_is_deleted_stops() {
    let mut grid = Grid::start(Database::Sqlite);
    fs::remove_file(grid.path("server/idlegrid.db")).unwrap();
    assert_eq!(grid.server.wait().code(), Some(1));
    assert_has(&grid.server.log(), &["has been deleted or replaced"]);
}

#[test]
fn a_restore_takes_a_blob_store_that_is_in_use_only_when_told_and_its_old_grid_then_stops() {
    let disk = scratch();
    let blobs = format!("--blobs={}", disk.path().display());
    let mut grid = Grid::with_flags(Database::Sqlite, &[&blobs, "--heartbeat=0.2"]);
    grid.submit(&small_job());
    Process::ends_with(&mut grid.data_command(&["backup", "copy"]), 0);
    let restore = ["restore", "copy", "--data=second", &blobs];
    assert_has(&refusal(&grid, &restore), &["--take-over"]);
    Process::ends_with(idlegrid(restore).arg("--take-over").current_dir(grid.path("")), 0);
    assert_eq!(grid.server.wait().code(), Some(1));
    assert_has(
        &refusal(&grid, &["serve", "--data=server", &blobs]),
        &["another copy of this grid"],
    );
}

#[test]
fn two_servers_never_share_an_sqlite_file() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let database = format!("--database={}", sqlite_url(&grid.path("server/idlegrid.db")));
    assert_has(
        &refusal(&grid, &["serve", "--data=other", &database]),
        &["another server is using"],
    );
}

#[test]
fn commits_wait_for_the_disk_although_postgres_is_set_not_to() {
    let database = Database::postgres();
    let url = database.url().unwrap();
    let name = url.rsplit('/').next().unwrap();
    ask(&url, &format!("ALTER DATABASE {name} SET synchronous_commit = off"));
    let is_off = "SELECT COUNT(*) WHERE current_setting('synchronous_commit') = 'off'";
    assert_eq!(ask(&url, is_off), Some(1));
    let grid = Grid::start(database);
    ask(&url, "ALTER TABLE attempts ADD CHECK (current_setting('synchronous_commit') = 'on')");
    let _agent = grid.agent("a");
    grid.finish(grid.submit(&small_job()));
}

#[test]
fn a_database_that_cannot_be_locked_or_is_on_a_network_drive_is_refused() {
    const NFS: u64 = 0x6969;
    for (fault, cause) in [
        ("flock:error=ENOLCK".into(), "cannot lock"),
        ("flock:error=ENOLCK:when=2+".into(), "cannot lock the database"),
        (statfs_giving(&[NFS]), "is on a network drive"),
    ] {
        let folder = scratch();
        let mut serve = idlegrid_with_fault(&fault, &["serve", "--data=d", "--listen=127.0.0.1:0"]);
        assert_has(&Process::ends_with(serve.current_dir(&folder), 1).log(), &[cause]);
    }
}
