//! A loop, cut into the tasks that are placed: runs of whole groups, with the slices that each needs.

use std::collections::BTreeSet;
use std::sync::Arc;

use idlegrid_common::{BlockRange, Digest, Packed, SliceId, Slices, Work};

/// A loop has about this many at the most, or one for each frame.
const MAX_TASKS: u64 = 4096;
/// At so many places in a task, at the most, is it looked up which slices are needed.
const SAMPLES: u64 = 64;

#[derive(Debug)]
pub(crate) struct Tasks {
    /// In order, and without gaps.
    pub ranges: Vec<BlockRange>,
    pub slices: Vec<Vec<SliceId>>,
    /// What each is known by on the ring. It is the same from frame to frame, and from job to job.
    pub keys: Vec<String>,
    pub inputs: Vec<Input>,
    /// Whether tasks have slices in common.
    pub share_slices: bool,
}

/// A sliced input.
#[derive(Debug)]
pub(crate) struct Input {
    pub hashes: Digest,
    pub slices: u64,
    pub slice_bytes: u64,
}

/// For each sliced input, the slices that a host has.
pub(crate) type Shelves = Vec<Option<Arc<Packed>>>;

impl Tasks {
    pub fn new(work: &Work) -> Self {
        let order = work.order;
        let frame = work.order.frame(0).len();
        let group = if order.group_size < frame { order.group_size.max(1) } else { 1 };
        let in_a_frame = (MAX_TASKS / (order.blocks / frame)).max(1);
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

    /// The task that has a position.
    pub fn at(&self, position: u64) -> usize {
        self.ranges.partition_point(|range| range.end <= position).min(self.ranges.len() - 1)
    }

    /// A number for each slice, through all inputs.
    pub fn file(&self, SliceId { input, number }: SliceId) -> u64 {
        self.inputs[..input].iter().map(|input| input.slices).sum::<u64>() + number
    }
}
