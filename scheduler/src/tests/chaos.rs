//! Seeded runs in which calls and replies are lost, repeated, delayed and reordered, agents sleep,
//! fail and restart, owners change their minds, and the server restarts.
//!
//! `TestGrid` checks each result's verdict, and `check_invariants` follows every event.

use std::time::Duration;

use idlegrid_api::spec::{Balancer, Flow, Placement, Rule};
use idlegrid_common::OwnerId;

use super::grid::{TestGrid, TestJob};
use super::harness::{placed, sliced, stepped};
use crate::{Caps, Costs, Due, Event, Share};

#[test]
fn every_block_is_accepted_once_nobody_waits_beside_work_and_every_job_ends() {
    for seed in seeds(140) {
        let mut grid = TestGrid::new(2 + seed as usize % 5, seed);
        grid.is_chaotic = true;
        let mut pick = |count: u64| grid.random.next_u64() % count;
        let map = Costs::mapped((0..600).map(|_| 1 << pick(7)));
        let rule = Rule::ALL[seed as usize % Rule::ALL.len()];
        let textbook = if seed % 3 == 0 { map.clone() } else { Costs::even(300) };
        grid.submit(Rule::Adaptive, 2000, Share::default());
        grid.submit_with(rule, textbook, Share::default());
        grid.submit_with(Rule::Adaptive, map, Share { owner: OwnerId(1), ..Share::default() });
        shake(grid);
    }
}

#[test]
fn placed_and_stepped_jobs_end_although_their_plans_come_late() {
    for seed in seeds(60) {
        let mut grid = TestGrid::new(2 + seed as usize % 5, seed);
        grid.is_chaotic = true;
        let rule = Rule::ALL[seed as usize % 3];
        let placement = Placement::ALL[1 + seed as usize / 3 % 3];
        let work = sliced(rule, 500, 7);
        let balancers = Balancer::all_for(Flow::Stepped);
        let blocks = placed(&work, rule, placement, ["none", "dlapgf"][seed as usize % 2]);
        grid.submit_work((work, blocks), Share::default());
        for owner in [0, 1] {
            let (balancer, _) = balancers[grid.random.pick(balancers.len())];
            grid.submit_work(
                stepped(6, 100, balancer),
                Share { owner: OwnerId(owner), ..Share::default() },
            );
        }
        shake(grid);
    }
}

#[test]
fn every_job_ends_under_caps_and_deadlines_that_keep_changing() {
    for seed in seeds(40) {
        let mut grid = TestGrid::new(2 + seed as usize % 5, seed);
        grid.is_chaotic = true;
        let due = |seconds| Some(Duration::from_secs(seconds)).map(|at| Due { at, span: at });
        grid.submit(Rule::Adaptive, 2000, Share { due: due(10 + seed), ..Share::default() });
        let rule = Rule::ALL[seed as usize % Rule::ALL.len()];
        grid.submit(rule, 500, Share { due: due(60), owner: OwnerId(1), ..Share::default() });
        grid.submit_work(stepped(6, 100, "auto"), Share::default());
        let steps = (0..6)
            .map(|at| (Duration::from_secs(12 * at), 100.0 * (1 + grid.random.pick(4)) as f64));
        let caps = Caps { grid: Some(steps.collect()), ..Caps::default() };
        grid.harness.send(Event::CapsChanged(caps));
        shake(grid);
    }
}

pub(super) fn seeds(usual: u64) -> impl Iterator<Item = u64> {
    let count = std::env::var("SEEDS").map_or(usual, |count| count.parse().unwrap());
    (0..count).inspect(|seed| println!("seed {seed}"))
}

/// Runs a fleet's three jobs to their ends.
fn shake(mut grid: TestGrid) {
    for _ in 0..400 {
        grid.step();
        if grid.has_mishap(0.02) {
            let [job, priority, pause] = [(); 3].map(|()| grid.random.next_u64() as usize % 3);
            let priority = (priority as i64).try_into().unwrap();
            let share = grid.jobs[job].share;
            grid.change(job, Share { priority, is_paused: pause == 0, ..share });
        }
    }
    (0..3).for_each(|job| grid.change(job, Share { is_paused: false, ..grid.jobs[job].share }));
    grid.run_until(|grid| grid.jobs.iter().all(TestJob::is_done));
    assert!(grid.jobs.iter().all(|job| job.fault.is_none()), "bad luck has failed a job");
}

#[test]
fn jobs_of_tasks_end_through_any_mishap() {
    for seed in 0..20 {
        let mut grid = TestGrid::new(2 + seed as usize % 5, seed);
        grid.is_chaotic = true;
        let tasks = crate::JobSetup {
            tasks: Some(Default::default()),
            ..super::harness::even(Rule::Adaptive, 30 + 40 * seed)
        };
        grid.submit_loop(tasks, Share::default());
        grid.submit(Rule::Adaptive, 500, Share::default());
        grid.run_until(|grid| grid.jobs.iter().all(|job| job.is_finished));
    }
}
