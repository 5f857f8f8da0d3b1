//! What follows from a result: comparisons, strikes, and doing a caught host's work again.

use idlegrid_common::{BlockRange, HostId, JobId, Likeness, RangeSet};

use super::votes::{Draw, Vote, Votes};
use super::{Comparison, Delivery, FORGIVEN_AFTER, Ledger, Note, Standing, Verdict};
use crate::{Effect, Fault, Scheduler};

/// How many of a restart's deliveries the ledger takes in before the rest of its round follows.
const RECORDED_AT_ONCE: usize = 4096;

/// A host that is outvoted this often in a round, and is not to blame, is left out of it.
const BARRING_CONVICTIONS: u32 = 2;

impl Ledger {
    /// Voids a host's opinions, and revokes its results, except those that the server, a trusted host
    /// or two volunteers have confirmed bit for bit. One volunteer may be its friend. An opinion that is in dispute stays, to be judged.
    fn look_back(&mut self, host: HostId) {
        let Some(author) = self.authors.get_mut(&host) else { return };
        author.put_on_probation();

        let has_voted = |votes: &Votes| votes.votes.iter().any(|vote| vote.host == host);
        let all = self.runs_in(BlockRange::new(0, self.blocks));
        let voted: RangeSet = all.filter(|run| has_voted(run.1)).map(|run| run.0).collect();
        for range in voted.iter() {
            self.change(range, |_, votes| {
                let Some(at) = votes.votes.iter().position(|vote| vote.host == host) else {
                    return;
                };
                let vote = votes.votes[at];
                if votes.likenesses_of(&vote).any(|likeness| !likeness.agrees()) {
                    votes.votes[at] = Vote { is_accepted: false, ..vote };
                } else if vote.is_accepted && votes.is_borne_out(&vote) {
                    votes.draw = Draw::Required;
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
}

impl Scheduler {
    /// What a host's word is worth now.
    pub fn standing(&self, host: HostId) -> Standing {
        self.standings.get(&host).copied().unwrap_or(Standing::UNKNOWN)
    }

    pub(crate) fn on_stored(&mut self, job_id: JobId, deliveries: &[Delivery]) {
        let now = self.now;
        for some in deliveries.chunks(RECORDED_AT_ONCE) {
            let standings: Vec<_> =
                some.iter().map(|delivery| self.standing(delivery.host)).collect();
            if some.iter().any(|delivery| !delivery.accepted.is_empty()) {
                self.busy_at = now;
            }
            self.change_round(job_id, |round| {
                let is_open = !round.is_finished();
                for (delivery, standing) in some.iter().zip(standings).filter(|_| is_open) {
                    let strikes = if round.is_chained { 0 } else { standing.strikes };
                    round.ledger.record(delivery, Standing { strikes, ..standing });
                    round.ledger.watch.on_delivery(now);
                    if !delivery.accepted.is_empty() || !delivery.checks.is_empty() {
                        round.ledger.watch.on_progress(now);
                    }
                }
            });
        }
        self.to_tend.insert(job_id);
    }

    pub(crate) fn on_compared(&mut self, asked: Comparison, outcome: &[(BlockRange, Likeness)]) {
        let now = self.now;
        self.change_round(asked.job_id, |round| {
            round.ledger.watch.on_compared(asked, now);
            if !round.is_finished() {
                round.ledger.learn(asked, outcome);
                round.touch(asked.range);
            }
        });
        self.to_tend.insert(asked.job_id);
    }

    pub(crate) fn on_pardon(&mut self, host: HostId) {
        if let Some(standing) = self.standings.get_mut(&host) {
            standing.strikes = 0;
            self.effects.push(Effect::Decided(Verdict::Rated(host, *standing)));
        }
    }

    /// Acts on a ledger's notes. Returns whether it had any.
    pub(crate) fn follow_up(&mut self, job_id: JobId) -> bool {
        let Some(round) = self.rounds.get_mut(&job_id) else { return false };
        let notes = std::mem::take(&mut round.ledger.notes);
        let mut wrong = Vec::new();
        let had_any = !notes.is_empty();
        let until = round.ledger.latest.unwrap_or_default();
        for note in notes {
            match note {
                Note::Compare(comparison) => self.effects.push(Effect::Compare(comparison)),
                Note::Revoked(host, blocks) => {
                    self.effects.push(Effect::Decided(Verdict::Revoked {
                        job_id,
                        host,
                        until,
                        blocks,
                    }));
                }
                Note::Unsettled(position) => {
                    self.change_round(job_id, |round| {
                        let fault =
                            round.ledger.is_quorum().then_some(Fault::Disagreement(position));
                        round.faults.verdict = round.faults.verdict.or(fault);
                    });
                }
                Note::Wrong { host, blocks, is_blamed } => {
                    wrong.push((host, if is_blamed { blocks } else { 0 }));
                }
            }
        }
        wrong.sort_unstable();
        for own in wrong.chunk_by(|a, b| a.0 == b.0) {
            match own.iter().map(|&(_, blamed)| blamed).sum() {
                0 => self.overrule(job_id, own[0].0),
                blocks => self.strike(own[0].0, blocks),
            }
        }
        had_any
    }

    /// A cheat can claim unlike hardware, so the host is checked heavily from now on.
    fn overrule(&mut self, job_id: JobId, host: HostId) {
        if let Some(standing) = self.standings.get_mut(&host).filter(|standing| standing.passed > 0)
        {
            standing.passed = 0;
            self.effects.push(Effect::Decided(Verdict::Rated(host, *standing)));
        }
        self.change_round(job_id, |round| {
            let ledger = &mut round.ledger;
            ledger.look_back(host);
            if let Some(author) = ledger.authors.get_mut(&host) {
                author.convictions += 1;
                ledger.barred.extend(
                    (author.convictions >= BARRING_CONVICTIONS).then_some((host, author.voter)),
                );
            }
        });
    }

    fn strike(&mut self, host: HostId, blocks: u64) {
        let standing = self.standings.entry(host).or_insert(Standing::UNKNOWN);
        standing.passed = 0;
        standing.strikes += blocks;
        standing.mismatches += blocks;
        let standing = *standing;
        self.effects.push(Effect::Decided(Verdict::Struck(host, standing)));
        let open =
            self.rounds.iter().filter(|(_, round)| !round.is_finished() && !round.is_chained);
        let used = open.filter(|(_, round)| round.ledger.authors.contains_key(&host));
        for job_id in used.map(|(&job_id, _)| job_id).collect::<Vec<_>>() {
            self.change_round(job_id, |round| round.ledger.look_back(host));
            self.to_tend.insert(job_id);
        }
        if standing.is_quarantined() {
            self.on_dismissal(host);
        }
    }

    /// Raises the standing of a finished round's authors.
    pub(crate) fn commend(&mut self, job_id: JobId) {
        let Some(ledger) = self.rounds.get(&job_id).map(|round| &round.ledger) else { return };
        if !ledger.has_runs() {
            return;
        }
        for (host, found) in ledger.findings().hosts.into_iter().filter(|(_, own)| own.checked > 0)
        {
            if let Some(standing) = self.standings.get_mut(&host)
                && !ledger.authors[&host].is_on_probation
                && !standing.is_quarantined()
            {
                standing.passed += found.checked;
                standing.strikes *= u64::from(standing.passed < FORGIVEN_AFTER);
                self.effects.push(Effect::Decided(Verdict::Rated(host, *standing)));
            }
        }
    }
}
