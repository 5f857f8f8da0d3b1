//! The blocks that a job goes on without, because they fail wherever they run.

use idlegrid_common::{BlockRange, RangeSet};

use super::Fault;
use crate::blocks::block;

/// A job stops once this many blocks have failed. Each costs several crashes or time limits.
const MOST: u64 = 100;
/// It also stops once this many have failed with no result stored in between.
const MOST_IN_A_ROW: u32 = 8;
/// Until it has its first result, it stops after this many.
const MOST_AT_FIRST: u32 = 2;

#[derive(Default)]
pub(crate) struct FailedBlocks {
    all: RangeSet,
    latest: Option<u64>,
    in_a_row: u32,
    has_any_result: bool,
    /// Those that the scheduler has yet to announce.
    new: Vec<u64>,
}

impl FailedBlocks {
    pub fn all(&self) -> &RangeSet {
        &self.all
    }

    /// Sets a block aside. Returns false if the job should stop instead.
    pub fn add(&mut self, position: u64) -> bool {
        self.in_a_row += 1;
        let most_in_a_row = if self.has_any_result { MOST_IN_A_ROW } else { MOST_AT_FIRST };
        if self.in_a_row >= most_in_a_row || self.all.len() + 1 >= MOST {
            return false;
        }
        self.all.insert(block(position));
        self.latest = Some(position);
        self.new.push(position);
        true
    }

    /// Notes that some blocks need no more work, either because they have results or because they are set aside.
    pub(super) fn on_stored(&mut self, range: BlockRange) {
        if !self.all.covers(range) {
            self.in_a_row = 0;
            self.has_any_result = true;
        }
    }

    pub fn take_new(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.new)
    }

    /// The fault with which the job ends once its other blocks are stored; `None` if no block has failed.
    pub fn final_fault(&self) -> Option<Fault> {
        self.latest.map(|latest| Fault::AllBut { latest, count: self.all.len() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many blocks are set aside before the job stops, if a result is stored before every `period` failures.
    fn skipped(period: Option<u64>) -> u64 {
        let mut failed = FailedBlocks::default();
        for position in 0.. {
            if period.is_some_and(|period| position % period == 0) {
                failed.on_stored(block(1000 + position));
            }
            if !failed.add(position) {
                break;
            }
            failed.on_stored(block(position));
        }
        failed.all().len()
    }

    #[test]
    fn a_job_stops_at_its_second_failure_without_a_result_its_eighth_in_a_row_or_its_hundredth() {
        assert_eq!([None, Some(8), Some(7)].map(skipped), [1, 7, 99]);
    }
}
