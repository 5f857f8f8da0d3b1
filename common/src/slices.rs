//! An input of which a block needs only one piece.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{BlockId, Digest};

/// The largest slice.
pub const MAX_SLICE_BYTES: u64 = 256 << 20;
/// The most slices in one input.
pub const MAX_SLICES: u64 = 1 << 22;
const MAX_DIGITS: usize = 4;

/// Part of a file, cut into slices of one size. The last may be shorter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Slices {
    /// The file, which is fetched by range.
    pub file: Digest,
    /// Where in it the first slice starts.
    pub start: u64,
    /// Where the last ends.
    pub end: u64,
    /// The size of a slice.
    pub slice_bytes: u64,
    /// A file of each slice's BLAKE3 hash, 32 bytes apiece.
    pub hashes: Digest,
    /// The number of a block's slice is the sum of these.
    pub numbering: Vec<SliceStride>,
    /// How many slices a device keeps in its memory.
    pub slots: u32,
}

/// One term of a slice's number: `block / every % count * step`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SliceStride {
    /// The term goes up after this many blocks.
    pub every: u32,
    /// The term starts again after this many values.
    pub count: u32,
    /// What each adds to the slice's number.
    pub step: u32,
}

/// One slice of one of a job's sliced inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SliceId {
    /// Which of the sliced inputs.
    pub input: usize,
    /// Which of its slices.
    pub number: u64,
}

impl Slices {
    /// How many there are.
    pub fn count(&self) -> u64 {
        (self.end - self.start).div_ceil(self.slice_bytes)
    }

    /// The number of the slice that a block needs.
    pub fn number_for(&self, BlockId(block): BlockId) -> u64 {
        let value = |digit: &SliceStride| {
            block / u64::from(digit.every) % u64::from(digit.count) * u64::from(digit.step)
        };
        self.numbering.iter().map(value).sum()
    }

    /// Where in the file a slice is.
    pub fn bytes_of(&self, number: u64) -> Range<u64> {
        let start = self.start + number * self.slice_bytes;
        start..self.end.min(start + self.slice_bytes)
    }

    /// The device memory that its slots take.
    pub fn resident_bytes(&self) -> u64 {
        u64::from(self.slots) * self.slice_bytes
    }

    /// Whether every block has a slice, and no arithmetic here can overflow.
    pub(crate) fn is_sound(&self) -> bool {
        let highest = self.numbering.iter().try_fold(0u64, |sum, digit| {
            let most = u64::from(digit.count.checked_sub(1)?) * u64::from(digit.step);
            sum.checked_add(most).filter(|_| digit.every > 0)
        });
        (1..=MAX_SLICE_BYTES).contains(&self.slice_bytes)
            && self.start < self.end
            && self.end < 1 << 50
            && self.count() <= MAX_SLICES
            && (1..=self.count()).contains(&self.slots.into())
            && self.numbering.len() <= MAX_DIGITS
            && highest.is_some_and(|highest| highest < self.count())
    }
}
