//! From a sensor's readings to the watts that computing adds.

use std::time::Duration;

/// Readings lose half of their weight in this much computing, so that the figure follows the job.
const HALF_LIFE: f64 = 30.0;
/// Nothing is said before so many seconds of it.
const LEAST_BUSY: f64 = 2.0;

#[derive(Clone, Copy, Default)]
pub struct Gauge {
    /// The least that has been read with nothing to compute.
    pub idle: Option<f64>,
    /// Joules, and the seconds in which they were drawn and in which the device computed, with fading weights.
    joules: f64,
    seconds: f64,
    busy: f64,
}

impl Gauge {
    pub fn on_idle(&mut self, watts: f64) {
        self.idle = Some(self.idle.map_or(watts, |idle| idle.min(watts)));
    }

    /// The mean of a `span`, for `busy` of which the device computed.
    pub fn on_work(&mut self, watts: f64, span: Duration, busy: Duration) {
        let kept = (-busy.as_secs_f64() / HALF_LIFE).exp2();
        self.joules = kept * self.joules + watts * span.as_secs_f64();
        self.seconds = kept * self.seconds + span.as_secs_f64();
        self.busy = kept * self.busy + busy.as_secs_f64();
    }

    /// Until it has been read idle, all that is drawn counts.
    pub fn extra(&self) -> Option<f64> {
        let extra = self.idle.map_or(self.joules / self.seconds, |idle| {
            (self.joules - idle * self.seconds) / self.busy
        });
        Some(extra).filter(|&extra| self.busy >= LEAST_BUSY && extra > 0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_extra_is_the_same_at_any_duty_and_follows_a_change() {
        let (mut gauge, span) = (Gauge::default(), Duration::from_secs(4));
        [35.0, 20.0, 26.0].into_iter().for_each(|watts| gauge.on_idle(watts));
        gauge.on_work(20.0 + 25.0, span, span / 4);
        assert_eq!(gauge.extra(), None);
        gauge.on_work(20.0 + 100.0, span, span);
        assert!((gauge.extra().unwrap() - 100.0).abs() < 1e-9);
        (0..100).for_each(|_| gauge.on_work(20.0 + 30.0, span, span / 2));
        assert!((gauge.extra().unwrap() - 60.0).abs() < 0.1);
    }
}
