//! Animations: when frames end, in what order they are handed out, and what is learnt of their cost.
//!
//! `TestGrid` checks each frame's end against its store.

use idlegrid_api::spec::{Rule, Verify};
use idlegrid_common::{BlockRange, JobId};

use super::grid::TestGrid;
use super::harness::{Harness, asking, blocks, even};
use crate::core::invariants::job_state;
use crate::{Checks, Costs, Frames, JobSetup, Learning, Share};

const TILES: [u32; 2] = [8, 4];

fn animation(rule: Rule, count: u64, blocks: u64, learning: Option<Learning>) -> JobSetup {
    JobSetup {
        frames: Some(Frames { blocks, input_bytes: 0, learning }),
        ..even(rule, count * blocks)
    }
}

#[test]
fn every_frame_ends_through_any_mishap_under_every_rule_and_map() {
    for (seed, rule) in (0..42).zip(Rule::ALL.into_iter().cycle()) {
        let learning = [None, Some(Learning::Map), Some(Learning::Tree(TILES))][seed % 3];
        let mut grid = TestGrid::new(2 + seed % 4, seed as u64);
        grid.is_chaotic = true;
        let jobs = [rule, Rule::Adaptive]
            .map(|rule| grid.submit_loop(animation(rule, 6, 64, learning), Share::default()));
        grid.run_until(|grid| grid.jobs.iter().all(|job| job.is_finished));
        assert!(jobs.iter().all(|&job| grid.jobs[job].ended.len() == 6), "seed {seed}");
    }
}

#[test]
fn a_block_that_fails_everywhere_costs_only_its_own_frame() {
    let mut grid = TestGrid::new(4, 1);
    let job = grid.submit_loop(animation(Rule::Adaptive, 6, 640, None), Share::default());
    grid.jobs[job].poison = blocks(1300, 1301);
    grid.run_until(|grid| grid.jobs[job].fault.is_some());
    assert_eq!(Vec::from_iter(grid.jobs[job].ended.clone()), [0, 1, 3, 4, 5]);
}

#[test]
fn frames_end_in_turn_all_through_the_job_and_no_host_waits_between_them() {
    let mut grid = TestGrid::new(3, 1);
    // A frame takes the fleet two seconds.
    let job = grid.submit_loop(animation(Rule::Adaptive, 24, 480, None), Share::default());
    let mut seconds = 0.0;
    for frame in 0..24 {
        seconds += grid.run_until(|grid| grid.jobs[job].ended.contains(&frame));
        assert!(seconds < 2.0 * f64::from(frame + 4), "frame {frame} ends after {seconds} s");
    }
    assert!(seconds < 48.0 * 1.03, "{seconds}");
}

#[test]
fn a_frame_waits_for_its_quorum_and_ends_again_if_its_host_is_caught_later() {
    let checked = |verify| JobSetup {
        checks: Checks { verify, server_can_compute: true, ..Checks::none() },
        ..animation(Rule::Adaptive, 20, 100, None)
    };
    let mut grid = TestGrid::of_volunteers(&[Some(1), Some(2), Some(3)], 1);
    let job = grid.submit_loop(checked(Verify::Quorum), Share::default());
    grid.run_until(|grid| !grid.jobs[job].ended.is_empty());
    let findings = grid.harness.scheduler.findings(JobId(job as u64)).unwrap();
    assert!(findings.checking.checked >= 100 && !grid.jobs[job].is_done());
    grid.run_until(|grid| grid.jobs[job].is_finished);

    let job = grid.submit_loop(checked(Verify::Spot), Share::default());
    grid.run_until(|grid| grid.jobs[job].ended.len() >= 5);
    grid.store.behaviours[0] = |_| 1;
    grid.run_until(|grid| grid.jobs[job].is_finished);
    assert!(grid.jobs[job].reopenings > 0 && grid.jobs[job].ended.len() == 20);
}

/// One device computes so many frames, in which the last 4 of 32 tiles take 20 times as long.
fn after_frames(count: u64, rule: Rule, learning: Learning) -> (Harness, u64) {
    let mut harness = Harness::new();
    harness.open_loop(1, animation(rule, 100, 32, Some(learning)));
    let mut request = asking(0, &[]);
    while harness.progress(1).stored < count * 32 {
        let call = request.call + 1;
        let lease = harness.lease(1, request);
        request = harness.finishing(call, &lease, 1.0);
        for report in &mut request.reports {
            let cost = |at| if at % 32 >= 28 { 20 } else { 1 };
            let millis = (report.range.start..report.range.end).map(cost).sum();
            report.busy = std::time::Duration::from_millis(millis).into();
        }
    }
    request.wants_work = false;
    let call = request.call + 1;
    harness.call(1, request);
    (harness, call)
}

#[test]
fn reported_times_teach_the_map_where_a_picture_is_costly() {
    for learning in [Learning::Map, Learning::Tree(TILES)] {
        let (harness, _) = after_frames(8, Rule::Pss, learning);
        let costs = &job_state(&harness.scheduler, JobId(1)).unwrap().costs;
        let cheap = BlockRange::new(640, 644);
        let costly = BlockRange::new(668, 672);
        let ratio = costs.weigh([costly]) / costs.weigh([cheap]);
        assert!((15.0..25.0).contains(&ratio), "{learning:?}: {ratio}");
    }
}

#[test]
fn a_tree_hands_out_whole_leaves_costliest_first_and_has_split_the_costly_ones() {
    let (mut harness, call) = after_frames(8, Rule::Pss, Learning::Tree(TILES));
    let lease = harness.lease(1, asking(call, &[]));
    let first = lease.ranges.iter().next().unwrap().start;
    assert!(lease.ranges.len() == 1 && first % 32 >= 28, "{lease:?}");

    // Before any frame is measured, it goes by the map that it was given.
    let mut harness = Harness::new();
    let costs = Costs::mapped((0..32).map(|at| if at == 9 { 2 } else { 1 })).repeated_over(64);
    harness.open_loop(
        1,
        JobSetup { costs, ..animation(Rule::Pss, 2, 32, Some(Learning::Tree(TILES))) },
    );
    assert_eq!(harness.lease(1, asking(0, &[])).ranges, blocks(8, 12));
}
