//! Finds the block in which an owner's kernel crashes or hangs, so that its owner can be told.
//!
//! A launch has many blocks. When one fails, its blocks are run again singly, and only a failure
//! among those is reported. That also keeps a chance failure on this PC from being blamed on the
//! kernel.

use std::time::Duration;

use idlegrid_common::{BlockRange, DEFAULT_TIME_LIMIT, MAX_TIME_LIMIT, RangeSet, Work};

/// A launch of several blocks is killed and split once it has taken both `FIRST_SPLIT_AFTER` and
/// `SPLIT_FACTOR` times the longest launch so far.
const FIRST_SPLIT_AFTER: Duration = Duration::from_secs(3);
const SPLIT_FACTOR: u32 = 8;
/// After this many crashes that no single block reproduces, the next is reported anyway.
const MAX_UNEXPLAINED_CRASHES: u32 = 3;

pub struct FaultLocator {
    limit: Duration,
    split_after: Duration,
    longest: Option<Duration>,
    /// The blocks of launches that failed.
    suspects: RangeSet,
    crashes: u32,
}

impl FaultLocator {
    pub fn new(work: &Work) -> Self {
        let seconds =
            work.kernel().time_limit.unwrap_or(DEFAULT_TIME_LIMIT).clamp(1, MAX_TIME_LIMIT);
        let limit = Duration::from_secs(seconds.into());
        Self {
            limit,
            split_after: FIRST_SPLIT_AFTER,
            longest: None,
            suspects: RangeSet::default(),
            crashes: 0,
        }
    }

    /// The most blocks from the start of `range` that may share a launch.
    pub fn most_blocks(&self, range: BlockRange) -> u64 {
        let first_suspect = self.suspects.within(range).next();
        first_suspect.map_or(range.len(), |suspects| (suspects.start - range.start).max(1))
    }

    /// Whether any launch of these blocks has failed.
    pub fn has_suspects(&self, range: BlockRange) -> bool {
        self.suspects.within(range).next().is_some()
    }

    /// How long a launch of these blocks may take.
    pub fn time_for(&self, range: BlockRange) -> Duration {
        let usual = self.longest.filter(|_| range.len() > 1);
        usual.map_or(self.limit, |longest| {
            self.limit.min(self.split_after.max(longest * SPLIT_FACTOR))
        })
    }

    pub fn on_launch(&mut self, busy: Duration) {
        self.longest = self.longest.max(Some(busy));
    }

    /// Notes a launch that failed, and returns whether to try its blocks again before reporting it.
    pub fn should_retry(&mut self, range: BlockRange, has_hung: bool) -> bool {
        let is_certain = range.len() == 1 && (has_hung || self.suspects.covers(range));
        self.suspects.insert(range);
        if has_hung {
            // If the launch was only slow, the blocks' costs are uneven, so allow later launches
            // more time.
            self.split_after = self.limit.min(self.split_after * 2);
        }
        self.crashes += u32::from(!has_hung && !is_certain);
        !is_certain && (has_hung || self.crashes <= MAX_UNEXPLAINED_CRASHES)
    }
}
