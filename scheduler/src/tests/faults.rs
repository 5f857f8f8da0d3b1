use std::time::Duration;

use idlegrid_api::spec::Rule;

use super::bench::blocks;
use super::fleet::Fleet;
use crate::{Fault, Share};

fn failures(fleet: &Fleet) -> u32 {
    fleet.hosts.iter().map(|host| host.failures).sum()
}

#[test]
fn a_block_that_fails_everywhere_is_named_after_a_few_tries_and_no_host_is_blamed() {
    for rule in [Rule::Adaptive, Rule::Fac2, Rule::Pss] {
        for (hosts, count, poison) in
            [(3, 20_000, 0), (4, 20_000, 777), (30, 50_000, 1234), (30, 2000, 1999)]
        {
            let mut fleet = Fleet::new(hosts, 1);
            let job = fleet.submit(rule, count, Share::default());
            fleet.jobs[job].poison = blocks(poison, poison + 1);
            fleet.run_until(|fleet| fleet.jobs[job].fault.is_some());
            assert_eq!(fleet.jobs[job].fault, Some(Fault::Block(poison)), "{rule}, {hosts} hosts");
            assert!(failures(&fleet) <= 10, "{rule}, {hosts} hosts: {}", failures(&fleet));

            fleet.run_for(Duration::from_secs(6));
            let next = fleet.submit(Rule::Adaptive, 1 << 20, Share::default());
            fleet.step();
            assert_eq!(fleet.bench.progress(next as u64).devices, hosts as u64);
        }
    }
}

#[test]
fn a_kernel_that_fails_on_every_block_fails_its_job() {
    let mut fleet = Fleet::new(5, 1);
    let job = fleet.submit(Rule::Adaptive, 10_000, Share::default());
    fleet.jobs[job].poison = blocks(0, 10_000);
    assert!(fleet.run_until(|fleet| fleet.jobs[job].fault.is_some()) < 2.0);
    assert!(matches!(fleet.jobs[job].fault, Some(Fault::Everywhere(_))));
}

#[test]
fn hosts_that_fail_every_chunk_are_benched_cannot_fail_the_job_and_earn_their_way_back() {
    for breaking_at in [0, 5] {
        let mut fleet = Fleet::new(6, 1);
        let job = fleet.submit(Rule::Adaptive, 40_000, Share::default());
        fleet.run_for(Duration::from_secs(breaking_at));
        fleet.hosts[1..].iter_mut().for_each(|host| host.is_broken = true);
        fleet.run_for(Duration::from_secs(60));
        // The delays are 0.5, 1, 2 and so on to 32 s.
        assert!(fleet.hosts[1..].iter().all(|host| host.failures == 7));

        fleet.hosts.iter_mut().for_each(|host| host.is_broken = false);
        let seconds = fleet.run_until(|fleet| fleet.jobs[job].is_done());
        assert!(seconds < 90.0, "the one sound host would take over 400 s, and it took {seconds}");
    }
}

#[test]
fn a_lone_bad_block_ends_its_job_on_a_fleet_that_has_proved_nothing() {
    for (rule, hosts) in
        [(Rule::Gss, 3), (Rule::Gss, 50), (Rule::Adaptive, 4), (Rule::Adaptive, 50)]
    {
        let mut fleet = Fleet::new(hosts, 1);
        let job = fleet.submit(rule, 1, Share::default());
        fleet.jobs[job].poison = blocks(0, 1);
        fleet.run_until(|fleet| fleet.jobs[job].fault.is_some());
        assert!(failures(&fleet) <= 9, "{rule}, {hosts} hosts: {}", failures(&fleet));
    }
}

#[test]
fn hosts_that_break_at_the_very_end_do_not_outvote_a_sound_one() {
    for left in [4, 40, 400] {
        let mut fleet = Fleet::new(5, 1);
        fleet.hosts[0].blocks_a_step = 1;
        let job = fleet.submit(Rule::Adaptive, 5000, Share::default());
        fleet.run_until(|fleet| fleet.jobs[job].computed + left >= 5000);
        fleet.hosts[1..].iter_mut().for_each(|host| host.is_broken = true);
        fleet.run_until(|fleet| fleet.jobs[job].is_done());
    }
}
