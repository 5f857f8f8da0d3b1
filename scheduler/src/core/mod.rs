//! The state machine: its state, and the events that do not come from devices.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use idlegrid_common::{BlockRange, DeviceId, HostId, JobId, Lack, RangeSet, SplitMix64};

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
    pub(crate) rounds: BTreeMap<JobId, RoundState>,
    pub(crate) shares: Shares,
    /// Rounds in their end game, and the one that a device last looked at.
    pub(crate) ending: BTreeSet<JobId>,
    pub(crate) last_ending: Option<JobId>,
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
    pub(crate) to_tend: BTreeSet<JobId>,
    pub(crate) round_timers: BTreeSet<(Duration, JobId)>,
    /// Rounds that may have something new for waiting devices.
    pub(crate) to_offer: BTreeSet<JobId>,
    pub(crate) cache_inventories: CacheInventories,
    /// The stepped round that each device is kept for, those that have no device, and those to be looked at now.
    pub(crate) teams: BTreeMap<DeviceId, JobId>,
    pub(crate) gathering: BTreeSet<JobId>,
    pub(crate) to_steer: BTreeSet<JobId>,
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
            cache_inventories: CacheInventories::default(),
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
            Event::Opened { job_id, blocks, share, stored } => {
                if !self.rounds.contains_key(&job_id) {
                    let quiet = self.timing.lease_timeout * u32::from(!stored.is_empty());
                    self.rounds.insert(
                        job_id,
                        RoundState::new(job_id, *blocks, self.now, Watch::new(self.now, quiet)),
                    );
                    self.on_shared(job_id, share);
                }
                if !stored.is_empty() {
                    self.defer(job_id);
                    self.on_resumed();
                }
                self.on_stored(job_id, &stored);
                self.change_round(job_id, RoundState::resume);
                self.revise(job_id);
            }
            Event::Spawned(job_id, parent, blocks) => {
                let mut random = SplitMix64::new(self.random.next_u64());
                self.change_round(job_id, |round| round.grow(blocks, parent, &mut random));
            }
            Event::Planned(solution) => self.on_solution(solution),
            Event::Stored(job_id, delivery) => self.on_stored(job_id, &[delivery]),
            Event::Compared(asked, outcome) => self.on_compared(asked, &outcome),
            Event::Met(host, standing) => _ = self.standings.entry(host).or_insert(standing),
            Event::Pardoned(host) => self.on_pardon(host),
            Event::Dismissed(host) => self.on_dismissal(host),
            Event::Shared(job, share) => self.on_shared(job, share),
            Event::OpenedToVolunteers(job_id) => {
                self.change_round(job_id, |round| round.needs.is_private = false);
                self.to_offer.insert(job_id);
                self.to_steer.insert(job_id);
                self.to_tend.insert(job_id);
            }
            Event::Waived(job_id) => {
                self.change_round(job_id, |round| {
                    round.ledger.waive();
                    round.touch(BlockRange::new(0, round.ledger.blocks));
                });
                self.to_tend.insert(job_id);
            }
            Event::Capped(caps) => self.on_caps(caps),
            Event::Sited(host, site) => self.on_site(host, site),
            Event::Closed(job_id) => {
                self.retire(job_id);
                let freed = self.disband(job_id);
                self.rounds.remove(&job_id);
                self.shares.remove(job_id);
                self.ending.remove(&job_id);
                self.gathering.remove(&job_id);
                freed.into_iter().for_each(|id| self.set_free(id));
                // Those that waited their turn behind it.
                self.to_steer
                    .extend(self.shares.wanting().find(|job_id| self.gathering.contains(job_id)));
            }
            Event::Called { ticket, host, request } => self.on_call(ticket, host, &request),
            Event::HungUp(device, ticket) => self.on_hang_up(device, ticket),
            Event::Tick => {
                while let Some(&(deadline, device)) = self.timers.first()
                    && deadline <= self.now
                {
                    self.on_deadline(device);
                }
                while let Some(&(deadline, job_id)) = self.round_timers.first()
                    && deadline <= self.now
                {
                    self.round_timers.pop_first();
                    self.to_tend.insert(job_id);
                    self.to_steer.insert(job_id);
                    self.to_offer.insert(job_id);
                }
            }
        }
        loop {
            if let Some(job_id) = self.to_tend.pop_first() {
                self.tend(job_id);
            } else if let Some(job_id) = self.to_steer.pop_first() {
                self.steer(job_id);
            } else if let Some(job_id) = self.to_offer.pop_first() {
                self.offer(job_id);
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
        let mut earlier: BTreeMap<JobId, RangeSet> = BTreeMap::new();
        let mut earlier_own: BTreeMap<(JobId, Voter), RangeSet> = BTreeMap::new();
        let verdict = |Offer { job_id, range, device, lease }| {
            let ledger = self.rounds.get(&job_id).map(|round| &round.ledger);
            let Some(ledger) = ledger.filter(|ledger| !ledger.barred.contains_key(&device.host))
            else {
                return Judgement::default();
            };
            let offered = RangeSet::from(range);
            let earlier = earlier.entry(job_id).or_default();
            let accepted = offered.difference(&ledger.accepted).difference(earlier);
            earlier.insert(range);
            // Anybody can send blocks again under an old lease, so a copy must have been asked for.
            let voter = self.standing(device.host).voter(device.host);
            let earlier_own = earlier_own.entry((job_id, voter)).or_default();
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
    pub fn findings(&self, job_id: JobId) -> Option<Findings> {
        self.rounds.get(&job_id).map(|round| round.ledger.findings())
    }

    /// How far an open round has come.
    pub fn progress(&self, job_id: JobId) -> Option<Progress> {
        self.rounds.get(&job_id).map(|round| round.progress(self.now))
    }

    /// If no device that is online can run a round, how many of them lack what.
    pub fn lacks(&self, job_id: JobId) -> BTreeMap<Lack, u64> {
        self.rounds.get(&job_id).map(|round| self.classes.lacks(&round.needs)).unwrap_or_default()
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
        let is_running =
            |job_id: &JobId| self.rounds.get(job_id).is_some_and(RoundState::is_running);
        let leased = device.leases.iter().map(|held| held.lease.job_id);
        if let Some(job_id) = leased.chain(self.teams.get(&id).copied()).find(is_running) {
            return Some(Doing::Working(job_id));
        }
        if device
            .records
            .iter()
            .any(|(job_id, record)| record.benched_until > self.now && is_running(job_id))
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

    fn on_shared(&mut self, job_id: JobId, Share { owner, priority, is_paused, due }: Share) {
        if self.rounds.contains_key(&job_id) {
            self.shares.place(job_id, owner, priority);
            self.set_due(job_id, due);
            // Even a round with nothing to lease needs an account that is level with the others.
            self.shares.set_wanting(job_id, true, self.head_start());
            self.ending.remove(&job_id);
            let now = self.now;
            self.change_round(job_id, |round| {
                round.ledger.watch.on_progress(now);
                (round.is_paused, round.listed_as) =
                    (is_paused, Phase { is_leasing: true, is_ending: false })
            });
            self.to_offer.insert(job_id);
            self.to_tend.insert(job_id);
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
