//! The state machine. It owns the jobs, the devices and the components, and routes each event.
//!
//! `Scheduler` is implemented here (events and queries), and in `calls` (what a device reports),
//! `dispatch` (what it is granted), `indices` (changing a job or a device) and `components`
//! (carrying out what the components decide). The other files are types of their own.

mod agenda;
mod calls;
mod components;
mod demand;
mod dispatch;
mod eligibility;
mod explanation;
mod fair_share;
mod indices;
#[cfg(test)]
pub(crate) mod invariants;
mod job_table;
mod pacing;
mod work_stealing;

use std::time::Duration;

use idlegrid_api::Prospect;
use idlegrid_common::{BlockRange, HostId, JobId, SiteId, SplitMix64};

use self::agenda::{Agenda, FollowUp};
pub use self::explanation::Explanation;
use self::job_table::JobTable;
use self::pacing::Pacer;
use crate::Timing;
use crate::events::{Effect, Event};
use crate::fleet::Fleet;
use crate::job::{JobSetup, JobState, Progress, Share};
use crate::placement::CacheInventories;
use crate::planning::{Plan, Solution};
use crate::power::{Caps, Power};
use crate::stencil::GangRoster;
use crate::verification::{
    BatchJudge, Delivery, Findings, Judgement, Offer, Standing, Timers, Verifier,
};

/// Decides which device computes which blocks, and when.
pub struct Scheduler {
    timing: Timing,
    random: SplitMix64,
    now: Duration,
    jobs: JobTable,
    fleet: Fleet,
    pacer: Pacer,
    agenda: Agenda,
    // The components' state for the whole grid. A job holds its own ledger, placer and gang.
    verifier: Verifier,
    inventories: CacheInventories,
    gangs: GangRoster,
    power: Power,
    /// The effects of the event that is being handled.
    effects: Vec<Effect>,
}

impl Scheduler {
    /// A scheduler with no jobs and no devices. `seed` must differ after a restart.
    pub fn new(timing: Timing, seed: u64) -> Self {
        Self {
            timing,
            random: SplitMix64::new(seed),
            now: Duration::ZERO,
            jobs: JobTable::default(),
            fleet: Fleet::default(),
            pacer: Pacer::new(timing),
            agenda: Agenda::default(),
            verifier: Verifier::new(timing.lease_timeout),
            inventories: CacheInventories::new(timing.heartbeat),
            gangs: GangRoster::default(),
            power: Power::new(timing.heartbeat),
            effects: Vec::new(),
        }
    }

    /// How many devices are online, or are expected back after a restart.
    pub fn fleet_size(&self) -> u64 {
        self.pacer.fleet_size(self.fleet.len_with_taken(), self.now)
    }

    /// Handles one event. `now` is monotonic, from any starting point.
    pub fn handle(&mut self, event: Event, now: Duration) -> Vec<Effect> {
        self.now = self.now.max(now);
        match event {
            Event::Opened { job_id, blocks, share, stored } => {
                self.on_opened(job_id, *blocks, share, &stored);
            }
            Event::ShareChanged(job_id, share) => self.on_share_changed(job_id, share),
            Event::OpenedToVolunteers(job_id) => {
                self.change_job(job_id, |job| job.needs.is_private = false);
                self.jobs.put_back(|job| job.id == job_id, self.fleet.len_with_taken());
                self.agenda.add_all(job_id);
            }
            Event::Waived(job_id) => {
                self.change_job(job_id, JobState::waive_checks);
                self.agenda.add(FollowUp::Verify, job_id);
            }
            Event::Closed(job_id) => self.on_closed(job_id),
            Event::Stored(job_id, delivery) => self.on_stored(job_id, &[delivery]),
            Event::Spawned(job_id, parent, blocks) => {
                let mut random = SplitMix64::new(self.random.next_u64());
                self.change_job(job_id, |job| job.grow(blocks, parent, &mut random));
            }
            Event::Tasks(job_id, event) => {
                let now = self.now;
                self.change_job(job_id, |job| job.on_task_event(event, now));
                self.agenda.add(FollowUp::Verify, job_id);
            }
            Event::Planned(Solution { job_id, plan }) => match plan {
                Plan::Queues(plan) => self.on_queue_plan(job_id, plan),
                Plan::Epoch(plan) => self.on_epoch_plan(job_id, plan),
            },
            Event::Compared(asked, outcome) => {
                let now = self.now;
                self.change_job(asked.job_id, |job| job.on_compared(asked, &outcome, now));
                self.agenda.add(FollowUp::Verify, asked.job_id);
            }
            Event::StandingLoaded(host, standing) => self.verifier.load_standing(host, standing),
            Event::Pardoned(host) => {
                self.effects.extend(self.verifier.pardon(host).map(Effect::Decided));
            }
            Event::Dismissed(host) => self.on_dismissal(host),
            Event::CapsChanged(caps) => self.power.set_caps(caps, self.now),
            Event::SiteChanged(host, site) => self.power.set_site(host, site, self.moment()),
            Event::FleetExpected(devices) => self.pacer.expect(devices, self.now),
            Event::Called { ticket, host, request } => self.on_call(ticket, host, &request),
            Event::HungUp(device, ticket) => self.on_hang_up(device, ticket),
            Event::CannotWait(device, ticket) => self.end_wait(device, ticket),
            Event::Tick => {
                while let Some((deadline, device)) = self.fleet.next_deadline()
                    && deadline <= self.now
                {
                    self.on_deadline(device);
                }
                self.agenda.fire_timers(self.now);
            }
        }
        loop {
            match self.agenda.pop() {
                Some((FollowUp::Verify, job_id)) => self.verify(job_id),
                Some((FollowUp::AdvanceEpoch, job_id)) => self.advance_epoch(job_id),
                Some((FollowUp::Offer, job_id)) => self.offer(job_id),
                None if self.power.is_plan_due(self.now) => self.plan_power(),
                None => return std::mem::take(&mut self.effects),
            }
        }
    }

    fn on_opened(&mut self, job_id: JobId, blocks: JobSetup, share: Share, stored: &[Delivery]) {
        let is_resumed = !stored.is_empty();
        if self.jobs.get(job_id).is_none() {
            let grace = if is_resumed { self.timing.lease_timeout } else { Duration::ZERO };
            self.jobs.insert(JobState::new(job_id, blocks, Timers::new(self.now, grace)));
            self.power.open_job(job_id, self.now);
            self.on_share_changed(job_id, share);
        }
        if is_resumed {
            self.defer_first_epoch(job_id);
            self.power.on_restart(self.now);
        }
        self.on_stored(job_id, stored);
        self.change_job(job_id, JobState::resume);
        self.update_placement(job_id);
    }

    fn on_share_changed(&mut self, job_id: JobId, share: Share) {
        if self.jobs.get(job_id).is_none() {
            return;
        }
        self.jobs.set_rank(job_id, share.owner, share.priority, self.fleet.len_with_taken());
        self.power.set_deadline(job_id, share.due, self.moment());
        let now = self.now;
        self.change_job(job_id, |job| job.set_paused(share.is_paused, now));
        self.agenda.add(FollowUp::Offer, job_id);
        self.agenda.add(FollowUp::Verify, job_id);
    }

    fn on_closed(&mut self, job_id: JobId) {
        self.power.close_job(job_id, self.moment());
        let released = self.disband(job_id);
        self.jobs.remove(job_id);
        self.wake_released(released);
        // Another stepped job may have been waiting for this one's devices.
        if let Some(next) = self.jobs.wanting().find(|&other| self.gangs.lacks_devices(other)) {
            self.agenda.add(FollowUp::AdvanceEpoch, next);
        }
    }

    /// When an [`Event::Tick`] is next needed.
    pub fn next_deadline(&self) -> Option<Duration> {
        let device = self.fleet.next_deadline().map(|(deadline, _)| deadline);
        [device, self.agenda.next_timer(), self.power.next_plan()].into_iter().flatten().min()
    }

    /// Judges results that are about to be stored together. The first result to arrive for a block
    /// is the accepted one. Send [`Event::Stored`] for each before judging more.
    pub fn judge(&self, offers: impl IntoIterator<Item = Offer>) -> Vec<Judgement> {
        let mut judge = BatchJudge::default();
        let judgement = |offer: Offer| {
            let Some(job) = self.jobs.get(offer.job_id) else { return Judgement::default() };
            let voter = self.standing(offer.device.host).voter(offer.device.host);
            let mut leases = self.fleet.get(offer.device).into_iter().flat_map(|it| &it.leases);
            let held = leases.find(|it| it.lease.id == offer.lease);
            judge.judge(&job.ledger, offer, voter, held)
        };
        offers.into_iter().map(judgement).collect()
    }

    /// What verification has found in an open job. The cost is linear in the job's attempts.
    pub fn findings(&self, job_id: JobId) -> Option<Findings> {
        self.jobs.get(job_id).map(|job| job.ledger.findings())
    }

    /// Whether a job is open, and has no accepted result for some of these blocks.
    pub fn lacks_result(&self, job_id: JobId, blocks: BlockRange) -> bool {
        self.jobs.get(job_id).is_some_and(|job| !job.ledger.accepted().covers(blocks))
    }

    /// How far an open job has come.
    pub fn progress(&self, job_id: JobId) -> Option<Progress> {
        let mut progress = self.jobs.get(job_id)?.progress(self.now);
        // The plan adds devices as they are needed, so the present ones' rates say too little.
        if let (Some(left), Some(end)) = (&mut progress.time_left, self.power.planned_end(job_id)) {
            *left = end.saturating_sub(self.now).min(*left);
        }
        Some(progress)
    }

    /// Says why a job has no device, and why a device has no job.
    pub fn explain(&self) -> Explanation<'_> {
        Explanation(self.eligibility())
    }

    /// The timing that it was created with.
    pub fn timing(&self) -> Timing {
        self.timing
    }

    /// How many devices are online.
    pub fn devices_online(&self) -> u64 {
        self.fleet.len()
    }

    /// A host's present standing.
    pub fn standing(&self, host: HostId) -> Standing {
        self.verifier.standing(host)
    }

    /// Whether a host's standing is known, so that an [`Event::StandingLoaded`] would be ignored.
    pub fn has_standing(&self, host: HostId) -> bool {
        self.verifier.has_standing(host)
    }

    /// The caps of the latest [`Event::CapsChanged`].
    pub fn caps(&self) -> &Caps {
        self.power.caps()
    }

    /// A host's site, as of the latest [`Event::SiteChanged`].
    pub fn site(&self, host: HostId) -> Option<SiteId> {
        self.power.site(host)
    }

    /// The watts that devices are planned to draw, while there is a cap or a deadline.
    pub fn power_budget(&self) -> Option<f64> {
        self.power.budget()
    }

    /// Whether an open job is expected to meet its deadline.
    pub fn prospect(&self, job_id: JobId) -> Prospect {
        self.power.prospect(job_id)
    }
}
