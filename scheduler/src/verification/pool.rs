//! Who may give an opinion on which blocks.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use idlegrid_common::{BlockRange, HostId, RangeSet};

use super::Ledger;
use super::votes::{Vote, Votes};
use crate::fleet::Voter;

/// How many authors, and how many runs of each, are looked at for one lease.
const AUTHORS_CONSIDERED: usize = 32;
const RUNS_CONSIDERED: usize = 64;
/// The most separate checks in a lease.
const MAX_RANGES: usize = 32;
/// A host's checks are spread over one more voter for each `CHECKS_PER_WITNESS` of them, up to
/// `MAX_WITNESSES`, so that its accomplices cannot take them all.
const CHECKS_PER_WITNESS: u64 = 4;
const MAX_WITNESSES: u64 = 18;

type AuthorKey = (Voter, HostId);

/// The blocks that want an opinion and are in no lease, by author.
#[derive(Default)]
pub(super) struct Pool {
    by_author: BTreeMap<AuthorKey, RangeSet>,
    /// Authors take turns to have their blocks checked. This one had the latest turn.
    pub last: Option<AuthorKey>,
    len: u64,
}

impl Pool {
    pub fn insert(&mut self, author: Vote, range: BlockRange) {
        self.edit(author, |own| own.insert(range));
    }

    pub fn remove(&mut self, author: Vote, range: BlockRange) {
        self.edit(author, |own| own.remove(range));
    }

    fn edit(&mut self, Vote { voter, host, .. }: Vote, edit: impl FnOnce(&mut RangeSet)) {
        let own = self.by_author.entry((voter, host)).or_default();
        self.len -= own.len();
        edit(own);
        self.len += own.len();
        if own.is_empty() {
            self.by_author.remove(&(voter, host));
        }
    }

    /// The next few authors in turn, with their blocks. It leaves out the hosts of `skipped`.
    pub fn in_turn(&self, skipped: Voter) -> impl Iterator<Item = (AuthorKey, &RangeSet)> {
        let first = (skipped, HostId(0));
        let last = (skipped, HostId(u64::MAX));
        let spans = match self.last.unwrap_or(first) {
            at if at < first => [
                (Excluded(at), Excluded(first)),
                (Excluded(last), Unbounded),
                (Unbounded, Included(at)),
            ],
            at if at > last => [
                (Excluded(at), Unbounded),
                (Unbounded, Excluded(first)),
                (Excluded(last), Included(at)),
            ],
            _ => [
                (Excluded(last), Unbounded),
                (Unbounded, Excluded(first)),
                (Included(first), Excluded(first)),
            ],
        };
        let by_author = spans.into_iter().flat_map(|span| self.by_author.range(span));
        by_author.take(AUTHORS_CONSIDERED).map(|(&key, blocks)| (key, blocks))
    }
}

impl Ledger {
    /// How many blocks want an opinion and are in no lease.
    pub fn unleased(&self) -> u64 {
        self.pool.len
    }

    #[cfg(test)]
    pub fn pooled(&self) -> RangeSet {
        self.pool.by_author.values().flat_map(RangeSet::iter).collect()
    }

    /// Whether any of the job's results may be checked.
    pub fn has_runs(&self) -> bool {
        !self.runs.is_empty()
    }

    pub(super) fn runs_of<'a>(
        &'a self,
        blocks: &'a RangeSet,
    ) -> impl Iterator<Item = (BlockRange, &'a Votes)> {
        blocks.iter().flat_map(|range| self.runs_in(range))
    }

    /// How many more voters should check an author's work, and whether `voter` has yet to.
    fn witnesses_missing(&self, author: HostId, voter: Voter) -> (u64, bool) {
        let author = self.authors.get(&author).filter(|it| matches!(it.voter, Voter::Volunteer(_)));
        let Some(author) = author else { return (0, true) };
        let checks = if author.drawn > 0 { author.drawn } else { author.given.len() };
        let needed =
            (2 + checks / CHECKS_PER_WITNESS).min(MAX_WITNESSES).min(self.timers.witnesses);
        (needed.saturating_sub(author.witnesses.len() as u64), !author.witnesses.contains(&voter))
    }

    /// Whether there is an unleased block that a voter may check.
    pub fn has_check_for(&self, voter: Voter) -> bool {
        !self.pick_checks(voter, 1).is_empty()
    }

    /// Picks at most `room` blocks for a voter to check. They stay in the pool.
    pub fn pick_checks(&self, voter: Voter, room: u64) -> RangeSet {
        let mut picked = RangeSet::default();
        let mut ranges = 0;
        for ((_, author), blocks) in self.pool.in_turn(voter) {
            let (missing, is_new) = self.witnesses_missing(author, voter);
            let spare = blocks.len().saturating_sub(missing.saturating_sub(is_new.into()));
            let mut allowed = spare.max(is_new.into()).min(room - picked.len());
            for (range, votes) in self.runs_of(blocks).take(RUNS_CONSIDERED) {
                if allowed == 0 || ranges == MAX_RANGES {
                    break;
                } else if !votes.has_heard(voter) {
                    let taken = range.len().min(allowed);
                    picked.insert(BlockRange::new(range.start, range.start + taken));
                    allowed -= taken;
                    ranges += 1;
                }
            }
            if picked.len() == room || ranges == MAX_RANGES {
                break;
            }
        }
        picked
    }

    /// Takes those of `blocks` that a voter may check out of the pool, and returns them.
    pub fn take_checks(&mut self, voter: Voter, blocks: &RangeSet) -> RangeSet {
        let mut taken = RangeSet::default();
        for (range, author) in self.open_to(voter, blocks) {
            let key = (author.voter, author.host);
            taken.extend(self.pool.by_author.get(&key).into_iter().flat_map(|on| on.within(range)));
            self.pool.remove(author, range);
            self.pool.last = Some(key);
        }
        taken
    }

    /// Puts those of `blocks` that a voter was to check back into the pool.
    pub fn return_checks(&mut self, voter: Voter, blocks: &RangeSet) {
        for (range, author) in self.open_to(voter, blocks) {
            self.pool.insert(author, range);
        }
    }

    fn open_to(&self, voter: Voter, blocks: &RangeSet) -> Vec<(BlockRange, Vote)> {
        let wanted = blocks.intersection(&self.wanted);
        let open = self.runs_of(&wanted).filter(|(_, votes)| !votes.has_heard(voter));
        open.filter_map(|(range, votes)| Some((range, votes.accepted()?))).collect()
    }

    /// Those of `blocks` that want this voter's opinion.
    pub(super) fn awaiting(&self, voter: Voter, blocks: &RangeSet) -> RangeSet {
        self.open_to(voter, blocks).into_iter().map(|run| run.0).collect()
    }

    /// Those of `blocks` that want another opinion, and on which this voter has already given one.
    pub fn closed_to(&self, voter: Voter, blocks: &RangeSet) -> RangeSet {
        let wanted = blocks.intersection(&self.wanted);
        self.runs_of(&wanted).filter(|(_, votes)| votes.has_heard(voter)).map(|run| run.0).collect()
    }

    /// Those of `blocks` that a voter must not steal: it has already given an opinion on them, or
    /// their author's work should be seen by more voters and this one has seen it.
    pub fn not_to_steal(&self, voter: Voter, blocks: &RangeSet) -> RangeSet {
        let needs_another =
            |author: Vote| matches!(self.witnesses_missing(author.host, voter), (1.., false));
        let wanted = blocks.intersection(&self.wanted);
        let kept = self.runs_of(&wanted).filter(|(_, votes)| {
            votes.has_heard(voter) || votes.accepted().is_some_and(needs_another)
        });
        kept.map(|run| run.0).collect()
    }
}
