//! When a job has nothing left to lease, an idle device steals from the lease that would finish last.
//!
//! There is no handshake. The blocks change hands at once, and the victim hears of it at its next
//! call. A block that both compute meanwhile is accepted once.

use std::time::Duration;

use idlegrid_common::{DeviceId, JobId, LeaseId, RangeSet};

use super::job_table::JobTable;
use crate::blocks::{block, first_block, last_block};
use crate::fleet::{CopyEstimate, Device, Fleet, Record, Voter};
use crate::job::Durations;
use crate::placement::{CacheInventories, Placer, Recipient};
use crate::rules;

/// The finish time of a lease whose device has missed its call.
pub(super) const NEVER: Duration = Duration::MAX;
/// How many of the last leases a thief considers. It may be unable to speed up the very last.
const LEASES_CONSIDERED: usize = 4;
/// The seconds that a block is assumed to take, while no device has been measured.
const UNKNOWN_PACE: f64 = 1.0;
/// A running block is copied if its device has stalled for this many times what the copy should
/// take, or if the thief is this many times faster.
const COPY_MARGIN: f64 = 1.5;
/// A block that has proved heavy is copied if the thief is this many times faster.
const HEAVY_COPY_MARGIN: f64 = 1.05;
/// Each copy of a block is given this many times as long as the one before. A few stuck devices in a
/// row then cost little, and a huge block is copied only a few times.
const GRACE_GROWTH: f64 = 8.0;
/// A task that has run this many times as long as its device's usual ones may be stuck, and not just heavy.
const STUCK_FACTOR: f64 = 10.0;
/// The time that an agent aims at for one launch. No block is reported sooner.
const LAUNCH_TIME: Duration = Duration::from_millis(50);

/// How fast a device gets through one of its leases.
#[derive(Clone, Copy)]
pub(super) struct LeaseForecast {
    /// Seconds a block.
    pace: f64,
    /// When the lease should be finished, in seconds on the scheduler's clock.
    pub finish: f64,
}

/// The seconds that a block of a job takes on a device: measured, or else guessed from the others.
fn pace(jobs: &JobTable, device: &Device, job_id: JobId) -> f64 {
    let tasks = jobs.get(job_id).and_then(|job| job.tasks.as_ref());
    if let Some(seconds) = tasks.and_then(|tasks| tasks.durations.expected(device.id)) {
        return seconds;
    }
    let usual = || Some(1.0 / jobs.get(job_id)?.workers.mean_rate()?);
    let record = device.record(job_id);
    let guess = || usual().unwrap_or(UNKNOWN_PACE).max(record.map_or(0.0, Record::least_pace));
    record.and_then(Record::pace).unwrap_or_else(guess)
}

/// A forecast for each lease of a device, as of its last call.
pub(super) fn forecasts(jobs: &JobTable, device: &Device) -> impl Iterator<Item = LeaseForecast> {
    let mut finish = device.answered_at.max(device.progressed_at).as_secs_f64();
    // However long a block has run, as much again is the best guess of what it still needs.
    let mut stall = device.stall().as_secs_f64();
    device.leases.iter().map(move |held| {
        let pace = pace(jobs, device, held.lease.job_id);
        let stall = std::mem::take(&mut stall);
        if let Some(job) = jobs.get(held.lease.job_id) {
            let copied = held.copied_block.map(block);
            let all = job.costs.weigh(held.open.iter().chain(copied));
            let first = job.costs.weigh(copied.or(first_block(&held.open)));
            let outlook =
                job.tasks.as_ref().and_then(|tasks| tasks.durations.outlook(device.id, stall));
            let of_first = match outlook {
                Some(task) if !is_stuck(held.estimate, stall, pace) => first * task.seconds_left,
                _ => stall.max(first * held.estimate.weight * pace),
            };
            finish += (all - first) * pace + of_first;
        }
        LeaseForecast { pace, finish }
    })
}

/// The estimate for a new copy of a block. The block has run `overrun` times as long as it should,
/// and the copy would normally take `usual` seconds.
fn estimate_for_copy(before: CopyEstimate, overrun: f64, usual: f64) -> CopyEstimate {
    let grace = GRACE_GROWTH * before.grace.max(usual).max(LAUNCH_TIME.as_secs_f64());
    CopyEstimate { weight: before.weight.max(2.0 * overrun), grace }
}

/// Whether a task that has run for `stall` seconds, on a device whose tasks take `pace`, counts as stuck.
fn is_stuck(estimate: CopyEstimate, stall: f64, pace: f64) -> bool {
    stall > estimate.grace.max(STUCK_FACTOR * pace)
}

/// Blocks to move from a victim's lease to the thief.
pub(super) struct Steal {
    pub victim: DeviceId,
    pub lease: LeaseId,
    pub blocks: RangeSet,
    pub estimate: CopyEstimate,
}

/// What a device could do for a job.
struct Thief {
    id: DeviceId,
    /// Whether it has no blocks of its own left.
    is_idle: bool,
    voter: Voter,
    /// Present if the job is placed.
    recipient: Option<Recipient>,
    /// When it could begin, in seconds on the scheduler's clock.
    ready: f64,
    /// Seconds a block.
    pace: f64,
    /// The most blocks that it may take.
    most: f64,
    /// The seconds that a steal must save.
    least_gain: f64,
}

/// A read-only view in which to look for a steal.
pub(super) struct StealSearch<'a> {
    pub jobs: &'a JobTable,
    pub fleet: &'a Fleet,
    pub inventories: &'a CacheInventories,
    pub now: Duration,
}

impl StealSearch<'_> {
    /// Finds blocks for `device` to steal, if that should end a lease at least `least_gain` sooner.
    pub fn find(&self, device: &Device, job_id: JobId, least_gain: Duration) -> Option<Steal> {
        if device.leases.iter().any(|held| held.copied_block.is_some()) {
            // A device whose own block has just been copied is too slow to help.
            return None;
        }
        let job = self.jobs.get(job_id)?;
        let unmeasured = Record::default();
        let record = device.record(job_id).unwrap_or(&unmeasured);
        let own_work = forecasts(self.jobs, device).last().map_or(0.0, |last| last.finish);
        let thief = Thief {
            id: device.id,
            is_idle: device.is_idle(),
            voter: device.voter,
            recipient: job.recipient(device, self.inventories),
            ready: own_work.max((self.now + device.round_trip).as_secs_f64()) + record.fixed_cost(),
            pace: pace(self.jobs, device, job_id),
            most: rules::largest_chunk(record, job.max_jump).max(1.0),
            least_gain: least_gain.as_secs_f64(),
        };
        (job.leases_by_finish.iter().rev().take(LEASES_CONSIDERED))
            .take_while(|(finish, ..)| finish.as_secs_f64() > thief.ready + thief.least_gain)
            .find_map(|&(_, victim, lease)| self.consider(&thief, victim, lease))
    }

    /// The estimate for a copy of a task that `holder` should end at `finish`, if the copy should end sooner.
    /// No task is copied before one has ended, since until then nothing is known of their times.
    fn task_copy(
        &self,
        durations: &Durations,
        thief: &Thief,
        holder: &Device,
        estimate: CopyEstimate,
        finish: f64,
    ) -> Option<CopyEstimate> {
        let stall = holder.stall().as_secs_f64();
        let (seconds, estimate) = match is_stuck(estimate, stall, durations.expected(holder.id)?) {
            true => (thief.pace, CopyEstimate { grace: GRACE_GROWTH * stall, ..estimate }),
            false => {
                (durations.of_copy(thief.id, &durations.outlook(holder.id, stall)?)?, estimate)
            }
        };
        // Another slot of the same PC is no faster.
        let is_elsewhere = thief.id.host != holder.id.host;
        (thief.is_idle && is_elsewhere && finish - (thief.ready + seconds) >= thief.least_gain)
            .then_some(estimate)
    }

    /// What the thief should take from one lease: its tail, or a copy of its last block.
    fn consider(&self, thief: &Thief, victim: DeviceId, lease: LeaseId) -> Option<Steal> {
        let holder = self.fleet.get(victim)?;
        let place = holder.leases.iter().position(|held| held.lease.id == lease)?;
        let held = &holder.leases[place];
        let LeaseForecast { pace, finish } = forecasts(self.jobs, holder).nth(place)?;
        let job = self.jobs.get(held.lease.job_id)?;
        let spare = job.still_wanted(holder.voter, &held.open);
        let mut spare = spare.difference(&job.ledger.not_to_steal(thief.voter, &spare));
        let running = first_block(&held.open).filter(|_| place == 0 && held.copied_block.is_none());
        let estimate = held.estimate;
        let stall = holder.stall().as_secs_f64();
        let thief_pace = thief.pace * if stall < estimate.grace { estimate.weight } else { 1.0 };

        // The thief's pace may have been measured on cached slices, so downloads are added to it.
        let placed = job.placer.as_ref().and_then(Placer::bundles).zip(thief.recipient.as_ref());
        let fetching =
            |blocks: &RangeSet| placed.map_or(0.0, |(all, own)| own.fetch_time(all, blocks));
        let ready = thief.ready + fetching(&last_block(&spare).into_iter().collect());
        let is_delaying = job.placer.as_ref().is_some_and(|placer| placer.is_delaying(self.now));
        if is_delaying && placed.is_some_and(|(all, own)| own.missing_bytes(all, &spare) > 0) {
            return None;
        }
        let thief_ends = |blocks| ready + blocks * thief_pace;

        if running.is_some_and(|running| spare == running.into()) {
            if let Some(tasks) = &job.tasks {
                let estimate = self.task_copy(&tasks.durations, thief, holder, estimate, finish)?;
                return Some(Steal { victim, lease, blocks: spare, estimate });
            }
            let cost = job.costs.weigh(running);
            let ends = thief_ends(cost);
            let margin = if estimate.weight > 1.0 { HEAVY_COPY_MARGIN } else { COPY_MARGIN };
            let is_sooner = (ends - self.now.as_secs_f64()) * COPY_MARGIN <= stall;
            let is_faster = thief.pace * margin < pace;
            let is_worth_it = (is_faster || is_sooner) && finish - ends >= thief.least_gain;
            let estimate = estimate_for_copy(estimate, stall / (cost * pace), cost * thief.pace);
            return is_worth_it.then_some(Steal { victim, lease, blocks: spare, estimate });
        }
        if let Some(running) = running {
            spare.remove(running);
        }
        // The number of blocks with which both finish together, rounded towards the faster device.
        let fair = (finish - ready + pace) / (pace + thief_pace);
        let mut blocks = job.costs.back(&spare, fair.min(thief.most));
        if blocks.is_empty() && fair > thief.most {
            blocks.extend(last_block(&spare));
        }
        // Halve them while the victim would get to them before the thief had their slices.
        while placed.is_some()
            && blocks.len() > 1
            && thief.ready + fetching(&blocks) > finish - pace * job.costs.weigh(blocks.iter())
        {
            blocks = job.costs.back(&blocks, job.costs.weigh(blocks.iter()) / 2.0);
        }
        let cost = job.costs.weigh(blocks.iter());
        let saves = !blocks.is_empty() && finish - thief_ends(cost) >= thief.least_gain;
        (saves && (fair > thief.most || fair * pace >= thief.least_gain)).then_some(Steal {
            victim,
            lease,
            blocks,
            estimate,
        })
    }
}

#[test]
fn the_launch_time_is_the_agents() {
    assert_eq!(LAUNCH_TIME, idlegrid_leases::LAUNCH_TIME);
}
