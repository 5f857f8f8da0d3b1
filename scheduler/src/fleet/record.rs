//! How one device has done on one round.

use std::time::Duration;

use idlegrid_common::BlockRange;
use idlegrid_common::protocol::Usage;

/// A measurement loses half of its weight once both so many seconds and so many blocks have
/// followed it. Single blocks vary too much for time alone to decide.
const STEADY_HALF_LIFE: Effort = Effort { blocks: 64.0, seconds: 10.0 };
const RECENT_HALF_LIFE: Effort = Effort { blocks: 8.0, seconds: 0.5 };
const FIRST_BENCH: Duration = Duration::from_millis(500);
const LONGEST_BENCH: Duration = Duration::from_secs(120);

/// Blocks a second, held within a range in which no device's claim can wreck a sum of rates.
pub(crate) fn sane_rate(rate: f64) -> f64 {
    if rate > 1e-6 { rate.min(1e9) } else { 1e-6 }
}

/// Blocks, and the time that they took.
#[derive(Clone, Copy, Default)]
pub(crate) struct Effort {
    pub blocks: f64,
    pub seconds: f64,
}

impl Effort {
    pub fn rate(self) -> Option<f64> {
        (self.blocks > 0.0).then(|| sane_rate(self.blocks / self.seconds))
    }

    pub fn fade_into(&mut self, new: Self, half_life: Self) {
        let kept = (-(new.blocks / half_life.blocks).min(new.seconds / half_life.seconds)).exp2();
        self.blocks = self.blocks * kept + new.blocks;
        self.seconds = self.seconds * kept + new.seconds;
    }
}

#[derive(Default)]
pub(crate) struct Record {
    steady: Effort,
    recent: Effort,
    /// Blocks a second by its own word, with no transfers, and the figures that that was last taken from.
    pub speed: Option<f64>,
    pub usage: Option<Usage>,
    /// The largest chunk that it has been leased.
    pub largest_chunk: f64,
    /// The quickest and the largest chunk that it has finished.
    extremes: Option<(Effort, Effort)>,
    /// Since it last reported a block.
    pub failures: u32,
    pub benched_until: Duration,
    /// The blocks on which it last failed, until it shows that it can compute others.
    pub accused: Option<BlockRange>,
}

impl Record {
    /// Blocks a second.
    pub fn rate(&self) -> Option<f64> {
        self.steady.rate()
    }

    /// Seconds a block, with any recent slowing taken at its word.
    pub fn pace(&self) -> Option<f64> {
        Some(1.0 / self.steady.rate()?.min(self.recent.rate()?))
    }

    /// The seconds that a chunk takes whatever its size, once two of unlike size have shown it.
    pub fn fixed_cost(&self) -> f64 {
        match self.extremes {
            Some((quick, large)) if large.blocks >= 2.0 * quick.blocks => {
                let each = (large.seconds - quick.seconds) / (large.blocks - quick.blocks);
                (quick.seconds - quick.blocks * each).max(0.0)
            }
            _ => 0.0,
        }
    }

    /// The largest chunk that it has finished, if the fixed cost was over half of even that.
    pub fn too_small_a_chunk(&self) -> Option<f64> {
        let (_, large) = self.extremes?;
        (large.seconds < 2.0 * self.fixed_cost()).then_some(large.blocks)
    }

    pub fn measure(&mut self, effort: Effort) {
        self.steady.fade_into(effort, STEADY_HALF_LIFE);
        self.recent.fade_into(effort, RECENT_HALF_LIFE);
        self.failures = 0;
    }

    /// It spent this long on blocks that it never finished.
    pub fn waste(&mut self, time: Duration) {
        self.recent.seconds += time.as_secs_f64();
    }

    /// For one that has finished no block, the seconds in which it has failed to.
    pub fn least_pace(&self) -> f64 {
        self.recent.seconds
    }

    pub fn finish_chunk(&mut self, chunk: Effort) {
        let (quick, large) = self.extremes.get_or_insert((chunk, chunk));
        if chunk.seconds < quick.seconds {
            *quick = chunk;
        }
        if chunk.blocks > large.blocks {
            *large = chunk;
        }
    }

    /// Whether its latest news of the round was a result.
    pub fn is_proven(&self) -> bool {
        self.rate().is_some() && self.failures == 0
    }

    /// Keeps the device off the round for a time that doubles with each failure in a row.
    pub fn bench(&mut self, now: Duration) {
        self.benched_until =
            now + FIRST_BENCH.saturating_mul(2u32.saturating_pow(self.failures)).min(LONGEST_BENCH);
        self.failures = self.failures.saturating_add(1);
    }
}
