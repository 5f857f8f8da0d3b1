//! The state machine: its state, and the events that do not come from devices.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use idlegrid_common::{BlockRange, DeviceId, HostId, JobId, Lack, RangeSet, RoundId, SplitMix64};

use crate::classes::Classes;
use crate::device::Device;
use crate::pacing::Churn;
use crate::power::Power;
use crate::round::{Phase, RoundState};
use crate::shares::Shares;
use crate::telemetry::CacheInventories;
use crate::verification::{Voter, Watch};
use crate::work_stealing::block;
use crate::{Doing, Effect, Event, Findings, Judgement, Offer, Progress, Share, Standing, Timing};

/// How many rounds are looked at for why a device has no work.
const ROUNDS_TO_EXPLAIN: usize = 16;

/// Decides which device computes which blocks, and when.
pub struct Scheduler {
    pub(crate) timing: Timing,
    pub(crate) random: SplitMix64,
    pub(crate) now: Duration,
    pub(crate) rounds: BTreeMap<RoundId, RoundState>,
    pub(crate) shares: Shares,
    /// Rounds in their end game, and the one that a device last looked at.
    pub(crate) ending: BTreeSet<RoundId>,
    pub(crate) last_ending: Option<RoundId>,
    /// Devices that are online. One that is being dealt with is taken out, and put back after.
    pub(crate) devices: BTreeMap<DeviceId, Box<Device>>,
    /// The run in which each departed device said that it was leaving.
    pub(crate) departed: BTreeMap<DeviceId, u64>,
    pub(crate) classes: Classes,
    /// Each device's next deadline.
    pub(crate) timers: BTreeSet<(Duration, DeviceId)>,
    pub(crate) churn: Churn,
    pub(crate) standings: BTreeMap<HostId, Standing>,
    /// When any round last had a block accepted.
    pub(crate) busy_at: Duration,
    /// Rounds whose checks must be looked at now, and when each of the others must.
    pub(crate) to_tend: BTreeSet<RoundId>,
    pub(crate) round_timers: BTreeSet<(Duration, RoundId)>,
    /// Rounds that may have something new for waiting devices.
    pub(crate) to_offer: BTreeSet<RoundId>,
    pub(crate) stocks: CacheInventories,
    /// The stepped round that each device is kept for, those that have no device, and those to be looked at now.
    pub(crate) teams: BTreeMap<DeviceId, RoundId>,
    pub(crate) gathering: BTreeSet<RoundId>,
    pub(crate) to_steer: BTreeSet<RoundId>,
    pub(crate) power: Power,
    pub(crate) effects: Vec<Effect>,
}

impl Scheduler {
    /// A scheduler with no jobs and no devices. `seed` must differ after a restart.
    pub fn new(timing: Timing, seed: u64) -> Self {
        Self {
            timing,
            random: SplitMix64::new(seed),
            now: Duration::ZERO,
            rounds: BTreeMap::new(),
            shares: Shares::default(),
            ending: BTreeSet::new(),
            last_ending: None,
            devices: BTreeMap::new(),
            departed: BTreeMap::new(),
            classes: Classes::default(),
            timers: BTreeSet::new(),
            churn: Churn::default(),
            standings: BTreeMap::new(),
            busy_at: Duration::ZERO,
            to_tend: BTreeSet::new(),
            round_timers: BTreeSet::new(),
            to_offer: BTreeSet::new(),
            stocks: CacheInventories::default(),
            teams: BTreeMap::new(),
            gathering: BTreeSet::new(),
            to_steer: BTreeSet::new(),
            power: Power::default(),
            effects: Vec::new(),
        }
    }

    /// Takes in one event. `now` is monotonic, from any starting point.
    pub fn handle(&mut self, event: Event, now: Duration) -> Vec<Effect> {
        self.now = self.now.max(now);
        match event {
            Event::Opened { of, blocks, share, stored } => {
                if !self.rounds.contains_key(&of) {
                    let quiet = self.timing.lease_timeout * u32::from(!stored.is_empty());
                    self.rounds.insert(
                        of,
                        RoundState::new(of, *blocks, self.now, Watch::new(self.now, quiet)),
                    );
                    self.on_shared(of.job, share);
                }
                if !stored.is_empty() {
                    self.defer(of);
                    self.on_resumed();
                }
                self.on_stored(of, &stored);
                self.change_round(of, RoundState::resume);
                self.revise(of);
            }
            Event::Spawned(of, parent, blocks) => {
                let mut random = SplitMix64::new(self.random.next_u64());
                self.change_round(of, |round| round.grow(blocks, parent, &mut random));
            }
            Event::Planned(solution) => self.on_solution(solution),
            Event::Stored(of, delivery) => self.on_stored(of, &[delivery]),
            Event::Compared(asked, outcome) => self.on_compared(asked, &outcome),
            Event::Met(host, standing) => _ = self.standings.entry(host).or_insert(standing),
            Event::Pardoned(host) => self.on_pardon(host),
            Event::Dismissed(host) => self.on_dismissal(host),
            Event::Shared(job, share) => self.on_shared(job, share),
            Event::OpenedToVolunteers(of) => {
                self.change_round(of, |round| round.needs.is_private = false);
                self.to_offer.insert(of);
                self.to_steer.insert(of);
                self.to_tend.insert(of);
            }
            Event::Waived(of) => {
                self.change_round(of, |round| {
                    round.ledger.waive();
                    round.touch(BlockRange::new(0, round.ledger.blocks));
                });
                self.to_tend.insert(of);
            }
            Event::Capped(caps) => self.on_caps(caps),
            Event::Sited(host, site) => self.on_site(host, site),
            Event::Closed(of) => {
                self.retire(of);
                let freed = self.disband(of);
                self.rounds.remove(&of);
                self.shares.remove(of);
                self.ending.remove(&of);
                self.gathering.remove(&of);
                freed.into_iter().for_each(|id| self.set_free(id));
                // Those that waited their turn behind it.
                self.to_steer.extend(self.shares.wanting().find(|of| self.gathering.contains(of)));
            }
            Event::Called { ticket, host, request } => self.on_call(ticket, host, &request),
            Event::HungUp(device, ticket) => self.on_hang_up(device, ticket),
            Event::Tick => {
                while let Some(&(deadline, device)) = self.timers.first()
                    && deadline <= self.now
                {
                    self.on_deadline(device);
                }
                while let Some(&(deadline, of)) = self.round_timers.first()
                    && deadline <= self.now
                {
                    self.round_timers.pop_first();
                    self.to_tend.insert(of);
                    self.to_steer.insert(of);
                    self.to_offer.insert(of);
                }
            }
        }
        loop {
            if let Some(of) = self.to_tend.pop_first() {
                self.tend(of);
            } else if let Some(of) = self.to_steer.pop_first() {
                self.steer(of);
            } else if let Some(of) = self.to_offer.pop_first() {
                self.offer(of);
            } else if !self.plan_power_if_due() {
                return std::mem::take(&mut self.effects);
            }
        }
    }

    /// As it was made with.
    pub fn timing(&self) -> Timing {
        self.timing
    }

    /// When an [`Event::Tick`] is next needed.
    pub fn next_deadline(&self) -> Option<Duration> {
        let device = self.timers.first().map(|&(deadline, _)| deadline);
        let round = self.round_timers.first().map(|&(deadline, _)| deadline);
        [device, round, self.power.plan_at].into_iter().flatten().min()
    }

    /// What results are good for that are about to be stored together: the first to arrive is the
    /// accepted one. Each must be [`Event::Stored`] before the next call.
    pub fn judge(&self, offers: impl IntoIterator<Item = Offer>) -> Vec<Judgement> {
        let mut earlier: BTreeMap<RoundId, RangeSet> = BTreeMap::new();
        let mut earlier_own: BTreeMap<(RoundId, Voter), RangeSet> = BTreeMap::new();
        let verdict = |Offer { of, range, device, lease }| {
            let ledger = self.rounds.get(&of).map(|round| &round.ledger);
            let Some(ledger) = ledger.filter(|ledger| !ledger.barred.contains_key(&device.host))
            else {
                return Judgement::default();
            };
            let (offered, earlier) = (RangeSet::from(range), earlier.entry(of).or_default());
            let accepted = offered.difference(&ledger.accepted).difference(earlier);
            earlier.insert(range);
            // Anybody can send blocks again under an old lease, so a copy must have been asked for.
            let voter = self.standing(device.host).voter(device.host);
            let earlier_own = earlier_own.entry((of, voter)).or_default();
            let copies = offered.difference(&accepted).difference(earlier_own);
            earlier_own.insert(range);
            // A voter is paid for each block once.
            let paid = |blocks: &RangeSet| ledger.new_from(voter, blocks).len();
            let mut leases = self.devices.get(&device).into_iter().flat_map(|own| &own.leases);
            let Some(held) =
                leases.find(|held| held.lease.id == lease).filter(|_| !copies.is_empty())
            else {
                return Judgement {
                    earned: paid(&accepted),
                    accepted,
                    checks: RangeSet::default(),
                };
            };
            let checks = ledger.awaiting(voter, &copies.intersection(&held.checks));
            let asked: RangeSet = held.open.within(range).chain(held.racing.map(block)).collect();
            let wanted = copies.intersection(&asked).iter().chain(checks.iter()).collect();
            Judgement { earned: paid(&accepted) + paid(&wanted), accepted, checks }
        };
        offers.into_iter().map(verdict).collect()
    }

    /// What checking has made of an open round. It takes time for each of its attempts.
    pub fn findings(&self, of: RoundId) -> Option<Findings> {
        self.rounds.get(&of).map(|round| round.ledger.findings())
    }

    /// How far an open round has come.
    pub fn progress(&self, of: RoundId) -> Option<Progress> {
        self.rounds.get(&of).map(|round| round.progress(self.now))
    }

    /// If no device that is online can run a round, how many of them lack what.
    pub fn lacks(&self, of: RoundId) -> BTreeMap<Lack, u64> {
        self.rounds.get(&of).map(|round| self.classes.lacks(&round.needs)).unwrap_or_default()
    }

    /// Whether an [`Event::Met`] would tell it nothing.
    pub fn has_met(&self, host: HostId) -> bool {
        self.standings.contains_key(&host)
    }

    /// How many devices are online.
    pub fn devices_online(&self) -> u64 {
        self.devices.len() as u64
    }

    /// What a device is doing, if it is online.
    pub fn doing(&self, id: DeviceId) -> Option<Doing> {
        let device = self.devices.get(&id)?;
        let is_running = |of: &RoundId| self.rounds.get(of).is_some_and(RoundState::is_running);
        let leased = device.leases.iter().map(|held| held.lease.of);
        if let Some(of) = leased.chain(self.teams.get(&id).copied()).find(is_running) {
            return Some(Doing::Working(of.job));
        }
        if device
            .records
            .iter()
            .any(|(of, record)| record.benched_until > self.now && is_running(of))
        {
            return Some(Doing::Benched);
        }
        if let Some(why) = device.power.posting.spared() {
            return Some(Doing::Spared(why));
        }
        let mut running =
            self.rounds.values().take(ROUNDS_TO_EXPLAIN).filter(|round| round.is_running());
        Some(
            running
                .find_map(|round| device.abilities.lack(&round.needs))
                .map_or(Doing::Waiting, Doing::Unfit),
        )
    }

    fn on_shared(&mut self, job: JobId, Share { owner, priority, is_paused, due }: Share) {
        let rounds: Vec<_> = self.rounds.range(RoundId::all_of(job)).map(|(&of, _)| of).collect();
        for of in rounds {
            self.shares.place(of, owner, priority);
            self.set_due(of, due);
            // Even a round with nothing to lease needs an account that is level with the others.
            self.shares.set_wanting(of, true, self.head_start());
            self.ending.remove(&of);
            let now = self.now;
            self.change_round(of, |round| {
                round.ledger.watch.on_progress(now);
                (round.is_paused, round.listed_as) =
                    (is_paused, Phase { is_leasing: true, is_ending: false })
            });
            self.to_offer.insert(of);
            self.to_tend.insert(of);
        }
    }

    /// Devices online, counting one that has been taken out.
    pub(crate) fn online(&self) -> u64 {
        self.devices.len() as u64 + 1
    }

    /// A job that joins the others starts far enough behind for devices to leave them at once.
    pub(crate) fn head_start(&self) -> i64 {
        self.lead(self.online() + 1)
    }
}
