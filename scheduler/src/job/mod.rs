//! The state of one round of one job.

mod chunks;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use idlegrid_api::spec::{Rule, Verify};
use idlegrid_common::{BlockRange, DeviceId, JobId, LeaseId, Needs, RangeSet, SplitMix64};

use crate::costs::{Costs, Tally};
use crate::crew::Crew;
use crate::faults::Faults;
use crate::frames::FrameState;
use crate::placement::Placer;
use crate::power::{Due, Yields};
use crate::rules::ChunkRule;
use crate::stencil::Team;
use crate::verification::{Ledger, Place, Voter, Watch};
use crate::{Arrangement, Loop, Progress, rules};

/// The bytes that any line is trusted to carry soon, before it has shown its speed.
const UNTRIED_LINE_BYTES: f64 = 4e6;
/// The most blocks in a lease that carries their tasks.
const MAX_CARRIED: u64 = 4096;

/// Each block is stored, free, in the ledger's pool, or open in one lease. One that wants another
/// opinion does not count as stored. A lease may still list stored blocks; it is trimmed when it is
/// next looked at, so that storing never searches the leases.
pub(crate) struct RoundState {
    pub costs: Costs,
    pub stored: Tally,
    pub free: Tally,
    pub ledger: Ledger,
    pub frames: Option<FrameState>,
    pub placer: Option<Placer>,
    /// If it is stepped. None of its blocks is then ever free.
    pub team: Option<Box<Team>>,
    /// Whether other blocks are built on its results, which can then never be revoked.
    pub is_chained: bool,
    most_blocks: u64,
    pub rule: Box<dyn ChunkRule>,
    pub needs: Needs,
    group_size: u64,
    /// The most blocks that a chunk may leap to on a device's own word. A first rate leaves out the
    /// line, which may be far slower.
    pub leap: f64,
    /// Whether idle devices take over from others. The textbook rules stay as they are published.
    pub has_work_stealing: bool,
    pub is_paused: bool,
    pub due: Option<Due>,
    pub opened_at: Duration,
    pub yields: Yields,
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
    pub fn new(job_id: JobId, blocks: Loop, now: Duration, watch: Watch) -> Self {
        let Loop { costs, rule, params, group_size, block_bytes, frames, arrangement, .. } = blocks;
        let is_chained = arrangement.is_chained();
        let mut needs = blocks.needs;
        let mut checks = blocks.checks;
        if is_chained {
            needs.trust = std::mem::replace(&mut checks.verify, Verify::None) != Verify::None;
            // Tiles cross a GPU's bus at every step, and a launch of spawned tasks has few work-items.
            needs.cpu_first = true;
        }
        let Arrangement { policy, plate, spawned } = arrangement;
        let count = spawned.unwrap_or(costs.blocks());
        let mut free = Tally::new(&costs);
        if plate.is_none() {
            free.insert(BlockRange::new(0, count));
        }
        Self {
            stored: Tally::new(&costs),
            placer: policy.map(Placer::new),
            has_work_stealing: rule == Rule::Adaptive && plate.is_none(),
            team: plate.map(|(tiling, balancer)| Box::new(Team::new(tiling, balancer))),
            is_chained,
            most_blocks: if spawned.is_some() { MAX_CARRIED } else { u64::MAX },
            free,
            ledger: Ledger::new(job_id, count, group_size.max(1), checks, watch),
            is_finished: false,
            frames: frames.map(|frames| FrameState::new(frames, &costs)),
            costs,
            rule: rules::new(rule, &params),
            needs,
            group_size: group_size.max(1),
            leap: UNTRIED_LINE_BYTES / block_bytes as f64,
            is_paused: false,
            due: None,
            opened_at: now,
            yields: Yields::default(),
            crew: Crew::default(),
            faults: Faults::default(),
            was_leased: false,
            stragglers: BTreeSet::new(),
            waiting_warm: BTreeSet::new(),
            listed_as: Phase::default(),
        }
    }

    /// For when the attempts that it was opened with are in.
    pub fn resume(&mut self) {
        if let Some(placer) = &mut self.placer {
            placer.queues.loose.clone_from(&self.free);
            // There is nothing to plan, and checking may yet free some blocks.
            placer.is_ready |= self.free.is_empty();
        }
        // The server keeps only a stepped round's last checkpoints, and an epoch that has a result follows whole ones.
        let last = self.ledger.accepted.iter().next_back();
        if let Some((team, last)) = self.team.as_ref().zip(last) {
            let (epoch, _) = team.tiling.at(last.end - 1);
            self.ledger.assume(BlockRange::new(0, team.tiling.positions(epoch).start));
        }
    }

    /// Adds the blocks that a device's have spawned.
    pub fn grow(&mut self, blocks: u64, parent: DeviceId, random: &mut SplitMix64) {
        let new = BlockRange::new(self.ledger.blocks, self.ledger.blocks + blocks);
        self.ledger.blocks = new.end;
        self.free.insert(new);
        self.placer.iter_mut().for_each(|placer| placer.sow(new, parent, random));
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
        let is_running = self.is_running();
        let has_free = !self.free.is_empty();
        Phase {
            is_leasing: is_running
                && (has_free || self.ledger.unleased() > 0 || self.team.is_some()),
            is_ending: is_running && !has_free && self.has_work_stealing,
        }
    }

    /// Whether it has blocks in no lease that a voter may compute.
    pub fn has_work_for(&self, voter: Voter) -> bool {
        self.is_running()
            && self.placer.as_ref().is_none_or(|placer| placer.is_ready)
            && (!self.free.is_empty() || !self.ledger.pick(voter, 1).is_empty())
    }

    /// Brings the blocks into line with the ledger.
    pub fn follow_ledger(&mut self) {
        let moves = std::mem::take(&mut self.ledger.moves);
        // Thousands of results that are read at a restart make a few ranges.
        let joined = moves
            .chunk_by(|a, b| a.1 == b.1)
            .map(|alike| (alike.iter().map(|&(range, _)| range).collect::<RangeSet>(), alike[0].1));
        for (blocks, place) in joined {
            blocks.iter().for_each(|range| self.follow_move(range, place));
        }
    }

    fn follow_move(&mut self, range: BlockRange, place: Place) {
        self.frames.iter_mut().for_each(|frames| frames.touch(range));
        if place == Place::Nothing {
            self.stored.insert(range);
            self.faults.on_stored(range, &self.stored);
        } else {
            self.stored.remove(range);
        }
        if place == Place::Result { self.free.insert(range) } else { self.free.remove(range) }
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

    /// Those of a voter's leased blocks that it is still to compute.
    pub fn still_wanted(&self, voter: Voter, blocks: &RangeSet) -> RangeSet {
        if self.team.is_some() {
            // Even a tile that is stored must take its rounds, for its neighbours' sake.
            return blocks.clone();
        }
        let open = blocks.difference(&self.stored);
        open.difference(&self.ledger.closed_to(voter, &open))
    }

    /// Takes a voter's leased blocks back.
    pub fn release(&mut self, voter: Voter, blocks: &RangeSet) {
        if let Some(team) = &mut self.team {
            return team.on_release(blocks);
        }
        self.ledger.give_back(voter, blocks);
        for range in blocks.difference(&self.ledger.accepted).iter() {
            self.free.insert(range);
            self.placer.iter_mut().for_each(|placer| placer.queues.loose.insert(range));
        }
    }

    /// Takes those of `wanted` that have no result, and are in no lease. A claim gets no checks, because
    /// a host must not choose whom it checks.
    pub fn take_free(&mut self, wanted: &RangeSet) -> RangeSet {
        let taken = wanted.intersection(&self.free);
        taken.iter().for_each(|range| self.free.remove(range));
        self.was_leased |= !taken.is_empty();
        taken
    }

    /// A device has gone.
    pub fn on_leave(&mut self, device: DeviceId) {
        self.rule.on_leave(device);
        self.placer.iter_mut().for_each(|placer| placer.on_leave(device));
        self.team.iter_mut().for_each(|team| team.on_leave(device));
        self.faults.on_recovery(device);
    }

    /// What is still to be computed, in blocks of the mean cost.
    pub fn blocks_left(&self) -> u64 {
        let copies =
            (self.ledger.blocks - self.ledger.accepted.len()) * u64::from(self.ledger.is_quorum());
        (self.ledger.blocks - self.stored.size() + copies).max(1)
    }

    /// How long the rest will take at the crew's measured rates.
    pub fn time_left(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.blocks_left() as f64 / self.crew.total_rate()).ok()
    }

    pub fn progress(&self, now: Duration) -> Progress {
        let stored = self.ledger.accepted.len();
        let placer = self.placer.as_ref();
        let team = self.team.as_ref();
        Progress {
            blocks: self.ledger.blocks,
            migrations: placer
                .map_or(team.map_or(0, |it| it.migrations), |it| it.queues.migrations),
            stored,
            started: self.was_leased || stored > 0 || team.is_some_and(|it| !it.map.is_empty()),
            devices: if self.is_paused { 0 } else { self.crew.devices },
            time_left: team
                .map_or_else(|| self.time_left(), |team| team.time_left(now))
                .filter(|_| !self.is_paused),
            stall: self.ledger.stall(),
        }
    }
}
