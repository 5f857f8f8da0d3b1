//! Which round a device works on next, and which waiting device gets new work.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::time::Duration;

use idlegrid_common::protocol::Lease;
use idlegrid_common::{DeviceId, DeviceIndex, JobId, LeaseId, RangeSet};

use crate::device::{Device, Held};
use crate::pacing::call_spacing;
use crate::round::Phase;
use crate::rules::Ask;
use crate::shares::Service;
use crate::work_stealing::RateEstimate;
use crate::{Answer, Effect, Scheduler};

/// A device stays with its job until that is this far ahead of a needier one, in time for each
/// device that is online. Changing jobs costs a download and a load.
const SLICE: Duration = Duration::from_secs(5);
/// A device that is moved to a needier job keeps this much of its work, to do meanwhile.
const NOTICE: Duration = Duration::from_millis(500);
/// What taking over from another device must save, if there is no other work and if there is.
const IDLE_GAIN: Duration = Duration::from_millis(20);
const BUSY_GAIN: Duration = Duration::from_secs(1);
/// How many rounds in their end game a device looks at, besides its own.
const ENDINGS_CONSIDERED: usize = 3;
/// Benched devices are last in line, and an offer stops after this many. Any that it misses has
/// failed of late, and is woken by its own timer.
const BENCHED_CONSIDERED: usize = 32;
/// How many waiting devices are offered checks in one event.
const VOTERS_CONSIDERED: usize = 32;

impl Scheduler {
    /// Leases a chunk to a device that has been taken out, if there is any that it should have.
    /// `hint` is a round that may need help.
    pub(crate) fn grant(&mut self, device: &mut Device, hint: Option<JobId>) -> Option<Lease> {
        if let Some(&job_id) = self.teams.get(&device.id) {
            return self.lease_tiles(device, job_id);
        }
        if !self.has_power(device) {
            return None;
        }
        let neediest = self.neediest(device);
        let own = hint
            .or(device.post.map(|(job_id, _)| job_id))
            .filter(|job_id| self.ending.contains(job_id));
        let others: Vec<_> = (0..ENDINGS_CONSIDERED.min(self.ending.len()))
            .filter_map(|_| self.next_ending().filter(|&job_id| Some(job_id) != own))
            .collect();
        for job_id in own.into_iter().chain(others) {
            let gain = if neediest.is_some() { BUSY_GAIN } else { IDLE_GAIN };
            if self.may_run(device, job_id)
                && !self.has_work(device, job_id)
                && neediest.is_none_or(|neediest| self.may_keep(job_id, neediest))
                && let Some(help) = self.find_help(device, job_id, gain)
            {
                return Some(self.lease(device, job_id, help.blocks, help.rate_estimate));
            }
        }
        let job_id = self.warmest(device, neediest?);
        self.lease_chunk(device, job_id)
    }

    /// Moves a busy device to a job that has a better right to it, so that a new job need not wait
    /// for long chunks to end.
    pub(crate) fn preempt(&mut self, device: &mut Device) -> Option<Lease> {
        let job_id = device.current_round()?;
        let neediest = self.neediest(device)?;
        if self.may_keep(job_id, neediest) {
            return None;
        }
        self.give_notice(device, job_id)?;
        self.lease_chunk(device, neediest)
    }

    /// Takes back all but a moment's worth of what a device holds of a round, unless it has yet to report. It is
    /// then still loading, and would never get anything done.
    pub(crate) fn give_notice(&mut self, device: &mut Device, job_id: JobId) -> Option<()> {
        let mut notice = (device.rate(job_id)? * NOTICE.as_secs_f64()).ceil() as u64;
        for held in device.leases.iter_mut().filter(|held| held.lease.job_id == job_id) {
            self.change_round(job_id, |round| {
                let kept = round.costs.front(&held.open, std::mem::take(&mut notice), usize::MAX);
                round.release(device.voter, &held.open.difference(&kept));
                held.open = kept;
            });
        }
        device.leases.retain(|held| !held.is_empty());
        Some(())
    }

    /// Charges a device's job for the time that it has used, and for a slice in advance, so that
    /// devices which ask at the same moment are shared out too.
    pub(crate) fn bill(&mut self, device: &mut Device) {
        let micros = |time: Duration| Service::try_from(time.as_micros()).unwrap_or(Service::MAX);
        let old =
            device.billed.take().map(|(job_id, until)| (job_id, micros(self.now) - micros(until)));
        device.billed = device.current_round().map(|job_id| (job_id, self.now + SLICE));
        match (old, device.billed) {
            (Some((was, owed)), Some((job_id, _))) if was == job_id => {
                self.charge(job_id, owed + micros(SLICE))
            }
            (old, new) => {
                let charges = old.into_iter().chain(new.map(|(job_id, _)| (job_id, micros(SLICE))));
                charges.for_each(|(job_id, amount)| self.charge(job_id, amount));
            }
        }
    }

    fn charge(&mut self, job_id: JobId, amount: Service) {
        // A team stays to the end of its epoch, however far ahead that takes it, so the others keep all their credit.
        let is_stepped = self.rounds.get(&job_id).is_some_and(|round| round.team.is_some());
        let lead = if is_stepped { Service::MAX / 2 } else { self.lead(self.online()) };
        self.shares.charge(job_id, amount, lead);
    }

    /// How far a job may get ahead of a needier one before devices leave it.
    pub(crate) fn lead(&self, slices: u64) -> Service {
        (SLICE.as_micros() as u64 * slices) as Service
    }

    pub(crate) fn may_run(&self, device: &Device, job_id: JobId) -> bool {
        self.is_able(device, job_id) && self.has_power_for(device, job_id)
    }

    pub(crate) fn is_able(&self, device: &Device, job_id: JobId) -> bool {
        self.rounds.get(&job_id).is_some_and(|round| {
            self.classes.admits(&device.abilities, &round.needs)
                && !round.ledger.barred.contains_key(&device.id.host)
        }) && !device.is_benched(job_id, self.now)
    }

    pub(crate) fn has_work(&self, device: &Device, job_id: JobId) -> bool {
        self.rounds.get(&job_id).is_some_and(|round| round.has_work_for(device.voter))
            && !self.must_spare(device, job_id)
    }

    pub(crate) fn may_keep(&self, job_id: JobId, neediest: JobId) -> bool {
        job_id == neediest || self.shares.may_keep(job_id, neediest, self.lead(self.online()))
    }

    fn neediest(&self, device: &Device) -> Option<JobId> {
        self.shares
            .wanting()
            .find(|&job_id| self.may_run(device, job_id) && self.has_work(device, job_id))
    }

    /// The round that the device is on, or else one whose inputs it has, if shares allow.
    fn warmest(&self, device: &Device, neediest: JobId) -> JobId {
        let loaded = device.loaded.iter().filter_map(|job| self.rounds.get_key_value(job));
        let mut warm = device
            .post
            .map(|(job_id, _)| job_id)
            .into_iter()
            .chain(loaded.map(|(&job_id, _)| job_id));
        let is_fit = |&job_id: &JobId| {
            self.has_work(device, job_id)
                && self.may_run(device, job_id)
                && self.may_keep(job_id, neediest)
        };
        warm.find(is_fit).unwrap_or(neediest)
    }

    /// The rounds in their end game, in turn.
    fn next_ending(&mut self) -> Option<JobId> {
        self.last_ending =
            next_after(&self.ending, self.last_ending).or(self.ending.first().copied());
        self.last_ending
    }

    fn lease_chunk(&mut self, device: &mut Device, job_id: JobId) -> Option<Lease> {
        self.post(device, Some(job_id));
        let worker = device.id;
        let round = self.rounds.get(&job_id)?;
        let failing = round.faults.others_failing(worker);
        let workers = self.classes.able(&round.needs).saturating_sub(failing).max(1);
        let call_spacing = call_spacing(device.round_trip, workers);
        let devices = &self.devices;
        let workers_of = |host| {
            let [first, last] =
                [0, u8::MAX].map(|index| DeviceId { host, index: DeviceIndex(index) });
            devices.range(first..=last).count() as u64 + u64::from(host == worker.host)
        };
        let voter = device.voter;
        let taker = self.taker(device, job_id);
        let round = self.rounds.get_mut(&job_id)?;
        let record = &*device.record_mut(job_id);
        let ranges = round.take_chunk(
            voter,
            &Ask {
                worker,
                remaining: round.free.size(),
                workers,
                workers_of: &workers_of,
                record,
                total_rate: round.crew.total_rate().max(record.rate().unwrap_or(0.0)),
                call_spacing,
                leap: round.leap,
            },
            taker,
        );
        self.relist(job_id);
        Some(self.lease(device, job_id, ranges, RateEstimate::NONE))
    }

    fn lease(
        &mut self,
        device: &mut Device,
        job_id: JobId,
        ranges: RangeSet,
        rate_estimate: RateEstimate,
    ) -> Lease {
        let id = LeaseId(self.random.next_u64());
        self.hold(device, Lease { id, job_id, ranges }, rate_estimate)
    }

    pub(crate) fn hold(
        &mut self,
        device: &mut Device,
        lease: Lease,
        rate_estimate: RateEstimate,
    ) -> Lease {
        let Lease { job_id, ref ranges, .. } = lease;
        self.post(device, Some(job_id));
        let size = self.rounds.get(&job_id).map_or(0.0, |round| round.costs.weigh(ranges.iter()));
        let record = device.record_mut(job_id);
        record.largest_chunk = record.largest_chunk.max(size);
        if device.leases.is_empty() {
            device.progressed_at = self.now + device.round_trip;
        }
        let held = Held::new(lease.clone(), lease.ranges.clone(), Some(device.latest_call));
        let checks =
            self.rounds.get(&job_id).map(|round| lease.ranges.intersection(&round.ledger.wanted));
        device.leases.push(Held { rate_estimate, checks: checks.unwrap_or_default(), ..held });
        lease
    }

    /// Gives a round's work to waiting devices: first to those that have its inputs, fastest first.
    pub(crate) fn offer(&mut self, job_id: JobId) {
        self.reclaim_late(job_id);
        if self.is_paced(job_id) {
            // Each plan wakes the devices that it has chosen.
            return;
        }
        self.offer_in_order(job_id);
        // Checks are not for everybody, so one who is turned down says nothing of the next.
        let mut last = None;
        for _ in 0..VOTERS_CONSIDERED {
            let round = self.rounds.get(&job_id).filter(|round| !round.ledger.wanted.is_empty());
            let next = round.and_then(|round| self.classes.next_voter(&round.needs, last));
            let Some((voter, id)) = next else { return };
            if !self.wake(id, Some(job_id)) {
                last = Some(voter);
            }
        }
    }

    fn offer_in_order(&mut self, job_id: JobId) {
        let mut last = None;
        while let Some(round) =
            self.rounds.get(&job_id).filter(|round| round.phase() != Phase::default())
            && let Some((rate, id)) = next_after(&round.waiting_warm, last)
        {
            // If this one cannot help, a slower one cannot.
            let is_admitted = |it: &Device| self.classes.admits(&it.abilities, &round.needs);
            let is_spare = !round.ledger.barred.contains_key(&id.host)
                && !self.teams.contains_key(&id)
                && self.devices.get(&id).is_some_and(|device| is_admitted(device));
            if is_spare && !self.wake(id, Some(job_id)) {
                return;
            }
            last = Some((rate, id));
        }
        let mut last = None;
        let mut benched = 0;
        while let Some(round) =
            self.rounds.get(&job_id).filter(|round| round.phase() != Phase::default())
            && benched < BENCHED_CONSIDERED
            && let Some((since, id)) = self.classes.next_waiting(&round.needs, last)
        {
            if !self.may_run(&self.devices[&id], job_id) || self.teams.contains_key(&id) {
                benched += 1;
            } else if !self.wake(id, Some(job_id)) {
                return;
            }
            last = Some((since, id));
        }
    }

    /// Answers a device's waiting call, if there is work for it or its time is up. Returns whether
    /// it did.
    pub(crate) fn wake(&mut self, id: DeviceId, hint: Option<JobId>) -> bool {
        let Some(mut device) = self.take_device(id) else { return false };
        device.answered_at = self.now;
        let granted: Vec<_> = self.grant(&mut device, hint).into_iter().collect();
        let answered = device.waiting.take_if(|call| !granted.is_empty() || call.until <= self.now);
        if let Some(call) = answered {
            device.next_call =
                if granted.is_empty() { Duration::ZERO } else { self.next_call(&device) };
            self.bill(&mut device);
            let duty = self.reservation(&mut device);
            let next_call = device.next_call;
            let answer = Answer { granted, next_call, duty, ..Answer::default() };
            self.effects.push(Effect::Answer(call.ticket, answer));
        }
        self.put_device(device);
        answered.is_some()
    }
}

pub(crate) fn next_after<T: Copy + Ord>(set: &BTreeSet<T>, last: Option<T>) -> Option<T> {
    set.range((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)).next().copied()
}
