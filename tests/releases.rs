//! What earlier releases stored and said, as `tools/record_release.py` recorded it. Never edit a recording.

use std::fs::{self, File};
use std::path::Path;

use idlegrid_common::JobId;
use serde_json::Value;

use crate::backups::restored;
use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::process::{Process, idlegrid};
use crate::support::{fixture, pixels, scratch};

#[test]
fn every_recorded_release_opens_whole_in_both_databases_and_its_agent_is_understood() {
    let recordings: Vec<_> =
        fixture("releases").read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    assert!(recordings.len() >= 2);
    for recording in recordings {
        let [kept, data] = [(); 2].map(|()| {
            let folder = scratch();
            zip::ZipArchive::new(File::open(&recording).unwrap())
                .unwrap()
                .extract(&folder)
                .unwrap();
            folder
        });
        let script: Value =
            serde_json::from_slice(&fs::read(kept.path().join("script.json")).unwrap()).unwrap();
        Process::ends_with(idlegrid(["backup", "copy", "--data=server"]).current_dir(&kept), 0);
        answers_as_before(
            &restored(&kept.path().join("copy"), Database::postgres(), &[]),
            &script,
            kept.path(),
        );

        let grid = Grid::in_folder(data, Database::Sqlite, &["--heartbeat=60"]);
        answers_as_before(&grid, &script, kept.path());
        replay(&grid, &script, kept.path());
    }
}

fn answers_as_before(grid: &Grid, script: &Value, folder: &Path) {
    for (path, answer) in script["answers"].as_object().unwrap() {
        assert_within(answer, &grid.admin().get(grid, path), true, path);
    }
    let sign_in = grid.nobody().request(grid, "POST session").header("idlegrid-page", "1");
    assert!(grid.finish(JobId(1)) == fs::read(folder.join("done.exr")).unwrap());
    assert_eq!(sign_in.json(&script["sign_in"]).send().unwrap().status(), 201);
    grid.fsck();
}

fn replay(grid: &Grid, script: &Value, folder: &Path) {
    grid.act(JobId(2), "resume").error_for_status().unwrap();
    for (number, call) in script["calls"].as_array().unwrap().iter().enumerate() {
        let text = |key: &str| call[key].as_str().unwrap();
        let mut request = grid.request(text("method").parse().unwrap(), text("path"));
        for (name, value) in call["headers"].as_object().unwrap() {
            request = request.header(name, value.as_str().unwrap());
        }
        let reply =
            request.body(fs::read(folder.join(format!("calls/{number}"))).unwrap()).send().unwrap();
        assert_eq!(call["status"], reply.status().as_u16(), "call {number}");
        if call["reply"].is_object() {
            let reply: Value = reply.json().unwrap();
            assert_within(&call["reply"], &reply, false, text("path"));
            assert_eq!(call["reply"]["receipts"], reply["receipts"], "call {number}");
        }
    }
    assert!(
        pixels(&grid.finish(JobId(2))) == pixels(&fs::read(folder.join("resumed.exr")).unwrap())
    );
    grid.fsck();
}

/// A later release may add keys. Unless the match `is_exact`, values need only be of the same type.
#[track_caller]
fn assert_within(old: &Value, new: &Value, is_exact: bool, path: &str) {
    match (old, new) {
        (Value::Object(old), Value::Object(_)) => {
            old.iter().for_each(|(key, old)| {
                assert_within(old, &new[key], is_exact, &format!("{path}.{key}"))
            });
        }
        (Value::Array(old), Value::Array(new)) => {
            assert!(!is_exact || old.len() == new.len(), "{path}");
            old.iter().zip(new).for_each(|(old, new)| assert_within(old, new, is_exact, path));
        }
        _ if is_exact => assert_eq!(old, new, "{path}"),
        _ => assert_eq!(std::mem::discriminant(old), std::mem::discriminant(new), "{path}"),
    }
}
