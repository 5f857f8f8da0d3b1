//! Decides what a result counts for, before it is stored.

use std::collections::BTreeMap;

use idlegrid_common::{BlockRange, DeviceId, JobId, LeaseId, RangeSet};

use super::Ledger;
use crate::blocks::block;
use crate::fleet::{HeldLease, Voter};

/// Blocks that a device has computed, and that are not yet stored.
#[derive(Clone, Debug)]
pub struct Offer {
    /// The job.
    pub job_id: JobId,
    /// The blocks.
    pub range: BlockRange,
    /// The device that computed them.
    pub device: DeviceId,
    /// The lease under which it did.
    pub lease: LeaseId,
    /// Those of the blocks that are tasks which have failed, and may be tried again.
    pub retriable: RangeSet,
}

/// What an attempt counts for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Judgement {
    /// The blocks for which it is the accepted attempt.
    pub accepted: RangeSet,
    /// The blocks on which it is a second opinion. Only opinions that the scheduler asked for count,
    /// or accomplices could check each other.
    pub checks: RangeSet,
    /// How many blocks earn credit: the accepted ones, the checks, and any speculative copies that
    /// the device was asked for. A block that its volunteer has been paid for earns nothing.
    pub earned: u64,
    /// The blocks that count for nothing, such as checks that came late. They can still be paid for later.
    pub unpaid: RangeSet,
    /// The failed tasks that would have been accepted, and are to be tried again instead.
    pub retried: RangeSet,
}

/// Judges a batch of offers in order. It remembers the earlier ones, which no ledger has yet.
#[derive(Default)]
pub(crate) struct BatchJudge {
    offered: BTreeMap<JobId, RangeSet>,
    offered_by: BTreeMap<(JobId, Voter), RangeSet>,
}

impl BatchJudge {
    /// `held` is the offer's lease, if the device still holds it.
    pub fn judge(
        &mut self,
        ledger: &Ledger,
        Offer { job_id, range, device, retriable, .. }: Offer,
        voter: Voter,
        held: Option<&HeldLease>,
    ) -> Judgement {
        if ledger.is_barred(device.host) {
            return Judgement::default();
        }
        let offered = RangeSet::from(range);
        let earlier = self.offered.entry(job_id).or_default();
        let first = offered.difference(ledger.accepted()).difference(earlier);
        let retried = first.intersection(&retriable);
        let accepted = first.difference(&retried);
        earlier.extend(accepted.iter());
        let earlier_own = self.offered_by.entry((job_id, voter)).or_default();
        let copies = offered.difference(&first).difference(earlier_own);
        earlier_own.insert(range);
        // A voter is paid for each block once.
        let paid = |blocks: &RangeSet| ledger.new_from(voter, blocks).len();
        // Anybody can send blocks again under an old lease, so a copy counts only under a live one.
        let Some(held) = held.filter(|_| !copies.is_empty()) else {
            let unpaid = offered.difference(&accepted);
            let earned = paid(&accepted);
            return Judgement { earned, accepted, checks: RangeSet::default(), unpaid, retried };
        };
        let checks = ledger.awaiting(voter, &copies.intersection(&held.checks));
        let asked: RangeSet = held.open.within(range).chain(held.copied_block.map(block)).collect();
        let wanted = copies.intersection(&asked).iter().chain(checks.iter()).collect();
        let unpaid = offered.difference(&accepted).difference(&wanted);
        Judgement { earned: paid(&accepted) + paid(&wanted), accepted, checks, unpaid, retried }
    }
}
