//! Who may give an opinion on which blocks.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use idlegrid_common::{BlockRange, HostId, RangeSet};

use super::votes::Vote;
use super::{Ledger, Voter};

/// How many authors, and runs of each, a device's turn looks at.
const AUTHORS_CONSIDERED: usize = 32;
const RUNS_CONSIDERED: usize = 64;
/// The most separate checks in a lease.
const MAX_RANGES: usize = 32;
/// A host's checks go to one more voter for each so many, so that its friends cannot take them all,
const CHECKS_PER_WITNESS: u64 = 4;
/// up to this many.
const MAX_WITNESSES: u64 = 18;

type Shelf = (Voter, HostId);

/// The blocks that want an opinion and are in no lease, by author.
#[derive(Default)]
pub(super) struct Pool {
    shelves: BTreeMap<Shelf, RangeSet>,
    /// Authors take turns, and this one has had the latest.
    pub last: Option<Shelf>,
    len: u64,
}

impl Pool {
    pub fn insert(&mut self, author: Vote, range: BlockRange) {
        self.edit(author, |shelf| shelf.insert(range));
    }

    pub fn remove(&mut self, author: Vote, range: BlockRange) {
        self.edit(author, |shelf| shelf.remove(range));
    }

    fn edit(&mut self, Vote { voter, host, .. }: Vote, edit: impl FnOnce(&mut RangeSet)) {
        let shelf = self.shelves.entry((voter, host)).or_default();
        self.len -= shelf.len();
        edit(shelf);
        self.len += shelf.len();
        if shelf.is_empty() {
            self.shelves.remove(&(voter, host));
        }
    }

    /// The next few shelves, without those of `skipped`.
    pub fn in_turn(&self, skipped: Voter) -> impl Iterator<Item = (Shelf, &RangeSet)> {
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
        let shelves = spans.into_iter().flat_map(|span| self.shelves.range(span));
        shelves.take(AUTHORS_CONSIDERED).map(|(&shelf, blocks)| (shelf, blocks))
    }
}

impl Ledger {
    /// How many blocks want an opinion and are in no lease.
    pub fn unleased(&self) -> u64 {
        self.pool.len
    }

    #[cfg(test)]
    pub fn pooled(&self) -> RangeSet {
        self.pool.shelves.values().flat_map(RangeSet::iter).collect()
    }

    /// Whether any of its results may be checked.
    pub fn has_runs(&self) -> bool {
        !self.runs.is_empty()
    }

    pub(super) fn runs_of<'a>(
        &'a self,
        blocks: &'a RangeSet,
    ) -> impl Iterator<Item = (BlockRange, &'a super::votes::Votes)> {
        blocks.iter().flat_map(|range| self.runs_in(range))
    }

    /// How many more voters should see an author's work, and whether this one is new to it.
    fn witnesses_missing(&self, author: HostId, voter: Voter) -> (u64, bool) {
        let author = self.authors.get(&author).filter(|it| matches!(it.voter, Voter::Volunteer(_)));
        let Some(author) = author else { return (0, true) };
        let checks = if author.drawn > 0 { author.drawn } else { author.given.len() };
        let needed = (2 + checks / CHECKS_PER_WITNESS).min(MAX_WITNESSES).min(self.watch.witnesses);
        (needed.saturating_sub(author.witnesses.len() as u64), !author.witnesses.contains(&voter))
    }

    /// At most `room` blocks for a voter to check.
    pub fn pick(&self, voter: Voter, room: u64) -> RangeSet {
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
                    (allowed, ranges) = (allowed - taken, ranges + 1);
                }
            }
            if picked.len() == room || ranges == MAX_RANGES {
                break;
            }
        }
        picked
    }

    /// Takes those of `blocks` out of the pool that are in it, and that a voter may check.
    pub fn take(&mut self, voter: Voter, blocks: &RangeSet) -> RangeSet {
        let mut taken = RangeSet::default();
        for (range, author) in self.open_to(voter, blocks) {
            let shelf = (author.voter, author.host);
            taken.extend(self.pool.shelves.get(&shelf).into_iter().flat_map(|on| on.within(range)));
            self.pool.remove(author, range);
            self.pool.last = Some(shelf);
        }
        taken
    }

    /// Puts those of `blocks` back that a voter was to check.
    pub fn give_back(&mut self, voter: Voter, blocks: &RangeSet) {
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
    pub fn awaiting(&self, voter: Voter, blocks: &RangeSet) -> RangeSet {
        self.open_to(voter, blocks).into_iter().map(|run| run.0).collect()
    }

    /// Those of `blocks` that want the opinion of some other voter than this.
    pub fn closed_to(&self, voter: Voter, blocks: &RangeSet) -> RangeSet {
        let wanted = blocks.intersection(&self.wanted);
        self.runs_of(&wanted).filter(|(_, votes)| votes.has_heard(voter)).map(|run| run.0).collect()
    }

    /// The same, and those that are best left with the voter that has them.
    pub fn not_to_take_over(&self, voter: Voter, blocks: &RangeSet) -> RangeSet {
        let needs_another =
            |author: Vote| matches!(self.witnesses_missing(author.host, voter), (1.., false));
        let wanted = blocks.intersection(&self.wanted);
        let kept = self.runs_of(&wanted).filter(|(_, votes)| {
            votes.has_heard(voter) || votes.accepted().is_some_and(needs_another)
        });
        kept.map(|run| run.0).collect()
    }
}
