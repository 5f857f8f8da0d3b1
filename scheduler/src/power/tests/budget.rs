//! The power budget, with no scheduler.

use std::collections::BTreeSet;
use std::time::Duration;

use idlegrid_api::Prospect;
use idlegrid_common::protocol::{Draw, Lease, Source};
use idlegrid_common::{DeviceId, JobId, LeaseId, OwnerId, RangeSet};

use crate::Ticket;
use crate::fleet::{Device, Effort, Fleet, HeldLease, WaitingCall};
use crate::power::{Caps, Demand, Due, Moment, Power};

const JOB: JobId = JobId(1);
const SECOND: Duration = Duration::from_secs(1);

/// One job of 100,000 blocks, which wants every device.
struct OneJob;

impl Demand for OneJob {
    fn jobs_to_plan(&self, _: usize) -> BTreeSet<JobId> {
        [JOB].into()
    }
    fn is_running(&self, _: JobId) -> bool {
        true
    }
    fn owner(&self, _: JobId) -> Option<OwnerId> {
        None
    }
    fn blocks(&self, _: JobId) -> u64 {
        100_000
    }
    fn blocks_left(&self, _: JobId) -> u64 {
        100_000
    }
    fn has_free_blocks(&self, _: JobId) -> bool {
        true
    }
    fn has_unleased_checks(&self, _: JobId) -> bool {
        false
    }
    fn can_run(&self, _: &Device, _: JobId) -> bool {
        true
    }
    fn can_check(&self, _: &Device, _: JobId) -> bool {
        false
    }
    fn wants(&self, _: &Device, _: JobId) -> bool {
        true
    }
    fn is_awaited(&self, _: &Device) -> bool {
        false
    }
}

fn at(seconds: u32) -> Moment {
    Moment { now: seconds * SECOND, devices: 2 }
}

fn id(host: u64) -> DeviceId {
    Device::of_host(host).id
}

/// A waiting device that draws 100 W.
fn device(host: u64) -> Device {
    let mut device = Device::of_host(host);
    device.telemetry.draw = Draw::new(100.0, Source::Declared);
    device.waiting = Some(WaitingCall { ticket: Ticket(host), until: Duration::MAX });
    device
}

/// Hosts 1 and 2, which have shown 100 and 50 blocks a second on the job.
fn measured() -> (Power, Fleet) {
    let mut power = Power::new(5 * SECOND);
    let mut fleet = Fleet::default();
    power.open_job(JOB, Duration::ZERO);
    for host in [1, 2] {
        let effort = Effort { blocks: 1000.0, seconds: 10.0 * host as f64 };
        power.on_report(&device(host), JOB, effort, 1.0, at(0));
        fleet.put(Box::new(device(host)));
    }
    (power, fleet)
}

fn cap(power: &mut Power, watts: f64) {
    power
        .set_caps(Caps { grid: Some(vec![(Duration::ZERO, watts)]), ..Caps::default() }, at(0).now);
}

#[test]
fn with_no_cap_and_no_deadline_nothing_is_planned_and_everything_is_allowed() {
    let (mut power, _) = measured();
    assert_eq!((power.next_plan(), power.budget()), (None, None));
    assert!(power.refusal(id(2), JOB).is_none() && power.can_start(&device(2), Duration::ZERO));
    assert!(power.issue_permit(&device(2), at(0)).is_none());
}

#[test]
fn a_cap_goes_to_the_efficient_device_and_passes_on_only_when_its_permit_has_run_out() {
    let (mut power, mut fleet) = measured();
    cap(&mut power, 100.0);
    assert!(power.is_plan_due(Duration::ZERO));
    power.plan(&fleet, &OneJob, Duration::ZERO);
    assert_eq!([1, 2].map(|host| power.is_capped_out(id(host))), [false, true]);
    assert!(power.must_stop(&device(2)) && power.budget() == Some(100.0));

    let mut working = device(1);
    let lease = Lease { id: LeaseId(1), job_id: JOB, ranges: RangeSet::default() };
    working.leases.push(HeldLease::new(lease, RangeSet::default(), None));
    assert_eq!(power.issue_permit(&working, at(0)).unwrap().duty.share, 1.0);
    fleet.take(id(1));
    power.on_leave(id(1), at(0));
    let can_start = [1, 10].map(|seconds| {
        power.plan(&fleet, &OneJob, seconds * SECOND);
        power.can_start(&device(2), seconds * SECOND)
    });
    assert_eq!(can_start, [false, true]);
}

#[test]
fn a_distant_deadline_keeps_to_the_efficient_device_and_a_near_one_runs_flat_out() {
    for (seconds, prospect, woken) in [
        (10_000, Prospect::OnTime, vec![(id(1), Some(JOB))]),
        (100, Prospect::Late, vec![(id(1), None), (id(2), None)]),
    ] {
        let (mut power, fleet) = measured();
        power.set_deadline(JOB, Some(Due { at: seconds * SECOND, span: seconds * SECOND }), at(0));
        assert_eq!(power.refusal(id(1), JOB), Some(crate::Obstacle::Starting));
        assert_eq!(power.plan(&fleet, &OneJob, Duration::ZERO), woken);
        assert_eq!(power.prospect(JOB), prospect);
        assert_eq!(power.refusal(id(2), JOB).is_none(), prospect == Prospect::Late);
    }
}
