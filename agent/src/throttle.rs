//! Holds all of an agent's traffic in one direction to a rate.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::limits::{Limits, Rate};

/// A timer that rings late is made up for, by up to this much.
const SLACK: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Throttle {
    limits: watch::Receiver<Limits>,
    pick: fn(&Limits) -> Option<Rate>,
    /// When all that has been let through is paid for.
    paid_at: Arc<Mutex<Instant>>,
}

impl Throttle {
    pub fn new(limits: watch::Receiver<Limits>, pick: fn(&Limits) -> Option<Rate>) -> Self {
        Self { limits, pick, paid_at: Arc::new(Mutex::new(Instant::now())) }
    }

    /// How long this many bytes take, if there is a limit.
    pub fn time_for(&self, bytes: usize) -> Option<Duration> {
        let Rate(rate) = (self.pick)(&self.limits.borrow())?;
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
        let limits =
            watch::Sender::new(Limits { upload: Some(Rate(100_000)), ..Limits::default() });
        let throttle = Throttle::new(limits.subscribe(), |limits| limits.upload);
        tokio::time::sleep(Duration::from_secs(60)).await;
        let (began, send) = (Instant::now(), async || {
            for _ in 0..50 {
                throttle.pass(10_000).await;
            }
        });
        tokio::join!(send(), send());
        assert_eq!(began.elapsed(), Duration::from_secs(10) - SLACK);
        limits.send_modify(|limits| limits.upload = None);
        send().await;
        assert_eq!(began.elapsed(), Duration::from_secs(10) - SLACK);
    }
}
