//! The order in which a job's blocks are visited.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{BlockId, BlockRange};

/// Maps a position, which is what ranges count, to a block.
///
/// Whole groups are visited with a stride, and the blocks of a group one after another. A last,
/// short group stays last. A loop that has frames is visited frame by frame, each in that way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Order {
    /// How many blocks the job has.
    pub blocks: u64,
    /// How many consecutive blocks need the same inputs.
    pub group_size: u64,
    /// The step from one group to the next; coprime with the number of whole groups in a frame.
    pub stride: u64,
    /// How many blocks a frame has, if the loop has frames.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frame_blocks: Option<u64>,
}

impl Order {
    /// The loop's own order.
    pub fn sequential(blocks: u64, group_size: u64) -> Self {
        Self { blocks, group_size, stride: 1, frame_blocks: None }
    }

    /// An order in which every run of positions samples the whole loop evenly.
    pub fn scattered(blocks: u64, group_size: u64) -> Self {
        let groups = blocks / group_size.max(1);
        // The golden ratio spreads best, but rounding it to an integer can spoil that.
        let golden = (groups as f64 * 0.618_033_988_749_895) as u64;
        let stride = (golden.saturating_sub(32).max(1)..groups.min(golden + 32))
            .filter_map(|stride| Some((unevenness(stride, groups)?, stride)))
            .min()
            .map_or(1, |(_, stride)| stride);
        Self { blocks, group_size, stride, frame_blocks: None }
    }

    /// The order of `frames` frames, each of which is visited in this order.
    pub fn repeated(self, frames: u32) -> Self {
        Self { blocks: self.blocks * u64::from(frames), frame_blocks: Some(self.blocks), ..self }
    }

    /// The positions of a frame, which are also its blocks. A loop without frames counts as one.
    pub fn frame(&self, index: u32) -> BlockRange {
        let blocks = self.frame_blocks.unwrap_or(self.blocks);
        BlockRange::new(u64::from(index) * blocks, (u64::from(index) + 1) * blocks)
    }

    /// The block visited at `position`.
    pub fn block_at(&self, position: u64) -> BlockId {
        let size = self.group_size.max(1);
        let blocks = self.frame_blocks.unwrap_or(self.blocks).max(1);
        let first = position / blocks * blocks;
        let within = position % blocks;
        let groups = blocks / size;
        let visit = within / size;
        if visit >= groups {
            return BlockId(position);
        }
        let group = u128::from(visit) * u128::from(self.stride) % u128::from(groups);
        BlockId(first + group as u64 * size + within % size)
    }
}

/// The sum of the partial quotients of `stride / groups`, which bounds the discrepancy of the walk;
/// `None` if the walk would miss some groups.
fn unevenness(stride: u64, groups: u64) -> Option<u64> {
    let mut a = groups;
    let mut b = stride;
    let mut sum = 0;
    while b > 0 {
        sum += a / b;
        (a, b) = (b, a % b);
    }
    (a == 1).then_some(sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn visits_every_block_once_and_keeps_groups_together() {
        for blocks in 1..200 {
            for size in [1, 3, 8] {
                let order = Order::scattered(blocks, size);
                let mut seen: Vec<u64> = (0..blocks).map(|p| order.block_at(p).0).collect();
                assert!(
                    seen.chunks(size as usize).all(|g| g.iter().all(|b| b / size == g[0] / size))
                );
                seen.sort_unstable();
                assert_eq!(seen, (0..blocks).collect::<Vec<_>>());
            }
        }
    }

    #[test]
    fn each_frame_is_scattered_within_itself() {
        let frame = Order::scattered(100, 1);
        let order = frame.repeated(3);
        assert_eq!((order.blocks, order.frame(2)), (300, BlockRange::new(200, 300)));
        assert!((0..300).all(|p| order.block_at(p).0 == p / 100 * 100 + frame.block_at(p % 100).0));
    }

    #[test]
    fn any_run_of_positions_samples_the_whole_loop() {
        for blocks in [576, 1000, 32_400, 1_048_576] {
            let order = Order::scattered(blocks, 1);
            for first in [0, 17, blocks - 100] {
                let mut tenths = [0; 10];
                (first..first + 100)
                    .for_each(|p| tenths[(order.block_at(p).0 * 10 / blocks) as usize] += 1);
                assert!(tenths.iter().all(|n| (7..=13).contains(n)), "{blocks}: {tenths:?}");
            }
        }
    }
}
