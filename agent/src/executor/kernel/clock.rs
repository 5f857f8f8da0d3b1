//! Times a request to the kernel process, leaving out time in which the process could not run.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::Availability;

/// A timer that fires this late shows that the whole agent was frozen, as in a paused virtual
/// machine.
const MAX_TIMER_DELAY: Duration = Duration::from_secs(1);

pub struct StepClock {
    /// When the child began its current step, or ended its last.
    pub since: Instant,
    /// The value of `Availability::starved` at `since`.
    starved: Duration,
    availability: watch::Receiver<Availability>,
}

impl StepClock {
    pub fn new(availability: watch::Receiver<Availability>) -> Self {
        let starved = availability.borrow().starved;
        Self { since: Instant::now(), starved, availability }
    }

    pub fn restart(&mut self) {
        self.since = Instant::now();
        self.starved = self.availability.borrow().starved;
    }

    /// Awaits `step`, or returns `None` once it has had `limit` of time in which it could run.
    /// Cancel-safe.
    pub async fn within<T>(&mut self, limit: Duration, step: impl Future<Output = T>) -> Option<T> {
        let mut step = std::pin::pin!(step);
        loop {
            let deadline = self.deadline(limit);
            match timeout_at(deadline, &mut step).await {
                Ok(outcome) => return Some(outcome),
                Err(_) if deadline.elapsed() > MAX_TIMER_DELAY => self.restart(),
                Err(_) if self.deadline(limit) > deadline => {}
                Err(_) => return None,
            }
        }
    }

    fn deadline(&self, limit: Duration) -> Instant {
        self.since + limit + self.availability.borrow().starved.saturating_sub(self.starved)
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::{advance, sleep};

    use super::*;

    const LIMIT: Duration = Duration::from_secs(30);

    #[tokio::test(start_paused = true)]
    async fn neither_starvation_nor_a_standstill_counts_towards_a_hang() {
        let availability =
            watch::Sender::new(Availability { is_available: true, rest: None, starved: LIMIT * 9 });
        let mut clock = StepClock::new(availability.subscribe());
        let began = Instant::now();
        let starving = async {
            sleep(LIMIT / 2).await;
            availability.send_modify(|availability| availability.starved += LIMIT / 3);
        };
        assert_eq!(tokio::join!(clock.within(LIMIT, pending::<()>()), starving).0, None);
        assert_eq!(began.elapsed(), LIMIT + LIMIT / 3);

        clock.restart();
        advance(LIMIT * 2).await;
        assert_eq!(clock.within(LIMIT, sleep(LIMIT / 2)).await, Some(()));
    }
}
