//! Holds all of an agent's traffic in one direction to a rate.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// A timer that rings late is made up for, by up to this much.
const SLACK: Duration = Duration::from_millis(50);

/// A rate limit. Its clones share it.
#[derive(Clone)]
pub struct Throttle {
    rate: Arc<dyn Fn() -> Option<u64> + Send + Sync>,
    /// When all that has been let through is paid for.
    paid_at: Arc<Mutex<Instant>>,
}

impl Throttle {
    /// `rate` gives the bytes a second that are allowed at the moment, or `None` for no limit.
    pub fn new(rate: impl Fn() -> Option<u64> + Send + Sync + 'static) -> Self {
        Self { rate: Arc::new(rate), paid_at: Arc::new(Mutex::new(Instant::now())) }
    }

    /// How long this many bytes take, if there is a limit.
    pub fn time_for(&self, bytes: usize) -> Option<Duration> {
        let rate = (self.rate)()?;
        Some(Duration::from_secs_f64(bytes as f64 / rate as f64))
    }

    /// Returns when this many bytes may pass.
    pub async fn pass(&self, bytes: usize) {
        let Some(time) = self.time_for(bytes) else { return };
        let until = {
            let mut paid_at = self.paid_at.lock().unwrap_or_else(PoisonError::into_inner);
            let unused = paid_at.elapsed().saturating_sub(SLACK);
            *paid_at += unused + time;
            *paid_at
        };
        sleep_until(until).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn all_who_share_it_keep_to_the_rate_together_and_a_lull_saves_nothing_up() {
        let (limit, rate) = tokio::sync::watch::channel(Some(100_000));
        let throttle = Throttle::new(move || *rate.borrow());
        tokio::time::sleep(Duration::from_secs(60)).await;
        let began = Instant::now();
        let send = async || {
            for _ in 0..50 {
                throttle.pass(10_000).await;
            }
        };
        tokio::join!(send(), send());
        assert_eq!(began.elapsed(), Duration::from_secs(10) - SLACK);
        limit.send_replace(None);
        send().await;
        assert_eq!(began.elapsed(), Duration::from_secs(10) - SLACK);
    }
}
