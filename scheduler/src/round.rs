//! The state of one round of one job.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use idlegrid_common::spec::Rule;
use idlegrid_common::{BlockRange, DeviceId, LeaseId, Needs, RangeSet, RoundId};

use crate::checking::{Ledger, Party, Place, Watch};
use crate::costs::{Costs, Tally};
use crate::faults::Faults;
use crate::frames::FrameState;
use crate::rules::{self, Ask, ChunkRule};
use crate::{Loop, Progress};

/// How many separate free ranges a chunk of the default rule may gather. The textbook rules take one.
const MAX_RANGES: usize = 8;
/// The bytes that any line is trusted to carry soon, before it has shown its speed.
const UNTRIED_LINE_BYTES: f64 = 4e6;

/// Each block is stored, free, in the ledger's pool, or open in one lease. One that wants another
/// opinion does not count as stored. A lease may still list stored blocks; it is trimmed when it is
/// next looked at, so that storing never searches the leases.
pub(crate) struct RoundState {
    pub costs: Costs,
    pub stored: Tally,
    pub free: Tally,
    pub ledger: Ledger,
    pub frames: Option<FrameState>,
    pub rule: Box<dyn ChunkRule>,
    pub needs: Needs,
    group_size: u64,
    /// The most blocks that a chunk may leap to on a device's own word. A first rate leaves out the
    /// line, which may be far slower.
    pub leap: f64,
    /// Whether idle devices take over from others. The textbook rules stay as they are published.
    pub has_end_game: bool,
    pub is_paused: bool,
    pub crew: Crew,
    pub faults: Faults,
    was_leased: bool,
    is_finished: bool,
    /// If it has an end game, its leases by when each should be finished.
    pub stragglers: BTreeSet<(Duration, DeviceId, LeaseId)>,
    /// Waiting devices that have its inputs and are not failing, fastest first.
    pub waiting_warm: BTreeSet<(Reverse<RateKey>, DeviceId)>,
    /// What the scheduler's indices have it as.
    pub listed_as: Phase,
}

/// The bits of a rate, which sort as it does.
pub(crate) type RateKey = u64;

/// What a round has for a device that asks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Phase {
    /// Blocks that are in no lease.
    pub is_leasing: bool,
    /// Perhaps a share of another device's lease.
    pub is_ending: bool,
}

impl RoundState {
    pub fn new(of: RoundId, blocks: Loop, watch: Watch) -> Self {
        let Loop { costs, rule, params, group_size, block_bytes, needs, checks, frames } = blocks;
        let mut free = Tally::new(&costs);
        free.insert(BlockRange::new(0, costs.blocks()));
        Self {
            stored: Tally::new(&costs),
            free,
            ledger: Ledger::new(of, costs.blocks(), checks, watch),
            is_finished: false,
            frames: frames.map(|frames| FrameState::new(frames, &costs)),
            costs,
            rule: rules::new(rule, &params),
            needs,
            group_size: group_size.max(1),
            leap: UNTRIED_LINE_BYTES / block_bytes as f64,
            has_end_game: rule == Rule::Adaptive,
            is_paused: false,
            crew: Crew::default(),
            faults: Faults::default(),
            was_leased: false,
            stragglers: BTreeSet::new(),
            waiting_warm: BTreeSet::new(),
            listed_as: Phase::default(),
        }
    }

    /// Whether devices should go on with it.
    pub fn is_running(&self) -> bool {
        !self.is_paused && self.faults.verdict.is_none() && !self.is_finished()
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub fn finish(&mut self) {
        self.is_finished = true;
    }

    pub fn phase(&self) -> Phase {
        let (is_running, has_free) = (self.is_running(), !self.free.is_empty());
        Phase {
            is_leasing: is_running && (has_free || self.ledger.unleased() > 0),
            is_ending: is_running && !has_free && self.has_end_game,
        }
    }

    /// Whether it has blocks in no lease that a party may compute.
    pub fn has_work_for(&self, party: Party) -> bool {
        self.is_running() && (!self.free.is_empty() || !self.ledger.pick(party, 1).is_empty())
    }

    /// Brings the blocks into line with the ledger.
    pub fn follow_ledger(&mut self) {
        for (range, place) in self.ledger.moves.drain(..) {
            self.frames.iter_mut().for_each(|frames| frames.touch(range));
            if place == Place::Nothing {
                self.stored.insert(range);
                self.faults.on_stored(range, &self.stored);
            } else {
                self.stored.remove(range);
            }
            if place == Place::Result { self.free.insert(range) } else { self.free.remove(range) }
        }
    }

    /// Has the frames of these blocks looked at when the round is next tended.
    pub fn touch(&mut self, range: BlockRange) {
        self.frames.iter_mut().for_each(|frames| frames.touch(range));
    }

    /// Some blocks took as long as this many of the mean cost take on the same device.
    pub fn learn(&mut self, range: BlockRange, work: f64) {
        let forecast = self.frames.as_mut().and_then(|frames| frames.forecast.as_mut());
        let Some(forecast) = forecast else { return };
        forecast.measure(range, work);
        if let Some(map) = forecast.next_map(self.crew.devices) {
            self.costs = map.repeated_over(self.costs.blocks());
            self.stored.recount(&self.costs);
            self.free.recount(&self.costs);
        }
    }

    /// Those of a party's leased blocks that it is still to compute.
    pub fn still_wanted(&self, party: Party, blocks: &RangeSet) -> RangeSet {
        let open = blocks.difference(&self.stored);
        open.difference(&self.ledger.closed_to(party, &open))
    }

    /// Takes a party's leased blocks back.
    pub fn release(&mut self, party: Party, blocks: &RangeSet) {
        self.ledger.give_back(party, blocks);
        blocks.difference(&self.ledger.accepted).iter().for_each(|range| self.free.insert(range));
    }

    /// Takes those of `wanted` that have no result, and are in no lease. A claim gets no checks, because
    /// a host must not choose whom it checks.
    pub fn take_free(&mut self, wanted: &RangeSet) -> RangeSet {
        let taken = wanted.intersection(&self.free);
        taken.iter().for_each(|range| self.free.remove(range));
        self.was_leased |= !taken.is_empty();
        taken
    }

    /// Takes the next chunk. Checks go first, and ride with other blocks if they are few.
    pub fn take_chunk(&mut self, party: Party, ask: &Ask) -> RangeSet {
        let (mut chunk, mut room) = (RangeSet::default(), 1);
        if self.ledger.unleased() > 0 {
            let ask = Ask { remaining: ask.remaining + self.ledger.unleased(), ..*ask };
            room = rules::new(Rule::Adaptive, &Default::default()).size(&ask).max(1);
            chunk = self.ledger.pick(party, room);
        }
        if !self.free.is_empty() && 2 * chunk.len() <= room {
            chunk.extend(self.first_results(party, ask).iter());
        }
        let mut taken = self.take_free(&chunk);
        taken.extend(self.ledger.take(party, &chunk).iter());
        taken
    }

    /// Suspect blocks if the asker is the one to try them, or else what the rule gives it.
    fn first_results(&mut self, party: Party, ask: &Ask) -> RangeSet {
        let aside = self.faults.set_aside(&self.free);
        let suspect = if aside.len() == self.free.len() {
            self.faults.to_try(&self.free, None)
        } else {
            self.faults.to_try(&self.free, Some(party)).filter(|_| ask.record.is_proven())
        };
        suspect.map(RangeSet::from).unwrap_or_else(|| {
            aside.iter().for_each(|range| self.free.remove(range));
            let chunk = self.by_rule(ask);
            aside.iter().for_each(|range| self.free.insert(range));
            chunk
        })
    }

    fn by_rule(&mut self, ask: &Ask) -> RangeSet {
        if self.costs.is_mapped()
            && let Some(first) = self.free.iter().next()
            && let Some(end) = self.rule.cut(ask, &self.costs, first.start)
        {
            return BlockRange::new(first.start, end.min(first.end)).into();
        }
        let frames = self.frames.as_ref().filter(|_| self.has_end_game);
        let remaining = frames.map_or(ask.remaining, |frames| frames.horizon(ask));
        let size = self.rule.size(&Ask { remaining, ..*ask }).clamp(1, ask.remaining);
        if let Some(forecast) = self.frames.as_mut().and_then(|frames| frames.forecast.as_mut())
            && let leaves = forecast.leaves(&self.free, &self.costs, size, ask.workers)
            && !leaves.is_empty()
        {
            // The default rule's guards hold even against a single leaf.
            let size = if self.has_end_game { size } else { self.costs.blocks() };
            return self.costs.front(&leaves, size, usize::MAX);
        }
        if !self.has_end_game {
            return self.costs.front(&self.free, size, 1);
        }
        let mut chunk = self.costs.front(&self.free, size, MAX_RANGES);
        // A group that is shared between two hosts is downloaded by both.
        let last = chunk.iter().next_back();
        if let Some(BlockRange { start, end }) = last
            && let whole = end - end % self.group_size
            && whole > start
            && self.free.covers(BlockRange::new(end, end + 1))
        {
            chunk.remove(BlockRange::new(whole, end));
        }
        chunk
    }

    /// A device has gone.
    pub fn on_leave(&mut self, device: DeviceId) {
        self.rule.on_leave(device);
        self.faults.on_recovery(device);
    }

    /// How long the rest will take at the crew's measured rates.
    pub fn time_left(&self) -> Option<Duration> {
        let copies =
            (self.costs.blocks() - self.ledger.accepted.len()) * u64::from(self.ledger.is_quorum());
        let left = (self.costs.blocks() - self.stored.size() + copies).max(1);
        Duration::try_from_secs_f64(left as f64 / self.crew.total_rate()).ok()
    }

    pub fn progress(&self) -> Progress {
        let stored = self.ledger.accepted.len();
        Progress {
            stored,
            started: self.was_leased || stored > 0,
            devices: if self.is_paused { 0 } else { self.crew.devices },
            time_left: self.time_left().filter(|_| !self.is_paused),
            lacks_volunteer: self.ledger.watch.is_stalled,
        }
    }
}

/// The devices whose latest lease is of this round.
#[derive(Default)]
pub(crate) struct Crew {
    pub devices: u64,
    measured: u64,
    measured_rate: f64,
}

impl Crew {
    pub fn add(&mut self, rate: Option<f64>) {
        self.devices += 1;
        self.measured += u64::from(rate.is_some());
        self.measured_rate += rate.unwrap_or(0.0);
    }

    pub fn remove(&mut self, rate: Option<f64>) {
        self.devices = self.devices.saturating_sub(1);
        self.measured = self.measured.saturating_sub(rate.is_some().into());
        // Rounding must not leave a rate behind with nobody to own it.
        self.measured_rate = if self.measured == 0 {
            0.0
        } else {
            (self.measured_rate - rate.unwrap_or(0.0)).max(0.0)
        };
    }

    /// The mean rate of those that have reported.
    pub fn mean_rate(&self) -> Option<f64> {
        (self.measured_rate > 0.0).then(|| self.measured_rate / self.measured as f64)
    }

    /// Devices that have not reported yet count as average.
    pub fn total_rate(&self) -> f64 {
        self.mean_rate().unwrap_or(0.0) * self.devices as f64
    }
}
