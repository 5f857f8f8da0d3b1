//! Several jobs on one grid: owners, priorities, pause and resume.

use idlegrid_api::{JobState, JobStatus};
use idlegrid_common::JobId;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::grid::{Grid, endless_job, medium_job, medium_picture, small_job, with};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::{fixture, on_both_databases, until};

on_both_databases!(a_paused_job_stays_paused_through_a_restart_and_resumes_to_the_same_picture);

fn jobs(grid: &Grid, arguments: &[&str]) -> JobStatus {
    let mut command = grid.client(&["--json", "jobs"]);
    serde_json::from_value(Process::ends_with(command.args(arguments), 0).json()).unwrap()
}

fn a_paused_job_stays_paused_through_a_restart_and_resumes_to_the_same_picture(database: Database) {
    let mut grid = Grid::start(database);
    let job = grid.submit(&with(medium_job(), json!({"priority": 9})));
    let mut agent = grid.agent("a");
    grid.wait_for_progress(job, 0.0);
    assert_eq!(grid.act(job, "pause").status(), 200);
    assert_eq!(jobs(&grid, &["pause", "1"]).state, JobState::Paused);
    assert_eq!(jobs(&grid, &["priority", "1", "8"]).spec.priority.to_string(), "8");
    // A job of lower priority could not end if the paused one still had the device.
    grid.finish(grid.submit(&small_job()));
    let paused = grid.status(job);
    assert!(paused.progress < 1.0 && paused.devices == 0 && paused.seconds_left.is_none());

    agent.end(Signal::TERM);
    grid.server.end(Signal::KILL);
    grid.restart();
    let _agent = grid.agent("a");
    grid.finish(grid.submit(&small_job()));
    let later = grid.status(job);
    assert_eq!(
        (later.state, later.progress, later.spec),
        (JobState::Paused, paused.progress, paused.spec)
    );
    assert_eq!(jobs(&grid, &["resume", "1"]).state, JobState::Running);
    assert!(grid.finish(job) == medium_picture());
}

#[test]
fn a_small_job_does_not_wait_for_a_chunk_that_would_take_hours() {
    let grid = Grid::start(Database::Sqlite);
    let _agent = grid.agent("a");
    let huge = grid.submit(&with(endless_job(), json!({"rule": "static", "priority": 100})));
    grid.wait_for_progress(huge, 0.0);
    let scene = fixture("scenes/box.glb");
    let mut small = grid.client(&["render", "-o", "a.png", "--size=64x64", "--samples=4"]);
    Process::ends_with(small.args(["--owner", "Zoë", "--priority", "-3"]).arg(scene), 0);
    let listed = Process::ends_with(&mut grid.client(&["jobs"]), 0).stdout();
    let row: Vec<_> = listed.lines().nth(1).unwrap().split_whitespace().collect();
    assert!(row.windows(3).any(|cells| cells == ["Zoë", "-3", "box.glb,"]), "{listed}");
    grid.wait_for_progress(huge, grid.status(huge).progress);
}

#[test]
fn a_job_waits_for_its_owners_higher_priority_until_it_is_raised() {
    let grid = Grid::start(Database::Sqlite);
    let high = grid.submit(&with(endless_job(), json!({"priority": 1})));
    let low = grid.submit(&small_job());
    let _agent = grid.agent("a");
    until("the agent has had several chunks", || (grid.attempts(high).len() > 10).then_some(()));
    assert_eq!(grid.status(low).state, JobState::Queued);
    jobs(&grid, &["priority", "2", "2"]);
    grid.finish(low);
}

#[test]
fn wrong_changes_are_refused_by_cause() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let open = grid.submit(&small_job());
    let ended = grid.submit(&small_job());
    grid.act(ended, "pause");
    assert_eq!(grid.cancel(ended).status(), 200);
    let change = |id: JobId, body: Value| {
        let call = grid.request(Method::PATCH, &format!("/api/v1/jobs/{id}"));
        call.bearer_auth(&grid.token).json(&body).send().unwrap()
    };
    for (response, status, expected) in [
        (grid.act(ended, "resume"), 409, "already cancelled"),
        (grid.act(JobId(9), "pause"), 404, "no job 9"),
        (change(ended, json!({"priority": 1})), 409, "already cancelled"),
        (change(open, json!({"priority": 101})), 400, "from -100 to 100"),
        (change(open, json!({"rule": "gss"})), 400, "there is no key `rule`"),
    ] {
        assert_eq!(response.status(), status);
        assert!(response.text().unwrap().contains(expected), "{expected}");
    }
    let sleep = json!({"kind": "sleep", "iterations": 1, "costs": "a", "parts": 1}).to_string();
    assert_eq!(
        grid.post_job(reqwest::blocking::multipart::Form::new().text("spec", sleep)).status(),
        422
    );
}
