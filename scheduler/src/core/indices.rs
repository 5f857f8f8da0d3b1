//! Changing a round or a device, with every index that lists it kept true.

use std::cmp::Reverse;
use std::time::Duration;

use idlegrid_common::{DeviceId, JobId};

use crate::device::Device;
use crate::pacing::late_at;
use crate::record::Record;
use crate::round::RoundState;
use crate::work_stealing::NEVER;
use crate::{Effect, MAX_LEASES, Scheduler, Spared};

/// No lease is expected to take longer than this, so only a late one is [`NEVER`] due.
const FAR_OFF_SECONDS: f64 = 1e15;

impl Scheduler {
    /// Changes a round, if it is open, and keeps the indices true.
    pub(crate) fn change_round<T>(
        &mut self,
        job_id: JobId,
        change: impl FnOnce(&mut RoundState) -> T,
    ) -> Option<T> {
        let round = self.rounds.get_mut(&job_id)?;
        let unleased = |round: &RoundState| round.free.len() + round.ledger.unleased();
        let was_free = unleased(round);
        let had_failed = round.faults.verdict.is_some();
        let outcome = change(round);
        round.follow_ledger();
        if let Some(fault) = round.faults.verdict.filter(|_| !had_failed) {
            self.effects.push(Effect::Failed(job_id, fault));
        }
        if round.team.is_some() {
            self.to_steer.insert(job_id);
        }
        if unleased(round) > was_free {
            self.to_offer.insert(job_id);
        }
        self.relist(job_id);
        Some(outcome)
    }

    /// Brings the indices into line with a round's phase.
    pub(crate) fn relist(&mut self, job_id: JobId) {
        let Some(round) = self.rounds.get_mut(&job_id) else { return };
        let phase = round.phase();
        if std::mem::replace(&mut round.listed_as, phase) != phase {
            self.shares.set_wanting(job_id, phase.is_leasing, self.head_start());
            match phase.is_ending {
                true => self.ending.insert(job_id),
                false => self.ending.remove(&job_id),
            };
            self.to_offer.insert(job_id);
            self.replan_soon();
        }
    }

    /// Takes a device out of every index, to be dealt with.
    pub(crate) fn take_device(&mut self, id: DeviceId) -> Option<Box<Device>> {
        let mut device = self.devices.remove(&id)?;
        self.timers.remove(&(device.deadline, id));
        if device.waiting.is_some() {
            self.classes.set_waiting(&device, false);
            self.list_as_warm(&device, false);
        }
        for held in &mut device.leases {
            if let Some((due, round)) = held.due.take().zip(self.rounds.get_mut(&held.lease.job_id))
            {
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
        let id = device.id;
        let mut can_be_late = false;
        for (held, due) in
            device.leases.iter_mut().zip(dues).filter(|(held, _)| !held.open.is_empty())
        {
            let job_id = held.lease.job_id;
            if let Some(round) =
                self.rounds.get_mut(&job_id).filter(|round| round.has_work_stealing)
            {
                round.stragglers.insert((due, id, held.lease.id));
                (held.due, can_be_late) = (Some(due), !device.is_late);
                if round.listed_as.is_ending {
                    self.to_offer.insert(job_id);
                }
            }
        }
        let expiry = device.answered_at + self.timing.lease_timeout;
        device.deadline = match device.waiting {
            None if can_be_late => late_at(&device).min(expiry),
            None => expiry,
            Some(waiting) => {
                device.power.is_unlisted = device.power.posting.spared() == Some(Spared::ByCap);
                self.classes.set_waiting(&device, !device.power.is_unlisted);
                if device.power.is_unlisted {
                    self.classes.set_capped(&device);
                }
                self.list_as_warm(&device, !device.power.is_unlisted);
                let benches = device.records.iter().map(|(_, record)| record.benched_until);
                benches.filter(|&end| end > self.now).fold(waiting.until, Duration::min)
            }
        };
        self.timers.insert((device.deadline, id));
        self.volunteer(&device);
        self.devices.insert(id, device);
    }

    /// Forgets a device that was taken out, and frees all that it held.
    pub(crate) fn drop_device(&mut self, device: &mut Device) {
        self.leave_class(device);
        self.on_fleet_change(self.devices.len() as u64);
        self.post(device, None);
        for held in std::mem::take(&mut device.leases) {
            self.change_round(held.lease.job_id, |round| round.release(device.voter, &held.open));
        }
        self.bill(device);
        for &(job_id, _) in &device.records {
            self.change_round(job_id, |round| round.on_leave(device.id));
        }
    }

    /// If it was the last CPU of its kind, the rounds that GPUs were kept from are offered again.
    pub(crate) fn leave_class(&mut self, device: &Device) {
        self.classes.leave(device);
        if !device.abilities.gpu && !self.classes.has(&device.abilities) {
            for (&job_id, _) in self.rounds.iter().filter(|(_, round)| round.needs.cpu_first) {
                self.to_offer.insert(job_id);
                self.to_steer.insert(job_id);
            }
        }
    }

    /// Counts a device, at its present rate, in the crew of `round` and of no other.
    pub(crate) fn post(&mut self, device: &mut Device, round: Option<JobId>) {
        if let Some((job_id, rate)) = device.post.take()
            && let Some(round) = self.rounds.get_mut(&job_id)
        {
            round.crew.remove(rate);
        }
        if let Some(job_id) = round
            && let Some(round) = self.rounds.get_mut(&job_id)
        {
            round.crew.add(device.rate(job_id));
            device.post = Some((job_id, device.rate(job_id)));
        }
    }

    fn list_as_warm(&mut self, device: &Device, is_waiting: bool) {
        let worked_on = device.records.iter().map(|&(job_id, _)| job_id);
        for job_id in device.loaded.iter().copied().chain(worked_on) {
            if let Some(round) = self.rounds.get_mut(&job_id) {
                let record = device.record(job_id);
                let rate = record.and_then(Record::pace).map_or(0.0, f64::recip);
                let entry = (Reverse(rate.to_bits()), device.id);
                let is_sound = record.is_none_or(|record| record.failures == 0);
                match is_waiting && is_sound && device.abilities.meets(&round.needs) {
                    true => round.waiting_warm.insert(entry),
                    false => round.waiting_warm.remove(&entry),
                };
            }
        }
    }
}
