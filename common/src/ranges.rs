//! Ranges of blocks.
//!
//! A range counts *positions* in its job's [`Order`](crate::Order), not block ids, so that a chunk
//! scattered all over a picture is still two numbers.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::openapi::{ArrayBuilder, RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

/// The blocks from position `start` up to, but not including, `end`. Empty unless `start < end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct BlockRange {
    /// The first position.
    pub start: u64,
    /// One past the last position.
    pub end: u64,
}

impl BlockRange {
    /// `start..end`.
    pub fn new(start: u64, end: u64) -> Self {
        Self { start, end }
    }

    /// How many blocks it holds.
    pub fn len(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// Whether it holds none.
    pub fn is_empty(self) -> bool {
        self.start >= self.end
    }
}

impl fmt::Display for BlockRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", self.start, self.end)
    }
}

/// A set of blocks, kept as ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Vec<BlockRange>", from = "Vec<BlockRange>")]
pub struct RangeSet {
    ends_by_start: BTreeMap<u64, u64>,
    len: u64,
}

impl RangeSet {
    /// How many blocks it holds.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its ranges, lowest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = BlockRange> + '_ {
        self.ends_by_start.iter().map(|(&start, &end)| BlockRange::new(start, end))
    }

    /// The parts of `range` that are in the set, lowest first.
    pub fn within(&self, range: BlockRange) -> impl Iterator<Item = BlockRange> + '_ {
        let before = self.ends_by_start.range(..=range.start).next_back();
        self.ends_by_start
            .range(before.map_or(range.start, |(&start, _)| start)..)
            .take_while(move |(start, _)| **start < range.end)
            .map(move |(&start, &end)| BlockRange::new(start.max(range.start), end.min(range.end)))
            .filter(|part| !part.is_empty())
    }

    /// Whether every block of `range` is in the set.
    pub fn covers(&self, range: BlockRange) -> bool {
        self.within(range).next().map_or(0, BlockRange::len) == range.len()
    }

    /// Adds `range`.
    pub fn insert(&mut self, range: BlockRange) {
        if range.is_empty() {
            return;
        }
        let mut merged = range;
        while let Some((&start, &end)) = self.ends_by_start.range(..=merged.end).next_back()
            && end >= merged.start
        {
            self.ends_by_start.remove(&start);
            self.len -= end - start;
            merged = BlockRange::new(start.min(merged.start), end.max(merged.end));
        }
        self.put(merged);
    }

    /// Takes `range` out.
    pub fn remove(&mut self, range: BlockRange) {
        if range.is_empty() {
            return;
        }
        while let Some((&start, &end)) = self.ends_by_start.range(..range.end).next_back()
            && end > range.start
        {
            self.ends_by_start.remove(&start);
            self.len -= end - start;
            self.put(BlockRange::new(start, range.start));
            self.put(BlockRange::new(range.end, end));
        }
    }

    /// Takes out and returns at most `limit` blocks from the front of the lowest range.
    pub fn take_first(&mut self, limit: u64) -> Option<BlockRange> {
        let first = self.iter().next()?;
        let taken = BlockRange::new(first.start, first.start + first.len().min(limit));
        self.remove(taken);
        Some(taken).filter(|taken| !taken.is_empty())
    }

    /// The blocks in both sets. It walks `self`, so call it on the smaller one.
    pub fn intersection(&self, other: &Self) -> Self {
        self.iter().flat_map(|range| other.within(range)).collect()
    }

    /// The blocks that are not in `other`.
    pub fn difference(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        self.iter().flat_map(|range| other.within(range)).for_each(|shared| rest.remove(shared));
        rest
    }

    fn put(&mut self, range: BlockRange) {
        if !range.is_empty() {
            self.ends_by_start.insert(range.start, range.end);
            self.len += range.len();
        }
    }
}

impl ToSchema for RangeSet {}

impl PartialSchema for RangeSet {
    fn schema() -> RefOr<Schema> {
        ArrayBuilder::new().items(BlockRange::schema()).into()
    }
}

impl Extend<BlockRange> for RangeSet {
    fn extend<I: IntoIterator<Item = BlockRange>>(&mut self, ranges: I) {
        ranges.into_iter().for_each(|range| self.insert(range));
    }
}

impl FromIterator<BlockRange> for RangeSet {
    fn from_iter<I: IntoIterator<Item = BlockRange>>(ranges: I) -> Self {
        let mut set = Self::default();
        set.extend(ranges);
        set
    }
}

impl From<BlockRange> for RangeSet {
    fn from(range: BlockRange) -> Self {
        Self::from_iter([range])
    }
}

impl From<Vec<BlockRange>> for RangeSet {
    fn from(ranges: Vec<BlockRange>) -> Self {
        Self::from_iter(ranges)
    }
}

impl From<RangeSet> for Vec<BlockRange> {
    fn from(set: RangeSet) -> Self {
        set.iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn bits(range: BlockRange) -> u64 {
        (range.start..range.end).map(|position| 1 << position).sum()
    }

    fn set_bits(set: &RangeSet) -> u64 {
        set.iter().map(bits).sum()
    }

    fn any_range() -> impl Strategy<Value = BlockRange> {
        (0..64u64, 0..64u64).prop_map(|(start, end)| BlockRange::new(start, end))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn behaves_like_a_bit_mask(
            steps in prop::collection::vec((any::<bool>(), any_range()), 0..20),
            other in prop::collection::vec(any_range(), 0..4),
            probe in any_range(),
        ) {
            let (mut set, mut mask) = (RangeSet::default(), 0u64);
            for (add, range) in steps {
                if add { set.insert(range); mask |= bits(range) }
                else { set.remove(range); mask &= !bits(range) }
                prop_assert_eq!(set_bits(&set), mask);
                prop_assert_eq!(set.len(), u64::from(mask.count_ones()));
                prop_assert_eq!(set.iter().count() as u32, (mask & !(mask << 1)).count_ones());
            }
            let other = RangeSet::from(other);
            prop_assert_eq!(set_bits(&set.intersection(&other)), mask & set_bits(&other));
            prop_assert_eq!(set_bits(&set.difference(&other)), mask & !set_bits(&other));
            prop_assert_eq!(set.covers(probe), bits(probe) & !mask == 0);
        }
    }
}
