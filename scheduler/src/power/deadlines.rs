//! How fast a job with a deadline must go, and on which devices.

use std::time::Duration;

use idlegrid_api::Prospect;

use super::allowances::LEAST_DUTY;
use super::efficiency::Estimate;

/// A job aims to end `SPARE_TIME` early, but by no less and no more than these shares of its span.
const SPARE_SHARES: (f64, f64) = (0.02, 0.2);
const SPARE_TIME: Duration = Duration::from_secs(30);
/// A job counts on this share of the rate that it could get, and runs flat out if it needs more.
const COUNTED_ON: f64 = 0.8;
/// So that a job never stalls, its best device works at least this share of the time.
const LEAST_FIRST_DUTY: f64 = 0.1;
/// Devices stand by for this share on top of the rate that a job needs.
const RESERVE: f64 = 0.5;

/// A job's deadline, by the scheduler's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Due {
    /// The deadline.
    pub at: Duration,
    /// How far off the deadline was when the scheduler was told of it.
    pub span: Duration,
}

impl Due {
    /// When the job's last block should be in.
    pub(super) fn aim(self) -> Duration {
        let [least, most] = [SPARE_SHARES.0, SPARE_SHARES.1].map(|share| self.span.mul_f64(share));
        self.at.saturating_sub(SPARE_TIME.clamp(least, most))
    }
}

/// The blocks a second that a job could get under the caps, in one equal slice of its remaining
/// time.
#[derive(Clone, Copy)]
pub(super) struct TimeSlice {
    /// If all goes as well as it can.
    pub at_best: f64,
    /// With the devices that will probably be online, and are not taken by other jobs.
    pub likely: f64,
}

/// The prospect of a job with `left` blocks to go, and, if it is on time, the steady rate that it
/// needs.
pub(super) fn needed_rate(
    due: Due,
    now: Duration,
    left: f64,
    slices: &[TimeSlice],
) -> (Prospect, f64) {
    let each = |until: Duration| until.saturating_sub(now).as_secs_f64() / slices.len() as f64;
    let at_best: f64 = slices.iter().map(|slice| slice.at_best).sum();
    if at_best == 0.0 {
        // No device is available, and nothing is known of when one will be.
        return (Prospect::Unknown, f64::INFINITY);
    }
    if left > at_best * each(due.at) {
        return (Prospect::Late, f64::INFINITY);
    }
    let mut rates: Vec<_> = slices.iter().map(|slice| COUNTED_ON * slice.likely).collect();
    rates.sort_by(f64::total_cmp);
    // Slices that cannot reach the steady rate give what they can, and the others make up for it.
    let mut owed = left / each(due.aim());
    for (count, rate) in (1..=rates.len()).rev().zip(rates) {
        if owed / count as f64 <= rate {
            return (Prospect::OnTime, owed / count as f64);
        }
        owed -= rate;
    }
    (Prospect::Tight, f64::INFINITY)
}

/// The duties with which devices together give `rate`. `devices` come best first, each with the
/// share of its time that is free. The result covers the devices that work, and then those that
/// stand by, with a duty of 0.
pub(super) fn duties_for(devices: impl Iterator<Item = (Estimate, f64)>, rate: f64) -> Vec<f64> {
    let mut wanted = rate;
    let mut reserve = RESERVE * rate;
    let mut duties = Vec::new();
    for (Estimate { rate: own, .. }, free) in devices {
        let is_first = wanted == rate;
        let duty = match wanted / own {
            duty if is_first => duty.max(LEAST_FIRST_DUTY).min(free),
            duty if duty >= LEAST_DUTY => duty.min(free),
            _ if reserve > 0.0 => 0.0,
            _ => break,
        };
        wanted = if duty < free { 0.0 } else { wanted - duty * own };
        reserve -= (free - duty) * own;
        duties.push(duty);
    }
    duties
}
