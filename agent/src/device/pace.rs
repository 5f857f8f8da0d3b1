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

    /// Takes note of a launch that has just ended, and returns the time that it costs with its rest.
    pub fn on_launch(&mut self, busy: Duration, now: Instant) -> Duration {
        self.latest = (now, busy);
        busy * 100 / self.share.0
    }

    /// When the rest ends, if there is one now.
    pub fn resting_until(&self, now: Instant) -> Option<Instant> {
        let (ended, busy) = self.latest;
        Some(ended + (busy * 100 / self.share.0 - busy)).filter(|&until| until > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uneven_launches_add_up_to_the_share_and_are_reported_with_their_rests() {
        let (mut pace, began) = (Pace::new(), Instant::now());
        pace.set_share(Percent(30));
        let (mut now, mut worked, mut reported) = (began, Duration::ZERO, Duration::ZERO);
        for busy in [3, 48, 51, 900, 6].map(Duration::from_millis) {
            (now, worked) = (now + busy, worked + busy);
            reported += pace.on_launch(busy, now);
            now = pace.resting_until(now).unwrap();
        }
        assert_eq!((worked * 10, reported), ((now - began) * 3, now - began));
        pace.on_launch(Duration::from_secs(1), now);
        pace.set_share(Percent(100));
        assert_eq!((pace.resting_until(now), pace.queue_length()), (None, 2));
    }
}
