//! Hosts: their standing, which inputs they may read, and the power that they may draw.

use std::sync::Arc;

use idlegrid_api::spec::SiteName;
use idlegrid_common::protocol::Rest;
use idlegrid_common::{AccountId, DeviceId, Digest, HostId, JobId, Work};
use idlegrid_scheduler::{Caps, Event, Standing};

use super::{DispatchState, Dispatcher, OpenJob};
use crate::api_error::ApiError;
use crate::store::Host;

const NOT_YET_CLAIMED: &str = "the server has restarted, and has yet to hear of this host's leases";

impl Dispatcher {
    /// Tells the scheduler a host's stored standing, unless it knows the host, and the host's site. Otherwise it
    /// would treat the host as new. Returns the present standing.
    pub fn introduce(self: &Arc<Self>, host: &Host) -> Standing {
        let mut state = self.lock();
        if !state.scheduler.has_standing(host.id) {
            self.handle(&mut state, Event::StandingLoaded(host.id, host.standing));
        }
        let site = host.site.as_ref().map(SiteName::id);
        if state.scheduler.site(host.id) != site {
            self.handle(&mut state, Event::SiteChanged(host.id, site));
        }
        state.scheduler.standing(host.id)
    }

    /// Introduces a calling host to the scheduler, and refuses it if it is in quarantine.
    pub fn register_host(self: &Arc<Self>, host: &Host) -> Result<(), ApiError> {
        if !self.introduce(host).is_quarantined() {
            return Ok(());
        }
        Err(ApiError::Forbidden(format!(
            "host {} is in quarantine for returning wrong results; test its hardware, and ask the grid's admin for a pardon",
            host.id
        )))
    }

    /// Clears a host's strikes. That is durable once the waiting verdicts have been committed.
    pub fn pardon(self: &Arc<Self>, host: &Host) {
        self.introduce(host);
        self.handle(&mut self.lock(), Event::Pardoned(host.id));
    }

    /// Takes a host's leases back at once.
    pub fn dismiss(self: &Arc<Self>, host: HostId) {
        let state = &mut *self.lock();
        self.handle(state, Event::Dismissed(host));
        state.telemetry.on_dismissal(&mut state.jobs, host);
        let slots: Vec<_> =
            state.running_tasks.range(DeviceId::all_of(host)).map(|(&slot, _)| slot).collect();
        for slot in slots {
            state.set_running(slot, None);
        }
    }

    /// Answers the waiting calls of all disabled hosts, so that one that has been enabled calls again.
    pub fn on_host_enabled(&self) {
        self.host_enabled.notify_waiters();
    }

    /// Records why a host's agent asks for no work.
    pub fn on_rest(&self, host: &Host, why: Rest) {
        self.lock().telemetry.fleet.on_rest(host, why);
    }

    /// Records that a host's agent speaks another protocol version, so that its status can say so.
    pub fn on_wrong_version(&self, host: &Host, version: u32) {
        self.lock().telemetry.fleet.on_wrong_version(host, version);
    }

    /// Whether an agent has been found to share its identity with an earlier one.
    pub fn is_copy(&self, host: HostId, instance: u64) -> bool {
        self.lock().copies.is_copy(host, instance)
    }

    /// Whether a host may still hold a lease from before the restart that it has not claimed yet.
    fn awaits_claims(&self, state: &DispatchState) -> bool {
        let timing = self.timing.for_fleet(state.scheduler.fleet_size());
        self.may_have_leases && self.now() < timing.lease_timeout
    }

    /// Refuses unless the blob is an input of an open job on which the host has had a lease.
    pub fn allow_input(self: &Arc<Self>, host: &Host, digest: Digest) -> Result<(), ApiError> {
        self.register_host(host)?;
        let state = self.lock();
        let mut own_jobs = state.jobs.values().filter(|job| job.workers.contains_key(&host.id));
        if own_jobs.any(|job| job.work.files().any(|file| file == digest)) {
            return Ok(());
        }
        Err(match state.telemetry.fleet.host(host.id).and_then(|record| record.wrong_version()) {
            Some(version) => ApiError::WrongVersion(version),
            None if self.awaits_claims(&state) => ApiError::Unavailable(NOT_YET_CLAIMED),
            None => ApiError::NotFound(format!(
                "no open job that this host works on has the input {digest}"
            )),
        })
    }

    /// Refuses unless the host has been leased this task of an open job. Returns the job's account and work.
    pub fn allow_task(
        self: &Arc<Self>,
        host: &Host,
        job_id: JobId,
        position: u64,
    ) -> Result<(AccountId, Arc<Work>), ApiError> {
        self.register_host(host)?;
        let state = self.lock();
        let is_leased = |job: &&OpenJob| {
            position < job.stored.blocks
                && job.tasks.as_ref().is_some_and(|it| it.was_leased(host.id, position))
        };
        match state.jobs.get(&job_id).filter(is_leased) {
            Some(job) => Ok((job.stored.account, Arc::clone(&job.work))),
            None if self.awaits_claims(&state) => Err(ApiError::Unavailable(NOT_YET_CLAIMED)),
            None => Err(ApiError::NotFound(
                "this host has not been leased such a task of an open job".into(),
            )),
        }
    }

    /// Counts an upload of a task's output. A volunteer's host that made any number could fill the disk.
    pub fn count_upload(&self, host: &Host, job_id: JobId) -> Result<(), ApiError> {
        let mut state = self.lock();
        let tracker = state.jobs.get_mut(&job_id).and_then(|job| job.tasks.as_mut());
        match host.is_trusted() || tracker.is_some_and(|tracker| tracker.count_upload(host.id)) {
            true => Ok(()),
            false => Err(ApiError::Forbidden(
                "this host has uploaded too many outputs for its tasks".into(),
            )),
        }
    }

    pub(super) fn expect_devices(self: &Arc<Self>, devices: u64) {
        self.handle(&mut self.lock(), Event::FleetExpected(devices));
    }

    pub(super) fn set_caps(self: &Arc<Self>, caps: Caps) {
        self.handle(&mut self.lock(), Event::CapsChanged(caps));
    }
}
