//! Hosts here do 80 blocks a second each.

use std::time::Duration;

use idlegrid_api::spec::Rule;
use idlegrid_common::OwnerId;

use super::grid::TestGrid;
use crate::Share;

const HUGE: u64 = 1 << 24;
const MINUTE: Duration = Duration::from_secs(60);

fn share(owner: u64, priority: i64) -> Share {
    Share { owner: OwnerId(owner), priority: priority.try_into().unwrap(), ..Share::default() }
}

/// Checks each job's share of what is computed in the next minutes.
#[track_caller]
fn expect_shares(grid: &mut TestGrid, minutes: u32, expected: &[f64]) {
    grid.run_for(Duration::from_secs(10));
    grid.jobs.iter_mut().for_each(|job| job.computed = 0);
    grid.run_for(minutes * MINUTE);
    let capacity = f64::from(minutes * 60 * 80) * grid.hosts.len() as f64;
    let shares: Vec<f64> = grid.jobs.iter().map(|job| job.computed as f64 / capacity).collect();
    assert!(shares.iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.04), "{shares:?}");
    assert!(shares.iter().sum::<f64>() > 0.97, "{shares:?}");
}

#[test]
fn owners_share_equally_however_many_jobs_and_whatever_priorities_they_have() {
    for hosts in [1, 12] {
        let mut grid = TestGrid::new(hosts, 1);
        grid.submit(Rule::Adaptive, HUGE, share(1, -50));
        grid.run_for(2 * MINUTE);
        for rule in [Rule::Adaptive, Rule::Static, Rule::Gss] {
            grid.submit(rule, HUGE, share(2, 100));
        }
        expect_shares(&mut grid, 8, &[0.5, 0.167, 0.167, 0.167]);
    }
}

#[test]
fn an_owners_share_goes_to_the_highest_priority_and_follows_a_change() {
    let mut grid = TestGrid::new(4, 1);
    for (owner, priority) in [(1, 0), (1, 5), (2, 0)] {
        grid.submit(Rule::Adaptive, HUGE, share(owner, priority));
    }
    expect_shares(&mut grid, 4, &[0.0, 0.5, 0.5]);
    grid.change(0, share(1, 6));
    expect_shares(&mut grid, 4, &[0.5, 0.0, 0.5]);
    grid.change(0, share(1, 5));
    expect_shares(&mut grid, 4, &[0.25, 0.25, 0.5]);
}

#[test]
fn a_small_job_behind_a_huge_one_starts_within_seconds_whatever_its_rule() {
    for (rule, hosts, owner) in [
        (Rule::Adaptive, 1, 1),
        (Rule::Adaptive, 20, 2),
        (Rule::Static, 1, 2),
        (Rule::Static, 20, 1),
    ] {
        let mut grid = TestGrid::new(hosts, 1);
        grid.submit(rule, HUGE, share(1, 0));
        for wait in [100, 31, 47] {
            grid.run_for(Duration::from_secs(wait));
            let small = grid.submit(Rule::Adaptive, 160 * hosts as u64, share(owner, 0));
            let start = grid.run_until(|grid| grid.jobs[small].computed > 0);
            let rest = grid.run_until(|grid| grid.jobs[small].is_done());
            assert!(start < 6.0 && rest < 9.0, "{rule} on {hosts}: {start} s and {rest} s more");
        }
    }
}

#[test]
fn a_small_job_does_not_wait_for_an_expiry_while_a_huge_one_keeps_everyone_busy() {
    let mut grid = TestGrid::new(4, 1);
    let small = grid.submit(Rule::Adaptive, 3000, share(1, 0));
    grid.submit(Rule::Adaptive, HUGE, share(1, -1));
    grid.run_until(|grid| grid.jobs[small].computed > 2400);
    grid.hosts[0].asleep_until = Duration::MAX;
    let seconds = grid.run_until(|grid| grid.jobs[small].is_done());
    assert!(seconds < 10.0, "{seconds}");
}

#[test]
fn a_paused_job_keeps_its_results_gives_up_its_devices_and_gets_no_back_pay() {
    let mut grid = TestGrid::new(4, 1);
    let job = grid.submit(Rule::Adaptive, HUGE, share(1, 0));
    grid.run_for(MINUTE);
    grid.change(job, Share { is_paused: true, ..share(1, 0) });
    grid.run_for(Duration::from_secs(6));
    let computed = grid.jobs[job].computed;
    assert!(computed - grid.jobs[job].accepted.len() <= 4 * 4, "only a launch each is lost");
    grid.submit(Rule::Adaptive, HUGE, share(1, 0));
    grid.run_for(5 * MINUTE);
    assert_eq!(grid.jobs[job].computed, computed);
    grid.change(job, share(1, 0));
    expect_shares(&mut grid, 4, &[0.5, 0.5]);
}

#[test]
fn a_job_that_no_device_can_run_does_not_upset_the_shares_of_the_others() {
    let mut grid = TestGrid::new(2, 1);
    let broken = grid.submit(Rule::Adaptive, HUGE, share(1, 0));
    grid.jobs[broken].poison = super::harness::blocks(0, HUGE);
    grid.submit(Rule::Adaptive, HUGE, share(2, 0));
    grid.run_for(20 * MINUTE);
    grid.submit(Rule::Adaptive, HUGE, share(3, 0));
    expect_shares(&mut grid, 8, &[0.0, 0.5, 0.5]);
}
