//! The devices that take a stepped job through an epoch, and what their times show.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use idlegrid_api::spec::Balancer;
use idlegrid_common::protocol::{Lease, Report, Usage};
use idlegrid_common::stencil::Tiling;
use idlegrid_common::{DeviceId, RangeSet};

use super::balancers::Worker;
use super::timeouts::Timeouts;
use super::{EpochPlan, EpochProblem};
use crate::fleet::{Device, Link};
use crate::stats::sane_rate;

const MAX_MEMBERS: usize = 256;
/// The fewest tiles for each member.
const LEAST_TILES: usize = 4;
/// An unmeasured device is assumed to have this share of the slowest known speed. It is low, since
/// the whole gang waits for its slowest member.
const NEWCOMER_SPEED: f64 = 0.5;
/// An epoch is overdue after this many times as long as the one before would suggest.
const OVERDUE: u32 = 4;
/// Holding a gang up costs it far more than leaving does, and counts as this many aborts.
const ABORTS_PER_STALL: u32 = 4;
/// An epoch that runs on a sampling map is restarted as soon as the speeds are known, if it has more
/// supersteps than this.
const LONG_SAMPLE: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The gang has no members.
    Unformed,
    /// It has members, and the balancer is at work.
    Planning,
    Running,
    /// The epoch must start again, for instance because some tiles have been given up and their
    /// neighbours cannot go on.
    Aborted,
}

/// A device that may join a gang.
pub(crate) struct Candidate<'a> {
    pub device: &'a Device,
    /// The share of its time that the power caps let it work.
    pub duty: f64,
}

pub(crate) struct Gang {
    tiling: Tiling,
    balancer: Balancer,
    stage: Stage,
    epoch: u32,
    members: BTreeMap<DeviceId, Member>,
    /// The positions of this epoch that have not been reported.
    pending: RangeSet,
    /// Each tile's device in the latest epoch.
    map: Vec<DeviceId>,
    /// Whether `map` only samples the tiles, in order to measure the devices.
    is_sample: bool,
    /// The seconds that a superstep of each tile took in the latest epoch.
    seconds: Vec<f64>,
    /// The seconds that a superstep of each tile would take at speed 1, once that is known.
    work: Option<Vec<f64>>,
    speeds: BTreeMap<DeviceId, f64>,
    migrations: u64,
    /// When this epoch began.
    began: Duration,
    /// What a superstep took in an earlier epoch, with its share of the checkpoint.
    superstep_time: Option<Duration>,
    timeouts: Timeouts,
    /// The devices that have aborted an epoch since they last completed one.
    penalties: BTreeMap<DeviceId, Penalty>,
    /// No gang is formed before this. After a restart, the first device to call would otherwise get
    /// the whole epoch.
    deferred_until: Duration,
}

#[derive(Default)]
struct Member {
    lease: Option<Lease>,
    is_granted: bool,
    /// The supersteps that it has taken in this epoch, summed over its tiles, and their seconds.
    tile_supersteps: f64,
    seconds: f64,
}

impl Member {
    /// The supersteps that its tiles have taken, on average.
    fn supersteps(&self) -> f64 {
        self.tile_supersteps / self.lease.as_ref().map_or(1.0, |lease| lease.ranges.len() as f64)
    }
}

#[derive(Default)]
struct Penalty {
    aborts: u32,
    /// The first epoch for which the device is wanted again.
    until_epoch: u32,
}

/// Forming a gang, and starting and ending its epochs.
impl Gang {
    pub fn new(tiling: Tiling, balancer: Balancer) -> Self {
        Self {
            tiling,
            balancer,
            stage: Stage::Unformed,
            epoch: 0,
            members: BTreeMap::new(),
            pending: RangeSet::default(),
            map: Vec::new(),
            is_sample: true,
            seconds: vec![0.0; tiling.tiles() as usize],
            work: None,
            speeds: BTreeMap::new(),
            migrations: 0,
            began: Duration::ZERO,
            superstep_time: None,
            timeouts: Timeouts::FIRST,
            penalties: BTreeMap::new(),
            deferred_until: Duration::ZERO,
        }
    }

    /// Forms no gang before `until`.
    pub fn defer(&mut self, until: Duration) {
        self.deferred_until = until;
    }

    /// Chooses the members for the epoch of position `first_open`, and returns what the balancer is
    /// to solve. There must be a candidate.
    pub fn form(
        &mut self,
        mut candidates: Vec<Candidate>,
        first_open: Option<u64>,
        seed: u64,
        now: Duration,
    ) -> EpochProblem {
        let epoch = first_open.map_or(0, |position| self.tiling.at(position).0);
        let known = |it: &Candidate| self.speeds.get(&it.device.id).copied();
        let slowest = candidates.iter().filter_map(known).reduce(f64::min);
        let speed = |it: &Candidate| {
            let guess = slowest.map(|slowest| slowest * NEWCOMER_SPEED);
            known(it).or(guess).unwrap_or(it.device.telemetry.relative_speed)
        };
        // Devices under a penalty are used only to make up half of the candidates.
        let aborts = |it: &Candidate| self.aborts_held_against(it.device.id, epoch);
        candidates.sort_by_key(|it| (aborts(it), Reverse(speed(it).to_bits())));
        let steady = candidates.iter().filter(|it| aborts(it) == 0).count();
        let most =
            (self.tiling.tiles() as usize / LEAST_TILES).min(steady.max(candidates.len() / 2));
        candidates.truncate(most.clamp(1, MAX_MEMBERS));
        candidates.sort_by_key(|it| it.device.id);

        let usual_link = Link::typical(candidates.iter().map(|it| it.device));
        let worker = |it: &Candidate| {
            let Link { latency, bandwidth } = it.device.telemetry.link_or(usual_link);
            Worker { speed: speed(it) * it.duty, bandwidth, background: latency }
        };
        let problem = EpochProblem {
            tiling: self.tiling,
            epoch,
            balancer: self.balancer.clone(),
            devices: candidates.iter().map(|it| it.device.id).collect(),
            hosts: candidates.iter().map(worker).collect(),
            // The tiles' work is relative to the measured speeds, and means nothing without one.
            work: self.work.clone().filter(|_| slowest.is_some()),
            before: self.map.clone(),
            was_sample: self.is_sample,
            seed,
        };
        self.stage = Stage::Planning;
        self.epoch = epoch;
        self.began = now;
        self.timeouts.begin_epoch(now);
        self.members = problem.devices.iter().map(|&id| (id, Member::default())).collect();
        problem
    }

    /// Starts the epoch with a plan and its leases. Returns the members that got no tiles, and have left.
    pub fn start_epoch(&mut self, plan: EpochPlan, leases: &[(DeviceId, Lease)]) -> Vec<DeviceId> {
        self.stage = Stage::Running;
        self.pending = self.tiling.positions(self.epoch).into();
        self.map = plan.map;
        self.is_sample = plan.is_sample;
        self.migrations += plan.migrations;
        for (id, lease) in leases {
            self.members.insert(*id, Member { lease: Some(lease.clone()), ..Member::default() });
        }
        self.members.extract_if(.., |_, member| member.lease.is_none()).map(|(id, _)| id).collect()
    }

    /// A member's lease for the running epoch. It is returned only once.
    pub fn grant(&mut self, id: DeviceId) -> Option<Lease> {
        let is_running = self.stage == Stage::Running;
        let member = self.members.get_mut(&id).filter(|it| is_running && !it.is_granted)?;
        member.is_granted = true;
        member.lease.clone()
    }

    /// Returns whether the gang should be disbanded now, and a new one formed if the job `goes_on`.
    /// If the epoch was completed, it learns from its times.
    pub fn try_end_epoch(&mut self, goes_on: bool, now: Duration) -> bool {
        match self.stage {
            _ if now < self.deferred_until => false,
            Stage::Planning => false,
            Stage::Running if self.pending.is_empty() => {
                self.learn(now);
                true
            }
            Stage::Running => !goes_on,
            Stage::Unformed | Stage::Aborted => true,
        }
    }

    /// Lets the members go, and returns them.
    pub fn disband(&mut self) -> Vec<DeviceId> {
        self.stage = Stage::Unformed;
        std::mem::take(&mut self.members).into_keys().collect()
    }

    pub fn is_formed(&self) -> bool {
        self.stage != Stage::Unformed
    }

    pub fn members(&self) -> impl Iterator<Item = DeviceId> {
        self.members.keys().copied()
    }

    pub fn lease_of(&self, id: DeviceId) -> Option<&Lease> {
        self.members.get(&id)?.lease.as_ref()
    }

    /// The first position of the epoch that has `position`.
    pub fn epoch_start(&self, position: u64) -> u64 {
        self.tiling.positions(self.tiling.at(position).0).start
    }
}

/// Measuring.
impl Gang {
    pub fn on_report(&mut self, id: DeviceId, report: &Report, now: Duration) {
        let Report { lease, range, busy, .. } = *report;
        if self.lease_of(id).is_some_and(|own| own.id == lease && own.ranges.covers(range)) {
            let supersteps = self.tiling.supersteps_of(self.epoch).len() as f64;
            let each = busy.0.max(1) as f64 / 1e6 / supersteps / range.len() as f64;
            for position in range.start..range.end {
                self.seconds[self.tiling.at(position).1 as usize] = each;
            }
            self.pending.remove(range);
            self.timeouts.on_progress(now);
        }
    }

    /// `new` is what a member has done since it last reported its usage.
    pub fn on_usage(&mut self, id: DeviceId, new: Usage, now: Duration) {
        let Some(member) = self.members.get_mut(&id).filter(|member| member.is_granted) else {
            return;
        };
        member.tile_supersteps += new.blocks as f64;
        member.seconds += Duration::from(new.computing).as_secs_f64();
        if new.blocks > 0 || new.fetched > 0 {
            self.timeouts.on_progress(now);
        }
    }

    /// Updates the speeds and the tiles' work from an epoch that has been reported in full.
    ///
    /// A time alone cannot tell a slow device from heavy tiles. So each speed comes from the work that
    /// the tiles were thought to have, and then each tile's work from that speed. At first all tiles are
    /// thought equal, which is fair because each device then has a sample of the whole tiling.
    fn learn(&mut self, now: Duration) {
        // A sampling map is slow, and a short epoch is mostly its checkpoint, so neither is typical.
        let supersteps = self.tiling.supersteps_of(self.epoch).len() as u32;
        if !self.is_sample && 8 * u64::from(supersteps) >= self.tiling.epoch_supersteps.into() {
            self.superstep_time = Some((now - self.began) / supersteps);
        }
        self.timeouts.end_epoch();
        self.penalties.retain(|id, _| !self.members.contains_key(id));
        let work = self.work.get_or_insert_with(|| vec![1.0; self.seconds.len()]);
        let mut sums = BTreeMap::<DeviceId, [f64; 2]>::new();
        for ((id, work), seconds) in self.map.iter().zip(&*work).zip(&self.seconds) {
            let sum = sums.entry(*id).or_default();
            *sum = [sum[0] + work, sum[1] + seconds];
        }
        self.speeds.extend(sums.iter().map(|(&id, [work, time])| (id, sane_rate(work / time))));
        for ((id, work), seconds) in self.map.iter().zip(work).zip(&self.seconds) {
            *work = seconds * self.speeds[id];
        }
    }

    /// Whether any epoch has been planned.
    pub fn has_started(&self) -> bool {
        !self.map.is_empty()
    }

    /// How many times a tile has been moved between devices.
    pub fn migrations(&self) -> u64 {
        self.migrations
    }

    /// How long the rest of the job will take.
    pub fn time_left(&self, now: Duration) -> Option<Duration> {
        let supersteps = self.tiling.supersteps_of(self.epoch);
        let each = self.superstep_time?;
        let this_epoch =
            each.saturating_mul(supersteps.len() as u32).saturating_sub(now - self.began);
        let later = each.saturating_mul(self.tiling.supersteps() - supersteps.end);
        Some(this_epoch.saturating_add(later))
    }
}

/// Aborting an epoch.
impl Gang {
    pub fn abort(&mut self) {
        self.stage = Stage::Aborted;
    }

    #[cfg(test)]
    pub fn is_aborted(&self) -> bool {
        self.stage == Stage::Aborted
    }

    /// A device no longer holds these blocks. If any is unreported, the epoch is aborted.
    pub fn on_release(&mut self, blocks: &RangeSet) {
        let lost = blocks.intersection(&self.pending).iter().next();
        if let Some(lost) = lost.filter(|_| self.stage == Stage::Running) {
            self.abort_and_penalise(self.map[self.tiling.at(lost.start).1 as usize], 1);
        }
    }

    pub fn on_leave(&mut self, id: DeviceId) {
        if let Some(lease) = self.lease_of(id).cloned() {
            self.on_release(&lease.ranges);
        }
    }

    /// Aborts a running epoch if starting it again should be quicker than going on.
    ///
    /// If the epoch has outlasted its turn, returns a member. The caller should then
    /// [`yield_turn`](Self::yield_turn) if another job has a better right to that device.
    pub fn check_timeouts(&mut self, now: Duration) -> Option<DeviceId> {
        if self.stage != Stage::Running {
            return None;
        }
        if !self.abort_long_sample() {
            self.abort_if_held_up(now);
        }
        self.members().next().filter(|_| now - self.began > self.timeouts.turn)
    }

    /// Aborts the epoch for another job's sake. The next turn is twice as long.
    pub fn yield_turn(&mut self) {
        self.abort();
        self.timeouts.turn = self.timeouts.turn.saturating_mul(2);
    }

    /// Aborts a long epoch on a sampling map once every member is measured, and returns whether it did.
    /// That happens after a restart, when no speed is known and the job's short first epochs are past.
    fn abort_long_sample(&mut self) -> bool {
        let is_measured = self.is_sample
            && self.tiling.supersteps_of(self.epoch).len() > LONG_SAMPLE
            && self.members.values().all(|member| member.supersteps() >= 2.0);
        if is_measured {
            let speed = |it: &Member| sane_rate(it.tile_supersteps / it.seconds);
            self.speeds = self.members.iter().map(|(&id, member)| (id, speed(member))).collect();
            self.work = Some(vec![1.0; self.map.len()]);
            self.abort();
        }
        is_measured
    }

    /// Aborts the epoch if no member makes progress, or if it is overdue and still far from its end.
    fn abort_if_held_up(&mut self, now: Duration) {
        let supersteps = self.tiling.supersteps_of(self.epoch).len();
        let elapsed = now - self.began;
        let usual = self.superstep_time.map(|each| each.saturating_mul(supersteps as u32));
        let is_stalled = self.timeouts.is_stalled(now);
        let late = usual.filter(|it| elapsed > it.saturating_mul(OVERDUE) + self.timeouts.stall);
        let straggler = (is_stalled || late.is_some()).then(|| self.straggler()).flatten();
        let Some((straggler, done)) = straggler else { return };
        let left = elapsed.as_secs_f64() * (supersteps as f64 - done) / done;
        if is_stalled || late.is_some_and(|usual| left > 2.0 * usual.as_secs_f64()) {
            if is_stalled {
                self.timeouts.stall = self.timeouts.stall.saturating_mul(2);
            }
            self.superstep_time = None;
            self.speeds.remove(&straggler);
            self.abort_and_penalise(straggler, ABORTS_PER_STALL);
        }
    }

    /// The member that the others wait for, and the supersteps that it has taken.
    fn straggler(&self) -> Option<(DeviceId, f64)> {
        let is_pending = |lease: &Lease| !lease.ranges.intersection(&self.pending).is_empty();
        let busy = self.members.iter().filter(|(_, it)| it.lease.as_ref().is_some_and(is_pending));
        busy.map(|(&id, member)| (id, member.supersteps())).min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The device sits this epoch out, and twice as many epochs for each further abort.
    fn abort_and_penalise(&mut self, id: DeviceId, aborts: u32) {
        self.abort();
        let penalty = self.penalties.entry(id).or_default();
        penalty.aborts = penalty.aborts.saturating_add(aborts);
        penalty.until_epoch = self.epoch.saturating_add(2u32.saturating_pow(penalty.aborts - 1));
    }

    /// A device's count of aborts if it is sitting out `epoch`, and otherwise 0.
    fn aborts_held_against(&self, id: DeviceId, epoch: u32) -> u32 {
        self.penalties.get(&id).filter(|it| epoch < it.until_epoch).map_or(0, |it| it.aborts)
    }
}
