//! Keeps a device to its share of the time, by resting between launches.

use std::time::Duration;

use tokio::time::Instant;

use crate::limits::Percent;

pub struct Pace {
    share: Percent,
    /// When the latest launch ended, and how long it took.
    latest: (Instant, Duration),
}

impl Pace {
    pub fn new() -> Self {
        Self { share: Percent(100), latest: (Instant::now(), Duration::ZERO) }
    }

    pub fn set_share(&mut self, share: Percent) {
        self.share = Percent(share.0.max(1));
    }

    /// How many steps may be queued. With rests, none can wait behind another.
    pub fn queue_length(&self) -> usize {
        if self.share.0 < 100 { 1 } else { 2 }
    }

    /// Takes note of a launch, and returns the time that it costs with its rest.
    pub fn on_launch(&mut self, busy: Duration) -> Duration {
        self.latest = (Instant::now(), busy);
        busy * 100 / self.share.0
    }

    /// When the rest ends, if there is one now.
    pub fn resting_until(&self) -> Option<Instant> {
        let (ended, busy) = self.latest;
        Some(ended + (busy * 100 / self.share.0 - busy)).filter(|&until| until > Instant::now())
    }
}
