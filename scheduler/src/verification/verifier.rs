//! The part of verification that spans jobs: each host's standing, and whether the grid is busy.

use std::collections::BTreeMap;
use std::time::Duration;

use idlegrid_common::{HostId, Needs, SplitMix64};

use super::poll::PollContext;
use super::votes::Votes;
use super::{Delivery, Ledger, Standing, Verdict};
use crate::fleet::{Classes, Workers};

/// A host's strikes are cleared once this many of its blocks have been confirmed.
const FORGIVEN_AFTER: u64 = 5000;
/// A job is checked in full if its workers could compute all of it again in this time.
const CHEAP_JOB: Duration = Duration::from_secs(2);
/// A job stops counting on the hosts that are online once no check has come in for a lease timeout,
/// plus the time of this many blocks.
const TIMEOUT_IN_BLOCKS: f64 = 8.0;
/// Slow blocks and a busy grid each add at most this to that timeout, since hosts state their own speed.
pub(super) const MAX_EXTRA_TIMEOUT: Duration = Duration::from_secs(1800);

/// The devices that could check a job's results.
pub(crate) struct Checkers<'a> {
    pub classes: &'a Classes,
    pub needs: &'a Needs,
    pub workers: &'a Workers,
}

pub(crate) struct Verifier {
    standings: BTreeMap<HostId, Standing>,
    /// When any job last had a block accepted.
    busy_at: Duration,
    lease_timeout: Duration,
}

impl Verifier {
    pub fn new(lease_timeout: Duration) -> Self {
        Self { standings: BTreeMap::new(), busy_at: Duration::ZERO, lease_timeout }
    }

    pub fn standing(&self, host: HostId) -> Standing {
        self.standings.get(&host).copied().unwrap_or(Standing::UNKNOWN)
    }

    pub fn has_standing(&self, host: HostId) -> bool {
        self.standings.contains_key(&host)
    }

    /// Takes a host's stored standing, unless it has one already, which is then the newer.
    pub fn load_standing(&mut self, host: HostId, standing: Standing) {
        self.standings.entry(host).or_insert(standing);
    }

    /// Notes that the grid is at work, if any of these deliveries has accepted blocks.
    pub fn note_activity(&mut self, deliveries: &[Delivery], now: Duration) {
        if deliveries.iter().any(|delivery| !delivery.accepted.is_empty()) {
            self.busy_at = now;
        }
    }

    /// Enters deliveries in a job's ledger, each with the standing of its host.
    pub fn record(&self, ledger: &mut Ledger, deliveries: &[Delivery], now: Duration) {
        for delivery in deliveries {
            ledger.record(delivery, self.standing(delivery.host));
            ledger.timers.on_delivery(delivery, now);
        }
    }

    /// Deals with a job's checks that no host is doing. Returns when to poll the ledger again.
    pub fn poll(
        &self,
        ledger: &mut Ledger,
        Checkers { classes, needs, workers }: Checkers,
        now: Duration,
        random: &mut SplitMix64,
    ) -> Option<Duration> {
        let extra = workers.mean_rate().map_or(0.0, |rate| TIMEOUT_IN_BLOCKS / rate);
        let extra = Duration::from_secs_f64(extra.min(MAX_EXTRA_TIMEOUT.as_secs_f64()));
        let barred: Vec<_> = ledger.barred.values().copied().collect();
        let is_new = |voter, votes: &Votes| !votes.has_heard(voter) && !barred.contains(&voter);
        ledger.poll(PollContext {
            now,
            has_new_voter: &|votes| classes.voters(needs).any(|voter| is_new(voter, votes)),
            voters: classes.voter_count(needs),
            timeout: self.lease_timeout + extra,
            busy_at: self.busy_at,
            is_cheap: ledger.blocks() as f64 <= workers.total_rate() * CHEAP_JOB.as_secs_f64(),
            start: random.next_u64() % ledger.blocks().max(1),
        });
        ledger.schedule_poll(now)
    }

    /// Gives a host a strike for each wrong block, and returns its new standing.
    pub fn strike(&mut self, host: HostId, blocks: u64) -> Standing {
        let standing = self.standings.entry(host).or_insert(Standing::UNKNOWN);
        standing.passed = 0;
        standing.strikes += blocks;
        standing.mismatches += blocks;
        *standing
    }

    /// Makes an outvoted host prove itself again, without a strike. Its hardware may explain the
    /// mismatch, but a cheat could claim the same.
    pub fn demote(&mut self, host: HostId) -> Option<Verdict> {
        let standing = self.standings.get_mut(&host).filter(|standing| standing.passed > 0)?;
        standing.passed = 0;
        Some(Verdict::Rated(host, *standing))
    }

    pub fn pardon(&mut self, host: HostId) -> Option<Verdict> {
        let standing = self.standings.get_mut(&host)?;
        standing.strikes = 0;
        Some(Verdict::Rated(host, *standing))
    }

    /// Credits each author of a finished job with its confirmed blocks.
    pub fn reward(&mut self, ledger: &Ledger) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        if !ledger.has_runs() {
            return verdicts;
        }
        for (host, found) in ledger.findings().hosts {
            if found.checked > 0
                && let Some(standing) = self.standings.get_mut(&host)
                && !ledger.authors[&host].is_on_probation
                && !standing.is_quarantined()
            {
                standing.passed += found.checked;
                if standing.passed >= FORGIVEN_AFTER {
                    standing.strikes = 0;
                }
                verdicts.push(Verdict::Rated(host, *standing));
            }
        }
        verdicts
    }
}
