//! A program that is an OpenCL kernel: its arguments, and the shape of its blocks.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{BadWork, MAX_RESULT_BYTES, Work, require};
use crate::stencil::Tiling;
use crate::{Digest, Reduce, Scalar};

/// The most parts in a block.
pub const MAX_PARTS: u32 = 1 << 20;
/// The most parts in one launch. PoCL compiles a kernel again for a larger grid.
pub const MAX_LAUNCH_PARTS: u64 = 65_000;
/// The most that one launch writes.
pub const MAX_OUTPUT_BYTES: usize = 32 << 20;
/// The largest item of a spawning job.
pub const MAX_ITEM_BYTES: u64 = 256;
/// The seconds that a launch of an owner's kernel may take, unless its job says otherwise.
pub const DEFAULT_TIME_LIMIT: u32 = 15;
/// The longest time limit that a job may ask for, in seconds.
pub const MAX_TIME_LIMIT: u32 = 600;

/// A kernel, its small arguments, and how a block is cut into work-items.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Kernel {
    /// Its name, with the version of its argument layout, such as `pathtrace/2`.
    pub name: String,
    /// Its small arguments.
    pub params: Vec<u32>,
    /// What one block consists of.
    pub shape: BlockShape,
    /// For an owner's kernel, the seconds after which a launch is taken to hang.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<u32>,
    /// What each block is given, if that comes from other blocks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block_input: Option<BlockInput>,
}

impl Kernel {
    /// Checks the limits under which arithmetic on the parts of `work` cannot overflow.
    pub(super) fn check(&self, work: &Work) -> Result<(), BadWork> {
        let shape = self.shape;
        let sizes = 1..=MAX_RESULT_BYTES;
        let values = u64::from(shape.items) * u64::from(shape.values);
        require((1..=MAX_PARTS).contains(&shape.parts), "number of parts in a block")?;
        require(
            values <= MAX_RESULT_BYTES as u64
                && sizes.contains(&shape.part_bytes())
                && sizes.contains(&shape.result_bytes()),
            "result size",
        )?;
        let Some(block_input) = self.block_input else { return Ok(()) };
        let is_one_row = shape.parts == 1 && shape.gather == Gather::Join && work.sliced.is_empty();
        let is_in_range = match block_input {
            BlockInput::Tiles { tiling, .. } => {
                tiling.is_sound(work.order.blocks) && tiling.tile_bytes() == shape.part_bytes()
            }
            BlockInput::Items { bytes, .. } => (1..=MAX_ITEM_BYTES).contains(&bytes.into()),
        };
        require(is_one_row && is_in_range, "block input")
    }

    /// The bytes that a launch is given for each block, and the bytes that it writes for each part.
    pub fn row_bytes(&self) -> [usize; 2] {
        match self.block_input {
            None => [0, self.shape.part_bytes()],
            Some(BlockInput::Tiles { tiling, .. }) => [tiling.padded_bytes(); 2],
            Some(BlockInput::Items { bytes, .. }) => [bytes as usize, self.shape.part_bytes()],
        }
    }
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
    /// A spawned item, which comes with the lease. The job's order then counts the most blocks that there may be.
    Items {
        /// The size of one item.
        bytes: u32,
        /// The file of the root items, which only the server reads.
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
    pub values: u32,
    /// Their type.
    pub scalar: Scalar,
    /// How they become the block's result.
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
