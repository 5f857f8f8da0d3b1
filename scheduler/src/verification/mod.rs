//! Believing results: which blocks are computed again, by whom, and what follows a mismatch.
//!
//! No result's bytes come here. The scheduler asks for a [`Comparison`], and is told a [`Likeness`].
//! `sample` draws the blocks, `pool` hands them out, `votes` weighs the opinions on them, and a
//! round's `ledger` holds all three.

mod ledger;
mod look_back;
mod pool;
mod report;
mod sample;
mod tend;
mod votes;

use idlegrid_api::spec::Verify;
use idlegrid_common::{AccountId, AttemptId, BlockRange, Digest, HostId, JobId, RangeSet};

pub(crate) use self::ledger::{Ledger, Note, Place};
pub use self::report::{Findings, HostFindings};
pub(crate) use self::tend::Watch;
pub use self::tend::{SERVER_BLOCK_LIMIT, Stall};

/// A host is proven once this many of its blocks have been confirmed.
const PROVEN_AFTER: u64 = 500;
/// After this many its strike is forgotten.
const FORGIVEN_AFTER: u64 = 5000;
/// With this many strikes a host is in quarantine.
pub const QUARANTINE_STRIKES: u64 = 2;

/// How a round's results are checked.
#[derive(Clone, Copy, Debug)]
pub struct Checks {
    /// How many of them.
    pub verify: Verify,
    /// Whether the server can compute its blocks.
    pub server_can_compute: bool,
    /// Picks the blocks. It is secret, and the same after a restart.
    pub key: Digest,
}

impl Checks {
    /// Nothing is checked.
    pub fn none() -> Self {
        Self { verify: Verify::None, server_can_compute: false, key: Digest::of(b"") }
    }
}

/// What a host's word is worth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// Who lends it; `None` if it is trusted.
    pub volunteer: Option<AccountId>,
    /// Its blocks that others have confirmed since its last mismatch.
    pub passed: u64,
    /// Its wrong blocks that still count against it.
    pub strikes: u64,
    /// All that it has ever had.
    pub mismatches: u64,
}

impl Standing {
    /// That of a host which the scheduler has not been told about: a new one, of a volunteer with no account.
    pub(crate) const UNKNOWN: Self =
        Self { volunteer: Some(AccountId(u64::MAX)), passed: 0, strikes: 0, mismatches: 0 };

    /// Whether it is checked lightly.
    pub fn is_proven(self) -> bool {
        self.passed >= PROVEN_AFTER
    }

    /// Whether it gets no work, and its results count for nothing.
    pub fn is_quarantined(self) -> bool {
        self.strikes >= QUARANTINE_STRIKES
    }

    pub(crate) fn voter(self, host: HostId) -> Voter {
        self.volunteer.map_or(Voter::Trusted(host), Voter::Volunteer)
    }
}

/// Those whose results count as independent of each other's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Voter {
    Volunteer(AccountId),
    Trusted(HostId),
    Server,
}

/// An attempt that is durable.
#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    /// Later attempts have higher ones. One that is no higher than the last is passed over.
    pub id: AttemptId,
    /// Who computed it.
    pub host: HostId,
    /// Its blocks.
    pub range: BlockRange,
    /// Those for which it is the accepted attempt.
    pub accepted: RangeSet,
    /// Those on which it is a second opinion.
    pub checks: RangeSet,
    /// A [`Verdict::Revoked`] has touched it, so it vouches for nothing.
    pub is_void: bool,
}

/// What an attempt is good for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Judgement {
    /// The blocks for which it is the accepted attempt.
    pub accepted: RangeSet,
    /// Those on which it is a second opinion. Only the scheduler can ask for one, or friends would check each other.
    pub checks: RangeSet,
    /// How many earn credit: those, and any end-game copies that the device was asked for, unless its
    /// volunteer has sent them before.
    pub earned: u64,
}

/// Two results for the same blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comparison {
    /// Whose blocks.
    pub job_id: JobId,
    /// Which blocks.
    pub range: BlockRange,
    /// One attempt.
    pub attempt: AttemptId,
    /// The other; with `None`, the server is to compute the blocks itself.
    pub other: Option<AttemptId>,
}

/// A change to hard state. They must be stored in order, and before any later attempt.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Some of a host's attempts are void.
    Revoked {
        /// In which round.
        job_id: JobId,
        /// Whose.
        host: HostId,
        /// All up to this one.
        until: AttemptId,
        /// They are no longer the accepted ones for these blocks.
        blocks: RangeSet,
    },
    /// A host has been outvoted on a block, and now has this standing.
    Struck(HostId, Standing),
    /// A host has passed more checks, has been pardoned, or must prove itself again.
    Rated(HostId, Standing),
}
