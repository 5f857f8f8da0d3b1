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

    /// Whether any block is in both.
    pub fn overlaps(self, other: Self) -> bool {
        self.start.max(other.start) < self.end.min(other.end)
    }
}

impl fmt::Display for BlockRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", self.start, self.end)
    }
}

/// A set of blocks, kept as ranges that neither overlap nor touch.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "Vec<BlockRange>")]
pub struct RangeSet {
    /// Most sets are one range, which needs no allocation. The map is then empty.
    only: Option<BlockRange>,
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
        self.only.into_iter().chain(self.ends_by_start.iter().map(entry))
    }

    /// The parts of `range` that are in the set, lowest first.
    pub fn within(&self, range: BlockRange) -> impl Iterator<Item = BlockRange> + '_ {
        let first = self.last_starting_by(range.start).map_or(range.start, |first| first.start);
        (self.only.into_iter().chain(self.ends_by_start.range(first..).map(entry)))
            .take_while(move |own| own.start < range.end)
            .map(move |own| BlockRange::new(own.start.max(range.start), own.end.min(range.end)))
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
        while let Some(own) = self.last_starting_by(merged.end)
            && own.end >= merged.start
        {
            self.take_out(own);
            merged = BlockRange::new(own.start.min(merged.start), own.end.max(merged.end));
        }
        self.put(merged);
    }

    /// Takes `range` out.
    pub fn remove(&mut self, range: BlockRange) {
        if range.is_empty() {
            return;
        }
        while let Some(own) = self.last_starting_by(range.end - 1)
            && own.end > range.start
        {
            self.take_out(own);
            self.put(BlockRange::new(own.start, range.start));
            self.put(BlockRange::new(range.end, own.end));
        }
    }

    /// Each of its blocks, lowest first.
    pub fn positions(&self) -> impl Iterator<Item = u64> + '_ {
        self.iter().flat_map(|range| range.start..range.end)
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

    fn last_starting_by(&self, position: u64) -> Option<BlockRange> {
        let only = self.only.filter(|only| only.start <= position);
        only.or_else(|| self.ends_by_start.range(..=position).next_back().map(entry))
    }

    /// Adds a range that touches no other.
    fn put(&mut self, range: BlockRange) {
        if range.is_empty() {
            return;
        } else if self.is_empty() {
            self.only = Some(range);
        } else {
            let ranges = self.only.take().into_iter().chain([range]);
            self.ends_by_start.extend(ranges.map(|range| (range.start, range.end)));
        }
        self.len += range.len();
    }

    /// Removes one of its own ranges.
    fn take_out(&mut self, own: BlockRange) {
        if self.only.take().is_none() {
            self.ends_by_start.remove(&own.start);
        }
        self.len -= own.len();
    }
}

fn entry((&start, &end): (&u64, &u64)) -> BlockRange {
    BlockRange::new(start, end)
}

impl PartialEq for RangeSet {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for RangeSet {}

impl fmt::Debug for RangeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(|range| range.start..range.end)).finish()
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

impl Serialize for RangeSet {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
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
            let mut set = RangeSet::default();
            let mut mask = 0u64;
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
