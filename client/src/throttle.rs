//! Limits the rate of an agent's uploads, or of its downloads.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// The most idle time that can be spent later in a burst. It makes up for timers that fire late.
const SLACK: Duration = Duration::from_millis(50);

/// A rate limit, which all its clones share.
#[derive(Clone)]
pub struct Throttle {
    rate: Arc<dyn Fn() -> Option<u64> + Send + Sync>,
    /// When the bytes allowed so far will have been sent, at the limited rate.
    busy_until: Arc<Mutex<Instant>>,
}

impl Throttle {
    /// `rate` gives the bytes a second that are allowed at the moment, or `None` for no limit.
    pub fn new(rate: impl Fn() -> Option<u64> + Send + Sync + 'static) -> Self {
        Self { rate: Arc::new(rate), busy_until: Arc::new(Mutex::new(Instant::now())) }
    }

    /// How long this many bytes take, if there is a limit.
    pub fn time_for(&self, bytes: usize) -> Option<Duration> {
        let rate = (self.rate)()?;
        Some(Duration::from_secs_f64(bytes as f64 / rate as f64))
    }

    /// Waits until this many more bytes may be transferred.
    pub async fn acquire(&self, bytes: usize) {
        let Some(time) = self.time_for(bytes) else { return };
        let until = {
            let mut busy_until = self.busy_until.lock().unwrap_or_else(PoisonError::into_inner);
            let unused = busy_until.elapsed().saturating_sub(SLACK);
            *busy_until += unused + time;
            *busy_until
        };
        sleep_until(until).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn concurrent_senders_share_the_rate_and_idle_time_allows_no_large_burst() {
        let (limit, rate) = tokio::sync::watch::channel(Some(100_000));
        let throttle = Throttle::new(move || *rate.borrow());
        tokio::time::sleep(Duration::from_secs(60)).await;
        let began = Instant::now();
        let send = async || {
            for _ in 0..50 {
                throttle.acquire(10_000).await;
            }
        };
        tokio::join!(send(), send());
        assert_eq!(began.elapsed(), Duration::from_secs(10) - SLACK);
        limit.send_replace(None);
        send().await;
        assert_eq!(began.elapsed(), Duration::from_secs(10) - SLACK);
    }
}
