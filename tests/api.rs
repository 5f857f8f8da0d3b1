//! The REST API, as a script sees it.

use std::fs;

use idlegrid_common::JobId;

use reqwest::blocking::multipart::{Form, Part};
use serde_json::{Value, json};

use crate::support::grid::{Grid, small_job};
use crate::support::postgres::Database;
use crate::support::{assert_problem, fixture, on_both_databases};

on_both_databases!(a_job_goes_from_queued_to_a_picture, jobs_are_cancelled_and_listed_in_pages);

fn a_job_goes_from_queued_to_a_picture(database: Database) {
    let grid = Grid::without_expiry(database);
    let job =
        grid.submit(&json!({"kind": "render", "scene": "box.glb", "size": "50x30", "samples": 8}));
    let status: Value = grid.get(&format!("jobs/{job}?wait=0.01")).json().unwrap();
    assert_eq!(
        (&status["state"], &status["progress"], &status["warnings"]),
        (&json!("queued"), &json!(0.0), &json!([]))
    );
    assert_problem(grid.get(&format!("jobs/{job}/result")), 409, "queued");

    let _agent = grid.agent("a");
    assert_eq!(grid.get(&format!("jobs/{job}?wait=25")).json::<Value>().unwrap()["state"], "done");
    let response = grid.get(&format!("jobs/{job}/result"));
    assert_eq!(response.headers()["content-type"], "image/png");
    let png =
        png::Decoder::new(std::io::Cursor::new(response.bytes().unwrap())).read_info().unwrap();
    assert_eq!((png.info().size(), png.info().srgb.is_some()), ((50, 30), true));
    assert_eq!(crate::support::pixels(&grid.finish(job)).len(), 1500);
    assert_problem(grid.get(&format!("jobs/{job}/result?format=gif")), 400, "gif");
    assert_problem(grid.cancel(job), 409, "already done");
}

fn jobs_are_cancelled_and_listed_in_pages(database: Database) {
    let grid = Grid::without_expiry(database);
    let jobs = [(); 3].map(|()| grid.submit(&small_job()));
    for _ in 0..2 {
        assert_eq!(grid.cancel(jobs[1]).json::<Value>().unwrap()["state"], "cancelled");
    }
    let first: Value = grid.get("jobs?limit=2").json().unwrap();
    let second: Value = grid.get(&format!("jobs?limit=2&cursor={}", first["next"])).json().unwrap();
    let items = [&first, &second].into_iter().flat_map(|page| page["items"].as_array().unwrap());
    let listed: Vec<_> =
        items.map(|job| (job["id"].as_u64().unwrap(), job["state"].as_str().unwrap())).collect();
    assert_eq!(
        (listed, &second["next"]),
        (vec![(3, "queued"), (2, "cancelled"), (1, "queued")], &Value::Null)
    );
    for missing in [JobId(4), JobId(u64::MAX)] {
        assert_problem(grid.cancel(missing), 404, "no job");
    }
}

/// The description is checked in so that API changes show in review. `UPDATE_OPENAPI=1` rewrites
/// it.
#[test]
fn the_description_in_the_docs_is_the_servers_own() {
    let served = Grid::without_expiry(Database::Sqlite).get("openapi.json").text().unwrap() + "\n";
    let copy = fixture("../docs/openapi.json");
    if std::env::var_os("UPDATE_OPENAPI").is_some() {
        fs::write(&copy, &served).unwrap();
    }
    assert!(
        fs::read_to_string(copy).unwrap() == served,
        "the API has changed; run the tests with UPDATE_OPENAPI=1"
    );
    let description: Value = serde_json::from_str(&served).unwrap();
    for reference in
        served.split("\"$ref\": \"#").skip(1).map(|rest| rest.split('"').next().unwrap())
    {
        assert!(description.pointer(reference).is_some(), "{reference} is not defined");
    }
}

#[test]
fn each_mistake_in_a_call_is_named_and_leaves_no_job() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let scene = fs::read(fixture("scenes/box.glb")).unwrap();
    let file = |name: &'static str, bytes: &[u8]| {
        Form::new().part("file", Part::bytes(bytes.to_vec()).file_name(name))
    };
    let with = |key: &str, value: Value| {
        let mut spec = small_job();
        spec[key] = value;
        file("box.glb", &scene).text("spec", spec.to_string())
    };
    for (form, status, cause) in [
        (file("box.glb", &scene), 400, "no field `spec`"),
        (file("box.glb", &scene).text("spec", "kind = 1"), 400, "not JSON"),
        (
            file("box.glb", &scene).text("spec", "[".repeat(5000) + &"]".repeat(5000)),
            400,
            "recursion",
        ),
        (file("box.glb", &scene).text("spec", " ".repeat(100_000)), 413, "at most"),
        (Form::new().text("file", "box.glb"), 400, "-F file=@"),
        (
            file("box.glb", &scene[..3000]).text("spec", small_job().to_string()),
            422,
            "box.glb: the file is truncated",
        ),
        (file("../box.glb", &scene), 422, "leads out"),
        (with("scene", "other.glb".into()), 422, "\"other.glb\" is missing"),
        (with("size", "100000x100000".into()), 422, "out of range"),
        (with("samples", json!(1u64 << 40)), 422, "samples"),
        (with("sampels", 1.into()), 422, "there is no key `sampels`"),
        (with("verify", "twice".into()), 422, "quorum"),
    ] {
        assert_problem(grid.post_job(form), status, cause);
    }
    assert_problem(grid.get("jobs/one"), 400, "one");
    assert_problem(grid.get("jobs/1?wait=NaN"), 404, "no job");
    assert_problem(grid.get("nothing"), 404, "openapi.json");
    assert_eq!(grid.get("jobs").json::<Value>().unwrap()["items"], json!([]));
}
