//! A gang, with no scheduler.

use std::time::Duration;

use idlegrid_api::spec::Cut;
use idlegrid_common::protocol::{Lease, Report};
use idlegrid_common::{DeviceId, JobId, SplitMix64};

use super::{Candidate, Gang};
use crate::fleet::Device;

const SECOND: Duration = Duration::from_secs(1);
const TILES: u64 = 16;

fn gang() -> Gang {
    let cut = Cut { tile: Some(4), depth: None, checkpoint: Some(10) };
    Gang::new(cut.tiling([16; 2], 1, 100).unwrap(), "greedy".parse().unwrap())
}

/// Starts an epoch at time 0, with hosts 1 and 2 as the candidates.
fn start(gang: &mut Gang, epoch: u64) -> Vec<(DeviceId, Lease)> {
    gang.disband();
    let devices = [1, 2].map(Device::of_host);
    let candidates = devices.iter().map(|device| Candidate { device, duty: 1.0 }).collect();
    let mut plan = gang.form(candidates, Some(epoch * TILES), 0, Duration::ZERO).solve();
    assert!(!gang.try_end_epoch(true, Duration::ZERO), "it waits for the plan");
    let leases = plan.take_leases(JobId(1), &mut SplitMix64::new(epoch));
    gang.start_epoch(plan, &leases);
    leases
}

fn report(gang: &mut Gang, (id, lease): &(DeviceId, Lease), per_tile: Duration) {
    for range in lease.ranges.iter() {
        let busy = (per_tile * range.len() as u32).into();
        let report = Report { lease: lease.id, range, busy, bytes: 0, paces: Default::default() };
        gang.on_report(*id, &report, SECOND);
    }
}

fn sizes(leases: &[(DeviceId, Lease)]) -> Vec<(u64, u64)> {
    leases.iter().map(|(id, lease)| (id.host.0, lease.ranges.len())).collect()
}

#[test]
fn an_epoch_ends_when_all_have_reported_and_the_next_is_divided_by_their_speeds() {
    let mut gang = gang();
    let leases = start(&mut gang, 0);
    assert_eq!(sizes(&leases), [(1, 8), (2, 8)]);
    let (id, lease) = leases[0].clone();
    assert_eq!([gang.grant(id), gang.grant(id)], [Some(lease), None]);
    report(&mut gang, &leases[0], SECOND);
    assert!(!gang.try_end_epoch(true, SECOND));
    report(&mut gang, &leases[1], 3 * SECOND);
    assert!(gang.try_end_epoch(true, SECOND));
    assert_eq!(sizes(&start(&mut gang, 1)), [(1, 12), (2, 4)]);
}

#[test]
fn a_member_that_leaves_aborts_the_epoch_and_sits_it_out_unless_it_had_reported() {
    let mut gang = gang();
    let leases = start(&mut gang, 0);
    report(&mut gang, &leases[0], SECOND);
    gang.on_leave(leases[0].0);
    assert!(!gang.is_aborted());
    gang.on_leave(leases[1].0);
    assert!(gang.is_aborted());
    assert_eq!(sizes(&start(&mut gang, 0)), [(1, 16)]);
}

#[test]
fn a_gang_that_makes_no_progress_is_aborted_and_is_given_twice_as_long_the_next_time() {
    let mut gang = gang();
    for timeout in [30, 60] {
        start(&mut gang, 0);
        gang.check_timeouts(timeout * SECOND);
        assert!(!gang.is_aborted());
        gang.check_timeouts((timeout + 1) * SECOND);
        assert!(gang.is_aborted());
    }
}
