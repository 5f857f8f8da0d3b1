//! When a device should call next.
//!
//! A call is the only way to tell a device anything, and all that it has not reported is lost if it
//! vanishes. So calls come faster as a job nears its end, and on a fleet whose hosts vanish often.

use std::time::Duration;

use crate::Scheduler;
use crate::device::Device;

/// A chunk or a pause between calls lasts at least this many round trips,
const MIN_ROUND_TRIPS: u32 = 4;
/// and about one launch,
const MIN_SPACING: Duration = Duration::from_millis(40);
/// and on a large fleet this long for each device, which bounds the calls that the server gets.
const SPACING_PER_DEVICE: Duration = Duration::from_micros(100);
/// A device calls this many times in the time that its job has left, or that it has been stalled.
const CALLS_PER_SPAN: u32 = 4;
/// The share of the fleet's work that may go with hosts that vanish.
const BEARABLE_LOSS: f64 = 0.01;
/// To hold it there, heartbeats come at most this many times as often as usual.
const MAX_HASTE: f64 = 3.0;
/// So many devices may call at the same instant.
const CROWD: u64 = 500;
/// What a busy PC may add to a call.
const JITTER: Duration = Duration::from_millis(50);

/// How often working devices have vanished of late.
#[derive(Default)]
pub(crate) struct Churn {
    vanished: f64,
    worked_seconds: f64,
}

impl Churn {
    pub fn on_work(&mut self, time: Duration) {
        self.worked_seconds += time.as_secs_f64();
    }

    pub fn on_vanish(&mut self) {
        const KEPT: f64 = 0.97;
        self.vanished = self.vanished * KEPT + 1.0;
        self.worked_seconds *= KEPT;
    }

    /// A host that vanishes loses half of the time between its calls, on average.
    fn bearable_silence(&self) -> Option<f64> {
        // One loss alone says nothing about the next.
        (self.vanished > 1.0)
            .then(|| 2.0 * BEARABLE_LOSS * self.worked_seconds / (self.vanished - 1.0))
    }
}

/// The least time that is worth a call, for one of `online` devices.
pub(crate) fn call_spacing(round_trip: Duration, online: u64) -> Duration {
    let fleet = SPACING_PER_DEVICE.saturating_mul(online.try_into().unwrap_or(u32::MAX));
    round_trip.saturating_mul(MIN_ROUND_TRIPS).max(MIN_SPACING).max(fleet)
}

/// When a device that has not called is taken to have missed its call.
pub(crate) fn late_at(device: &Device) -> Duration {
    device.answered_at + device.next_call * 5 / 4 + 2 * device.round_trip + JITTER
}

impl Scheduler {
    /// What is left of a device's first wait. A crowd that comes at once would otherwise go on calling in step.
    pub(crate) fn out_of_step(&mut self, wait: Duration) -> Duration {
        match self.online() > CROWD {
            true => wait.mul_f64(1.0 - 0.9 * self.random.fraction()),
            false => wait,
        }
    }

    /// For a device that has been taken out.
    pub(crate) fn next_call(&self, device: &Device) -> Duration {
        let least =
            call_spacing(device.round_trip, self.online()).max(device.stall() / CALLS_PER_SPAN);
        let for_round = |job_id| {
            let round = self.rounds.get(&job_id).filter(|round| round.has_work_stealing)?;
            let near_the_end = round.time_left().unwrap_or_default() / CALLS_PER_SPAN;
            // For a given number of calls, least is lost if each device's go as the root of its rate.
            let haste =
                device.rate(job_id).zip(round.crew.mean_rate()).map(|(own, mean)| own / mean);
            let usual = self.timing.heartbeat.as_secs_f64();
            let safe = self.churn.bearable_silence().map_or(usual, |silence| {
                (silence / haste.unwrap_or(1.0).sqrt()).min(usual).max(usual / MAX_HASTE)
            });
            Some(near_the_end.min(Duration::from_secs_f64(safe)).max(least))
        };
        let wanted = device.leases.iter().filter_map(|held| for_round(held.lease.job_id));
        wanted.fold(self.timing.heartbeat, Duration::min)
    }
}
