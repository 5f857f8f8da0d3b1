//! Waiting between retries.

use std::time::Duration;

use crate::SplitMix64;

const FIRST: Duration = Duration::from_millis(100);
const CEILING: Duration = Duration::from_secs(30);

/// Delays that double up to a ceiling, jittered so that a fleet does not retry in step.
#[derive(Clone, Debug)]
pub struct Backoff {
    limit: Duration,
    random: SplitMix64,
}

impl Backoff {
    /// Each agent should bring its own `seed`.
    pub fn new(seed: u64) -> Self {
        Self { limit: FIRST, random: SplitMix64::new(seed) }
    }

    /// How long to wait after one more failure.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.limit.mul_f64(0.5 + 0.5 * self.random.fraction());
        self.limit = (self.limit * 2).min(CEILING);
        delay
    }

    /// Starts again from the shortest delay, after a success.
    pub fn reset(&mut self) {
        self.limit = FIRST;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_a_ceiling_and_differ_between_agents() {
        let delays = |seed| {
            let mut backoff = Backoff::new(seed);
            (0..40).map(|_| backoff.next_delay()).collect::<Vec<_>>()
        };
        let one = delays(1);
        let other = delays(2);
        assert!(one[0] <= FIRST);
        assert!(one[20..].iter().all(|delay| (CEILING / 2..=CEILING).contains(delay)));
        assert!(one.iter().zip(&other).all(|(a, b)| a != b));
    }

    #[test]
    fn after_an_hours_outage_a_thousand_agents_all_return_soon_and_not_at_once() {
        let outage = Duration::from_secs(3600);
        let mut each_second = [0; 30];
        for seed in 0..1000 {
            let mut backoff = Backoff::new(seed);
            let mut now = Duration::ZERO;
            while now < outage {
                now += backoff.next_delay();
            }
            each_second[(now - outage).as_secs() as usize] += 1;
        }
        assert!(each_second.iter().all(|&count| count < 70), "{each_second:?}");
    }
}
