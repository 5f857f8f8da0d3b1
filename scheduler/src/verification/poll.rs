//! Checks that no host is there to do. The server does them if it can. Otherwise an optional one is given
//! up, and a required one holds the job up.

use std::time::Duration;

use idlegrid_common::{BlockRange, JobId, RangeSet};

use super::votes::{Draw, Verdict, Vote, Votes};
use super::{Comparison, Ledger, Note, Voter};
use crate::work_stealing::block;
use crate::{Effect, Scheduler};

/// How often a round with checks outstanding is looked at.
const TICK: Duration = Duration::from_millis(500);
/// The server computes no more of a job once one block has taken it this long.
pub const SERVER_BLOCK_LIMIT: Duration = Duration::from_secs(10);
/// Unless a round waits for it, the server computes its blocks for this long, and for this share of its age,
const FIRST_BUDGET: Duration = Duration::from_secs(2);
const BUDGET_SHARE: f64 = 0.05;
/// but no longer than this.
const MAX_BUDGET: Duration = Duration::from_secs(60);
/// A complete round waits a tick, or this share of its age, for checks to reach more voters.
const WITNESS_WAIT_SHARE: f64 = 0.01;
/// A complete round that has only trusted hosts' results waits no longer than this for their checks.
const TRUSTED_WAIT: Duration = Duration::from_millis(250);
/// A round is checked in full if its devices could do all of it again in this time.
const CHEAP_ROUND: Duration = Duration::from_secs(2);
/// It stops counting on the hosts that are online once no check has come in for a lease's timeout, and the
/// time of so many blocks.
const PATIENCE_IN_BLOCKS: f64 = 8.0;
/// Hosts state their own speed, and may be busy with other jobs. Neither adds more than this.
const MAX_EXTRA_PATIENCE: Duration = Duration::from_secs(1800);
/// How many disputes are looked at in one event.
const DISPUTES_CONSIDERED: usize = 16;

/// Why a round that has all its results cannot end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// So many blocks must be checked, and nobody is there to do it.
    Unchecked(u64),
    /// Hosts disagree on so many, and nobody is there to settle it.
    Disputed(u64),
}

/// A round's clock, as far as checking goes.
pub(crate) struct Watch {
    opened_at: Duration,
    /// After a restart, hosts have until then to come back.
    quiet_until: Duration,
    delivered_at: Duration,
    completed_at: Option<Duration>,
    /// The most voters that an author's checks should be spread over.
    pub(super) witnesses: u64,
    /// The server's comparisons that are under way, since when, and its time before those.
    refereeing: u32,
    asked_at: Duration,
    spent: Duration,
    /// Only a host that is not there could take the round further.
    is_stalled: bool,
    /// Whether it has been asked if the round is cheap to check in full.
    was_priced: bool,
    tick: Option<Duration>,
}

impl Watch {
    pub fn new(now: Duration, quiet: Duration) -> Self {
        Self {
            opened_at: now,
            quiet_until: now + quiet,
            delivered_at: now,
            completed_at: None,
            witnesses: 0,
            refereeing: 0,
            asked_at: now,
            spent: Duration::ZERO,
            is_stalled: false,
            was_priced: false,
            tick: None,
        }
    }

    /// Starts its patience afresh.
    pub fn on_progress(&mut self, now: Duration) {
        self.delivered_at = now;
    }

    pub(super) fn on_delivery(&mut self, now: Duration) {
        if self.refereeing == 0 {
            self.asked_at = now;
        }
    }

    pub(super) fn on_notes(&mut self, notes: &[Note]) {
        let is_its = |note: &&Note| matches!(note, Note::Compare(Comparison { other: None, .. }));
        self.refereeing += notes.iter().filter(is_its).count() as u32;
    }

    pub(super) fn on_compared(&mut self, asked: Comparison, now: Duration) {
        if asked.other.is_none() {
            self.refereeing = self.refereeing.saturating_sub(1);
            self.spent += now.saturating_sub(std::mem::replace(&mut self.asked_at, now));
        }
    }

    fn budget(&self, now: Duration) -> Duration {
        (FIRST_BUDGET + now.saturating_sub(self.opened_at).mul_f64(BUDGET_SHARE)).min(MAX_BUDGET)
    }
}

/// What is known of the fleet.
struct Outlook<'a> {
    now: Duration,
    /// Whether any voter that is online has yet to give an opinion.
    has_newcomer: &'a dyn Fn(&Votes) -> bool,
    voters: u64,
    patience: Duration,
    /// When any round last had a block accepted.
    busy_at: Duration,
    /// Whether its devices could do all of it again in little time.
    is_cheap: bool,
    /// Where the server looks first for a block to compute, so that it favours no part of the loop.
    start: u64,
}

impl Ledger {
    /// Why it cannot end, if only a newcomer or its owner can change that.
    pub fn stall(&self) -> Option<Stall> {
        let disputed = self.disputed.len() + self.unsettled.len();
        let is_stalled = self.watch.is_stalled || (self.wanted.is_empty() && disputed > 0);
        (is_stalled && self.is_complete()).then(|| match disputed {
            0 => Stall::Unchecked(self.wanted.len()),
            _ => Stall::Disputed(disputed),
        })
    }

    fn tend(&mut self, outlook: Outlook) {
        let Outlook { now, has_newcomer, voters, patience, busy_at, is_cheap, start } = outlook;
        if self.is_complete() && !std::mem::replace(&mut self.watch.was_priced, true) && is_cheap {
            self.draw_all();
        }
        let is_queued = self.unleased() > 0;
        let is_complete = self.is_complete();
        let watch = &mut self.watch;
        watch.completed_at = is_complete.then(|| watch.completed_at.unwrap_or(now));
        let wait = (now - watch.opened_at).mul_f64(WITNESS_WAIT_SHARE).max(TICK);
        let has_waited = watch.completed_at.is_some_and(|since| now >= since + wait);
        watch.witnesses = if has_waited { 0 } else { voters.saturating_sub(1) };
        let idle = now - watch.delivered_at;
        let is_quiet = now < watch.quiet_until;
        // Checks that nobody has taken wait their turn behind other jobs.
        let excused =
            busy_at.saturating_sub(watch.delivered_at).min(MAX_EXTRA_PATIENCE) * is_queued.into();
        let is_overdue = is_complete && idle >= patience + excused;
        if voters <= self.barred.len() as u64 {
            self.barred.clear();
        }
        // The round does not wait long for a check that it can do without.
        let is_late = match self.sampled {
            0 => self.watch.completed_at.is_some_and(|since| now >= since + TRUSTED_WAIT),
            _ => is_complete && idle >= if is_queued { 2 * TICK } else { patience },
        };
        let is_stuck = |votes: &Votes| is_overdue || !has_newcomer(votes);
        let has_referee = self.checks.server_can_compute;
        let is_out_of_time = is_complete && self.watch.spent >= self.watch.budget(now);
        let is_given_up = |votes: &Votes| match votes.verdict() {
            Verdict::Due if votes.draw == Draw::Required => false,
            Verdict::Due => is_late || (is_stuck(votes) && (!has_referee || is_out_of_time)),
            _ => is_stuck(votes) && !has_referee && !votes.is_closed,
        };
        // Before the end only disputes are closed, since looking at every check would take long.
        let (blocks, most) = match is_complete && self.comparing.is_empty() && !self.is_quorum() {
            true if is_late || voters < 3 => (&self.wanted, usize::MAX),
            _ => (&self.disputed, DISPUTES_CONSIDERED),
        };
        let runs = self.runs_of(blocks).filter(|(_, votes)| !votes.is_closed).take(most);
        let closed = runs.filter(|(_, votes)| !is_quiet && is_given_up(votes));
        for range in closed.map(|run| run.0).collect::<RangeSet>().iter() {
            self.change(range, |_, votes| votes.is_closed = true);
        }

        if self.watch.refereeing > 0 {
            return;
        }
        if let Some(position) = self.for_the_server(now, start, &is_stuck) {
            self.watch.asked_at = now;
            return self.cast(block(position), Vote::SERVER, None);
        }
        let is_stalled = self.runs_of(&self.wanted).next().is_some_and(|run| is_stuck(run.1));
        self.watch.is_stalled = is_stalled && is_complete && !is_quiet && idle >= 2 * TICK;
    }

    /// A block for the server to compute: before anybody is blamed, or where there is nobody else.
    fn for_the_server(
        &mut self,
        now: Duration,
        start: u64,
        is_stuck: &dyn Fn(&Votes) -> bool,
    ) -> Option<u64> {
        if !self.checks.server_can_compute {
            return None;
        }
        let dispute = (self.runs_of(&self.disputed).take(DISPUTES_CONSIDERED))
            .find(|(_, votes)| votes.verdict() == Verdict::Outvoted || is_stuck(votes))
            .map(|run| run.0.start);
        // It keeps to its budget until the round waits for it. A quorum would have it compute every block.
        let is_awaited = self.is_complete() && !self.is_quorum();
        if dispute.is_some() || (self.watch.spent >= self.watch.budget(now) && !is_awaited) {
            return dispute;
        }
        let from = |blocks: &RangeSet| {
            let range =
                blocks.within(BlockRange::new(start, u64::MAX)).chain(blocks.iter()).next()?;
            self.runs_in(range).next().filter(|run| is_stuck(run.1)).map(|run| run.0.start)
        };
        let next =
            self.pool.in_turn(Voter::Server).find_map(|(shelf, on)| Some((shelf, from(on)?)));
        let position = next.map(|(_, position)| position).or_else(|| from(&self.wanted));
        self.pool.last = next.map(|(shelf, _)| shelf).or(self.pool.last);
        position
    }
}

impl Scheduler {
    /// Does all that a round's ledger calls for, and finishes the round if that was all.
    pub(crate) fn tend(&mut self, job_id: JobId) {
        while self.follow_up(job_id) {}
        let Some(round) = self.rounds.get_mut(&job_id) else { return };
        if let Some(tick) = round.ledger.watch.tick.take() {
            self.round_timers.remove(&(tick, job_id));
        }
        let has_business = |ledger: &Ledger| {
            let is_to_be_priced = ledger.is_complete() && !ledger.watch.was_priced;
            is_to_be_priced || !ledger.wanted.is_empty() || !ledger.barred.is_empty()
        };
        round.ledger.watch.is_stalled = false;
        if round.is_running() && has_business(&round.ledger) {
            let classes = &self.classes;
            let needs = round.needs.clone();
            let pace = round.crew.mean_rate().map_or(0.0, |rate| PATIENCE_IN_BLOCKS / rate);
            let pace = Duration::from_secs_f64(pace.min(MAX_EXTRA_PATIENCE.as_secs_f64()));
            let barred: Vec<_> = round.ledger.barred.values().copied().collect();
            let is_new = |voter, votes: &Votes| !votes.has_heard(voter) && !barred.contains(&voter);
            round.ledger.tend(Outlook {
                busy_at: self.busy_at,
                now: self.now,
                has_newcomer: &|votes| classes.voters(&needs).any(|voter| is_new(voter, votes)),
                voters: classes.voter_count(&needs),
                patience: self.timing.lease_timeout + pace,
                is_cheap: round.ledger.blocks as f64
                    <= round.crew.total_rate() * CHEAP_ROUND.as_secs_f64(),
                start: self.random.next_u64() % round.ledger.blocks,
            });
            if has_business(&round.ledger) {
                let given_up = round.ledger.watch.completed_at.map(|since| since + TRUSTED_WAIT);
                let tick = given_up.filter(|&at| at > self.now).unwrap_or(self.now + TICK);
                round.ledger.watch.tick = Some(tick);
                self.round_timers.insert((tick, job_id));
            }
            self.change_round(job_id, |_| ());
            self.to_offer.insert(job_id);
            if self.follow_up(job_id) {
                self.to_tend.insert(job_id);
                return;
            }
        }
        let Some(round) = self.rounds.get_mut(&job_id) else { return };
        let is_over =
            round.ledger.is_settled() && !round.is_finished() && round.faults.verdict.is_none();
        if is_over {
            round.touch(BlockRange::new(0, round.ledger.blocks));
        }
        if let Some(frames) = &mut round.frames {
            frames.announce(
                job_id,
                &round.ledger,
                round.faults.verdict.is_some(),
                &mut self.effects,
            );
        }
        if is_over {
            self.change_round(job_id, |round| round.finish());
            self.commend(job_id);
            self.effects.push(Effect::Finished(job_id));
        }
    }
}
