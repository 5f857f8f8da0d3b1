//! The state machine: its state and indices, and the events that do not come from devices.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use idlegrid_common::{DeviceId, JobId, RangeSet, RoundId, SplitMix64};

use crate::device::Device;
use crate::end_game::NEVER;
use crate::pacing::{Churn, late_at};
use crate::record::Record;
use crate::round::{Phase, RoundState};
use crate::shares::Shares;
use crate::{Effect, Event, MAX_LEASES, Offer, Progress, Share, Timing};

/// No lease is expected to take longer than this, so only a late one is [`NEVER`] due.
const FAR_OFF_SECONDS: f64 = 1e15;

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
    /// Devices with a call that waits for work, by their place in line.
    pub(crate) waiting: BTreeSet<(Duration, DeviceId)>,
    /// Each device's next deadline.
    pub(crate) timers: BTreeSet<(Duration, DeviceId)>,
    pub(crate) churn: Churn,
    /// Rounds that may have something new for waiting devices.
    to_offer: BTreeSet<RoundId>,
    /// Rounds that have been reported as failed.
    failed: BTreeSet<RoundId>,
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
            waiting: BTreeSet::new(),
            timers: BTreeSet::new(),
            churn: Churn::default(),
            to_offer: BTreeSet::new(),
            failed: BTreeSet::new(),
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
                self.failed.remove(&of);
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
    fn head_start(&self) -> i64 {
        self.lead(self.online() + 1)
    }

    /// Changes a round, if it is open, and keeps the indices true.
    pub(crate) fn change_round<T>(
        &mut self,
        of: RoundId,
        change: impl FnOnce(&mut RoundState) -> T,
    ) -> Option<T> {
        let round = self.rounds.get_mut(&of)?;
        let was_free = round.free.len();
        let outcome = change(round);
        if round.free.len() > was_free {
            self.to_offer.insert(of);
        }
        self.relist(of);
        Some(outcome)
    }

    /// Brings the indices into line with a round's phase.
    pub(crate) fn relist(&mut self, of: RoundId) {
        let Some(round) = self.rounds.get_mut(&of) else { return };
        if let Some(fault) = round.faults.verdict
            && self.failed.insert(of)
        {
            self.effects.push(Effect::Failed(of, fault));
        }
        let phase = round.phase();
        if std::mem::replace(&mut round.listed_as, phase) != phase {
            self.shares.set_wanting(of, phase == Phase::Leasing, self.head_start());
            match phase {
                Phase::Ending => self.ending.insert(of),
                _ => self.ending.remove(&of),
            };
            self.to_offer.insert(of);
        }
    }

    /// Takes a device out of every index, to be dealt with.
    pub(crate) fn take_device(&mut self, id: DeviceId) -> Option<Box<Device>> {
        let mut device = self.devices.remove(&id)?;
        self.timers.remove(&(device.deadline, id));
        if device.waiting.is_some() {
            self.waiting.remove(&device.place_in_line());
            self.list_as_warm(&device, false);
        }
        for held in &mut device.leases {
            if let Some((due, round)) = held.due.take().zip(self.rounds.get_mut(&held.lease.of)) {
                round.stragglers.remove(&(due, id, held.lease.id));
            }
        }
        Some(device)
    }

    /// Puts a device back into the indices.
    pub(crate) fn put_device(&mut self, mut device: Box<Device>) {
        let mut dues = [NEVER; MAX_LEASES];
        for (due, outlook) in
            dues.iter_mut().zip(self.outlooks(&device)).filter(|_| !device.is_late)
        {
            *due = Duration::from_secs_f64(outlook.due.min(FAR_OFF_SECONDS));
        }
        let (id, mut can_be_late) = (device.id, false);
        for (held, due) in
            device.leases.iter_mut().zip(dues).filter(|(held, _)| !held.open.is_empty())
        {
            let of = held.lease.of;
            if let Some(round) = self.rounds.get_mut(&of).filter(|round| round.has_end_game) {
                round.stragglers.insert((due, id, held.lease.id));
                (held.due, can_be_late) = (Some(due), !device.is_late);
                if round.listed_as == Phase::Ending {
                    self.to_offer.insert(of);
                }
            }
        }
        let expiry = device.answered_at + self.timing.lease_timeout;
        device.deadline = match device.waiting {
            None if can_be_late => late_at(&device).min(expiry),
            None => expiry,
            Some(waiting) => {
                self.waiting.insert(device.place_in_line());
                self.list_as_warm(&device, true);
                let benches = device.records.iter().map(|(_, record)| record.benched_until);
                benches.filter(|&end| end > self.now).fold(waiting.until, Duration::min)
            }
        };
        self.timers.insert((device.deadline, id));
        self.devices.insert(id, device);
    }

    /// Forgets a device that was taken out, and frees all that it held.
    pub(crate) fn drop_device(&mut self, device: &mut Device) {
        self.post(device, None);
        for held in std::mem::take(&mut device.leases) {
            self.change_round(held.lease.of, |round| round.release(&held.open));
        }
        self.bill(device);
        for &(of, _) in &device.records {
            self.change_round(of, |round| round.on_leave(device.id));
        }
    }

    /// Counts a device, at its present rate, in the crew of `round` and of no other.
    pub(crate) fn post(&mut self, device: &mut Device, round: Option<RoundId>) {
        if let Some((of, rate)) = device.post.take()
            && let Some(round) = self.rounds.get_mut(&of)
        {
            round.crew.remove(rate);
        }
        if let Some(of) = round
            && let Some(round) = self.rounds.get_mut(&of)
        {
            round.crew.add(device.rate(of));
            device.post = Some((of, device.rate(of)));
        }
    }

    fn list_as_warm(&mut self, device: &Device, is_waiting: bool) {
        let worked_on = device.records.iter().map(|(of, _)| of.job);
        for job in device.loaded.iter().copied().chain(worked_on) {
            for (&of, round) in self.rounds.range_mut(RoundId::all_of(job)) {
                let record = device.record(of);
                let rate = record.and_then(Record::pace).map_or(0.0, f64::recip);
                let entry = (Reverse(rate.to_bits()), device.id);
                match is_waiting && record.is_none_or(|record| record.failures == 0) {
                    true => round.waiting_warm.insert(entry),
                    false => round.waiting_warm.remove(&entry),
                };
            }
        }
    }
}
