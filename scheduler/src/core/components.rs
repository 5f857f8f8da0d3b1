//! Gives verification, placement, stencil and power their inputs, and carries out what they decide.

use idlegrid_common::protocol::{Duty, Lease};
use idlegrid_common::{DeviceId, HostId, JobId};

use super::Scheduler;
use super::agenda::FollowUp;
use super::demand::JobDemand;
use crate::events::Effect;
use crate::fleet::{CopyEstimate, Device};
use crate::job::{Fault, JobState};
use crate::placement::QueuePlan;
use crate::planning::{PlanningRequest, Problem};
use crate::power::Moment;
use crate::stencil::{Candidate, EpochPlan, Gang};
use crate::verification::{Action, Checkers, Delivery, Verdict};

/// After a restart, the ledger records this many deliveries at a time before the job catches up.
const RECORDED_AT_ONCE: usize = 4096;

/// Verification.
impl Scheduler {
    pub(super) fn on_stored(&mut self, job_id: JobId, deliveries: &[Delivery]) {
        for batch in deliveries.chunks(RECORDED_AT_ONCE) {
            self.verifier.note_activity(batch, self.now);
            let Some(job) = self.jobs.get_mut(job_id) else { continue };
            let ((), change) = job.change(|job| {
                if !job.is_finished() {
                    self.verifier.record(&mut job.ledger, batch, self.now);
                }
            });
            self.on_job_changed(job_id, change);
        }
        self.agenda.add(FollowUp::Verify, job_id);
    }

    /// Does all that a job's ledger calls for, and finishes the job if nothing is left.
    pub(super) fn verify(&mut self, job_id: JobId) {
        while self.act_on_ledger(job_id) {}
        let Some(job) = self.jobs.get_mut(job_id) else { return };
        if let Some(time) = job.ledger.cancel_poll() {
            self.agenda.cancel_timer(time, job_id);
        }
        if job.is_running() && job.ledger.needs_poll() {
            let classes = self.fleet.classes();
            let checkers = Checkers { classes, needs: &job.needs, workers: &job.workers };
            let next = self.verifier.poll(&mut job.ledger, checkers, self.now, &mut self.random);
            if let Some(time) = next {
                self.agenda.set_timer(time, job_id);
            }
            self.change_job(job_id, |_| ());
            self.agenda.add(FollowUp::Offer, job_id);
            if self.act_on_ledger(job_id) {
                return self.agenda.add(FollowUp::Verify, job_id);
            }
        }
        let Some(job) = self.jobs.get_mut(job_id) else { return };
        let is_ready = job.is_ready_to_finish();
        job.announce_frames(|frame| self.effects.push(Effect::FrameEnded(job_id, frame)));
        if let Some(fault) = job.faults.failed_blocks.final_fault().filter(|_| is_ready) {
            self.change_job(job_id, |job| job.faults.fail(fault));
        } else if is_ready {
            let ((), change) = job.change(JobState::finish);
            // A task that differs from its check is no fault, so one that is checked proves nothing.
            let verdicts = match job.tasks {
                Some(_) => Vec::new(),
                None => self.verifier.reward(&job.ledger),
            };
            self.on_job_changed(job_id, change);
            self.effects.extend(verdicts.into_iter().map(Effect::Decided));
            self.effects.push(Effect::Finished(job_id));
        }
    }

    /// Carries out the actions that a job's ledger has queued. Returns whether it had queued anything.
    fn act_on_ledger(&mut self, job_id: JobId) -> bool {
        let actions = self.jobs.get_mut(job_id).and_then(|job| job.ledger.take_actions());
        let Some(actions) = actions else { return false };
        for action in actions {
            match action {
                Action::Compare(comparison) => self.effects.push(Effect::Compare(comparison)),
                Action::Store(verdict) => self.effects.push(Effect::Decided(verdict)),
                Action::FailJob { position } => {
                    self.change_job(job_id, |job| job.faults.fail(Fault::Disagreement(position)));
                }
                Action::Overrule(host) => {
                    self.effects.extend(self.verifier.demote(host).map(Effect::Decided));
                    self.change_job(job_id, |job| job.ledger.overrule(host));
                }
                Action::Strike { host, blocks } => self.strike(host, blocks),
            }
        }
        true
    }

    /// Penalises a host for wrong blocks, and has its work in every open job done again.
    fn strike(&mut self, host: HostId, blocks: u64) {
        let standing = self.verifier.strike(host, blocks);
        self.effects.push(Effect::Decided(Verdict::Struck(host, standing)));
        let is_affected = |job: &&JobState| !job.is_finished() && job.ledger.can_revoke(host);
        let affected: Vec<_> = self.jobs.iter().filter(is_affected).map(|job| job.id).collect();
        for job_id in affected {
            self.change_job(job_id, |job| job.ledger.distrust(host));
            self.agenda.add(FollowUp::Verify, job_id);
        }
        if standing.is_quarantined() {
            self.on_dismissal(host);
        }
    }
}

/// Placement.
impl Scheduler {
    /// Does whatever is due in a job's placement. The calls of the job's devices trigger this, so a
    /// job that nobody works on costs nothing.
    pub(super) fn update_placement(&mut self, job_id: JobId) {
        let Some(job) = self.jobs.get_mut(job_id) else { return };
        let Some(placer) = &mut job.placer else { return };
        if let Some(end) = placer.start_delay(|id| self.fleet.get(id)?.record(job_id), self.now) {
            self.agenda.set_timer(end, job_id);
        }
        if job.free.is_empty() {
            return;
        }
        let Some(replan) = placer.rebalance(self.now, &mut self.random) else { return };
        let eligibility = self.eligibility();
        let devices = self.fleet.devices().filter(|it| eligibility.may_run(it, job_id)).collect();
        if let Some(job) = self.jobs.get_mut(job_id)
            && let Some(placer) = &mut job.placer
        {
            let problem =
                placer.snapshot(replan, devices, &self.inventories, &job.free, &job.costs);
            self.request_plan(job_id, Problem::Queues(problem));
        }
    }

    pub(super) fn on_queue_plan(&mut self, job_id: JobId, plan: QueuePlan) {
        if let Some(job) = self.jobs.get_mut(job_id)
            && let Some(placer) = &mut job.placer
        {
            placer.apply(plan, job.free.len(), |id| self.fleet.get(id));
            self.agenda.add(FollowUp::Offer, job_id);
        }
    }

    /// Whether to ask a device to list its host's cache: its job is placed by cached slices, and the
    /// last list is old.
    pub(super) fn wants_inventory(&mut self, device: &Device) -> bool {
        let placer = device.current_job().and_then(|job_id| self.jobs.get(job_id)?.placer.as_ref());
        placer.is_some_and(|placer| placer.has_slices())
            && self.inventories.refresh_if_old(device.id.host, self.now)
    }

    fn request_plan(&mut self, job_id: JobId, problem: Problem) {
        self.effects.push(Effect::Plan(PlanningRequest::new(job_id, problem)));
    }
}

/// Stencil.
impl Scheduler {
    fn gang(&mut self, job_id: JobId) -> Option<&mut Gang> {
        self.jobs.get_mut(job_id)?.gang.as_deref_mut()
    }

    /// Puts off a resumed job's first epoch until its devices have had time to call again.
    pub(super) fn defer_first_epoch(&mut self, job_id: JobId) {
        let until = self.now + 2 * self.timing.heartbeat;
        if let Some(gang) = self.gang(job_id) {
            gang.defer(until);
            self.agenda.set_timer(until, job_id);
        }
    }

    /// Ends a stepped job's epoch if it is over or should be aborted, and starts planning the next.
    pub(super) fn advance_epoch(&mut self, job_id: JobId) {
        let now = self.now;
        let Some(gang) = self.gang(job_id) else { return };
        // After a long turn, a gang gives way if another job now has a better right to its devices.
        let member = gang.check_timeouts(now).and_then(|id| self.fleet.get(id));
        let must_yield = member.is_some_and(|device| !self.eligibility().deserves(job_id, device));
        let Some(job) = self.jobs.get_mut(job_id) else { return };
        let goes_on = job.is_running() && !job.ledger.is_complete();
        let Some(gang) = job.gang.as_deref_mut() else { return };
        if must_yield {
            gang.yield_turn();
        }
        if gang.try_end_epoch(goes_on, now) {
            let released = self.disband(job_id);
            if goes_on {
                self.form_gang(job_id);
            }
            self.wake_released(released);
        }
    }

    /// Takes a gang's leases back, and returns its devices.
    pub(super) fn disband(&mut self, job_id: JobId) -> Vec<DeviceId> {
        let Some(gang) = self.gang(job_id) else { return Vec::new() };
        let was_formed = gang.is_formed();
        let members = gang.disband();
        if was_formed {
            self.effects.push(Effect::EpochEnded(job_id));
        }
        for &id in &members {
            self.gangs.release(id);
            if let Some(mut device) = self.take_device(id) {
                device.leases.retain(|held| held.lease.job_id != job_id);
                self.put_device(device);
            }
        }
        self.gangs.set_lacks_devices(job_id, false);
        members
    }

    /// Finds other work for waiting devices that have left a gang, unless a new gang has them.
    pub(super) fn wake_released(&mut self, devices: impl IntoIterator<Item = DeviceId>) {
        for id in devices {
            if self.fleet.is_waiting(id) && self.gangs.job_of(id).is_none() {
                self.wake(id, None);
            }
        }
    }

    /// Reserves devices for a stepped job's next epoch, and requests a plan for their tiles.
    fn form_gang(&mut self, job_id: JobId) {
        let seed = self.random.next_u64();
        let eligibility = self.eligibility();
        let candidates: Vec<_> = (self.fleet.devices())
            .filter(|device| eligibility.may_join_gang(device, job_id))
            .map(|device| Candidate { device, duty: self.power.allowed_duty(device.id) })
            .collect();
        if candidates.is_empty() {
            return self.gangs.set_lacks_devices(job_id, true);
        }
        let Some(job) = self.jobs.get_mut(job_id) else { return };
        let first_open = job.first_without_result();
        let Some(gang) = &mut job.gang else { return };
        let problem = gang.form(candidates, first_open, seed, self.now);
        self.gangs.reserve(job_id, gang.members());
        self.request_plan(job_id, Problem::Epoch(problem));
    }

    pub(super) fn on_epoch_plan(&mut self, job_id: JobId, mut plan: EpochPlan) {
        let leases = plan.take_leases(job_id, &mut self.random);
        let are_all_online = leases.iter().all(|&(id, _)| self.fleet.get(id).is_some());
        self.agenda.add(FollowUp::AdvanceEpoch, job_id);
        let Some(gang) = self.gang(job_id) else { return };
        if !are_all_online {
            return gang.abort();
        }
        let unused = gang.start_epoch(plan, &leases);
        self.effects.push(Effect::EpochBegan(job_id, leases.clone()));
        for (id, _) in leases {
            // A job hears that a device has left only if the device has a record for it.
            self.fleet.start_record(id, job_id);
            if self.fleet.is_waiting(id) {
                self.wake(id, None);
            }
        }
        for id in unused {
            self.gangs.release(id);
            self.wake_released([id]);
        }
    }

    /// Grants a gang member its lease, once the epoch is planned. Its other leases are taken back,
    /// since the whole gang waits for it.
    pub(super) fn lease_tiles(&mut self, device: &mut Device, job_id: JobId) -> Option<Lease> {
        let lease = self.gang(job_id)?.grant(device.id)?;
        self.revoke_leases(device, |_| true);
        Some(self.hand_over(device, lease, CopyEstimate::NONE))
    }
}

/// Power.
impl Scheduler {
    pub(super) fn moment(&self) -> Moment {
        Moment { now: self.now, devices: self.fleet.len() }
    }

    pub(super) fn plan_power(&mut self) {
        let demand =
            JobDemand { jobs: &self.jobs, fleet: &self.fleet, gangs: &self.gangs, now: self.now };
        for (id, hint) in self.power.plan(&self.fleet, &demand, self.now) {
            self.wake(id, hint);
        }
    }

    /// Takes back the work that the power plan no longer allows a calling device. Returns whether
    /// that was all of it.
    pub(super) fn enforce_power_plan(&mut self, device: &mut Device) -> bool {
        if let Some(job_id) = self.power.job_to_leave(device) {
            self.cut_short(device, job_id);
        }
        let must_stop = self.power.must_stop(device);
        if must_stop {
            self.revoke_leases(device, |_| true);
        }
        must_stop
    }

    /// Reserves power for a device that is being answered or kept waiting, and returns its duty. It
    /// may bring the device's next call forward.
    pub(super) fn set_duty(&mut self, device: &mut Device) -> Option<Duty> {
        let permit = self.power.issue_permit(device, self.moment())?;
        device.next_call = permit.next_call;
        Some(permit.duty)
    }
}
