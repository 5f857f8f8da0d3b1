//! The devices that work on a job, and their rates.

/// A count of the devices whose latest lease is of one job, and the sum of their measured rates.
#[derive(Default)]
pub(crate) struct Workers {
    count: u64,
    measured: u64,
    measured_rate: f64,
}

impl Workers {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn add(&mut self, rate: Option<f64>) {
        self.count += 1;
        self.measured += u64::from(rate.is_some());
        self.measured_rate += rate.unwrap_or(0.0);
    }

    pub fn remove(&mut self, rate: Option<f64>) {
        self.count = self.count.saturating_sub(1);
        self.measured = self.measured.saturating_sub(rate.is_some().into());
        // Rounding errors must not leave a rate behind when no measured device is left.
        self.measured_rate = if self.measured == 0 {
            0.0
        } else {
            (self.measured_rate - rate.unwrap_or(0.0)).max(0.0)
        };
    }

    /// The mean rate of the devices that have reported.
    pub fn mean_rate(&self) -> Option<f64> {
        (self.measured_rate > 0.0).then(|| self.measured_rate / self.measured as f64)
    }

    /// The sum of all their rates. Devices that have not reported yet count as average.
    pub fn total_rate(&self) -> f64 {
        self.mean_rate().unwrap_or(0.0) * self.count as f64
    }
}
