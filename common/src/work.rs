//! All that a device must know to compute a job's blocks, whatever the job's kind.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::spec::MAX_TASK_BYTES;
use crate::stencil::Tiling;
use crate::{Digest, Needs, Order, Reduce, Scalar, SliceId, Slices};

/// The most blocks in a round.
pub const MAX_BLOCKS: u64 = 1 << 24;
/// The largest result of one block.
pub const MAX_RESULT_BYTES: usize = 1 << 20;
/// The most parts in a block.
pub const MAX_PARTS: u32 = 1 << 20;
const MAX_INPUTS: usize = 64;

/// A kernel, its arguments, and how its loop is cut into blocks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Work {
    /// The name of a kernel, with the version of its argument layout.
    pub kernel: String,
    /// The kernel's small arguments.
    pub params: Vec<u32>,
    /// The input files that every block needs, by content.
    pub inputs: Vec<Digest>,
    /// The inputs of which a block needs one slice.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sliced: Vec<Slices>,
    /// The blocks, and the order in which ranges count them.
    pub order: Order,
    /// What one block consists of.
    pub shape: BlockShape,
    /// What a device must have.
    #[serde(default)]
    pub needs: Needs,
    /// For an owner's kernel, the seconds after which a launch is taken to hang.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<u32>,
    /// What each block is given, if that comes from other blocks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fed: Option<BlockInput>,
}

/// What the blocks of a stepped or a spawning job start from. A kernel has it as its last argument, with a
/// row for each block of the launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "with", rename_all = "lowercase")]
pub enum BlockInput {
    /// A padded tile, which the kernel writes again, one step later.
    Tiles {
        /// How the plate is cut.
        tiling: Tiling,
        /// The file of the tiles at the start, which only the server reads.
        first: Digest,
    },
    /// A task, which comes with the lease. The order's blocks are the most that there may be.
    Tasks {
        /// The size of one.
        bytes: u32,
        /// The file of the first ones, which only the server reads.
        first: Digest,
    },
}

/// A block is `parts` runs of `items` work-items, each of which writes `values` numbers. Parts give
/// a GPU enough work-items, and let a heavy block take several launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct BlockShape {
    /// Parts in a block.
    pub parts: u32,
    /// Work-items in a part.
    pub items: u32,
    /// Numbers written by a work-item.
    #[serde(rename = "floats")]
    pub values: u32,
    /// Their type.
    #[serde(default)]
    pub scalar: Scalar,
    /// How they become the block's result.
    #[serde(default)]
    pub gather: Gather,
}

/// How the parts of a block make its result. They are always taken in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Gather {
    /// The parts are summed.
    #[default]
    Add,
    /// The parts follow one another.
    Join,
    /// All of their work-items are reduced to one, of 64-bit numbers.
    Reduce(Reduce),
}

impl BlockShape {
    /// Parts of 32-bit floats, which are summed.
    pub const fn summed(parts: u32, items: u32, values: u32) -> Self {
        Self { parts, items, values, scalar: Scalar::F32, gather: Gather::Add }
    }

    /// What one part writes.
    pub fn part_bytes(self) -> usize {
        self.items as usize * self.values as usize * self.scalar.bytes()
    }

    /// The size of one block's result.
    pub fn result_bytes(self) -> usize {
        match self.gather {
            Gather::Add => self.part_bytes(),
            Gather::Join => self.part_bytes() * self.parts as usize,
            Gather::Reduce(_) => self.values as usize * self.scalar.widest().bytes(),
        }
    }
}

/// The description of a job's work is outside the limits.
#[derive(Debug, thiserror::Error)]
#[error("the job's {0} is out of range")]
pub struct BadWork(pub(crate) &'static str);

impl Work {
    /// A kernel with no arguments and no needs.
    pub fn bare(kernel: &str, order: Order, shape: BlockShape) -> Self {
        let (params, inputs, sliced, needs) = Default::default();
        Self {
            kernel: kernel.into(),
            params,
            inputs,
            sliced,
            order,
            shape,
            needs,
            time_limit: None,
            fed: None,
        }
    }

    /// Checks the limits under which arithmetic on blocks, parts and slices cannot overflow.
    pub fn check(&self) -> Result<(), BadWork> {
        let require = |holds: bool, what| if holds { Ok(()) } else { Err(BadWork(what)) };
        let (shape, sizes) = (self.shape, 1..=MAX_RESULT_BYTES);
        let values = u64::from(shape.items) * u64::from(shape.values);
        require((1..=MAX_BLOCKS).contains(&self.order.blocks), "number of blocks")?;
        let divides = |frame| self.order.blocks.is_multiple_of(frame);
        require(self.order.frame_blocks.is_none_or(divides), "number of blocks in a frame")?;
        require((1..=MAX_PARTS).contains(&shape.parts), "number of parts in a block")?;
        require(
            values <= MAX_RESULT_BYTES as u64
                && sizes.contains(&shape.part_bytes())
                && sizes.contains(&shape.result_bytes()),
            "result size",
        )?;
        require(self.inputs.len() + self.sliced.len() <= MAX_INPUTS, "number of inputs")?;
        let is_fed_soundly = self.fed.is_none_or(|fed| match fed {
            _ if shape.parts > 1 || shape.gather != Gather::Join || !self.sliced.is_empty() => {
                false
            }
            BlockInput::Tiles { tiling, .. } => {
                tiling.is_sound(self.order.blocks) && tiling.tile_bytes() == shape.part_bytes()
            }
            BlockInput::Tasks { bytes, .. } => (1..=MAX_TASK_BYTES).contains(&bytes.into()),
        });
        require(is_fed_soundly, "feeding")?;
        require(self.sliced.iter().all(Slices::is_sound), "slicing")
    }

    /// Its tiling, if it is stepped.
    pub fn tiling(&self) -> Option<Tiling> {
        if let Some(BlockInput::Tiles { tiling, .. }) = self.fed { Some(tiling) } else { None }
    }

    /// The bytes that a launch is fed for each block, and that it writes for each part.
    pub fn row_bytes(&self) -> [usize; 2] {
        match self.fed {
            None => [0, self.shape.part_bytes()],
            Some(BlockInput::Tiles { tiling, .. }) => [tiling.padded_bytes(); 2],
            Some(BlockInput::Tasks { bytes, .. }) => [bytes as usize, self.shape.part_bytes()],
        }
    }

    /// The most that its results take on the server, which keeps two checkpoints of a stepped job.
    pub fn stored_bytes(&self) -> u64 {
        let kept = self.tiling().map_or(u64::MAX, |tiling| 2 * u64::from(tiling.tiles()));
        self.order.blocks.min(kept) * self.shape.result_bytes() as u64
    }

    /// Every file that it names.
    pub fn files(&self) -> impl Iterator<Item = Digest> {
        let sliced = self.sliced.iter().flat_map(|slices| [slices.file, slices.hashes]);
        let first = self
            .fed
            .map(|(BlockInput::Tiles { first, .. } | BlockInput::Tasks { first, .. })| first);
        self.inputs.iter().copied().chain(sliced).chain(first)
    }

    /// The slices that the block at `position` needs, one of each sliced input.
    pub fn slices_at(&self, position: u64) -> impl Iterator<Item = SliceId> {
        let block = self.order.block_at(position);
        (self.sliced.iter().enumerate())
            .map(move |(input, slices)| SliceId { input, number: slices.number_for(block) })
    }

    /// The next position after this at which other slices may be needed.
    pub fn next_slicing(&self, position: u64) -> u64 {
        let digits = || self.sliced.iter().flat_map(|slices| &slices.numbering);
        let is_shared = |&blocks: &u64| digits().all(|d| u64::from(d.every).is_multiple_of(blocks));
        (position + 1).next_multiple_of(self.order.frame_blocks.filter(is_shared).unwrap_or(1))
    }

    /// A block's share of the sliced inputs, in bytes.
    pub fn block_slice_bytes(&self) -> u64 {
        self.sliced.iter().map(|slices| slices.end - slices.start).sum::<u64>() / self.order.blocks
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tiling_has_no_more_steps_than_a_job_may() {
        let is_sound = |steps| {
            let tiling = Tiling {
                across: 2,
                down: 1,
                tile: 4,
                cell_bytes: 1,
                steps,
                depth: 1,
                epoch_supersteps: 4096,
            };
            let fed = Some(BlockInput::Tiles { tiling, first: Digest::of(b"") });
            Work { fed, ..Work::bare("k", tiling.order(), tiling.shape(Scalar::U8)) }
                .check()
                .is_ok()
        };
        assert_eq!([1_000_000_000, 1_000_000_001, u32::MAX].map(is_sound), [true, false, false]);
    }

    #[test]
    fn what_is_left_out_means_a_render_and_slicing_that_overreaches_is_refused() {
        let mut work = json!({"kernel": "k", "params": [], "inputs": [],
            "order": {"blocks": 9, "group_size": 1, "stride": 1}, "shape": {"parts": 2, "items": 64, "floats": 3}});
        let read = |work: &serde_json::Value| serde_json::from_value::<Work>(work.clone()).unwrap();
        assert_eq!(
            read(&work),
            Work::bare("k", Order::sequential(9, 1), BlockShape::summed(2, 64, 3))
        );

        let file = Digest::of(b"");
        work["sliced"] = json!([{"file": file, "hashes": file, "start": 10, "end": 35, "slice_bytes": 10,
            "slots": 2, "numbering": [{"every": 3, "count": 3, "step": 1}]}]);
        assert!(read(&work).check().is_ok());
        assert_eq!(
            read(&work).sliced[0].bytes_of(read(&work).slices_at(8).next().unwrap().number),
            30..35
        );
        for (place, value) in [
            ("end", 30),
            ("end", 5),
            ("slice_bytes", 0),
            ("slots", 0),
            ("numbering/0/every", 0),
            ("numbering/0/count", 0),
        ] {
            let mut work = work.clone();
            *work.pointer_mut(&format!("/sliced/0/{place}")).unwrap() = value.into();
            assert!(read(&work).check().is_err(), "{place}");
        }
    }
}
