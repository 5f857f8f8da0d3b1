//! When a device should call next.
//!
//! A call is the only way to tell a device anything, and all that it has not reported is lost if it
//! vanishes. So calls come faster as a job nears its end, and on a fleet whose hosts vanish often.
//! They come more slowly on a fleet that would otherwise overload the server.

use std::time::Duration;

use idlegrid_common::SplitMix64;

use super::job_table::JobTable;
use crate::fleet::{Device, call_spacing};
use crate::{LARGE_FLEET, Timing};

/// A device calls this many times in the time that its job has left, or that it has been stalled.
const CALLS_PER_SPAN: u32 = 4;
/// The share of the fleet's work that may be lost with hosts that vanish.
const BEARABLE_LOSS: f64 = 0.01;
/// To keep losses down, heartbeats come at most this many times as often as usual.
const MAX_SPEED_UP: f64 = 3.0;
/// On a fleet larger than this, first calls are staggered.
const STAGGER_ABOVE: u64 = 500;
/// The delay that a busy PC may add to a call.
const JITTER: Duration = Duration::from_millis(50);

/// Chooses the time between calls, from how often working devices have vanished of late.
pub(super) struct Pacer {
    timing: Timing,
    /// Decaying sums: the devices that have vanished, and the seconds that all devices have worked.
    vanished: f64,
    worked_seconds: f64,
    /// How many devices were online before a restart, and until when they are expected back.
    expected_devices: u64,
    expected_until: Duration,
}

impl Pacer {
    pub fn new(timing: Timing) -> Self {
        Self {
            timing,
            vanished: 0.0,
            worked_seconds: 0.0,
            expected_devices: 0,
            expected_until: Duration::ZERO,
        }
    }

    /// Paces calls as for this many devices, until each has had two chances to call. Otherwise the first
    /// to come back after a restart would call so often that the rest could not get through.
    pub fn expect(&mut self, devices: u64, now: Duration) {
        self.expected_devices = devices;
        self.expected_until = now + 2 * self.timing.for_fleet(devices).heartbeat;
    }

    /// The number of devices for which calls are paced.
    pub fn fleet_size(&self, online: u64, now: Duration) -> u64 {
        if now < self.expected_until { online.max(self.expected_devices) } else { online }
    }

    /// Counts a call from this `run` of an agent, before the device itself notes the call. An agent
    /// that has restarted while it held leases counts as having vanished.
    pub fn on_call(&mut self, device: &Device, run: u64, now: Duration) {
        if device.leases.is_empty() {
            return;
        }
        if run == device.latest_call.0 {
            self.worked_seconds += (now - device.answered_at).as_secs_f64();
        } else {
            self.on_vanish();
        }
    }

    pub fn on_vanish(&mut self) {
        const KEPT: f64 = 0.97;
        self.vanished = self.vanished * KEPT + 1.0;
        self.worked_seconds *= KEPT;
    }

    /// The seconds between calls at which [`BEARABLE_LOSS`] is lost. A host that vanishes loses half
    /// of that interval, on average.
    fn bearable_silence(&self) -> Option<f64> {
        // One loss alone says nothing about the next.
        (self.vanished > 1.0)
            .then(|| 2.0 * BEARABLE_LOSS * self.worked_seconds / (self.vanished - 1.0))
    }

    /// How soon a device should call again, as one of `online`.
    pub fn next_call(&self, device: &Device, jobs: &JobTable, online: u64) -> Duration {
        let heartbeat = self.timing.for_fleet(online).heartbeat;
        let least = call_spacing(device.round_trip, online).max(device.stall() / CALLS_PER_SPAN);
        let for_job = |job_id| {
            let job = jobs.get(job_id).filter(|job| job.has_work_stealing)?;
            let near_the_end = job.time_left().unwrap_or_default() / CALLS_PER_SPAN;
            // For a given number of calls in all, the least work is lost if each device calls in
            // proportion to the square root of its rate.
            let relative_rate =
                device.rate(job_id).zip(job.workers.mean_rate()).map(|(own, mean)| own / mean);
            let usual = heartbeat.as_secs_f64();
            let safe = self.bearable_silence().map_or(usual, |silence| {
                (silence / relative_rate.unwrap_or(1.0).sqrt()).min(usual).max(usual / MAX_SPEED_UP)
            });
            Some(near_the_end.min(Duration::from_secs_f64(safe)).max(least))
        };
        let wanted = device.leases.iter().filter_map(|held| for_job(held.lease.job_id));
        wanted.fold(heartbeat, Duration::min)
    }
}

/// Shortens a wait at random, on a fleet of this size. Devices that arrive together would otherwise go on
/// calling in step, and so would those of a large fleet that were held up together.
pub(super) fn stagger(
    wait: Duration,
    is_first: bool,
    fleet_size: u64,
    random: &mut SplitMix64,
) -> Duration {
    let largest_cut = if fleet_size > u64::from(LARGE_FLEET) {
        // A shorter wait means more calls, for which this fleet's server has little room.
        0.1
    } else if is_first && fleet_size > STAGGER_ABOVE {
        0.9
    } else {
        return wait;
    };
    wait.mul_f64(1.0 - largest_cut * random.fraction())
}

/// When a device that has not called is taken to have missed its call.
pub(super) fn late_at(device: &Device) -> Duration {
    device.answered_at + device.next_call * 5 / 4 + 2 * device.round_trip + JITTER
}
