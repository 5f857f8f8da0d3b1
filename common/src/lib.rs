//! What every part of idlegrid agrees on: ids, ranges, job specs and the agent protocol.
//!
//! Nothing here does I/O or reads a clock. Read [`Work`] for how a job is cut into blocks, then
//! [`protocol`] for how blocks travel.

pub mod api;
mod backoff;
pub mod frame;
pub mod holdings;
mod ids;
mod join_link;
mod order;
pub mod protocol;
mod random;
mod ranges;
mod rule;
mod share;
pub mod spec;
mod work;

pub use backoff::Backoff;
pub use ids::{
    BlockId, DeviceId, DeviceIndex, Digest, HostId, JobId, LeaseId, OwnerId, Round, RoundId,
};
pub use join_link::{BadJoinLink, JoinLink};
pub use order::Order;
pub use random::SplitMix64;
pub use ranges::{BlockRange, RangeSet};
pub use work::{BadWork, BlockShape, MAX_BLOCKS, Work};
