//! With nothing left to lease, an idle device takes over from the lease that would finish last.
//!
//! There is no handshake. The blocks change hands at once, and their old holder hears of it at its
//! next call. Whatever both compute meanwhile is accepted once.

use std::time::Duration;

use idlegrid_common::{BlockRange, DeviceId, JobId, LeaseId, RangeSet};
use idlegrid_leases::LAUNCH_TIME;

use crate::device::Device;
use crate::placement::Taker;
use crate::record::Record;
use crate::verification::Voter;
use crate::{Scheduler, rules};

/// The `due` of a lease whose device has missed its call.
pub(crate) const NEVER: Duration = Duration::MAX;
/// How many of the last leases a device considers. The very last may be one that it cannot speed up.
const LEASES_CONSIDERED: usize = 4;
/// Seconds a block, while no device has been measured.
const UNKNOWN_PACE: f64 = 1.0;
/// A block is copied if its device has stalled for this many times what the copy should take, or onto
/// a device that is this many times faster,
const COPY_MARGIN: f64 = 1.5;
/// or this many once the block has proved heavy.
const HEAVY_COPY_MARGIN: f64 = 1.05;
/// Each copy of a block is given this many times as long as the last. A few stuck devices in a row
/// thus cost little, and a huge block is copied only a few times.
const PATIENCE_GROWTH: f64 = 8.0;

/// What the running of a block has shown, once it has been copied. It was slow either because it is
/// heavy or because its device is stuck. The first is believed for a time, and then the second.
#[derive(Clone, Copy)]
pub(crate) struct RateEstimate {
    /// How many times its expected cost it is taken to be.
    weight: f64,
    /// For how many seconds its new holder may stall before that is doubted.
    patience: f64,
}

impl RateEstimate {
    pub const NONE: Self = Self { weight: 1.0, patience: 0.0 };

    /// For a copy that would take `usual` seconds, of a block that has run `overrun` times as long
    /// as it should.
    fn of_copy(self, overrun: f64, usual: f64) -> Self {
        let patience = PATIENCE_GROWTH * self.patience.max(usual).max(LAUNCH_TIME.as_secs_f64());
        Self { weight: self.weight.max(2.0 * overrun), patience }
    }
}

/// When a device should finish one lease, in seconds on the scheduler's clock.
#[derive(Clone, Copy)]
pub(crate) struct Outlook {
    /// Seconds a block.
    pace: f64,
    pub due: f64,
}

/// Blocks for a helper.
pub(crate) struct Help {
    pub blocks: RangeSet,
    pub rate_estimate: RateEstimate,
}

/// What a device could do for others.
struct Helper {
    voter: Voter,
    /// If the round is placed.
    taker: Option<Taker>,
    /// When it could begin.
    ready: f64,
    pace: f64,
    most: f64,
    /// The seconds that it must save.
    least_gain: f64,
}

impl Scheduler {
    fn pace(&self, device: &Device, job_id: JobId) -> f64 {
        let usual = || Some(1.0 / self.rounds.get(&job_id)?.crew.mean_rate()?);
        let record = device.record(job_id);
        let guess = || usual().unwrap_or(UNKNOWN_PACE).max(record.map_or(0.0, Record::least_pace));
        record.and_then(Record::pace).unwrap_or_else(guess)
    }

    /// For each lease of a device, as of its last call.
    pub(crate) fn outlooks(&self, device: &Device) -> impl Iterator<Item = Outlook> {
        let mut due = device.answered_at.max(device.progressed_at).as_secs_f64();
        // However long a block has run, as much again is the best guess of what it still needs.
        let mut stall = device.stall().as_secs_f64();
        device.leases.iter().map(move |held| {
            let pace = self.pace(device, held.lease.job_id);
            let stall = std::mem::take(&mut stall);
            if let Some(round) = self.rounds.get(&held.lease.job_id) {
                let racing = held.racing.map(block);
                let all = round.costs.weigh(held.open.iter().chain(racing));
                let first = round.costs.weigh(racing.or(first_block(&held.open)));
                due += (all - first) * pace + stall.max(first * held.rate_estimate.weight * pace);
            }
            Outlook { pace, due }
        })
    }

    /// Frees the leases of devices that have missed their call, if the round has nothing else to
    /// lease. A device that comes back gets what is still free, as it would after an expiry.
    pub(crate) fn reclaim_late(&mut self, job_id: JobId) {
        if self.rounds.get(&job_id).is_none_or(|round| !round.phase().is_ending) {
            return;
        }
        while let Some(&(NEVER, id, _)) = self.rounds[&job_id].stragglers.last()
            && let Some(mut device) = self.take_device(id)
        {
            for held in device.leases.extract_if(.., |held| held.lease.job_id == job_id) {
                self.change_round(job_id, |round| round.release(device.voter, &held.open));
            }
            self.put_device(device);
        }
    }

    /// Takes blocks from another device for one that has been taken out, if that should end a lease
    /// at least `least_gain` sooner.
    pub(crate) fn find_help(
        &mut self,
        device: &Device,
        job_id: JobId,
        least_gain: Duration,
    ) -> Option<Help> {
        if device.leases.iter().any(|held| held.racing.is_some()) {
            // It is being overtaken itself.
            return None;
        }
        let unmeasured = Record::default();
        let record = device.record(job_id).unwrap_or(&unmeasured);
        let own_work = self.outlooks(device).last().map_or(0.0, |outlook| outlook.due);
        let helper = Helper {
            voter: device.voter,
            taker: self.taker(device, job_id),
            ready: own_work.max((self.now + device.round_trip).as_secs_f64()) + record.fixed_cost(),
            pace: self.pace(device, job_id),
            most: rules::largest_chunk(record, self.rounds.get(&job_id)?.leap).max(1.0),
            least_gain: least_gain.as_secs_f64(),
        };
        let last = self.rounds.get(&job_id)?.stragglers.iter().rev().take(LEASES_CONSIDERED);
        let (id, lease, help) = last
            .take_while(|(due, ..)| due.as_secs_f64() > helper.ready + helper.least_gain)
            .find_map(|&(_, id, lease)| Some((id, lease, self.consider(&helper, id, lease)?)))?;

        let mut holder = self.take_device(id)?;
        let is_running = holder.leases.first().is_some_and(|held| held.lease.id == lease);
        for held in holder.leases.iter_mut().filter(|held| held.lease.id == lease) {
            let first = first_block(&held.open);
            held.open = held.open.difference(&help.blocks);
            if is_running && held.open.is_empty() {
                held.racing = held.racing.or(first.map(|first| first.start));
            }
        }
        self.put_device(holder);
        Some(help)
    }

    fn consider(&self, helper: &Helper, id: DeviceId, lease: LeaseId) -> Option<Help> {
        let holder = self.devices.get(&id)?;
        let place = holder.leases.iter().position(|held| held.lease.id == lease)?;
        let (held, Outlook { pace, due }) =
            (&holder.leases[place], self.outlooks(holder).nth(place)?);
        let round = self.rounds.get(&held.lease.job_id)?;
        let spare = round.still_wanted(holder.voter, &held.open);
        let mut spare = spare.difference(&round.ledger.not_to_take_over(helper.voter, &spare));
        let running = first_block(&held.open).filter(|_| place == 0 && held.racing.is_none());
        let rate_estimate = held.rate_estimate;
        let stall = holder.stall().as_secs_f64();
        let now = self.now.as_secs_f64();
        let helper_pace =
            helper.pace * if stall < rate_estimate.patience { rate_estimate.weight } else { 1.0 };
        // Its pace may have been measured on slices that it had.
        let tasks =
            round.placer.as_ref().and_then(|placer| placer.tasks()).zip(helper.taker.as_ref());
        let fetching =
            |blocks: &RangeSet| tasks.map_or(0.0, |(all, own)| own.fetch_time(all, blocks));
        let ready = helper.ready
            + fetching(&spare.iter().next_back().map(|it| block(it.end - 1)).into_iter().collect());
        let lacks_any = |(all, own): (_, &Taker)| own.clone().fetch_all(all, &spare) > 0;
        if self.is_delaying(held.lease.job_id) && tasks.is_some_and(lacks_any) {
            return None;
        }
        let helper_ends = |blocks| ready + blocks * helper_pace;

        if running.is_some_and(|running| spare == running.into()) {
            let cost = round.costs.weigh(running);
            let ends = helper_ends(cost);
            let is_heavy = rate_estimate.weight > 1.0;
            let is_sooner = (ends - now) * COPY_MARGIN <= stall;
            let is_faster =
                helper.pace * if is_heavy { HEAVY_COPY_MARGIN } else { COPY_MARGIN } < pace;
            let is_worth_it = (is_faster || is_sooner) && due - ends >= helper.least_gain;
            return is_worth_it.then_some(Help {
                blocks: spare,
                rate_estimate: rate_estimate.of_copy(stall / (cost * pace), cost * helper.pace),
            });
        }
        running.into_iter().for_each(|running| spare.remove(running));
        // Both then finish together. The extra block rounds towards the faster of the two.
        let fair = (due - ready + pace) / (pace + helper_pace);
        let mut blocks = round.costs.back(&spare, fair.min(helper.most));
        if blocks.is_empty() && fair > helper.most {
            blocks.extend(spare.iter().next_back().map(|last| block(last.end - 1)));
        }
        while tasks.is_some()
            && blocks.len() > 1
            && helper.ready + fetching(&blocks) > due - pace * round.costs.weigh(blocks.iter())
        {
            blocks = round.costs.back(&blocks, round.costs.weigh(blocks.iter()) / 2.0);
        }
        let cost = round.costs.weigh(blocks.iter());
        let saves = !blocks.is_empty() && due - helper_ends(cost) >= helper.least_gain;
        (saves && (fair > helper.most || fair * pace >= helper.least_gain))
            .then_some(Help { blocks, rate_estimate })
    }
}

pub(crate) fn block(position: u64) -> BlockRange {
    BlockRange::new(position, position + 1)
}

pub(crate) fn first_block(set: &RangeSet) -> Option<BlockRange> {
    set.iter().next().map(|range| block(range.start))
}
