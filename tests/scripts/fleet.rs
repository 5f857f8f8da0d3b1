//! What each host is doing, and why.

use idlegrid_api::{FleetStatus, HostState};
use rustix::process::Signal;

use crate::support::grid::{Grid, endless_job};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::volunteer::Volunteer;
use crate::support::{on_both_databases, until};

on_both_databases!(a_host_says_why_it_does_not_work_and_can_be_disabled);

fn a_host_says_why_it_does_not_work_and_can_be_disabled(database: Database) {
    let mut grid = Grid::start(database);
    let mut volunteer = Volunteer::start(&grid, &["when=always"], &[]);
    let wait_for = |grid: &Grid, state: HostState| {
        until(&format!("it is {state}"), || grid.hosts().pop().filter(|host| host.state == state))
    };
    assert_eq!(
        wait_for(&grid, HostState::Waiting).why.unwrap(),
        "it is free, and no job has work to give"
    );
    let job = grid.submit(&endless_job());
    grid.wait_for_progress(job, 0.0);
    let device = wait_for(&grid, HostState::Working).devices.remove(0);
    assert!(device.job == Some(job) && device.speed.unwrap() > 0.0, "{device:?}");

    volunteer.ask(&["pause"]);
    assert_eq!(wait_for(&grid, HostState::Resting).why.unwrap(), "it is paused by the volunteer");
    until("the job says so", || {
        grid.status(job).waiting.filter(|why| why.starts_with("1 PC is paused"))
    });
    volunteer.ask(&["resume"]);
    wait_for(&grid, HostState::Working);

    Process::ends_with(&mut grid.client(&["hosts", "disable", "1"]), 0);
    wait_for(&grid, HostState::Disabled);
    until("it has stopped", || volunteer.process.children().is_empty().then_some(()));
    assert_eq!(grid.status(job).devices, 0);
    Process::ends_with(&mut grid.client(&["hosts", "enable", "1"]), 0);
    grid.wait_for_progress(job, grid.status(job).progress);

    volunteer.process.end(Signal::TERM);
    wait_for(&grid, HostState::Offline);
    grid.cancel(job);
    grid.server.end(Signal::TERM);
    grid.restart();
    // A server that has just started cannot tell a PC that is off from one that has yet to call.
    let host = wait_for(&grid, HostState::Unknown);
    assert!(host.devices[0].info == device.info && host.seen_ms.is_some());
    until("the throughput adds up to its credit", || {
        let FleetStatus { throughput, step_ms, .. } = grid.get("fleet").json().unwrap();
        let work = throughput.iter().sum::<f64>() * step_ms as f64 / 1e3;
        ((work / host.credit - 1.0).abs() < 1e-3).then_some(())
    });
}
