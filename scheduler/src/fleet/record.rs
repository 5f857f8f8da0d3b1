//! How one device has done on one job.

use std::time::Duration;

use idlegrid_common::BlockRange;
use idlegrid_common::protocol::Usage;

use crate::stats::sane_rate;

/// A measurement loses half of its weight once both this many blocks and this many seconds have
/// followed it. Single blocks vary too much for time alone to decide.
const STEADY_HALF_LIFE: Effort = Effort { blocks: 64.0, seconds: 10.0 };
const RECENT_HALF_LIFE: Effort = Effort { blocks: 8.0, seconds: 0.5 };
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(120);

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

    /// Adds a new effort to a decaying sum.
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
    /// Blocks a second as the device itself measures them, without transfers.
    pub speed: Option<f64>,
    /// The running totals that it last reported.
    pub usage: Option<Usage>,
    /// The largest chunk that it has been leased.
    pub largest_chunk: f64,
    /// The quickest chunk and the largest chunk that it has finished.
    extremes: Option<(Effort, Effort)>,
    /// How many times it has failed since it last reported a block.
    pub failures: u32,
    pub backoff_until: Duration,
    /// The blocks on which it last failed, until it shows that it can compute others.
    pub failed_on: Option<BlockRange>,
}

impl Record {
    /// Blocks a second.
    pub fn rate(&self) -> Option<f64> {
        self.steady.rate()
    }

    /// Seconds a block. A recent slowdown counts in full.
    pub fn pace(&self) -> Option<f64> {
        Some(1.0 / self.steady.rate()?.min(self.recent.rate()?))
    }

    /// The seconds that a chunk takes whatever its size. It is 0 until two chunks of very different
    /// sizes have been finished.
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

    /// Counts time that the device spent on blocks which it never finished.
    pub fn waste(&mut self, time: Duration) {
        self.recent.seconds += time.as_secs_f64();
    }

    /// For a device that has finished no block, the seconds that it has spent trying.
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

    /// Whether the last thing that it reported for the job was a result, and not a failure.
    pub fn is_proven(&self) -> bool {
        self.rate().is_some() && self.failures == 0
    }

    /// Keeps the device off the job, for a time that doubles with each failure in a row.
    pub fn back_off(&mut self, now: Duration) {
        self.backoff_until = now
            + FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(self.failures)).min(LONGEST_BACKOFF);
        self.failures = self.failures.saturating_add(1);
    }
}
