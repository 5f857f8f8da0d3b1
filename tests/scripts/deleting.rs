//! Deleting jobs, by hand and by age.

use idlegrid_common::{Digest, JobId};
use reqwest::blocking::multipart::Form;
use serde_json::{Value, json};

use crate::support::grid::{Grid, small_job, with};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::{assert_problem, fixture, on_both_databases, until};

on_both_databases!(a_deleted_job_frees_its_storage_and_takes_nothing_that_another_uses);

fn a_deleted_job_frees_its_storage_and_takes_nothing_that_another_uses(database: Database) {
    let grid = Grid::without_expiry(database);
    let owner = grid.person("olga", "owner");
    let agent = grid.agent("a");
    // The job is one chunk, whose result is too large for a database row and so goes in a blob. Two
    // such jobs share all their blobs.
    let spec = with(
        small_job(),
        json!({"size": "200x200", "samples": 1, "rule": "css", "rule_params": {"k": 1000}}),
    );
    let [first, twin] = [(); 2].map(|()| {
        JobId(owner.submit(&grid, &spec).json::<Value>().unwrap()["id"].as_u64().unwrap())
    });
    let (picture, _) = (grid.finish(first), grid.finish(twin));
    drop(agent);
    let other = grid.submit(&small_job());
    for view in ["preview?small=true", "costs"] {
        assert_eq!(grid.get(&format!("jobs/{first}/{view}")).status(), 200);
    }
    let credit = grid.host(1).credit;
    let usage = || owner.get(&grid, "account")["usage"]["storage"].as_u64().unwrap();
    let blobs = || grid.blob_bytes();
    let used = usage();
    let before = blobs();

    assert_problem(
        grid.admin().send(&grid, &format!("DELETE jobs/{other}"), Value::Null),
        409,
        "cancel it first",
    );
    owner.ask(&grid, &format!("DELETE jobs/{first}"), Value::Null);
    assert_problem(grid.get(&format!("jobs/{first}/result")), 404, "no job");
    assert_eq!(used - usage(), 625 * 768);
    until("its views are gone", || (blobs() < before).then_some(()));
    assert!(grid.finish(twin) == picture);

    let settings =
        Process::ends_with(&mut grid.client(&["settings", "--keep-days=0.00001", "--json"]), 0)
            .json();
    assert_eq!(settings["settings"]["keep_days"], 1e-5);
    until("the twin has lapsed", || (usage() == 0).then_some(()));
    Process::ends_with(&mut grid.client(&["settings", "--keep-forever"]), 0);
    let agent = grid.agent("a");
    grid.finish(other);
    drop(agent);
    Process::ends_with(&mut grid.client(&["jobs", "delete", &other.to_string()]), 0);
    until("every blob is gone", || (blobs() == 0).then_some(()));
    let storage = grid.admin().get(&grid, "storage");
    assert!(
        ["jobs", "files", "results"].iter().all(|part| storage[part] == 0)
            && grid.host(1).credit > credit,
        "{storage}"
    );
}

#[test]
fn a_file_that_a_client_was_told_is_stored_outlasts_the_job_that_brought_it() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let owner = grid.person("olga", "owner");
    let scene = Digest::of(&std::fs::read(fixture("scenes/box.glb")).unwrap());
    owner.submit(&grid, &small_job());
    let known = owner.get(&grid, &format!("files/{scene}"));
    grid.cancel(JobId(1));
    owner.ask(&grid, "DELETE jobs/1", Value::Null);
    until("only that file is left", || (grid.blob_bytes() == known["bytes"]).then_some(()));
    let form = Form::new()
        .text("spec", small_job().to_string())
        .text("stored", json!({"box.glb": scene}).to_string());
    assert_eq!(owner.request(&grid, "POST jobs").multipart(form).send().unwrap().status(), 201);
}
