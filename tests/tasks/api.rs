//! Jobs of tasks as a script sees them, and what the server stores of them.

use std::collections::BTreeSet;

use idlegrid_api::{JobState, JobStatus, Page, Task, TaskState};
use idlegrid_common::JobId;
use reqwest::blocking::multipart::{Form, Part};
use rustix::process::Signal;
use serde_json::json;

use crate::support::cluster::Cluster;
use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::{assert_problem, on_both_databases, until};

on_both_databases!(
    an_open_job_takes_items_and_streams_results_across_a_restart,
    large_outputs_are_counted_backed_up_and_deleted_with_their_job,
);

fn ended(grid: &Grid, job: JobId) -> JobStatus {
    until("the job ends", || Some(grid.status(job)).filter(|job| job.state.is_final()))
}

fn an_open_job_takes_items_and_streams_results_across_a_restart(database: Database) {
    let mut grid = Grid::start(database);
    let _agent = grid.program_agent("a", &[]);
    let job = grid.submit_command(json!({"command": ["cat"], "open": true}));
    let add = |grid: &Grid, after: u64, name: &'static str| {
        let form = Form::new().text("spec", json!({"items": [name]}).to_string());
        let form = form.part("file", Part::text(name.to_uppercase()).file_name(name));
        grid.admin()
            .request(grid, &format!("POST jobs/{job}/tasks?after={after}"))
            .multipart(form)
            .send()
            .unwrap()
    };
    let next = |grid: &Grid, cursor: u64| -> Page<Task> {
        grid.get(&format!("jobs/{job}/results?cursor={cursor}&wait=25")).json().unwrap()
    };

    assert_eq!(add(&grid, 0, "one").status(), 200);
    assert_problem(add(&grid, 0, "one"), 409, "1 task");
    let first = next(&grid, 0);
    assert_eq!(first.items[0].output.0, b"ONE");
    grid.server.end(Signal::KILL);
    grid.restart();
    assert!(!grid.status(job).state.is_final());
    assert_eq!(add(&grid, 1, "two").status(), 200);
    let second = next(&grid, first.next.unwrap());
    assert_eq!((second.items[0].number, &second.items[0].output.0[..]), (2, &b"TWO"[..]));

    assert_eq!(grid.act(job, "close").status(), 200);
    assert_eq!(ended(&grid, job).state, JobState::Done);
    assert_eq!(next(&grid, second.next.unwrap()).next, None);
    assert_problem(add(&grid, 2, "three"), 409, "open");
    grid.fsck();
}

#[test]
fn an_open_job_with_no_tasks_answers_every_call_and_can_be_closed() {
    let mut grid = Grid::start(Database::Sqlite);
    let _agent = grid.program_agent("a", &[]);
    let job = grid.submit_command(json!({"command": ["cat"], "open": true, "deadline": "1h"}));
    let call_all = |grid: &Grid| {
        for call in [
            "",
            "/tasks",
            "/tasks/1",
            "/results",
            "/timeline",
            "/costs",
            "/preview",
            "/attempts",
            "/hosts",
            "/inputs/download",
            "/result",
        ] {
            assert!(!grid.get(&format!("jobs/{job}{call}")).status().is_server_error(), "{call}");
        }
        for action in ["partial", "pause", "resume", "rerun", "retry"] {
            assert!(!grid.act(job, action).status().is_server_error(), "{action}");
        }
    };
    call_all(&grid);
    grid.server.end(Signal::KILL);
    grid.restart();
    assert_eq!(grid.act(job, "close").status(), 200);
    assert_eq!(ended(&grid, job).state, JobState::Done);
    call_all(&grid);
}

fn large_output_job(grid: &Grid) -> JobId {
    let job = grid.submit_command(json!({"command": ["sh", "-c", "seq $1 > numbers; echo made", "_"], "items": [100_000, 200_000]}));
    assert_eq!(ended(grid, job).state, JobState::Done);
    job
}

#[track_caller]
fn assert_has_numbers(grid: &Grid, job: JobId) {
    let text =
        |query: &str| grid.get(&format!("jobs/{job}/tasks/2/output?{query}")).text().unwrap();
    assert!(
        text("file=numbers")
            == (1..=200_000).map(|number| format!("{number}\n")).collect::<String>()
    );
    assert_eq!(text("stdout=true"), "made\n");
}

fn large_outputs_are_counted_backed_up_and_deleted_with_their_job(database: Database) {
    let grid = Grid::start(database);
    let _agent = grid.program_agent("a", &[]);
    let job = large_output_job(&grid);
    assert_has_numbers(&grid, job);
    assert_problem(grid.get(&format!("jobs/{job}/tasks/2/output?file=../x")), 404, "no file");
    let used = || grid.admin().get(&grid, "account")["usage"]["storage"].as_u64().unwrap();
    assert!(used() > 1_800_000, "{}", used());
    grid.fsck();

    Process::ends_with(&mut grid.data_command(&["backup", "copy"]), 0);
    let elsewhere = crate::support::scratch();
    let mut restore = crate::support::process::idlegrid(["restore", "--data=server"]);
    Process::ends_with(restore.arg(grid.path("copy")).current_dir(&elsewhere), 0);
    assert_has_numbers(&Grid::in_folder(elsewhere, Database::Sqlite, &[]), job);

    // A job that has kept the results of another still has them when that is deleted.
    let copy = JobId(
        grid.admin().ask(&grid, &format!("POST jobs/{job}/retry"), json!({}))["id"]
            .as_u64()
            .unwrap(),
    );
    ended(&grid, copy);
    let delete = |job| {
        assert_eq!(
            grid.admin().request(&grid, &format!("DELETE jobs/{job}")).send().unwrap().status(),
            204
        )
    };
    delete(job);
    assert_has_numbers(&grid, copy);
    delete(copy);
    until("the outputs are deleted", || {
        (grid.blob_bytes() < 100_000 && used() < 100_000).then_some(())
    });
    grid.fsck();
}

#[test]
fn outputs_are_kept_in_s3_and_served_by_either_of_two_servers() {
    let cluster = Cluster::on(Database::postgres(), &["--heartbeat=0.2"]);
    let _agent = cluster.servers[1].program_agent("a", &[]);
    let job = large_output_job(&cluster.servers[0]);
    cluster.servers.iter().for_each(|server| assert_has_numbers(server, job));
    cluster.servers[0].fsck();
}

#[test]
fn a_running_task_shows_its_host_and_its_log_and_cancelling_ends_it() {
    let grid = Grid::start(Database::Sqlite);
    let _agent = grid.program_agent("a", &[]);
    let marker = super::marker();
    let job = grid.submit_command(
        json!({"command": ["sh", "-c", "echo step one; sleep $1", "_"], "items": [marker]}),
    );
    let task =
        until("its log shows", || Some(grid.task(job, 1)).filter(|task| task.log == "step one\n"));
    assert!(task.state == TaskState::Running && task.host_name.is_some() && task.seconds.is_some());
    grid.cancel(job);
    until("it is killed", || super::processes_with(&marker).is_empty().then_some(()));
}

#[test]
fn tasks_run_side_by_side_within_the_cores_that_are_lent() {
    let grid = Grid::start(Database::Sqlite);
    let _agent = grid.program_agent_with("a", &["threads=2"]);
    for (cores, most) in [(1, 2), (2, 1)] {
        let timed = "date +%s.%N; sleep 1; date +%s.%N; echo $OMP_NUM_THREADS";
        let job = grid.submit_command(
            json!({"command": ["sh", "-c", timed], "range": "1-4", "cores": cores}),
        );
        ended(&grid, job);
        let numbers = |number| -> Vec<f64> {
            String::from_utf8(grid.task(job, number).output.0)
                .unwrap()
                .lines()
                .map(|line| line.parse().unwrap())
                .collect()
        };
        let runs: Vec<_> = (1..=4).map(numbers).collect();
        let at_once: BTreeSet<_> = runs
            .iter()
            .map(|run| runs.iter().filter(|other| (other[0]..other[1]).contains(&run[0])).count())
            .collect();
        assert_eq!((at_once.last(), runs[0][2]), (Some(&most), f64::from(cores)));
    }
}
