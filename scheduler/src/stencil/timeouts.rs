//! How long a gang may go without progress, and how long it may keep other jobs waiting.

use std::time::Duration;

const FIRST_STALL: Duration = Duration::from_secs(30);
const FIRST_TURN: Duration = Duration::from_secs(600);

/// Each timeout doubles when it runs out, so that a job whose epochs really are that slow still ends.
pub(super) struct Timeouts {
    /// How long a gang may go with no member making progress.
    pub stall: Duration,
    /// How long an epoch may keep a needier job waiting.
    pub turn: Duration,
    /// When any member last made progress.
    progressed_at: Duration,
    /// The longest time without progress in this epoch.
    longest_gap: Duration,
}

impl Timeouts {
    pub const FIRST: Self = Self {
        stall: FIRST_STALL,
        turn: FIRST_TURN,
        progressed_at: Duration::ZERO,
        longest_gap: Duration::ZERO,
    };

    pub fn begin_epoch(&mut self, now: Duration) {
        self.progressed_at = now;
        self.longest_gap = Duration::ZERO;
    }

    pub fn on_progress(&mut self, now: Duration) {
        self.longest_gap = self.longest_gap.max(now - self.progressed_at);
        self.progressed_at = now;
    }

    pub fn is_stalled(&self, now: Duration) -> bool {
        now - self.progressed_at > self.stall
    }

    /// Sets the stall timeout from the gaps that a completed epoch has shown to be normal.
    pub fn end_epoch(&mut self) {
        self.stall = FIRST_STALL.max(2 * self.longest_gap);
    }
}
