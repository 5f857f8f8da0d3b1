//! Which job a device works on next, and which waiting device gets new work.
//!
//! Every `&mut Device` here has been taken out of the fleet.

use std::time::Duration;

use idlegrid_common::protocol::Lease;
use idlegrid_common::{DeviceId, HostId, JobId, LeaseId, RangeSet};

use super::Scheduler;
use super::eligibility::Eligibility;
use super::work_stealing::{NEVER, Steal, StealSearch};
use crate::events::{Answer, Effect};
use crate::fleet::{CopyEstimate, Device, HeldLease, call_spacing, next_after};
use crate::job::JobState;
use crate::rules::Ask;

/// A device that is moved off a job keeps this much of its work, to do while it changes over.
const CHANGEOVER_WORK: Duration = Duration::from_millis(500);
/// The time that a steal must save, if the thief has no other work.
const IDLE_GAIN: Duration = Duration::from_millis(20);
/// The time that a steal must save, if another job has work for the thief.
const BUSY_GAIN: Duration = Duration::from_secs(1);
/// How many stealable jobs a device looks at, besides its own.
const STEALABLE_CONSIDERED: usize = 3;
/// An offer stops after skipping this many devices. Devices that have failed of late are last in
/// the queue, so any that it misses is one of those, and is woken by its own timer.
const MAX_SKIPPED: usize = 32;
/// How many waiting devices are offered checks in one event.
const VOTERS_CONSIDERED: usize = 32;

impl Scheduler {
    pub(super) fn eligibility(&self) -> Eligibility<'_> {
        Eligibility {
            jobs: &self.jobs,
            fleet: &self.fleet,
            gangs: &self.gangs,
            power: &self.power,
            now: self.now,
            heartbeat: self.timing.heartbeat,
        }
    }

    /// The neediest job that has work for a device. Sets aside the jobs ahead of it that nobody can run.
    fn neediest(&mut self, device: &Device) -> Option<JobId> {
        let (neediest, unrunnable) = self.eligibility().neediest(device);
        for job_id in unrunnable {
            self.jobs.set_aside(job_id);
        }
        neediest
    }

    /// Grants a device a lease, if there is any that it should have. It tries to steal first, from
    /// `hint` or its own job and then from a few others, and otherwise leases free blocks.
    pub(super) fn grant(&mut self, device: &mut Device, hint: Option<JobId>) -> Option<Lease> {
        if let Some(job_id) = self.gangs.job_of(device.id) {
            return self.lease_tiles(device, job_id);
        }
        if !self.power.can_start(device, self.now) {
            return None;
        }
        let neediest = self.neediest(device);
        let own = hint.or(device.assigned_job()).filter(|job| self.jobs.stealable().contains(job));
        let others: Vec<_> = (0..STEALABLE_CONSIDERED.min(self.jobs.stealable().len()))
            .filter_map(|_| self.jobs.next_stealable().filter(|&job_id| Some(job_id) != own))
            .collect();
        let least_gain = if neediest.is_some() { BUSY_GAIN } else { IDLE_GAIN };
        for job_id in own.into_iter().chain(others) {
            let eligibility = self.eligibility();
            if eligibility.may_run(device, job_id)
                && !eligibility.has_work(device, job_id)
                && neediest.is_none_or(|neediest| eligibility.may_keep(job_id, neediest))
                && let Some(lease) = self.steal(device, job_id, least_gain)
            {
                return Some(lease);
            }
        }
        let job_id = self.eligibility().preferred_job(device, neediest?);
        self.lease_chunk(device, job_id)
    }

    /// Moves a busy device to a job that has a better right to it, so that a new job need not wait
    /// for long chunks to end.
    pub(super) fn preempt(&mut self, device: &mut Device) -> Option<Lease> {
        let job_id = device.current_job()?;
        let neediest = self.neediest(device)?;
        if self.eligibility().may_keep(job_id, neediest) || !self.cut_short(device, job_id) {
            return None;
        }
        self.lease_chunk(device, neediest)
    }

    /// Takes back all but a moment's worth of a device's blocks of a job. Returns false, and takes
    /// nothing, if the device has yet to report: it is still loading, and would never get a block done.
    pub(super) fn cut_short(&mut self, device: &mut Device, job_id: JobId) -> bool {
        let Some(rate) = device.rate(job_id) else { return false };
        let mut to_keep = (rate * CHANGEOVER_WORK.as_secs_f64()).ceil() as u64;
        for held in device.leases.iter_mut().filter(|held| held.lease.job_id == job_id) {
            self.change_job(job_id, |job| {
                let kept = job.costs.front(&held.open, std::mem::take(&mut to_keep), usize::MAX);
                job.release(device.voter, &held.open.difference(&kept));
                held.open = kept;
            });
        }
        device.leases.retain(|held| !held.is_empty());
        true
    }

    /// Leases a device blocks from another device's lease, if that saves at least `least_gain`.
    fn steal(&mut self, thief: &mut Device, job_id: JobId, least_gain: Duration) -> Option<Lease> {
        let search = StealSearch {
            jobs: &self.jobs,
            fleet: &self.fleet,
            inventories: &self.inventories,
            now: self.now,
        };
        let Steal { victim, lease, blocks, estimate } = search.find(thief, job_id, least_gain)?;
        let mut victim = self.take_device(victim)?;
        victim.lose_blocks(lease, &blocks);
        self.put_device(victim);
        Some(self.lease(thief, job_id, blocks, estimate))
    }

    /// Leases a device the next chunk of a job.
    fn lease_chunk(&mut self, device: &mut Device, job_id: JobId) -> Option<Lease> {
        self.jobs.assign(device, Some(job_id));
        let job = self.jobs.get_mut(job_id)?;
        let worker = device.id;
        let voter = device.voter;
        let failing = job.faults.others_failing(worker);
        let workers = self.fleet.classes().able(&job.needs).saturating_sub(failing).max(1);
        let call_spacing = call_spacing(device.round_trip, workers);
        let workers_of = |host: HostId| {
            self.fleet.devices_of(host).count() as u64 + u64::from(host == worker.host)
        };
        let mut last = RangeSet::default();
        if let Some(tasks) = &mut job.tasks {
            tasks.leased_at = self.now;
            tasks.suspensions.expire(self.now);
            let able = self.fleet.classes().able_devices(&job.needs);
            last = tasks.to_lease_last(device, &job.free, able, self.now);
        }
        let recipient = job.recipient(device, &self.inventories);
        let record = &*device.record_mut(job_id);
        let ask = Ask {
            worker,
            remaining: job.free.size(),
            workers,
            workers_of: &workers_of,
            record,
            total_rate: job.workers.total_rate().max(record.rate().unwrap_or(0.0)),
            call_spacing,
            max_jump: job.max_jump,
        };
        let ranges = job.take_chunk(voter, &ask, recipient, &last);
        self.relist(job_id);
        Some(self.lease(device, job_id, ranges, CopyEstimate::NONE))
    }

    fn lease(
        &mut self,
        device: &mut Device,
        job_id: JobId,
        ranges: RangeSet,
        estimate: CopyEstimate,
    ) -> Lease {
        let id = LeaseId(self.random.next_u64());
        self.hand_over(device, Lease { id, job_id, ranges }, estimate)
    }

    /// Records that a device holds a new lease.
    pub(super) fn hand_over(
        &mut self,
        device: &mut Device,
        lease: Lease,
        estimate: CopyEstimate,
    ) -> Lease {
        self.jobs.assign(device, Some(lease.job_id));
        let job = self.jobs.get(lease.job_id);
        let size = job.map_or(0.0, |job| job.costs.weigh(lease.ranges.iter()));
        let record = device.record_mut(lease.job_id);
        record.largest_chunk = record.largest_chunk.max(size);
        if device.leases.is_empty() {
            device.progressed_at = self.now + device.round_trip;
        }
        let checks = job.map(|job| lease.ranges.intersection(job.ledger.wanted()));
        let held = HeldLease::new(lease.clone(), lease.ranges.clone(), Some(device.latest_call));
        device.leases.push(HeldLease { estimate, checks: checks.unwrap_or_default(), ..held });
        lease
    }

    /// Gives a job's work to waiting devices.
    pub(super) fn offer(&mut self, job_id: JobId) {
        self.reclaim_late(job_id);
        if self.power.is_paced(job_id) {
            // Each power plan wakes the devices that it has chosen for the job.
            return;
        }
        self.offer_blocks(job_id);
        // Which checks a device may take depends on its voter, so a refusal says nothing of the next.
        let mut last = None;
        for _ in 0..VOTERS_CONSIDERED {
            let job = self.jobs.get(job_id).filter(|job| !job.ledger.wanted().is_empty());
            let next = job.and_then(|job| self.fleet.classes().next_voter(&job.needs, last));
            let Some((voter, id)) = next else { return };
            if !self.wake(id, Some(job_id)) {
                last = Some(voter);
            }
        }
    }

    /// Wakes the devices that have the job's inputs, fastest first, and then the others. It stops at
    /// the first that gets nothing, since a slower one would get nothing either.
    fn offer_blocks(&mut self, job_id: JobId) {
        let is_on_offer = |job: &&JobState| job.phase().has_anything();
        let mut last = None;
        let mut refused = 0;
        while let Some(job) = self.jobs.get(job_id).filter(is_on_offer)
            && let Some((rate, id)) = next_after(&job.waiting_warm, last)
        {
            let is_admitted = |it: &Device| self.fleet.classes().admits(&it.abilities, &job.needs);
            let is_available = !job.ledger.is_barred(id.host)
                && self.gangs.job_of(id).is_none()
                && self.fleet.get(id).is_some_and(is_admitted);
            // The list is sorted by recent rates, which for a few long tasks are only a rough guide.
            let tries = if job.tasks.is_some() { MAX_SKIPPED } else { 1 };
            refused += usize::from(is_available && !self.wake(id, Some(job_id)));
            if refused >= tries {
                return;
            }
            last = Some((rate, id));
        }
        let mut last = None;
        let mut skipped = 0;
        while let Some(job) = self.jobs.get(job_id).filter(is_on_offer)
            && skipped < MAX_SKIPPED
            && let Some((since, id)) = self.fleet.classes().next_waiting(&job.needs, last)
        {
            let has_tasks = job.tasks.is_some();
            let may_run = |device: &Device| self.eligibility().may_run(device, job_id);
            if !self.fleet.get(id).is_some_and(may_run) || self.gangs.job_of(id).is_some() {
                skipped += 1;
            } else if !self.wake(id, Some(job_id)) {
                // A task may be kept from one host, and not from the next.
                skipped += if has_tasks { 1 } else { MAX_SKIPPED };
            }
            last = Some((since, id));
        }
    }

    /// Frees the leases of devices that have missed their call, if the job has nothing else to
    /// lease. A device that comes back gets what is still free, as it would after an expiry.
    fn reclaim_late(&mut self, job_id: JobId) {
        if self.jobs.get(job_id).is_none_or(|job| !job.phase().is_stealable) {
            return;
        }
        while let Some(&(NEVER, id, _)) =
            self.jobs.get(job_id).and_then(|job| job.leases_by_finish.last())
            && let Some(mut device) = self.take_device(id)
        {
            self.revoke_leases(&mut device, |held| held.lease.job_id == job_id);
            self.put_device(device);
        }
    }

    /// Answers a device's waiting call, if there is work for it or the call's time is up. Returns
    /// whether it did.
    pub(super) fn wake(&mut self, id: DeviceId, hint: Option<JobId>) -> bool {
        let Some(mut device) = self.take_device(id) else { return false };
        device.answered_at = self.now;
        let granted: Vec<_> = self.grant(&mut device, hint).into_iter().collect();
        let answered = device.waiting.take_if(|call| !granted.is_empty() || call.until <= self.now);
        if let Some(call) = answered {
            device.next_call = match granted.is_empty() {
                true => Duration::ZERO,
                false => self.pacer.next_call(&device, &self.jobs, self.fleet.len_with_taken()),
            };
            self.bill(&mut device);
            let duty = self.set_duty(&mut device);
            let answer = Answer { granted, next_call: device.next_call, duty, ..Answer::default() };
            self.effects.push(Effect::Answer(call.ticket, answer));
        }
        self.put_device(device);
        answered.is_some()
    }

    pub(super) fn bill(&mut self, device: &mut Device) {
        self.jobs.bill(device, self.now, self.fleet.len_with_taken());
    }
}
