//! All that a device must know to compute a job's blocks, whatever the job's kind.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Digest, Order};

/// The most blocks in a round.
pub const MAX_BLOCKS: u64 = 1 << 24;
const MAX_PARTS: u32 = 1 << 20;
const MAX_RESULT_BYTES: u64 = 1 << 20;
const MAX_INPUTS: usize = 64;

/// A kernel, its arguments, and how its loop is cut into blocks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Work {
    /// The name of a built-in kernel, with the version of its argument layout.
    pub kernel: String,
    /// The kernel's small arguments.
    pub params: Vec<u32>,
    /// Its input files, by content.
    pub inputs: Vec<Digest>,
    /// The blocks, and the order in which ranges count them.
    pub order: Order,
    /// What one block consists of.
    pub shape: BlockShape,
}

/// A block is `parts` runs of `items` work-items, each of which writes `floats` numbers. Its result
/// is the sum of its parts, taken in order. Parts give a GPU enough work-items, and let a heavy
/// block take several launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct BlockShape {
    /// Parts in a block.
    pub parts: u32,
    /// Work-items in a part.
    pub items: u32,
    /// 32-bit floats written by a work-item.
    pub floats: u32,
}

impl BlockShape {
    /// The numbers in one part, and so in one block's result.
    pub fn result_floats(self) -> usize {
        self.items as usize * self.floats as usize
    }

    /// The size of one block's result, as little-endian floats.
    pub fn result_bytes(self) -> usize {
        self.result_floats() * size_of::<f32>()
    }
}

/// The description of a job's work is outside the limits.
#[derive(Debug, thiserror::Error)]
#[error("the job's {0} is out of range")]
pub struct BadWork(&'static str);

impl Work {
    /// Checks the limits under which arithmetic on blocks and parts cannot overflow.
    pub fn check(&self) -> Result<(), BadWork> {
        let require = |holds: bool, what| if holds { Ok(()) } else { Err(BadWork(what)) };
        let floats = u64::from(self.shape.items) * u64::from(self.shape.floats);
        require((1..=MAX_BLOCKS).contains(&self.order.blocks), "number of blocks")?;
        require((1..=MAX_PARTS).contains(&self.shape.parts), "number of parts in a block")?;
        require((1..=MAX_RESULT_BYTES / 4).contains(&floats), "result size")?;
        require(self.inputs.len() <= MAX_INPUTS, "number of inputs")
    }
}
