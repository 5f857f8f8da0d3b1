//! Decides what a result counts for, before it is stored.

use std::collections::BTreeMap;

use idlegrid_common::{BlockRange, DeviceId, JobId, LeaseId, RangeSet};

use super::Ledger;
use crate::blocks::block;
use crate::fleet::{HeldLease, Voter};

/// Blocks that a device has computed, and that are not yet stored.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    /// The job.
    pub job_id: JobId,
    /// The blocks.
    pub range: BlockRange,
    /// The device that computed them.
    pub device: DeviceId,
    /// The lease under which it did.
    pub lease: LeaseId,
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
    /// the device was asked for. A block that its volunteer has sent before earns nothing.
    pub earned: u64,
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
        Offer { job_id, range, device, .. }: Offer,
        voter: Voter,
        held: Option<&HeldLease>,
    ) -> Judgement {
        if ledger.is_barred(device.host) {
            return Judgement::default();
        }
        let offered = RangeSet::from(range);
        let earlier = self.offered.entry(job_id).or_default();
        let accepted = offered.difference(ledger.accepted()).difference(earlier);
        earlier.insert(range);
        let earlier_own = self.offered_by.entry((job_id, voter)).or_default();
        let copies = offered.difference(&accepted).difference(earlier_own);
        earlier_own.insert(range);
        // A voter is paid for each block once.
        let paid = |blocks: &RangeSet| ledger.new_from(voter, blocks).len();
        // Anybody can send blocks again under an old lease, so a copy counts only under a live one.
        let Some(held) = held.filter(|_| !copies.is_empty()) else {
            return Judgement { earned: paid(&accepted), accepted, checks: RangeSet::default() };
        };
        let checks = ledger.awaiting(voter, &copies.intersection(&held.checks));
        let asked: RangeSet = held.open.within(range).chain(held.copied_block.map(block)).collect();
        let wanted = copies.intersection(&asked).iter().chain(checks.iter()).collect();
        Judgement { earned: paid(&accepted) + paid(&wanted), accepted, checks }
    }
}
