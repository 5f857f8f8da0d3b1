//! The devices that take a stepped job through an epoch, and what their times say of them and of its tiles.

use std::collections::BTreeMap;
use std::time::Duration;

use idlegrid_api::spec::Balancer;
use idlegrid_common::protocol::{Lease, Report};
use idlegrid_common::stencil::Tiling;
use idlegrid_common::{DeviceId, RangeSet};

use super::patience::Patience;
use crate::record::sane_rate;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    /// It has no devices.
    Gathering,
    /// It has them, and the balancer is at work.
    Planning,
    Running,
    /// Some tiles have been given up. Their neighbours cannot go on, so the epoch begins again.
    Broken,
}

pub(crate) struct Team {
    pub tiling: Tiling,
    pub balancer: Balancer,
    pub stage: Stage,
    pub epoch: u32,
    /// The devices that are kept for it, each with its lease until that is granted.
    pub members: BTreeMap<DeviceId, Member>,
    /// The positions of the epoch that have not been reported.
    pub pending: RangeSet,
    /// Each tile's device in the latest epoch, and whether that map was only for measuring.
    pub map: Vec<DeviceId>,
    pub is_sample: bool,
    /// What a round of each tile took in that epoch, and what it would take at speed 1 if that is known.
    seconds: Vec<f64>,
    pub work: Option<Vec<f64>>,
    pub speeds: BTreeMap<DeviceId, f64>,
    pub migrations: u64,
    /// When the epoch began, and what a round of the one before took, its checkpoint included.
    pub began: Duration,
    pub round_time: Option<Duration>,
    pub patience: Patience,
    /// For each device that has broken an epoch since it last ended one: how many, and the first that it is wanted for again.
    breakers: BTreeMap<DeviceId, (u32, u32)>,
    /// After a restart it waits for the fleet to come back, or the first device would have the whole epoch.
    pub quiet_until: Duration,
}

#[derive(Default)]
pub(crate) struct Member {
    pub lease: Option<Lease>,
    pub is_granted: bool,
    /// The rounds of single tiles that it has taken in this epoch, and their seconds.
    pub computed: (f64, f64),
}

impl Team {
    pub fn new(tiling: Tiling, balancer: Balancer) -> Self {
        Self {
            tiling,
            balancer,
            stage: Stage::Gathering,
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
            round_time: None,
            patience: Patience::FIRST,
            breakers: BTreeMap::new(),
            quiet_until: Duration::ZERO,
        }
    }

    pub fn on_report(
        &mut self,
        id: DeviceId,
        &Report { lease, range, busy, .. }: &Report,
        now: Duration,
    ) {
        let own = self.members.get(&id).and_then(|member| member.lease.as_ref());
        if own.is_some_and(|own| own.id == lease && own.ranges.covers(range)) {
            let rounds = self.tiling.supersteps_of(self.epoch).len() as f64;
            let each = busy.0.max(1) as f64 / 1e6 / rounds / range.len() as f64;
            (range.start..range.end)
                .for_each(|at| self.seconds[self.tiling.at(at).1 as usize] = each);
            self.pending.remove(range);
            self.patience.on_advance(now);
        }
    }

    /// A device no longer holds these blocks.
    pub fn on_release(&mut self, blocks: &RangeSet) {
        let lost = blocks.intersection(&self.pending).iter().next();
        if let Some(lost) = lost.filter(|_| self.stage == Stage::Running) {
            self.break_for(self.map[self.tiling.at(lost.start).1 as usize], 1);
        }
    }

    /// Calls the epoch off. The device sits it out, and twice as many epochs each time that it does this again.
    pub fn break_for(&mut self, id: DeviceId, breaks: u32) {
        let (count, wanted_from) = self.breakers.entry(id).or_default();
        (*count, self.stage) = (count.saturating_add(breaks), Stage::Broken);
        *wanted_from = self.epoch.saturating_add(2u32.saturating_pow(*count - 1));
    }

    /// How many epochs a device has broken, if it is sitting this one out.
    pub fn breaks_of(&self, id: DeviceId, epoch: u32) -> u32 {
        self.breakers.get(&id).filter(|(_, wanted_from)| epoch < *wanted_from).map_or(0, |it| it.0)
    }

    pub fn on_leave(&mut self, id: DeviceId) {
        let lease = self.members.get(&id).and_then(|member| member.lease.clone());
        lease.into_iter().for_each(|lease| self.on_release(&lease.ranges));
    }

    pub fn time_left(&self, now: Duration) -> Option<Duration> {
        let rounds = self.tiling.supersteps_of(self.epoch);
        let each = self.round_time?;
        let this_epoch = each.saturating_mul(rounds.len() as u32).saturating_sub(now - self.began);
        Some(this_epoch.saturating_add(each.saturating_mul(self.tiling.supersteps() - rounds.end)))
    }

    /// For an epoch that has been reported in full. A time cannot tell a slow device from heavy tiles, so a speed
    /// comes from what the tiles were thought to take, and then the tiles' work from that speed. At first all
    /// are thought equal, which is fair because each device has a sample of the whole plate.
    pub fn learn(&mut self, now: Duration) {
        // A sample is a poor map, and a short epoch is mostly its checkpoint.
        let rounds = self.tiling.supersteps_of(self.epoch).len() as u32;
        let is_telling =
            !self.is_sample && 8 * u64::from(rounds) >= self.tiling.epoch_supersteps.into();
        self.round_time = is_telling.then(|| (now - self.began) / rounds).or(self.round_time);
        self.patience.end_epoch();
        self.breakers.retain(|id, _| !self.members.contains_key(id));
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
}
