//! Gives each call that an overloaded server refuses its own time to retry, so that they do not all return at once.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// Retries are spaced to arrive at 2,000 a second.
const SPACING: Duration = Duration::from_micros(500);
/// No caller is told to wait longer than this, so that its leases need not expire.
const LONGEST_WAIT: Duration = Duration::from_secs(15);

/// The latest time that has been given out.
pub struct RetryTimes(Mutex<Instant>);

impl RetryTimes {
    pub fn new() -> Self {
        Self(Mutex::new(Instant::now()))
    }

    /// How long the next refused caller is to wait.
    pub fn next_wait(&self) -> Duration {
        let mut latest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        let wait = (*latest + SPACING).saturating_duration_since(now);
        // When every time is taken, they are given out again from the first.
        *latest = if wait < LONGEST_WAIT { now + wait } else { now };
        *latest - now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_is_spread_over_seconds_but_never_beyond_a_lease() {
        let retry_times = RetryTimes::new();
        let mut each_second = [0; 15];
        for _ in 0..60_000 {
            each_second[retry_times.next_wait().as_secs() as usize] += 1;
        }
        assert!(each_second.iter().all(|count| (1500..12_000).contains(count)), "{each_second:?}");
    }
}
