use std::time::Duration;

use idlegrid_api::spec::Rule;

use super::grid::TestGrid;
use super::harness::blocks;
use crate::{Fault, Share};

fn failures(grid: &TestGrid) -> u32 {
    grid.hosts.iter().map(|host| host.failures).sum()
}

#[test]
fn a_block_that_fails_everywhere_is_named_after_a_few_tries_and_no_host_is_blamed() {
    for rule in [Rule::Adaptive, Rule::Fac2, Rule::Pss] {
        for (hosts, count, poison) in
            [(3, 20_000, 0), (4, 20_000, 777), (30, 50_000, 1234), (30, 2000, 1999)]
        {
            let mut grid = TestGrid::new(hosts, 1);
            let job = grid.submit(rule, count, Share::default());
            grid.jobs[job].poison = blocks(poison, poison + 1);
            grid.run_until(|grid| grid.jobs[job].fault.is_some());
            let fault = Fault::AllBut { latest: poison, count: 1 };
            assert_eq!(grid.jobs[job].fault, Some(fault), "{rule}, {hosts} hosts");
            assert_eq!(grid.jobs[job].accepted.len(), count - 1);
            assert!(failures(&grid) <= 10, "{rule}, {hosts} hosts: {}", failures(&grid));

            grid.run_for(Duration::from_secs(6));
            let next = grid.submit(Rule::Adaptive, 1 << 20, Share::default());
            grid.step();
            assert_eq!(grid.harness.progress(next as u64).devices, hosts as u64);
        }
    }
}

#[test]
fn a_job_goes_on_without_several_bad_blocks_but_not_without_a_hundred() {
    let run = |bad: u64| {
        let mut grid = TestGrid::new(4, 1);
        let job = grid.submit(Rule::Adaptive, 40_000, Share::default());
        grid.jobs[job].poison = (0..bad).map(|at| crate::blocks::block(300 * at + 50)).collect();
        grid.run_until(|grid| grid.jobs[job].fault.is_some());
        (grid.jobs[job].fault.unwrap(), grid.jobs[job].accepted.len())
    };
    assert!(matches!(run(5), (Fault::AllBut { count: 5, .. }, 39_995)), "{:?}", run(5));
    assert!(matches!(run(120), (Fault::Block(_) | Fault::Everywhere(_), _)), "{:?}", run(120));
}

#[test]
fn a_kernel_that_fails_on_every_block_fails_its_job() {
    let mut grid = TestGrid::new(5, 1);
    let job = grid.submit(Rule::Adaptive, 10_000, Share::default());
    grid.jobs[job].poison = blocks(0, 10_000);
    assert!(grid.run_until(|grid| grid.jobs[job].fault.is_some()) < 2.0);
    assert!(matches!(grid.jobs[job].fault, Some(Fault::Everywhere(_))));
}

#[test]
fn hosts_that_fail_every_chunk_back_off_cannot_fail_the_job_and_earn_their_way_back() {
    for breaking_at in [0, 5] {
        let mut grid = TestGrid::new(6, 1);
        let job = grid.submit(Rule::Adaptive, 40_000, Share::default());
        grid.run_for(Duration::from_secs(breaking_at));
        grid.hosts[1..].iter_mut().for_each(|host| host.is_broken = true);
        grid.run_for(Duration::from_secs(60));
        // The delays are 0.5, 1, 2 and so on to 32 s.
        assert!(grid.hosts[1..].iter().all(|host| host.failures == 7));

        grid.hosts.iter_mut().for_each(|host| host.is_broken = false);
        let seconds = grid.run_until(|grid| grid.jobs[job].is_done());
        assert!(seconds < 90.0, "the one sound host would take over 400 s, and it took {seconds}");
    }
}

#[test]
fn a_lone_bad_block_ends_its_job_on_a_fleet_that_has_proved_nothing() {
    for (rule, hosts) in
        [(Rule::Gss, 3), (Rule::Gss, 50), (Rule::Adaptive, 4), (Rule::Adaptive, 50)]
    {
        let mut grid = TestGrid::new(hosts, 1);
        let job = grid.submit(rule, 1, Share::default());
        grid.jobs[job].poison = blocks(0, 1);
        grid.run_until(|grid| grid.jobs[job].fault.is_some());
        assert!(failures(&grid) <= 9, "{rule}, {hosts} hosts: {}", failures(&grid));
    }
}

#[test]
fn hosts_that_break_at_the_very_end_do_not_outvote_a_sound_one() {
    for left in [4, 40, 400] {
        let mut grid = TestGrid::new(5, 1);
        grid.hosts[0].blocks_a_step = 1;
        let job = grid.submit(Rule::Adaptive, 5000, Share::default());
        grid.run_until(|grid| grid.jobs[job].computed + left >= 5000);
        grid.hosts[1..].iter_mut().for_each(|host| host.is_broken = true);
        grid.run_until(|grid| grid.jobs[job].is_done());
    }
}
