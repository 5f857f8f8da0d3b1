//! How long a job's tasks take on each device, estimated from very few of them.
//!
//! A task's time is its cost over the device's speed, and neither is known. In logarithms it is a sum: the
//! device's mean, plus the task's own deviation. Both are taken to be normally distributed. A device that has
//! finished few tasks is therefore estimated to be near the fleet's mean, so one lucky task does not make it fast.

use std::collections::BTreeMap;

use idlegrid_common::DeviceId;

/// The variances of the logarithms that are assumed at first: among tasks, and among devices.
const PRIOR_TASK_VARIANCE: f64 = 0.5;
const PRIOR_DEVICE_VARIANCE: f64 = 0.7;
/// Those assumptions count as this many measurements.
const PRIOR_WEIGHT: f64 = 2.0;
/// A running task is expected to end at this quantile of the times that are still possible.
const QUANTILE: f64 = 0.65;
/// The logistic distribution with this slope is close to the standard normal one, and its quantiles are simple.
const LOGISTIC_SLOPE: f64 = 1.7;
/// A device that would run a copy is taken to be this many standard deviations slower than its estimate.
const CAUTION: f64 = 1.0;

/// The count, the sum and the sum of squares of some numbers.
#[derive(Clone, Copy, Default)]
struct Sums {
    count: f64,
    sum: f64,
    squares: f64,
}

impl Sums {
    /// Adds a number, or with a `weight` of -1 takes it out again.
    fn add(&mut self, value: f64, weight: f64) {
        self.count += weight;
        self.sum += weight * value;
        self.squares += weight * value * value;
    }

    fn mean(self) -> Option<f64> {
        (self.count > 0.0).then(|| self.sum / self.count)
    }

    /// The sum of the squared differences from the mean.
    fn scatter(self) -> f64 {
        self.mean().map_or(0.0, |mean| (self.squares - mean * self.sum).max(0.0))
    }
}

/// What is believed of the mean logarithm of a device's times.
struct Estimate {
    mean: f64,
    variance: f64,
}

/// What is expected of a task that is running.
pub(crate) struct Outlook {
    pub seconds_left: f64,
    /// The logarithm of its cost over the usual cost.
    deviation: f64,
}

#[derive(Default)]
pub(crate) struct Durations {
    /// The logarithms of each device's times. A device that leaves stays listed, as it may come back.
    by_device: BTreeMap<DeviceId, Sums>,
    /// The devices' means.
    means: Sums,
    /// The scatter within devices, summed over all of them, and its degrees of freedom.
    scatter: f64,
    freedom: f64,
}

impl Durations {
    pub fn add(&mut self, device: DeviceId, seconds: f64) {
        let own = self.by_device.entry(device).or_default();
        if let Some(mean) = own.mean() {
            self.means.add(mean, -1.0);
            self.scatter -= own.scatter();
            self.freedom += 1.0;
        }
        own.add(seconds.ln(), 1.0);
        self.means.add(own.sum / own.count, 1.0);
        self.scatter += own.scatter();
    }

    fn task_variance(&self) -> f64 {
        (self.scatter + PRIOR_WEIGHT * PRIOR_TASK_VARIANCE) / (self.freedom + PRIOR_WEIGHT)
    }

    /// `None` until some task has ended, on any device.
    fn estimate(&self, device: DeviceId) -> Option<Estimate> {
        let fleet_mean = self.means.mean()?;
        let among_devices = (self.means.scatter() + PRIOR_WEIGHT * PRIOR_DEVICE_VARIANCE)
            / (self.means.count - 1.0 + PRIOR_WEIGHT);
        let own = self.by_device.get(&device).copied().unwrap_or_default();
        let among_tasks = self.task_variance();
        let variance = 1.0 / (own.count / among_tasks + 1.0 / among_devices);
        let mean = variance * (own.sum / among_tasks + fleet_mean / among_devices);
        Some(Estimate { mean, variance })
    }

    /// The mean seconds of a task on a device.
    pub fn expected(&self, device: DeviceId) -> Option<f64> {
        Some((self.estimate(device)?.mean + self.task_variance() / 2.0).exp())
    }

    /// What to expect of a task that has run on a device for `elapsed` seconds.
    pub fn outlook(&self, device: DeviceId, elapsed: f64) -> Option<Outlook> {
        let Estimate { mean, variance } = self.estimate(device)?;
        let total_variance = variance + self.task_variance();
        let slope = LOGISTIC_SLOPE / total_variance.sqrt();
        // In terms of the odds that a task has ended, the quantile is at (odds + q) / (1 - q). The odds can be
        // huge, so the sum is taken in logarithms.
        let log_odds = slope * (elapsed.ln() - mean);
        let log_q = QUANTILE.ln();
        let log_sum = log_odds.max(log_q) + (-(log_odds - log_q).abs()).exp().ln_1p();
        let excess = (log_sum - (1.0 - QUANTILE).ln()) / slope;
        // An unusual time is put down to the task and to the device in proportion to their variances.
        let deviation = excess * self.task_variance() / total_variance;
        Some(Outlook { seconds_left: ((mean + excess).exp() - elapsed).max(0.0), deviation })
    }

    /// The seconds that a copy of a running task should take on a device.
    pub fn of_copy(&self, device: DeviceId, task: &Outlook) -> Option<f64> {
        let Estimate { mean, variance } = self.estimate(device)?;
        Some((mean + task.deviation + CAUTION * variance.sqrt()).exp())
    }
}

#[cfg(test)]
mod tests {
    use idlegrid_common::{DeviceIndex, HostId};

    use super::*;

    fn device(host: u64) -> DeviceId {
        DeviceId { host: HostId(host), index: DeviceIndex(0) }
    }

    /// Device 1 takes about 100 s, and device 2 about 1,000 s.
    fn measured() -> Durations {
        let mut durations = Durations::default();
        for factor in [0.5, 1.0, 2.0].repeat(20) {
            durations.add(device(1), 100.0 * factor);
            durations.add(device(2), 1000.0 * factor);
        }
        durations
    }

    #[test]
    fn one_quick_task_does_not_make_a_device_the_fastest() {
        assert!(Durations::default().expected(device(1)).is_none());
        let mut durations = measured();
        durations.add(device(3), 90.0);
        let [fast, slow, lucky, unknown] =
            [1, 2, 3, 4].map(|host| durations.expected(device(host)).unwrap());
        assert!((110.0..125.0).contains(&fast) && (1100.0..1250.0).contains(&slow));
        assert!(fast < lucky && lucky < unknown && unknown < slow);
    }

    #[test]
    fn a_task_that_is_overdue_on_a_known_device_is_heavy_wherever_it_runs() {
        let durations = measured();
        let copy_and_rest = |host, elapsed| {
            let outlook = durations.outlook(device(host), elapsed).unwrap();
            (durations.of_copy(device(1), &outlook).unwrap(), outlook.seconds_left)
        };
        for (host, elapsed, does_copy_win) in
            [(1, 0.0, false), (1, 500.0, false), (2, 0.0, true), (2, 5000.0, true), (9, 1e4, true)]
        {
            let (copy, rest) = copy_and_rest(host, elapsed);
            assert_eq!(copy < rest, does_copy_win, "{host}, {elapsed}: {copy} against {rest}");
        }
        assert!(copy_and_rest(1, 1e300).1.is_finite());
    }
}
