//! Blocks, and what they are expected to cost.

mod costs;

use idlegrid_common::{BlockRange, RangeSet};

pub use self::costs::Costs;
pub(crate) use self::costs::WeightedSet;

/// The range that holds only the block at `position`.
pub(crate) fn block(position: u64) -> BlockRange {
    BlockRange::new(position, position + 1)
}

pub(crate) fn first_block(set: &RangeSet) -> Option<BlockRange> {
    set.iter().next().map(|range| block(range.start))
}

pub(crate) fn last_block(set: &RangeSet) -> Option<BlockRange> {
    set.iter().next_back().map(|range| block(range.end - 1))
}
