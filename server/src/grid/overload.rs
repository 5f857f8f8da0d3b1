//! Turning calls away, each with a time of its own at which to come back.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::api_error::ApiError;

/// Those who are turned away are asked back at 2,000 a second,
const SPACING: Duration = Duration::from_micros(500);
/// and within this long, so that their leases need not expire.
const LONGEST_WAIT: Duration = Duration::from_secs(15);

/// The latest time that has been given out.
pub struct RetryTimes(Mutex<Instant>);

impl RetryTimes {
    pub fn new() -> Self {
        Self(Mutex::new(Instant::now()))
    }

    pub fn turn_away(&self) -> ApiError {
        let mut latest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        let wait = (*latest + SPACING).saturating_duration_since(now);
        // When every time is taken, they are given out again from the first.
        *latest = if wait < LONGEST_WAIT { now + wait } else { now };
        ApiError::Overloaded(*latest - now)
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
            let ApiError::Overloaded(wait) = retry_times.turn_away() else { panic!() };
            each_second[wait.as_secs() as usize] += 1;
        }
        assert!(each_second.iter().all(|count| (1500..12_000).contains(count)), "{each_second:?}");
    }
}
