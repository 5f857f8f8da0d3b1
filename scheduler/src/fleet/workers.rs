//! The devices that work on a round, and their rates.

/// The devices whose latest lease is of this round.
#[derive(Default)]
pub(crate) struct Crew {
    pub devices: u64,
    measured: u64,
    measured_rate: f64,
}

impl Crew {
    pub fn add(&mut self, rate: Option<f64>) {
        self.devices += 1;
        self.measured += u64::from(rate.is_some());
        self.measured_rate += rate.unwrap_or(0.0);
    }

    pub fn remove(&mut self, rate: Option<f64>) {
        self.devices = self.devices.saturating_sub(1);
        self.measured = self.measured.saturating_sub(rate.is_some().into());
        // Rounding must not leave a rate behind with nobody to own it.
        self.measured_rate = if self.measured == 0 {
            0.0
        } else {
            (self.measured_rate - rate.unwrap_or(0.0)).max(0.0)
        };
    }

    /// The mean rate of those that have reported.
    pub fn mean_rate(&self) -> Option<f64> {
        (self.measured_rate > 0.0).then(|| self.measured_rate / self.measured as f64)
    }

    /// Devices that have not reported yet count as average.
    pub fn total_rate(&self) -> f64 {
        self.mean_rate().unwrap_or(0.0) * self.devices as f64
    }
}
