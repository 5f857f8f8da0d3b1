//! How fast a job with a deadline must go, and on which devices.

use std::time::Duration;

use idlegrid_api::Prospect;

use super::grants::LEAST_DUTY;
use super::yields::Estimate;

/// A job aims to end this share of its time early, or on a short one up to the second share for `SPARE_TIME`.
const SPARE_SHARES: (f64, f64) = (0.02, 0.2);
const SPARE_TIME: Duration = Duration::from_secs(30);
/// It counts on this much of the rate that it could get, and runs flat out if it needs more.
const COUNTED_ON: f64 = 0.8;
/// So that a job never stalls, its best device works at least this share of the time.
const LEAST_FIRST_DUTY: f64 = 0.1;
/// Devices for this much more than the rate that it needs stand by.
const RESERVE: f64 = 0.5;

/// A job's deadline, by the scheduler's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Due {
    /// When it is.
    pub at: Duration,
    /// How long that was off when the scheduler was told.
    pub span: Duration,
}

impl Due {
    /// When its last block should be in.
    pub(super) fn aim(self) -> Duration {
        let [least, most] = [SPARE_SHARES.0, SPARE_SHARES.1].map(|share| self.span.mul_f64(share));
        self.at.saturating_sub(SPARE_TIME.clamp(least, most))
    }
}

/// What a job could get in one of the equal slices of the time that it has left.
#[derive(Clone, Copy)]
pub(super) struct Slice {
    /// Blocks a second, under the caps, if all goes as well as it may;
    pub at_best: f64,
    /// and with the devices that will probably be there, and are not other jobs'.
    pub likely: f64,
}

/// How a job with so many blocks `left` stands, and if it is on time, the level rate that it needs.
pub(super) fn need(due: Due, now: Duration, left: f64, slices: &[Slice]) -> (Prospect, f64) {
    let each = |until: Duration| until.saturating_sub(now).as_secs_f64() / slices.len() as f64;
    if left > slices.iter().map(|slice| slice.at_best).sum::<f64>() * each(due.at) {
        return (Prospect::Late, f64::INFINITY);
    }
    let mut rates: Vec<_> = slices.iter().map(|slice| COUNTED_ON * slice.likely).collect();
    rates.sort_by(f64::total_cmp);
    // Slices that cannot reach the level give what they can, and the others make up for it.
    let mut owed = left / each(due.aim());
    for (count, rate) in (1..=rates.len()).rev().zip(rates) {
        if owed / count as f64 <= rate {
            return (Prospect::OnTime, owed / count as f64);
        }
        owed -= rate;
    }
    (Prospect::Tight, f64::INFINITY)
}

/// The duties with which devices give a rate, and how many are used or stand by. They come best first, each with
/// the share of its time that is free.
pub(super) fn choose(devices: impl Iterator<Item = (Estimate, f64)>, rate: f64) -> Vec<f64> {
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
