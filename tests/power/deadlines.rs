//! Jobs with deadlines.

use idlegrid_api::Prospect;
use rustix::process::Signal;
use serde_json::json;

use super::{agent, ask, wait_for_why};
use crate::support::daemons::Daemons;
use crate::support::grid::{Grid, endless_job, medium_job, medium_picture, small_job, with};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::volunteer::Volunteer;
use crate::support::{assert_problem, fixture, on_both_databases, until};

const NOT_NEEDED: &str = "more efficient devices will meet the deadline";

on_both_databases!(
    a_far_deadline_keeps_to_the_efficient_agent_through_a_restart_until_it_is_lifted
);

fn a_far_deadline_keeps_to_the_efficient_agent_through_a_restart_until_it_is_lifted(
    database: Database,
) {
    let mut grid = Grid::start(database);
    let _agents = [agent(&grid, &grid.link, 900), agent(&grid, &grid.link, 9)];
    let job = grid.submit(&with(medium_job(), json!({"deadline": "8h"})));
    let due = grid.status(job).due.unwrap().at_ms;
    assert_eq!(due, grid.status(job).submitted_ms + 8 * 3_600_000);
    let is_paced = |grid: &Grid| {
        until("it is on time", || {
            grid.status(job).due.filter(|it| it.prospect == Prospect::OnTime)
        });
        wait_for_why(grid, 1, NOT_NEEDED);
        until("the other rests nine tenths of its time", || {
            grid.admin().get(grid, "power")["budget"]
                .as_f64()
                .filter(|watts| (watts - 0.9).abs() < 1e-6)
        });
    };
    is_paced(&grid);
    grid.server.end(Signal::KILL);
    grid.restart();
    is_paced(&grid);
    assert_eq!(grid.status(job).due.unwrap().at_ms, due);

    // Meanwhile, a job without a deadline uses every device.
    let other = grid.submit(&endless_job());
    until("both work on it", || (grid.contributions(other).len() == 2).then_some(()));
    grid.cancel(other);
    assert_eq!(ask(&grid, &["jobs", "deadline", "1", "none"])["due"], json!(null));
    assert!(grid.finish(job) == medium_picture());
}

#[test]
fn one_that_cannot_be_met_says_so_and_runs_flat_out() {
    let grid = Grid::start(Database::Sqlite);
    let _agents = [agent(&grid, &grid.link, 900), agent(&grid, &grid.link, 9)];
    let mut render =
        grid.client(&["render", "--size=4000x4000", "--samples=500", "-o=a.png", "--deadline=10m"]);
    let client = Process::start(render.arg(fixture("scenes/box.glb")));
    client.wait_for_log("warning: the deadline: it cannot be met");
    until("both work", || (grid.admin().get(&grid, "power")["budget"] == 909.0).then_some(()));

    let soon = grid.admin().send(&grid, "PATCH jobs/1", json!({"deadline": "soon"}));
    assert_problem(soon, 400, "a deadline is a time");
    let changed = grid.admin().ask(&grid, "PATCH jobs/1", json!({"priority": 3}));
    assert_eq!(
        (&changed["due"]["asked"], &changed["due"]["prospect"]),
        (&json!("10m"), &json!("late"))
    );
}

#[test]
fn a_time_of_day_is_by_the_owners_clock() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let job = grid.submit(&small_job());
    let mut command = grid.client(&["jobs", "deadline", "1", "7:30"]);
    Process::ends_with(command.env("TZ", "<+0545>-5:45"), 0);
    let job = grid.status(job);
    assert_eq!(job.due.as_ref().unwrap().asked, "07:30+05:45");
    assert_eq!(job.due.unwrap().at_ms % 86_400_000, 105 * 60_000);
    assert_eq!(job.spec.deadline.unwrap().to_string(), "07:30+05:45");
    assert_eq!(ask(&grid, &["jobs", "rerun", "1"])["due"]["asked"], "07:30+05:45");
}

#[test]
fn a_pc_that_no_deadline_needs_is_let_sleep() {
    let grid = Grid::start(Database::Sqlite);
    let daemons = Daemons::start();
    let address = &*daemons.bus.address;
    let environment = [("DBUS_SESSION_BUS_ADDRESS", address), ("DBUS_SYSTEM_BUS_ADDRESS", address)];
    let limits = ["when=always", "keep_awake=true", "watts.cpu=9", "watts.idle=900"];
    let volunteer = Volunteer::start(&grid, &limits, &environment);
    let job = grid.submit(&with(endless_job(), json!({"deadline": "300d"})));
    until("it keeps the PC awake", || daemons.is_kept_awake().then_some(()));
    grid.wait_for_progress(job, 0.0);

    // This host draws more power while it computes, but does not have to be kept awake.
    let _other = agent(&grid, &grid.link, 20);
    wait_for_why(&grid, 1, NOT_NEEDED);
    until("it has let go of its device", || volunteer.process.children().is_empty().then_some(()));
    until("it lets the PC sleep", || (!daemons.is_kept_awake()).then_some(()));
}
