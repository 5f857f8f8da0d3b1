//! Verification: which blocks are computed again, by whom, and what follows a mismatch.
//!
//! No result's bytes come here. The scheduler asks for a [`Comparison`], and is told a
//! [`Likeness`](idlegrid_common::Likeness). The [`Verifier`] keeps the hosts' standings, and each job
//! has a [`Ledger`], which asks for what it needs through [`Action`]s. Within a ledger, `sample` picks
//! the blocks to check, `pool` hands them out, `votes` weighs the opinions on them, and `poll` deals
//! with checks that no host does.
//!
//! A block's *author* is the host whose result for it was accepted.

mod actions;
mod judge;
mod ledger;
mod poll;
mod pool;
mod report;
mod sample;
#[cfg(test)]
mod tests;
mod verifier;
mod votes;

use idlegrid_api::spec::Verify;
use idlegrid_common::{AccountId, AttemptId, BlockRange, Digest, HostId, JobId, RangeSet};

pub(crate) use self::actions::Action;
pub(crate) use self::judge::BatchJudge;
pub use self::judge::{Judgement, Offer};
pub(crate) use self::ledger::{Ledger, Need};
pub(crate) use self::poll::Timers;
pub use self::poll::{SERVER_BLOCK_LIMIT, Stall};
pub use self::report::{Findings, HostFindings};
pub(crate) use self::verifier::{Checkers, Verifier};
use crate::fleet::Voter;

/// A host is proven once this many of its blocks have been confirmed.
const PROVEN_AFTER: u64 = 500;
/// A host with this many strikes is in quarantine.
pub const QUARANTINE_STRIKES: u64 = 2;

/// How a job's results are checked.
#[derive(Clone, Copy, Debug)]
pub struct Checks {
    /// Whether none, a sample or all of them are checked.
    pub verify: Verify,
    /// Whether the server can compute the job's blocks itself.
    pub server_can_compute: bool,
    /// Seeds the choice of blocks. It is secret, and the same after a restart.
    pub key: Digest,
}

impl Checks {
    /// Nothing is checked.
    pub fn none() -> Self {
        Self { verify: Verify::None, server_can_compute: false, key: Digest::of(b"") }
    }
}

/// How far a host's results are trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// The volunteer who lends the host; `None` if the host is trusted.
    pub volunteer: Option<AccountId>,
    /// How many of its blocks others have confirmed since its last mismatch.
    pub passed: u64,
    /// How many of its wrong blocks still count against it.
    pub strikes: u64,
    /// How many wrong blocks it has ever had.
    pub mismatches: u64,
}

impl Standing {
    /// For a host whose standing has not been loaded: it is new, and its volunteer has no account.
    const UNKNOWN: Self =
        Self { volunteer: Some(AccountId(u64::MAX)), passed: 0, strikes: 0, mismatches: 0 };

    /// Whether the host has passed enough checks to be checked lightly.
    pub fn is_proven(self) -> bool {
        self.passed >= PROVEN_AFTER
    }

    /// Whether the host gets no work, and its results count for nothing.
    pub fn is_quarantined(self) -> bool {
        self.strikes >= QUARANTINE_STRIKES
    }

    pub(crate) fn voter(self, host: HostId) -> Voter {
        self.volunteer.map_or(Voter::Trusted(host), Voter::Volunteer)
    }
}

/// An attempt that has been stored durably.
#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    /// Later attempts have higher ids. A delivery whose id is no higher than the last is ignored.
    pub id: AttemptId,
    /// The host that computed it.
    pub host: HostId,
    /// Its blocks.
    pub range: BlockRange,
    /// The blocks for which it is the accepted attempt.
    pub accepted: RangeSet,
    /// The blocks on which it is a second opinion.
    pub checks: RangeSet,
    /// A [`Verdict::Revoked`] covers it, so it confirms no other result.
    pub is_void: bool,
    /// Its [`Judgement::unpaid`]. That is not stored, so it is empty after a restart.
    pub unpaid: RangeSet,
}

/// Two results for the same blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comparison {
    /// The job.
    pub job_id: JobId,
    /// The blocks.
    pub range: BlockRange,
    /// One attempt.
    pub attempt: AttemptId,
    /// The other attempt. With `None`, the server is to compute the blocks itself.
    pub other: Option<AttemptId>,
}

/// A change to durable state. Verdicts must be stored in order, and before any later attempt.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Some of a host's attempts are void.
    Revoked {
        /// The job.
        job_id: JobId,
        /// The host.
        host: HostId,
        /// The host's attempts up to and including this one are void.
        until: AttemptId,
        /// The blocks for which those attempts are no longer the accepted ones.
        blocks: RangeSet,
    },
    /// A host has been outvoted on a block, and now has this standing.
    Struck(HostId, Standing),
    /// A host has passed more checks, has been pardoned, or must prove itself again.
    Rated(HostId, Standing),
}
