//! The state machine: its state, and the events that do not come from devices.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use idlegrid_common::{DeviceId, JobId, Lack, RangeSet, RoundId, SplitMix64};

use crate::classes::Classes;
use crate::device::Device;
use crate::pacing::Churn;
use crate::round::{Phase, RoundState};
use crate::shares::Shares;
use crate::{Effect, Event, Offer, Progress, Share, Timing};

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
    /// Rounds that may have something new for waiting devices.
    pub(crate) to_offer: BTreeSet<RoundId>,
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
            to_offer: BTreeSet::new(),
            effects: Vec::new(),
        }
    }

    /// Takes in one event. `now` is monotonic, from any starting point.
    pub fn handle(&mut self, event: Event, now: Duration) -> Vec<Effect> {
        self.now = self.now.max(now);
        match event {
            Event::Opened { of, blocks, share, accepted } if !self.rounds.contains_key(&of) => {
                self.rounds.insert(of, RoundState::new(*blocks));
                self.on_shared(of.job, share);
                self.on_stored(of, &accepted);
            }
            Event::Opened { of, accepted: blocks, .. } | Event::Stored(of, blocks) => {
                self.on_stored(of, &blocks);
            }
            Event::Shared(job, share) => self.on_shared(job, share),
            Event::Closed(of) => {
                self.rounds.remove(&of);
                self.shares.remove(of);
                self.ending.remove(&of);
            }
            Event::Called { ticket, host, request } => self.on_call(ticket, host, &request),
            Event::HungUp(device, ticket) => self.on_hang_up(device, ticket),
            Event::Tick => {
                while let Some(&(deadline, device)) = self.timers.first()
                    && deadline <= self.now
                {
                    self.on_deadline(device);
                }
            }
        }
        while let Some(of) = self.to_offer.pop_first() {
            self.offer(of);
        }
        std::mem::take(&mut self.effects)
    }

    /// When an [`Event::Tick`] is next needed.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.timers.first().map(|&(deadline, _)| deadline)
    }

    /// For results that are about to be stored together, the blocks for which each is the accepted
    /// attempt: the first to arrive wins. The outcome must be [`Event::Stored`] before the next call.
    pub fn judge(&self, offers: impl IntoIterator<Item = Offer>) -> Vec<RangeSet> {
        let mut earlier: BTreeMap<RoundId, RangeSet> = BTreeMap::new();
        let verdict = |(of, range): Offer| {
            let Some(round) = self.rounds.get(&of) else { return RangeSet::default() };
            let earlier = earlier.entry(of).or_default();
            let accepted = RangeSet::from(range).difference(&round.stored).difference(earlier);
            earlier.insert(range);
            accepted
        };
        offers.into_iter().map(verdict).collect()
    }

    /// How far an open round has come.
    pub fn progress(&self, of: RoundId) -> Option<Progress> {
        self.rounds.get(&of).map(RoundState::progress)
    }

    /// If no device that is online can run a round, how many of them lack what.
    pub fn lacks(&self, of: RoundId) -> BTreeMap<Lack, u64> {
        self.rounds.get(&of).map(|round| self.classes.lacks(&round.needs)).unwrap_or_default()
    }

    fn on_stored(&mut self, of: RoundId, blocks: &RangeSet) {
        let were_the_last = self.change_round(of, |round| {
            let was_finished = round.is_finished();
            round.store(blocks);
            round.is_finished() && !was_finished
        });
        if were_the_last == Some(true) {
            self.effects.push(Effect::Finished(of));
        }
    }

    fn on_shared(&mut self, job: JobId, Share { owner, priority, is_paused }: Share) {
        let rounds: Vec<_> = self.rounds.range(RoundId::all_of(job)).map(|(&of, _)| of).collect();
        for of in rounds {
            self.shares.place(of, owner, priority);
            // Even a round with nothing to lease needs an account that is level with the others.
            self.shares.set_wanting(of, true, self.head_start());
            self.ending.remove(&of);
            self.change_round(of, |round| {
                (round.is_paused, round.listed_as) = (is_paused, Phase::Leasing)
            });
            self.to_offer.insert(of);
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
