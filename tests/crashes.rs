//! A picture must be bit-identical whichever process crashes during the render.

use std::collections::HashSet;

use idlegrid_common::RangeSet;
use rustix::process::Signal;

use crate::support::grid::{Grid, medium_job, medium_picture, small_job, undisturbed};
use crate::support::postgres::Database;
use crate::support::process::{Process, parent_of_living};
use crate::support::proxy::{Proxy, Record};
use crate::support::{on_both_databases, until};

on_both_databases!(
    three_agents_draw_what_one_does,
    a_killed_agent_loses_no_acknowledged_block,
    a_killed_server_loses_no_acknowledged_block
);

fn three_agents_draw_what_one_does(database: Database) {
    let grid = Grid::start(database);
    let _agents = ["a", "b", "c"].map(|name| grid.agent(name));
    let mut textbook = medium_job();
    textbook["rule"] = "fac2".into();
    for job in [grid.submit(&medium_job()), grid.submit(&textbook)] {
        assert!(grid.finish(job) == medium_picture());
        assert!(
            grid.attempts(job).iter().map(|attempt| attempt.host).collect::<HashSet<_>>().len() > 1
        );
    }
}

/// The medium job without verification, so that no block is leased a second time as a check.
fn unchecked_medium_job() -> serde_json::Value {
    crate::support::grid::with(medium_job(), serde_json::json!({"verify": "none"}))
}

fn a_killed_agent_loses_no_acknowledged_block(database: Database) {
    let grid = Grid::start(database);
    let proxy = Proxy::start(&grid.link, Record { gate: Some(120), ..Record::default() });
    let mut victim = grid.agent_via("victim", &proxy.link);
    let job = grid.submit(&unchecked_medium_job());
    grid.wait_for_progress(job, 0.2);
    let children = victim.children();
    victim.end(Signal::KILL);
    assert_eq!(children.len(), 1);
    until("its kernel process has ended too", || {
        parent_of_living(children[0]).is_none().then_some(())
    });
    assert!(grid.status(job).progress < 1.0);
    proxy.record().gate = None;

    let _others = ["b", "c"].map(|name| grid.agent_via(name, &proxy.link));
    assert!(grid.finish(job) == medium_picture());
    assert_eq!(proxy.record().leased_again, RangeSet::default());
}

fn a_killed_server_loses_no_acknowledged_block(database: Database) {
    let mut grid = Grid::start(database);
    let proxy = Proxy::start(&grid.link, Record::default());
    let _agents = ["a", "b"].map(|name| grid.agent_via(name, &proxy.link));
    proxy.record().gate = Some(60);
    let job = grid.submit(&unchecked_medium_job());
    for (share, next_gate) in [(0.1, Some(130)), (0.4, None)] {
        let progress = grid.wait_for_progress(job, share);
        grid.server.end(Signal::KILL);
        let acknowledged = proxy.record().acknowledged.clone();
        grid.restart();
        assert!(grid.server.log().contains("resumes with"), "it died in the middle of the job");
        assert!(grid.status(job).progress >= progress);
        let stored: RangeSet = grid.attempts(job).iter().map(|attempt| attempt.range).collect();
        assert_eq!(acknowledged.difference(&stored), RangeSet::default());
        proxy.record().gate = next_gate;
    }
    assert!(grid.finish(job) == medium_picture());
    assert_eq!(proxy.record().leased_again, RangeSet::default());
}

#[test]
fn opencl_gives_the_same_bits_through_a_killed_agent_and_a_killed_server() {
    let expected = undisturbed(&medium_job(), "opencl");
    let mut grid = Grid::start(Database::Sqlite);
    let proxy = Proxy::start(&grid.link, Record { gate: Some(100), ..Record::default() });
    let mut agents = ["a", "b", "c"]
        .map(|name| Process::start(&mut grid.agent_command(name, &proxy.link, "opencl")));
    agents.iter().for_each(|agent| agent.wait_for_log("working as host"));
    let job = grid.submit(&medium_job());
    grid.wait_for_progress(job, 0.1);
    agents[0].end(Signal::KILL);
    grid.server.end(Signal::KILL);
    grid.restart();
    assert!(grid.server.log().contains("resumes with"));
    proxy.record().gate = None;
    assert!(grid.finish(job) == expected);
    assert!(grid.attempts(job).iter().all(|attempt| !attempt.device.driver.contains("native")));
}

#[test]
fn a_crash_of_postgres_only_delays_a_job() {
    let mut grid = Grid::start(Database::own_postgres());
    let agent = grid.agent("a");
    let job = grid.submit(&medium_job());
    grid.wait_for_progress(job, 0.2);
    let Database::Postgres(postgres) = &mut grid.database else { unreachable!() };
    postgres.crash();
    agent.wait_for_log("could not store the results");
    postgres.restart();
    assert!(grid.finish(job) == medium_picture());
}

#[test]
fn sigterm_stops_the_server_cleanly_and_it_keeps_its_jobs_and_secrets() {
    let mut grid = Grid::without_expiry(Database::Sqlite);
    let _waiting = grid.agent("a");
    let job = grid.submit(&small_job());
    let picture = grid.finish(job);
    assert!(grid.server.end(Signal::TERM).success());
    assert!(!grid.server.log().contains("still under way"), "a waiting agent does not hold it up");
    assert!(!grid.path("server/idlegrid.db-wal").exists(), "the database was closed");
    grid.restart();
    assert!(grid.finish(job) == picture);
    assert!(grid.finish(grid.submit(&small_job())) == picture);
}

#[test]
fn no_work_is_sent_to_an_agent_that_died_while_it_waited() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let mut dead = grid.agent("dead");
    grid.finish(grid.submit(&small_job()));
    until("it has long been idle", || dead.children().is_empty().then_some(()));
    dead.end(Signal::KILL);
    let _living = grid.agent("living");
    // If the dead agent were granted a lease, the test would time out before it expired.
    grid.finish(grid.submit(&small_job()));
}

#[test]
fn a_job_whose_input_the_server_has_lost_fails_and_says_so() {
    let grid = Grid::start(Database::Sqlite);
    let job = grid.submit(&small_job());
    for blob in grid.blobs() {
        std::fs::write(blob, "rot").unwrap();
    }
    let _agent = grid.agent("a");
    assert!(until("the job fails", || grid.status(job).error).contains("blob store"));
    grid.finish(grid.submit(&small_job()));
}
