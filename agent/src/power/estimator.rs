//! From a sensor's readings to the watts that computing adds.

use std::time::Duration;

/// Readings lose half of their weight in so many seconds, so that the figure follows the job.
const HALF_LIFE: f64 = 30.0;
/// The estimate is updated only after `LEAST_BUSY` seconds of computing, and while the device
/// computes for `LEAST_SHARE` of the time. Below that, it would mostly reflect other programs.
const LEAST_BUSY: f64 = 2.0;
const LEAST_SHARE: f64 = 0.3;

#[derive(Clone, Copy, Default)]
pub struct PowerEstimator {
    /// The lowest reading with nothing to compute. Until there is one, the whole draw counts as
    /// added.
    idle: Option<f64>,
    /// Exponentially decaying sums of the energy, the time that has passed, and the time spent
    /// computing.
    joules: f64,
    seconds: f64,
    busy: f64,
    /// The watts that computing adds, once enough has been measured.
    pub extra: Option<f64>,
}

impl PowerEstimator {
    pub fn on_idle(&mut self, watts: f64) {
        self.idle = Some(self.idle.map_or(watts, |idle| idle.min(watts)));
    }

    /// Takes the mean `watts` over a `span`, during which launches with a total time of `busy`
    /// ended.
    pub fn on_work(&mut self, watts: f64, span: Duration, busy: Duration) {
        let kept = (-span.as_secs_f64() / HALF_LIFE).exp2();
        self.joules = kept * self.joules + watts * span.as_secs_f64();
        self.seconds = kept * self.seconds + span.as_secs_f64();
        self.busy = kept * self.busy + busy.as_secs_f64();
        let extra = (self.joules - self.idle.unwrap_or(0.0) * self.seconds) / self.busy;
        if !busy.is_zero() && self.busy >= LEAST_BUSY.max(LEAST_SHARE * self.seconds) && extra > 0.0
        {
            self.extra = Some(extra);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPAN: Duration = Duration::from_secs(4);

    /// The estimate after many readings of `watts`. Their busy seconds cycle through `launches`.
    fn settled(estimator: &mut PowerEstimator, watts: f64, launches: &[f64]) -> f64 {
        for &busy in launches.iter().cycle().take(120) {
            estimator.on_work(watts, SPAN, Duration::from_secs_f64(busy));
        }
        estimator.extra.unwrap()
    }

    #[test]
    fn the_extra_is_the_same_at_any_duty_and_length_of_launch_and_follows_a_change() {
        let mut estimator = PowerEstimator::default();
        [35.0, 20.0, 26.0].into_iter().for_each(|watts| estimator.on_idle(watts));
        assert!((settled(&mut estimator, 120.0, &[4.0]) - 100.0).abs() < 0.1);
        assert!((settled(&mut estimator, 50.0, &[2.0]) - 60.0).abs() < 0.1);
        assert!((settled(&mut estimator, 120.0, &[0.0, 0.0, 12.0]) - 100.0).abs() < 10.0);
    }

    #[test]
    fn sleeps_do_not_lower_the_estimate_and_other_programs_do_not_inflate_it() {
        let mut estimator = PowerEstimator::default();
        assert!((settled(&mut estimator, 20.0 + 100.0, &[2.0]) - 240.0).abs() < 0.1);
        estimator.on_idle(20.0);
        assert!(settled(&mut estimator, 20.0 + 10.0 + 30.0, &[0.2]) < 300.0);
    }
}
