//! Filtering the API's lists.

use serde_json::{Value, json};

use crate::support::grid::{Grid, small_job, with};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::scripted::Scripted;
use crate::support::{assert_problem, on_both_databases};

on_both_databases!(jobs_and_hosts_are_found_by_state_owner_and_text);

fn jobs_and_hosts_are_found_by_state_owner_and_text(database: Database) {
    let grid = Grid::without_expiry(database);
    let admin = grid.admin();
    let owner = grid.person("Olga", "owner");
    grid.submit(&with(small_job(), json!({"name": "Élan 100%"})));
    Scripted::join(&grid, "Lab_1").lease(&grid);
    Scripted::join_with(&grid, "LabX1", &grid.link_for("vera"));
    owner.submit(&grid, &small_job());
    owner.submit(&grid, &json!({"kind": "mandelbrot", "size": "8x8", "name": "1000 steps"}));
    grid.cancel(grid.submit(&small_job()));

    let ids = |page: Value| {
        page["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|item| item["id"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    for (list, expected) in [
        ("jobs?state=running", &[1][..]),
        ("jobs?state=queued", &[3, 2]),
        ("jobs?state=queued&limit=1&cursor=3", &[2]),
        ("jobs?state=cancelled", &[4]),
        ("jobs?kind=mandelbrot", &[3]),
        ("jobs?account=OLGA&q=BOX", &[2]),
        ("jobs?q=élan", &[1]),
        ("jobs?q=100%25", &[1]),
        ("jobs?q=%00'!", &[]),
        ("hosts?state=working", &[1]),
        ("hosts?state=offline&limit=1", &[2]),
        ("hosts?q=lab_", &[1]),
        ("hosts?q=VERA", &[2]),
    ] {
        assert_eq!(ids(admin.get(&grid, list)), expected, "{list}");
    }
    assert!(grid.status(idlegrid_common::JobId(2)).waiting.unwrap().contains("on other jobs"));
    assert_eq!(ids(owner.get(&grid, "jobs?account=admin")), [0; 0]);
    for list in ["jobs", "hosts"] {
        assert_problem(grid.get(&format!("{list}?state=busy")), 400, "busy");
    }
    let listed = Process::ends_with(
        &mut grid.client(&["jobs", "list", "--search=steps", "--state=queued"]),
        0,
    )
    .stdout();
    let (table, _advice) = listed.split_once("\n\n").unwrap();
    assert!(
        table.lines().count() == 2 && table.contains("1000 steps (1 device is on other jobs"),
        "{listed}"
    );
}
