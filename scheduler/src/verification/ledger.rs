//! Who gave which blocks of a round, and what others say of them.

use std::collections::BTreeMap;

use idlegrid_api::spec::Verify;
use idlegrid_common::{AttemptId, BlockRange, HostId, JobId, Likeness, RangeSet};

use super::pool::Pool;
use super::sample::{Author, TRUSTED_GAP, sample_size};
use super::tend::Watch;
use super::votes::{Draw, Verdict, Vote, Votes};
use super::{Checks, Comparison, Delivery, Standing, Voter};
use crate::work_stealing::block;

/// In a job too small for `TRUSTED_GAP` to reach them, up to this many trusted hosts still have a block
/// checked, if the job has `BLOCKS_PER_FIRST_CHECK` for each.
const FIRST_CHECKS: u64 = 8;
const BLOCKS_PER_FIRST_CHECK: u64 = 25;

/// What blocks need of the devices.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Nothing,
    Result,
    Opinion,
}

/// What a change of the ledger means for the rest of the scheduler.
pub(crate) enum Note {
    Compare(Comparison),
    /// A host's result is wrong. It is not blamed if other hardware may explain that.
    Wrong {
        host: HostId,
        blocks: u64,
        is_blamed: bool,
    },
    Revoked(HostId, RangeSet),
    Unsettled(u64),
}

pub(crate) struct Ledger {
    job_id: JobId,
    pub(super) checks: Checks,
    pub blocks: u64,
    pub(super) latest: Option<AttemptId>,
    /// The blocks that have an accepted attempt.
    pub accepted: RangeSet,
    pub(super) authors: BTreeMap<HostId, Author>,
    /// By first position, with their ends. Results that nobody is to check have none.
    pub(super) runs: BTreeMap<u64, (u64, Votes)>,
    /// The blocks that want another opinion, those on which opinions differ, and those not leased.
    pub wanted: RangeSet,
    pub(super) disputed: RangeSet,
    pub(super) pool: Pool,
    pub(super) comparing: RangeSet,
    /// Those on which opinions differ, and no more are asked for.
    pub(super) unsettled: RangeSet,
    /// Hosts that are outvoted again and again, but may not be to blame.
    pub barred: BTreeMap<HostId, Voter>,
    /// All that each voter has sent, and that has not been revoked.
    sent: BTreeMap<Voter, RangeSet>,
    pub watch: Watch,
    group_size: u64,
    /// How many authors are volunteers' hosts under spot checks, and whether one of those has been caught.
    pub(super) sampled: u64,
    has_cheat: bool,
    /// The blocks of trusted hosts that have been drawn.
    drawn_lightly: u64,
    /// Once no more blocks than this are left, every author's sample is topped up.
    sweep_at: u64,
    pub(super) redone: u64,
    pub moves: Vec<(BlockRange, Place)>,
    pub notes: Vec<Note>,
}

impl Ledger {
    pub fn new(job_id: JobId, blocks: u64, group_size: u64, checks: Checks, watch: Watch) -> Self {
        Self {
            job_id,
            checks,
            blocks,
            latest: None,
            accepted: RangeSet::default(),
            authors: BTreeMap::new(),
            runs: BTreeMap::new(),
            wanted: RangeSet::default(),
            disputed: RangeSet::default(),
            pool: Pool::default(),
            comparing: RangeSet::default(),
            unsettled: RangeSet::default(),
            barred: BTreeMap::new(),
            sent: BTreeMap::new(),
            watch,
            group_size,
            sampled: 0,
            has_cheat: false,
            drawn_lightly: 0,
            sweep_at: blocks / 2,
            redone: 0,
            moves: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn is_quorum(&self) -> bool {
        self.checks.verify == Verify::Quorum
    }

    /// Whether every block has a result.
    pub fn is_complete(&self) -> bool {
        self.accepted.len() == self.blocks
    }

    /// Whether nothing more is to be done. From then on the ledger does not change.
    pub fn is_settled(&self) -> bool {
        self.is_complete()
            && [&self.wanted, &self.comparing, &self.unsettled].iter().all(|it| it.is_empty())
    }

    /// Its owner accepts the results as they are: no more opinions are asked for, and no dispute holds it up.
    pub fn waive(&mut self) {
        self.checks.verify = Verify::None;
        let open: Vec<_> = self.wanted.iter().chain(self.unsettled.iter()).collect();
        for range in open {
            self.change(range, |_, _| {});
        }
    }

    /// What is to be done about some votes.
    fn outcome(&self, votes: &Votes) -> Verdict {
        match votes.verdict() {
            verdict if self.checks.verify != Verify::None => verdict,
            Verdict::Due | Verdict::Tied | Verdict::Outvoted | Verdict::Unsettled => {
                Verdict::Unchecked
            }
            verdict => verdict,
        }
    }

    /// Whether any of these blocks wants an opinion, waits for a comparison, or is in dispute.
    pub fn is_checking(&self, range: BlockRange) -> bool {
        [&self.wanted, &self.comparing, &self.unsettled]
            .iter()
            .any(|it| it.within(range).next().is_some())
    }

    /// Takes in an attempt of a host that has this standing.
    pub fn record(&mut self, delivery: &Delivery, standing: Standing) {
        let Delivery { id, host, range, is_void, .. } = *delivery;
        if Some(id) <= self.latest {
            return;
        }
        self.latest = Some(id);
        let all = RangeSet::from(BlockRange::new(0, self.blocks));
        let accepted = delivery.accepted.intersection(&all).difference(&self.accepted);
        if standing.is_quarantined() && !is_void {
            return self.notes.push(Note::Revoked(host, accepted));
        }
        let verify = self.checks.verify;
        let left = self.blocks - self.accepted.len();
        let author = self.authors.entry(host).or_insert_with(|| {
            let mut author = Author::new(standing.voter(host), left);
            if verify == Verify::Spot {
                author.start_sampling(self.checks.key, self.job_id, host, standing);
                self.sampled += u64::from(author.quota > 0);
            }
            author
        });
        if is_void {
            author.put_on_probation();
            self.has_cheat |= author.quota > 0;
        }
        author.give(&accepted);
        let is_drawn =
            verify == Verify::Quorum || (verify == Verify::Spot && author.is_on_probation);
        let draw = if is_drawn { Draw::Required } else { Draw::No };
        let needs_runs = is_drawn || author.quota > 0;
        let voter = author.voter;
        let vote = Vote { attempt: Some(id), host, voter, is_accepted: true };
        for part in accepted.iter() {
            self.accepted.insert(part);
            self.moves.push((part, Place::Nothing));
            if needs_runs {
                self.fill(part);
            }
            if !self.runs.is_empty() {
                self.cast(part, vote, Some(draw));
            }
        }
        for part in delivery.checks.iter().filter(|_| !is_void) {
            self.cast(part, Vote { is_accepted: false, ..vote }, None);
        }
        if standing.volunteer.is_some() || self.is_quorum() {
            self.sent.entry(voter).or_default().insert(range);
        }
        if verify == Verify::Spot && !accepted.is_empty() {
            if !needs_runs {
                self.draw_lightly(vote, &accepted);
            }
            self.draw(host);
        }
    }

    /// Has one of the blocks checked that a trusted host has just given, if that is due.
    fn draw_lightly(&mut self, vote: Vote, blocks: &RangeSet) {
        let first_checks = FIRST_CHECKS.min(self.blocks / BLOCKS_PER_FIRST_CHECK / self.group_size);
        let is_due = self.authors.len() as u64 <= first_checks;
        // A check that is drawn near the end would hold the job up.
        let is_early = self.accepted.len() < self.blocks - self.blocks / 10;
        let most = (self.blocks / TRUSTED_GAP).max(first_checks);
        let is_first = self.authors.get(&vote.host).is_some_and(|author| author.drawn == 0);
        let has_room = (is_due && is_first) || (is_early && self.drawn_lightly < most);
        let author = self.authors.get_mut(&vote.host).filter(|_| has_room);
        if let Some(position) =
            author.and_then(|it| it.draw_lightly(blocks, self.group_size, is_due))
        {
            self.drawn_lightly += 1;
            self.fill(block(position));
            self.cast(block(position), vote, Some(Draw::Optional));
        }
    }

    /// Enlarges every sample, since a volunteer's host has been caught.
    pub(super) fn on_cheat(&mut self, host: HostId) {
        if self.authors.get(&host).is_some_and(|author| author.quota > 0) && !self.has_cheat {
            self.has_cheat = true;
            self.sweep_at = u64::MAX;
            self.draw(host);
        }
    }

    /// Has all that volunteers have given checked, as far as second opinions are at hand.
    pub(super) fn draw_all(&mut self) {
        let sampled = self.authors.values().filter(|author| author.quota > 0);
        for range in sampled.flat_map(|author| author.given.iter()).collect::<Vec<_>>() {
            self.change(range, |_, votes| votes.draw = votes.draw.max(Draw::Optional));
        }
    }

    /// Takes blocks to be accepted whose attempts are no longer kept.
    pub fn assume(&mut self, range: BlockRange) {
        self.accepted.insert(range);
        self.moves.push((range, Place::Nothing));
    }

    /// Those of `blocks` that a voter has not sent before.
    pub fn new_from(&self, voter: Voter, blocks: &RangeSet) -> RangeSet {
        self.sent.get(&voter).map_or_else(|| blocks.clone(), |sent| blocks.difference(sent))
    }

    pub(super) fn cast(&mut self, range: BlockRange, vote: Vote, draw: Option<Draw>) {
        let job_id = self.job_id;
        let mut notes = Vec::new();
        let mut authors = Vec::new();
        let has_referee = self.checks.server_can_compute;
        self.change(range, |range, votes| {
            votes.draw = draw.unwrap_or(votes.draw);
            votes.has_referee = has_referee;
            authors.extend(votes.accepted().filter(|own| own.voter != vote.voter));
            let compare =
                |(attempt, other)| Note::Compare(Comparison { job_id, range, attempt, other });
            notes.extend(votes.add(vote).into_iter().map(compare));
        });
        for Vote { host, .. } in authors {
            self.authors.entry(host).and_modify(|author| _ = author.witnesses.insert(vote.voter));
        }
        self.watch.on_notes(&notes);
        self.notes.append(&mut notes);
    }

    /// Takes in a comparison. With no outcome, the server could not compute the blocks.
    pub fn learn(&mut self, asked: Comparison, outcome: &[(BlockRange, Likeness)]) {
        for &(range, likeness) in outcome {
            self.change(range, |_, votes| votes.learn((asked.attempt, asked.other), likeness));
        }
        if outcome.is_empty() && asked.other.is_none() {
            self.checks.server_can_compute = false;
            self.change(asked.range, |_, votes| votes.remove(|vote| vote.voter == Voter::Server));
            for range in self.disputed.iter().collect::<Vec<_>>() {
                self.change(range, |_, votes| votes.has_referee = false);
            }
        }
    }

    fn draw(&mut self, host: HostId) {
        if self.sampled == 0 {
            return;
        }
        let left = self.blocks - self.accepted.len();
        let hosts: Vec<_> = match left <= self.sweep_at {
            true => self.authors.keys().copied().collect(),
            false => vec![host],
        };
        if left <= self.sweep_at {
            self.sweep_at = left / 2;
        }
        let size = sample_size(self.blocks, self.sampled, self.has_cheat);
        for host in hosts {
            let author = self.authors.get_mut(&host);
            for position in author.map(|author| author.draw(left, size)).unwrap_or_default() {
                self.change(block(position), |_, votes| votes.draw = Draw::Required);
            }
        }
    }

    /// The runs that overlap `range`, cut to it.
    pub(super) fn runs_in(&self, range: BlockRange) -> impl Iterator<Item = (BlockRange, &Votes)> {
        let first = self.runs.range(..=range.start).next_back().map_or(range.start, |run| *run.0);
        let runs = self.runs.range(first..range.end.max(first));
        runs.map(move |(&start, (end, votes))| {
            (BlockRange::new(start.max(range.start), range.end.min(*end)), votes)
        })
        .filter(|(part, _)| !part.is_empty())
    }

    /// Gives every block of `range` a run.
    fn fill(&mut self, range: BlockRange) {
        let there: RangeSet = self.runs_in(range).map(|(part, _)| part).collect();
        for gap in RangeSet::from(range).difference(&there).iter() {
            self.runs.insert(gap.start, (gap.end, Votes::default()));
        }
    }

    /// Changes the votes on `range`, and keeps everything that follows from them true.
    pub(super) fn change(
        &mut self,
        range: BlockRange,
        mut change: impl FnMut(BlockRange, &mut Votes),
    ) {
        for cut in [range.start, range.end] {
            if let Some((_, (end, votes))) = self.runs.range_mut(..cut).next_back()
                && *end > cut
            {
                let rest = (std::mem::replace(end, cut), votes.clone());
                self.runs.insert(cut, rest);
            }
        }
        for part in self.runs_in(range).map(|(part, _)| part).collect::<Vec<_>>() {
            let Some((_, mut votes)) = self.runs.remove(&part.start) else { continue };
            let author = votes.accepted();
            change(part, &mut votes);
            let author = author.or(votes.accepted());
            while let Verdict::Wrong(vote) = votes.verdict() {
                let is_blamed = votes.likenesses_of(&vote).any(|l| l == Likeness::Different);
                self.notes.push(Note::Wrong { host: vote.host, blocks: part.len(), is_blamed });
                votes.remove(|other| *other == vote);
            }
            if let Some(author) = author {
                self.place(part, author, self.outcome(&votes));
            }
            self.runs.insert(part.start, (part.end, votes));
        }
    }

    fn place(&mut self, part: BlockRange, author: Vote, after: Verdict) {
        let was_wanted = self.wanted.covers(part);
        let mark =
            |set: &mut RangeSet, is_in| if is_in { set.insert(part) } else { set.remove(part) };
        mark(&mut self.wanted, after.wants_opinion());
        mark(&mut self.disputed, matches!(after, Verdict::Tied | Verdict::Outvoted));
        mark(&mut self.comparing, after == Verdict::Comparing);
        mark(&mut self.unsettled, after == Verdict::Unsettled);
        if after.wants_opinion() && !was_wanted {
            self.pool.insert(author, part);
            self.moves.push((part, Place::Opinion));
        } else if was_wanted && !after.wants_opinion() {
            self.pool.remove(author, part);
            self.moves.push((part, Place::Nothing));
        }
        match after {
            Verdict::Open => self.revoke(author.host, part.into()),
            Verdict::Unsettled => self.notes.push(Note::Unsettled(part.start)),
            _ => {}
        }
    }

    /// For blocks that have no accepted vote.
    pub(super) fn revoke(&mut self, host: HostId, blocks: RangeSet) {
        for range in blocks.iter() {
            self.accepted.remove(range);
            if let Some(author) = self.authors.get_mut(&host) {
                author.given.remove(range);
                self.sent.entry(author.voter).and_modify(|sent| sent.remove(range));
            }
            self.moves.push((range, Place::Result));
        }
        self.redone += blocks.len();
        match self.notes.last_mut() {
            Some(Note::Revoked(last, earlier)) if *last == host => earlier.extend(blocks.iter()),
            _ => self.notes.push(Note::Revoked(host, blocks)),
        }
    }
}
