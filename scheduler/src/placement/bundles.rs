//! A loop cut into *bundles*, the units of placement. A bundle is a run of whole groups of blocks,
//! with the slices that they need.

use std::collections::BTreeSet;

use idlegrid_common::{BlockRange, Digest, RangeSet, SliceId, Slices, Work};

/// A loop has at most about this many bundles, or else one for each frame.
const MAX_BUNDLES: u64 = 4096;
/// A bundle's slices are looked up at no more than this many of its positions.
const SAMPLES: u64 = 64;

#[derive(Debug)]
pub(crate) struct Bundles {
    /// Each bundle's blocks, in order and without gaps.
    pub ranges: Vec<BlockRange>,
    /// The slices that each bundle needs.
    pub slices: Vec<Vec<SliceId>>,
    /// Each bundle's key on the ring. It is the same from frame to frame, and from job to job.
    pub keys: Vec<String>,
    pub inputs: Vec<Input>,
    /// Whether bundles have slices in common.
    pub share_slices: bool,
}

/// A sliced input.
#[derive(Debug)]
pub(crate) struct Input {
    pub hashes: Digest,
    pub slices: u64,
    pub slice_bytes: u64,
}

impl Bundles {
    pub fn new(work: &Work) -> Self {
        let order = work.order;
        let frame = work.order.frame(0).len();
        let group = if order.group_size < frame { order.group_size.max(1) } else { 1 };
        let in_a_frame = (MAX_BUNDLES / (order.blocks / frame)).max(1);
        let length = frame.div_ceil(in_a_frame).next_multiple_of(group);
        let mut ranges = Vec::new();
        let mut slices = Vec::<Vec<_>>::new();
        let mut keys = Vec::new();
        let mut start = 0;
        while start < order.blocks {
            let end = (start + length).min((start + 1).next_multiple_of(frame));
            let step = (end - start).div_ceil(SAMPLES).next_multiple_of(group) as usize;
            let needed = (start..end).step_by(step).flat_map(|position| work.slices_at(position));
            let needed: BTreeSet<_> = needed.collect();
            keys.push(match work.slices_at(start).next().filter(|_| frame == order.blocks) {
                Some(slice) => format!("slice-{}", slice.number),
                None => format!("tile-{}", order.block_at(start).0 % frame),
            });
            ranges.push(BlockRange::new(start, end));
            slices.push(needed.into_iter().collect());
            start = end;
        }
        let input = |input: &Slices| Input {
            hashes: input.hashes,
            slices: input.count(),
            slice_bytes: input.slice_bytes,
        };
        let inputs: Vec<_> = work.sliced.iter().map(input).collect();
        let uses: u64 = slices.iter().map(|own| own.len() as u64).sum();
        let share_slices = uses > inputs.iter().map(|input| input.slices).sum();
        Self { ranges, slices, keys, inputs, share_slices }
    }

    /// The index of the bundle that has a position.
    pub fn at(&self, position: u64) -> usize {
        self.ranges.partition_point(|range| range.end <= position).min(self.ranges.len() - 1)
    }

    /// The bundles that have any of `blocks`, in order. One may be listed twice in a row.
    pub fn covering(&self, blocks: &RangeSet) -> impl Iterator<Item = usize> {
        blocks.iter().flat_map(|range| self.at(range.start)..=self.at(range.end - 1))
    }

    /// A slice's *file number*, which is unique across all inputs.
    pub fn file(&self, SliceId { input, number }: SliceId) -> u64 {
        self.inputs[..input].iter().map(|input| input.slices).sum::<u64>() + number
    }
}
