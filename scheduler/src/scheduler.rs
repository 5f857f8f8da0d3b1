//! The state machine: its state, and the events that do not come from devices.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use idlegrid_common::{DeviceId, RangeSet, RoundId, SplitMix64};

use crate::device::Device;
use crate::round::RoundState;
use crate::{Effect, Event, Offer, Progress, Timing};

/// Decides which device computes which blocks, and when.
pub struct Scheduler {
    pub(crate) timing: Timing,
    pub(crate) random: SplitMix64,
    pub(crate) now: Duration,
    pub(crate) rounds: BTreeMap<RoundId, RoundState>,
    /// Rounds with free blocks, least served first.
    pub(crate) queue: BTreeSet<(Duration, RoundId)>,
    /// The service that rounds in the queue have reached. It never falls, and a round that is new,
    /// or had nothing to lease for a while, counts from here rather than making up for lost time.
    pub(crate) level: Duration,
    /// Devices that are online. One that is being dealt with is taken out, and put back after.
    pub(crate) devices: BTreeMap<DeviceId, Device>,
    /// The run in which each departed device said that it was leaving.
    pub(crate) departed: BTreeMap<DeviceId, u64>,
    pub(crate) waiting: BTreeSet<DeviceId>,
    /// Each device's next deadline.
    pub(crate) timers: BTreeSet<(Duration, DeviceId)>,
    /// Rounds that may have new free blocks for waiting devices.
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
            queue: BTreeSet::new(),
            level: Duration::ZERO,
            devices: BTreeMap::new(),
            departed: BTreeMap::new(),
            waiting: BTreeSet::new(),
            timers: BTreeSet::new(),
            to_offer: BTreeSet::new(),
            effects: Vec::new(),
        }
    }

    /// Takes in one event. `now` is monotonic, from any starting point.
    pub fn handle(&mut self, event: Event, now: Duration) -> Vec<Effect> {
        self.now = self.now.max(now);
        match event {
            Event::Opened { of, blocks, rule, accepted } => {
                self.rounds.entry(of).or_insert_with(|| RoundState::new(blocks, rule, self.level));
                self.on_stored(of, &accepted);
                self.to_offer.insert(of);
            }
            Event::Closed(of) => {
                if let Some(round) = self.rounds.remove(&of) {
                    self.queue.remove(&(round.service, of));
                }
            }
            Event::Stored(of, blocks) => self.on_stored(of, &blocks),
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
        if self.change_round(of, |round| round.store(blocks)) == Some(true) {
            self.effects.push(Effect::Finished(of));
        }
    }

    /// Changes a round, if it is open, and keeps its place in the queue true.
    pub(crate) fn change_round<T>(
        &mut self,
        of: RoundId,
        change: impl FnOnce(&mut RoundState) -> T,
    ) -> Option<T> {
        let round = self.rounds.get_mut(&of)?;
        self.queue.remove(&(round.service, of));
        let was_free = round.free.len();
        let outcome = change(round);
        if !round.free.is_empty() {
            self.queue.insert((round.service, of));
        }
        if round.free.len() > was_free {
            self.to_offer.insert(of);
        }
        Some(outcome)
    }

    /// Takes a device out of every index, to be dealt with.
    pub(crate) fn take_device(&mut self, id: DeviceId) -> Option<Device> {
        let device = self.devices.remove(&id)?;
        self.timers.remove(&(device.deadline, id));
        if self.waiting.remove(&id) {
            self.for_loaded_rounds(&device, |round| _ = round.waiting_warm.remove(&id));
        }
        Some(device)
    }

    /// Puts a device back, and sets its timer.
    pub(crate) fn put_device(&mut self, id: DeviceId, mut device: Device) {
        device.deadline = match device.waiting {
            None => self.now + self.timing.lease_timeout,
            Some(waiting) => {
                self.waiting.insert(id);
                self.for_loaded_rounds(&device, |round| _ = round.waiting_warm.insert(id));
                let benches = device.records.values().map(|record| record.benched_until);
                benches.filter(|&end| end > self.now).fold(waiting.until, Duration::min)
            }
        };
        self.timers.insert((device.deadline, id));
        self.devices.insert(id, device);
    }

    /// Forgets a device that was taken out, and frees all that it held.
    pub(crate) fn drop_device(&mut self, mut device: Device) {
        self.post(&mut device, None);
        for held in device.leases {
            self.change_round(held.lease.of, |round| round.release(&held.open));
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

    fn for_loaded_rounds(&mut self, device: &Device, mut change: impl FnMut(&mut RoundState)) {
        for &job in &device.loaded {
            self.rounds.range_mut(RoundId::all_of(job)).for_each(|(_, round)| change(round));
        }
    }
}
