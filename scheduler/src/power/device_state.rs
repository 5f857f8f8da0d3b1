//! One device's part in the plan, and what it has been told.

use std::time::Duration;

use idlegrid_common::JobId;
use idlegrid_common::protocol::{Draw, WINDOW};

use super::allowances::{Allowance, Throttle};
use super::efficiency::WELL_MEASURED;
use crate::fleet::Device;

/// A launch is assumed to last twice the longest yet, but at most this many seconds more.
const LAUNCH_SLACK: f64 = 0.4;
/// The seconds that a launch is assumed to last, before any has been measured.
const FIRST_LAUNCH: f64 = 1.0;
/// A launch and the one that is queued behind it are assumed to last this many launches.
const QUEUED_LAUNCHES: f64 = 1.5;
/// Launches of up to this many seconds are short. An agent aims at one second at most.
const SHORT_LAUNCH: f64 = 1.5;
/// An agent ends a launch that is no longer wanted once the launch is this old.
const UNWANTED_LAUNCH_LIMIT: Duration = Duration::from_secs(2);
/// A device has stalled if it has power and work, and reports nothing for `STALL_GRACE` beyond the
/// time of `STALL_BLOCKS` blocks.
const STALL_GRACE: Duration = Duration::from_secs(30);
const STALL_BLOCKS: f64 = 4.0;
/// A stalled device ranks last until it reports, or for this many times as long as it was waited for.
const STALL_LIFE: u32 = 20;
/// Under a cap, a device goes on for this long when a reply is late.
const LATE_REPLY_GRACE: Duration = Duration::from_secs(1);

/// A device's part in the plan.
#[derive(Clone, Copy)]
pub(super) struct DevicePlan {
    /// `None` if no job wanted the device, or it was silent, or it has joined since the plan.
    pub allowance: Option<Allowance>,
    /// The job with a deadline that it works for.
    pub job_id: Option<JobId>,
    /// The share of its time that jobs want.
    pub duty: f64,
    /// Whether a job that runs flat out wants it.
    pub is_flat_out: bool,
    /// Whether its host should stay awake, in case a deadline needs it.
    pub stands_by: bool,
    /// If there is work for it, the seconds that a block should take; 0 if that is unknown.
    pub block_time: Option<f64>,
}

impl DevicePlan {
    pub const NONE: Self = Self {
        allowance: None,
        job_id: None,
        duty: 0.0,
        is_flat_out: false,
        stands_by: false,
        block_time: None,
    };

    /// Whether a job wants it, and more efficient devices use up a cap.
    pub fn is_capped_out(&self) -> bool {
        self.allowance.is_some_and(|allowance| allowance.duty == 0.0)
    }

    /// The share of its time that the caps leave it.
    pub fn allowed_duty(&self) -> f64 {
        self.allowance.map_or(1.0, |allowance| allowance.duty)
    }
}

pub(super) struct DeviceState {
    pub plan: DevicePlan,
    /// The last duty above 0 that a plan wanted. The device finishes its leases at this duty if the
    /// plan no longer wants it.
    pub wanted_duty: f64,
    /// The duty that it was last told.
    told_duty: f64,
    /// The lowest duty that may have slowed its latest reports, and until when it may slow them.
    pub least_duty: f64,
    least_duty_until: Duration,
    /// Since when it has had power and work without reporting.
    awaited_since: Option<Duration>,
    stalled_until: Duration,
}

impl DeviceState {
    pub const UNPLANNED: Self = Self {
        plan: DevicePlan::NONE,
        wanted_duty: 1.0,
        told_duty: 1.0,
        least_duty: 1.0,
        least_duty_until: Duration::ZERO,
        awaited_since: None,
        stalled_until: Duration::ZERO,
    };

    /// Takes a new plan, and notices if the device has stalled.
    pub fn set_plan(&mut self, plan: DevicePlan, device: &Device, now: Duration) {
        self.plan = plan;
        if plan.duty > 0.0 {
            self.wanted_duty = plan.duty.min(1.0);
        }
        let duty = plan.duty.min(plan.allowed_duty());
        let Some(block_time) = plan.block_time.filter(|_| duty > 0.0 && !self.is_stalled(now))
        else {
            self.awaited_since = None;
            return;
        };
        let waited = now - *self.awaited_since.get_or_insert(now);
        let worked = waited.saturating_sub(STALL_GRACE).as_secs_f64() * duty;
        if worked > STALL_BLOCKS * block_time.max(launch_seconds(device)) {
            self.stalled_until = now + STALL_LIFE * waited;
        }
    }

    pub fn is_stalled(&self, now: Duration) -> bool {
        now < self.stalled_until
    }

    pub fn on_report(&mut self) {
        self.awaited_since = None;
        self.stalled_until = Duration::ZERO;
    }

    /// Notes the duty that a working device is told, and by when it will have called again.
    pub fn on_told(&mut self, duty: f64, device: &Device, next_call_at: Duration) {
        self.told_duty = duty;
        if duty <= self.least_duty || device.progressed_at > self.least_duty_until {
            self.least_duty = duty;
            self.least_duty_until = next_call_at + WINDOW;
        }
    }

    /// How long a device's watts stay reserved once it is told to stop. That covers its launch, unless
    /// it ended the launch when it left, and the pause that its duty requires after a launch.
    pub fn wind_down(&self, device: &Device, has_left: bool) -> Duration {
        let seconds = launch_seconds(device);
        let pause = if self.told_duty > 0.0 { seconds * (1.0 / self.told_duty - 1.0) } else { 0.0 };
        let launch = Duration::from_secs_f64(QUEUED_LAUNCHES * seconds).min(UNWANTED_LAUNCH_LIMIT);
        (launch * u32::from(!has_left) + Duration::from_secs_f64(pause.min(1e3))).min(WINDOW)
    }
}

pub(super) fn draw(device: &Device) -> Draw {
    device.telemetry.draw
}

/// The longest that a launch on a device is assumed to last.
fn launch_seconds(device: &Device) -> f64 {
    let longest = device.telemetry.longest_launch.as_secs_f64();
    if longest > 0.0 { longest + longest.min(LAUNCH_SLACK) } else { FIRST_LAUNCH }
}

pub(super) fn throttle(device: &Device) -> Throttle {
    Throttle { watts: draw(device).watts, launch: launch_seconds(device) }
}

/// Whether a device's launches on a job are known to be short, so that it can keep to a partial duty.
pub(super) fn has_short_launches(device: &Device, job_id: JobId) -> bool {
    let usage = device.record(job_id).and_then(|record| record.usage);
    usage.is_some_and(|usage| usage.blocks as f64 >= WELL_MEASURED)
        && launch_seconds(device) <= SHORT_LAUNCH
}

/// How long a permit lasts, for a device that is told to call again within `next_call`.
pub(super) fn permit_life(device: &Device, next_call: Duration) -> Duration {
    next_call * 5 / 4 + 2 * device.round_trip + LATE_REPLY_GRACE
}

/// Whether a device has missed its call for so long that its permit has run out.
pub(super) fn is_silent(device: &Device, now: Duration) -> bool {
    device.waiting.is_none() && now > device.answered_at + permit_life(device, device.next_call)
}

#[test]
fn the_limit_on_unwanted_launches_is_the_agents() {
    assert_eq!(UNWANTED_LAUNCH_LIMIT, idlegrid_leases::UNWANTED_LAUNCH_LIMIT);
}
