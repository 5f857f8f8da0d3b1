//! The opinions on one run of blocks, and what they add up to.

use idlegrid_common::{AttemptId, HostId, Likeness};

use crate::fleet::Voter;

/// While there are more volunteers to ask, a host is blamed only once it is outvoted by this
/// margin. Cheats who all return zeros agree with each other.
const SURE_MARGIN: isize = 3;
const MAX_VOTES: usize = 7;
/// This many results of which no two agree show that the kernel is not repeatable.
const HOPELESS_VOTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Vote {
    /// `None` for a result that the server computed.
    pub attempt: Option<AttemptId>,
    pub host: HostId,
    pub voter: Voter,
    pub is_accepted: bool,
}

impl Vote {
    pub const SERVER: Self =
        Self { attempt: None, host: HostId(0), voter: Voter::Server, is_accepted: false };
}

/// Two votes' attempts, the higher first.
pub(super) type Pair = (AttemptId, Option<AttemptId>);

/// What the votes on a run of blocks add up to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outcome {
    /// There is no accepted result.
    Open,
    Comparing,
    Unchecked,
    Confirmed,
    /// The one result is to be checked.
    Due,
    /// Results differ, and none is outnumbered.
    Tied,
    /// A result is outnumbered, but not yet by enough to blame its host.
    Outvoted,
    /// This vote is wrong.
    Wrong(Vote),
    /// The results differ, and no more will be asked for. Only the job's owner can end the dispute.
    Unsettled,
}

impl Outcome {
    pub fn wants_opinion(self) -> bool {
        matches!(self, Self::Due | Self::Tied | Self::Outvoted)
    }
}

/// Whether an accepted result is to be checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum CheckLevel {
    #[default]
    No,
    /// It is checked if a second opinion is easy to get.
    Optional,
    /// The job waits for a second opinion.
    Required,
}

/// The votes on one run of blocks. Each voter has at most one.
#[derive(Clone, Default)]
pub(super) struct Votes {
    pub votes: Vec<Vote>,
    likenesses: Vec<(Pair, Option<Likeness>)>,
    pub level: CheckLevel,
    /// No other voter is available to ask.
    pub is_closed: bool,
    /// The server can compute these blocks, so no majority of hosts is final.
    pub server_can_compute: bool,
}

fn pair(a: &Vote, b: &Vote) -> Option<Pair> {
    Some((a.attempt.max(b.attempt)?, a.attempt.min(b.attempt))).filter(|_| a != b)
}

impl Votes {
    pub fn accepted(&self) -> Option<Vote> {
        self.votes.iter().copied().find(|vote| vote.is_accepted)
    }

    pub fn has_heard(&self, voter: Voter) -> bool {
        self.votes.iter().any(|vote| vote.voter == voter)
    }

    /// Adds a vote, and returns the comparisons that it calls for.
    pub fn add(&mut self, vote: Vote) -> Vec<Pair> {
        if vote.is_accepted {
            self.remove(|earlier| earlier.voter == vote.voter);
        } else if self.has_heard(vote.voter)
            || (self.votes.len() > MAX_VOTES && vote != Vote::SERVER)
        {
            return Vec::new();
        }
        self.is_closed = false;
        let pairs: Vec<_> = self.votes.iter().filter_map(|other| pair(&vote, other)).collect();
        self.likenesses.extend(pairs.iter().map(|&pair| (pair, None)));
        self.votes.reserve_exact(1);
        self.votes.push(vote);
        pairs
    }

    pub fn remove(&mut self, is_gone: impl Fn(&Vote) -> bool) {
        for gone in self.votes.extract_if(.., |vote| is_gone(vote)) {
            self.likenesses.retain(|&((a, b), _)| Some(a) != gone.attempt && b != gone.attempt);
        }
    }

    pub fn learn(&mut self, pair: Pair, likeness: Likeness) {
        let known = self.likenesses.iter_mut().filter(|(known, _)| *known == pair);
        known.for_each(|(_, slot)| *slot = Some(likeness));
    }

    /// How a vote compares with each of the others, as far as that is known.
    pub fn likenesses_of(&self, vote: &Vote) -> impl Iterator<Item = Likeness> {
        self.votes.iter().filter_map(|other| self.likeness(vote, other))
    }

    /// Whether the server, a trusted host or two volunteers have exactly the same bits as a vote.
    pub fn is_corroborated(&self, vote: &Vote) -> bool {
        let same = self.votes.iter().filter(|it| self.likeness(vote, it) == Some(Likeness::Same));
        same.map(|it| if matches!(it.voter, Voter::Volunteer(_)) { 1 } else { 2 }).sum::<u32>() >= 2
    }

    fn likeness(&self, a: &Vote, b: &Vote) -> Option<Likeness> {
        let pair = pair(a, b)?;
        self.likenesses.iter().find(|(known, _)| *known == pair)?.1
    }

    fn differ(&self, a: &Vote, b: &Vote) -> bool {
        self.likeness(a, b).is_some_and(|likeness| !likeness.agrees())
    }

    /// By how many votes the largest group that disagrees with a vote outnumbers those that agree
    /// with it.
    fn margin_against(&self, vote: &Vote) -> isize {
        let against = || self.votes.iter().filter(|other| self.differ(vote, other));
        let camps =
            against().map(|head| against().filter(|other| !self.differ(head, other)).count());
        camps.max().unwrap_or(0) as isize - (self.votes.len() - against().count()) as isize
    }

    /// A volunteer's vote that every trusted host contradicts, unless one of those is clearly outvoted.
    fn against_trusted(&self) -> Option<Vote> {
        let trusted = || self.votes.iter().filter(|vote| matches!(vote.voter, Voter::Trusted(_)));
        trusted().next()?;
        let loses = |vote: &&Vote| {
            trusted()
                .all(|other| self.differ(vote, other) && self.margin_against(other) < SURE_MARGIN)
        };
        self.votes.iter().find(loses).copied()
    }

    pub fn outcome(&self) -> Outcome {
        let count = self.votes.len();
        if self.accepted().is_none() {
            return Outcome::Open;
        } else if count == 1 {
            return match self.level {
                CheckLevel::Required => Outcome::Due,
                CheckLevel::Optional if !self.is_closed => Outcome::Due,
                _ => Outcome::Unchecked,
            };
        } else if self.likenesses.iter().any(|(_, likeness)| likeness.is_none()) {
            return Outcome::Comparing;
        } else if self.has_heard(Voter::Server) {
            let wrong = self.votes.iter().find(|vote| self.differ(vote, &Vote::SERVER));
            return wrong.map_or(Outcome::Confirmed, |&vote| Outcome::Wrong(vote));
        }
        let margins = self.votes.iter().map(|vote| (self.margin_against(vote), *vote));
        let is_final = self.is_closed || count >= MAX_VOTES;
        let none_agree = || self.likenesses.iter().flat_map(|known| known.1).all(|l| !l.agrees());
        let is_hopeless = || count >= MAX_VOTES || (count >= HOPELESS_VOTES && none_agree());
        let waits = self.server_can_compute && !self.is_closed;
        if let Some(vote) = self.against_trusted().filter(|_| is_final && !waits) {
            return Outcome::Wrong(vote);
        }
        match margins.max_by_key(|&(margin, _)| margin) {
            Some((margin @ 1.., vote)) if !waits && (is_final || margin >= SURE_MARGIN) => {
                Outcome::Wrong(vote)
            }
            Some((1.., _)) => Outcome::Outvoted,
            Some((0, _)) if is_hopeless() && waits => Outcome::Outvoted,
            Some((0, _)) if is_hopeless() => Outcome::Unsettled,
            Some((0, _)) => Outcome::Tied,
            _ => Outcome::Confirmed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each result is a number, and two agree if they are at most 1 apart. The first is accepted.
    fn votes(results: &[u64]) -> Votes {
        let mut votes = Votes { level: CheckLevel::Required, ..Votes::default() };
        for at in 0..results.len() as u64 {
            let attempt = Some(AttemptId(at));
            let host = HostId(at);
            let voter = Voter::Volunteer(idlegrid_common::AccountId(at));
            let vote = Vote { attempt, host, voter, is_accepted: at == 0 };
            for (a, b) in votes.add(vote) {
                let apart = results[a.0 as usize].abs_diff(results[b.unwrap().0 as usize]);
                votes.learn((a, b), if apart <= 1 { Likeness::Close } else { Likeness::Different });
            }
        }
        votes
    }

    #[test]
    fn a_host_is_blamed_only_by_a_clear_majority_or_by_all_that_there_are() {
        let loser = |votes: &Votes| match votes.outcome() {
            Outcome::Wrong(vote) => Some(vote.host.0),
            _ => None,
        };
        assert_eq!(votes(&[5]).outcome(), Outcome::Due);
        assert_eq!(votes(&[5, 6]).outcome(), Outcome::Confirmed);
        assert_eq!(votes(&[5, 0]).outcome(), Outcome::Tied);
        assert_eq!(votes(&[5, 0, 0]).outcome(), Outcome::Outvoted);
        assert_eq!(votes(&[5, 0, 0, 5]).outcome(), Outcome::Tied);
        assert_eq!(loser(&votes(&[5, 0, 5, 5, 5])), Some(1));
        assert_eq!(loser(&Votes { is_closed: true, ..votes(&[0, 5, 5]) }), Some(0));
    }

    #[test]
    fn with_nobody_else_to_ask_a_trusted_host_wins_a_tie_and_two_volunteers_stay_tied() {
        for results in [&[5, 0][..], &[5, 0, 0]] {
            let mut votes = Votes { is_closed: true, ..votes(results) };
            votes.votes[0].voter = Voter::Trusted(HostId(0));
            assert!(matches!(votes.outcome(), Outcome::Wrong(vote) if vote.host == HostId(1)));
        }
        assert_eq!(Votes { is_closed: true, ..votes(&[5, 0]) }.outcome(), Outcome::Tied);
    }

    #[test]
    fn no_majority_and_no_chaos_goes_over_the_servers_head() {
        for results in [&[5, 0, 0, 0, 0][..], &[0, 10, 20, 30]] {
            assert_eq!(
                Votes { server_can_compute: true, ..votes(results) }.outcome(),
                Outcome::Outvoted
            );
        }
    }

    #[test]
    fn a_result_between_two_others_reconciles_them_and_chaos_blames_nobody() {
        assert_eq!(votes(&[4, 6, 5]).outcome(), Outcome::Confirmed);
        assert_eq!(votes(&[0, 10, 20]).outcome(), Outcome::Tied);
        assert_eq!(votes(&[0, 10, 20, 30]).outcome(), Outcome::Unsettled);
    }
}
