//! A lease, as the scheduler tracks it while a device holds it.

use std::time::Duration;

use idlegrid_common::RangeSet;
use idlegrid_common::protocol::Lease;

use super::Effort;

pub(crate) struct HeldLease {
    pub lease: Lease,
    /// The blocks that the device has neither reported nor lost.
    pub open: RangeSet,
    /// A block that is now also in another device's lease. This device had started it, and may
    /// finish it first.
    pub copied_block: Option<u64>,
    /// The run and call that granted it, until the device shows that the reply arrived.
    pub granted_in: Option<(u64, u64)>,
    /// How much of it has been reported.
    pub done: Effort,
    /// The blocks that were granted for a second opinion.
    pub checks: RangeSet,
    pub estimate: CopyEstimate,
    /// When it should be finished, while it is listed in its job's `leases_by_finish`.
    pub finish: Option<Duration>,
}

impl HeldLease {
    pub fn new(lease: Lease, open: RangeSet, granted_in: Option<(u64, u64)>) -> Self {
        Self {
            lease,
            open,
            copied_block: None,
            granted_in,
            done: Effort::default(),
            checks: RangeSet::default(),
            estimate: CopyEstimate::NONE,
            finish: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.copied_block.is_none()
    }
}

/// What is believed of a block that was so slow that it has been copied to another device. Either
/// the block is heavy, or its device was stuck. It counts as heavy until the copy is overdue too.
#[derive(Clone, Copy)]
pub(crate) struct CopyEstimate {
    /// The block's assumed cost, as a multiple of its expected cost.
    pub weight: f64,
    /// For how many seconds the new holder may stall before it is taken to be stuck.
    pub grace: f64,
}

impl CopyEstimate {
    /// For blocks that have not been copied.
    pub const NONE: Self = Self { weight: 1.0, grace: 0.0 };
}
