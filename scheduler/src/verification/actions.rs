//! What follows from a ledger's votes: comparisons, penalties, and redoing a caught host's work.

use idlegrid_common::{BlockRange, HostId, RangeSet};

use super::ledger::Note;
use super::votes::{CheckLevel, Vote, Votes};
use super::{Comparison, Ledger, Verdict};

/// A host that is overruled this many times in a job is barred from that job.
const OVERRULINGS_TO_BAR: u32 = 2;

/// Something that a ledger asks the scheduler to do.
#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    Compare(Comparison),
    Store(Verdict),
    /// Under `quorum`, the results for a block have no majority.
    FailJob {
        position: u64,
    },
    /// A host was outvoted, but different hardware may explain that.
    Overrule(HostId),
    /// A host got this many blocks wrong.
    Strike {
        host: HostId,
        blocks: u64,
    },
}

impl Ledger {
    /// What the changes since the last call ask for, in order; `None` if there were no such changes.
    /// Penalties come last, one for each host.
    pub fn take_actions(&mut self) -> Option<Vec<Action>> {
        if self.notes.is_empty() {
            return None;
        }
        let job_id = self.job_id;
        let until = self.latest.unwrap_or_default();
        let mut actions = Vec::new();
        let mut wrong = Vec::new();
        for note in std::mem::take(&mut self.notes) {
            match note {
                Note::Compare(comparison) => actions.push(Action::Compare(comparison)),
                Note::Revoked(host, blocks) => {
                    actions.push(Action::Store(Verdict::Revoked { job_id, host, until, blocks }));
                }
                Note::Unsettled(position) => {
                    actions.extend(self.is_quorum().then_some(Action::FailJob { position }));
                }
                Note::Wrong { host, blocks, is_blamed } => {
                    wrong.push((host, if is_blamed { blocks } else { 0 }));
                }
            }
        }
        wrong.sort_unstable();
        for own in wrong.chunk_by(|a, b| a.0 == b.0) {
            let host = own[0].0;
            actions.push(match own.iter().map(|&(_, blamed)| blamed).sum() {
                0 => Action::Overrule(host),
                blocks => Action::Strike { host, blocks },
            });
        }
        Some(actions)
    }

    /// Whether a host has delivered anything that could be revoked.
    pub fn can_revoke(&self, host: HostId) -> bool {
        !self.is_irrevocable && self.authors.contains_key(&host)
    }

    /// Voids a host's opinions and revokes its results.
    ///
    /// A result stays if the server, a trusted host or two volunteers have confirmed it bit for bit.
    /// One volunteer is not enough, as it may be an accomplice. A vote that is in dispute also stays,
    /// so that it can be judged.
    pub fn distrust(&mut self, host: HostId) {
        let Some(author) = self.authors.get_mut(&host) else { return };
        author.put_on_probation();

        let has_voted = |votes: &Votes| votes.votes.iter().any(|vote| vote.host == host);
        let all = self.runs_in(BlockRange::new(0, self.blocks()));
        let voted: RangeSet = all.filter(|run| has_voted(run.1)).map(|run| run.0).collect();
        for range in voted.iter() {
            self.change(range, |_, votes| {
                let Some(at) = votes.votes.iter().position(|vote| vote.host == host) else {
                    return;
                };
                let vote = votes.votes[at];
                if votes.likenesses_of(&vote).any(|likeness| !likeness.agrees()) {
                    votes.votes[at] = Vote { is_accepted: false, ..vote };
                } else if vote.is_accepted && votes.is_corroborated(&vote) {
                    votes.level = CheckLevel::Required;
                } else {
                    votes.remove(|other| *other == vote);
                    votes.is_closed = false;
                }
            });
        }
        let unseen = self.authors[&host].given.difference(&voted);
        self.revoke(host, unseen);
        self.on_cheat(host);
    }

    /// Distrusts a host that was outvoted but is not blamed, and bars it if that keeps happening.
    pub fn overrule(&mut self, host: HostId) {
        self.distrust(host);
        if let Some(author) = self.authors.get_mut(&host) {
            author.overrulings += 1;
            if author.overrulings >= OVERRULINGS_TO_BAR {
                self.barred.insert(host, author.voter);
            }
        }
    }
}
