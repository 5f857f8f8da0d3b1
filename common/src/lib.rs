//! What every part of idlegrid agrees on: ids, ranges, work and the agent protocol.
//!
//! Nothing here does I/O or reads a clock. Read [`Work`] for how a job is cut into blocks, then
//! [`protocol`] for how blocks travel.

mod backoff;
pub mod build;
mod byte_size;
mod duration;
mod features;
mod fit;
mod fold;
pub mod frame;
mod hashing_writer;
mod hours;
mod ids;
mod likeness;
mod link;
mod order;
mod packed;
pub mod protocol;
mod random;
mod ranges;
mod scalar;
mod slices;
pub mod stencil;
pub mod task;
mod text;
pub mod words;
mod work;

pub use backoff::Backoff;
pub use byte_size::ByteSize;
pub use duration::parse_duration;
pub use features::Features;
pub use fit::{Abilities, Capacity, Custom, Lack, Needs, Programs};
pub use fold::{Fold, Reduce};
pub use hashing_writer::HashingWriter;
pub use hours::Hours;
pub use ids::{
    AccountId, AttemptId, BlockId, DeviceId, DeviceIndex, Digest, HostId, JobId, LeaseId, OwnerId,
    SecretId, SiteId,
};
pub use likeness::Likeness;
pub use link::{Address, BadLink, Fingerprint, InstallLines, Invitation, JoinLink};
pub use order::Order;
pub use packed::Packed;
pub use random::SplitMix64;
pub use ranges::{BlockRange, RangeSet};
pub use scalar::Scalar;
pub use slices::{MAX_SLICE_BYTES, MAX_SLICES, SliceId, SliceStride, Slices};
pub use text::decode_text;
pub use work::*;

#[cfg(target_endian = "big")]
compile_error!(
    "arrays and results are handled in memory as the little-endian numbers that they are"
);
