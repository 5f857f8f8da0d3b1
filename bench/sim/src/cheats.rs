//! A store of results that are only right or wrong, and the server's comparisons of them.
//!
//! Every spoiled result is the same, as if it were all zeros, so cheats confirm each other.

use std::collections::BTreeSet;
use std::time::Duration;

use idlegrid_api::Checking;
use idlegrid_common::{AccountId, AttemptId, BlockRange, HostId, Likeness, RangeSet, SplitMix64};
use idlegrid_scheduler::{Comparison, Delivery, Judgement, SERVER_BLOCK_LIMIT, Standing, Verdict};
use serde::Serialize;

use crate::host::Truth;
use crate::scenario::{HostSpec, Scenario};

/// What checking achieved in one run.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Honesty {
    /// The job's own report.
    #[serde(flatten)]
    pub checking: Checking,
    /// Spoiled blocks in the result.
    pub wrong_blocks: u64,
    /// Hosts that spoil blocks, and are in quarantine.
    pub cheats_quarantined: u64,
    /// Hosts that spoil none, and have a strike.
    pub honest_struck: u64,
    /// Hosts that spoil none, and are in quarantine.
    pub honest_quarantined: u64,
}

pub(crate) struct Store<'a> {
    scenario: &'a Scenario,
    seed: u64,
    /// By attempt id: the attempt's host, and whether that host had begun to cheat.
    attempts: Vec<(HostId, bool)>,
    /// For each host, its spoiled blocks that are accepted.
    wrong: Vec<RangeSet>,
    struck: BTreeSet<HostId>,
    quarantined: BTreeSet<HostId>,
}

impl HostSpec {
    pub(crate) fn standing(&self) -> Standing {
        Standing {
            volunteer: self.volunteer.map(AccountId),
            passed: self.passed,
            ..Standing::default()
        }
    }
}

impl<'a> Store<'a> {
    pub fn new(scenario: &'a Scenario, seed: u64) -> Self {
        let wrong = vec![RangeSet::default(); scenario.hosts.len()];
        Self {
            scenario,
            seed,
            attempts: Vec::new(),
            wrong,
            struck: BTreeSet::new(),
            quarantined: BTreeSet::new(),
        }
    }

    fn spec(&self, host: HostId) -> &HostSpec {
        &self.scenario.hosts[host.0 as usize - 1]
    }

    fn is_spoiled(&self, attempt: AttemptId, position: u64) -> bool {
        let (host, is_cheating) = self.attempts[attempt.0 as usize];
        let own = SplitMix64::new(self.seed ^ (host.0 << 32)).next_u64();
        is_cheating && SplitMix64::new(own ^ position).fraction() < self.spec(host).spoils
    }

    /// Stores an attempt that arrives at the scenario's `time`.
    pub fn append(
        &mut self,
        host: HostId,
        range: BlockRange,
        judged: Judgement,
        time: f64,
    ) -> Delivery {
        let id = AttemptId(self.attempts.len() as u64);
        let spec = self.spec(host);
        let is_cheating = spec.spoils > 0.0 && time >= spec.spoils_from;
        self.attempts.push((host, is_cheating));
        for part in judged.accepted.iter().filter(|_| is_cheating) {
            for position in part.start..part.end {
                if self.is_spoiled(id, position) {
                    self.wrong[host.0 as usize - 1].insert(BlockRange::new(position, position + 1));
                }
            }
        }
        Delivery {
            id,
            host,
            range,
            accepted: judged.accepted,
            checks: judged.checks,
            is_void: false,
            unpaid: Default::default(),
        }
    }

    /// The outcome of a comparison, and how long it takes the server.
    pub fn compare(
        &self,
        asked: Comparison,
        truth: &Truth,
    ) -> (Vec<(BlockRange, Likeness)>, Duration) {
        let mut runs: Vec<(BlockRange, Likeness)> = Vec::new();
        let mut seconds = 0.0;
        for at in asked.range.start..asked.range.end {
            let other = asked.other.is_some_and(|other| self.is_spoiled(other, at));
            let likeness = match self.is_spoiled(asked.attempt, at) == other {
                true => Likeness::Same,
                false => Likeness::Different,
            };
            match runs.last_mut() {
                Some((run, last)) if *last == likeness => run.end += 1,
                _ => runs.push((BlockRange::new(at, at + 1), likeness)),
            }
            if let Some(speed) = self.scenario.server_speed.filter(|_| asked.other.is_none()) {
                seconds += truth.cost(BlockRange::new(at, at + 1)) / speed;
            }
        }
        match Duration::try_from_secs_f64(seconds) {
            Ok(time) if time <= SERVER_BLOCK_LIMIT => (runs, time),
            _ => (Vec::new(), SERVER_BLOCK_LIMIT),
        }
    }

    pub fn apply(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::Revoked { host, blocks, .. } => {
                blocks.iter().for_each(|range| self.wrong[host.0 as usize - 1].remove(range));
            }
            Verdict::Struck(host, standing) => {
                self.struck.insert(host);
                self.quarantined.extend(standing.is_quarantined().then_some(host));
            }
            Verdict::Rated(..) => {}
        }
    }

    pub fn honesty(&self, checking: Checking) -> Honesty {
        let honest = |hosts: &BTreeSet<HostId>| {
            hosts.iter().filter(|&&host| self.spec(host).spoils == 0.0).count() as u64
        };
        Honesty {
            checking,
            wrong_blocks: self.wrong.iter().map(RangeSet::len).sum(),
            cheats_quarantined: self.quarantined.len() as u64 - honest(&self.quarantined),
            honest_struck: honest(&self.struck),
            honest_quarantined: honest(&self.quarantined),
        }
    }
}
