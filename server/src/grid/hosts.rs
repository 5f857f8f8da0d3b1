//! What a host may do, and what it may read.

use std::sync::Arc;

use idlegrid_api::spec::SiteName;
use idlegrid_common::{Digest, HostId};
use idlegrid_scheduler::{Event, Standing};
use tokio::time::Instant;

use super::Grid;
use crate::api_error::ApiError;
use crate::store::Host;

impl Grid {
    /// Makes sure that the scheduler knows a host, which it would otherwise take for a new one.
    pub(super) fn meet(self: &Arc<Self>, host: &Host) -> Standing {
        let mut live = self.live();
        if !live.scheduler.has_met(host.id) {
            self.handle(&mut live, Event::Met(host.id, host.standing));
        }
        let site = host.site.as_ref().map(SiteName::id);
        if live.scheduler.site(host.id) != site {
            self.handle(&mut live, Event::Sited(host.id, site));
        }
        live.scheduler.standing(host.id)
    }

    /// Refuses a host that is in quarantine.
    pub fn register_host(self: &Arc<Self>, host: &Host) -> Result<(), ApiError> {
        if !self.meet(host).is_quarantined() {
            return Ok(());
        }
        Err(ApiError::Forbidden(format!(
            "host {} is in quarantine for returning wrong results; test its hardware, and ask the grid's admin for a pardon",
            host.id
        )))
    }

    /// Clears a host's strikes, and returns once that is durable.
    pub async fn pardon(self: &Arc<Self>, host: &Host) -> Result<(), ApiError> {
        self.meet(host);
        self.handle(&mut self.live(), Event::Pardoned(host.id));
        self.commit_verdicts().await
    }

    /// Answers the waiting calls of hosts that were disabled.
    pub fn on_enabled(&self) {
        self.enabled.notify_waiters();
    }

    /// Whether an agent has been found to share its identity with an earlier one.
    pub fn is_copy(&self, host: HostId, instance: u64) -> bool {
        self.live().copies.is_copy(host, instance)
    }

    /// Refuses unless the blob is an input of an open job on which the host has had a lease.
    pub fn allow_input(self: &Arc<Self>, host: &Host, digest: Digest) -> Result<(), ApiError> {
        self.register_host(host)?;
        let live = self.live();
        let mut using =
            live.rounds.iter().filter(|(_, work)| work.files().any(|file| file == digest));
        if using.any(|(job_id, _)| {
            live.jobs.get(job_id).is_some_and(|job| job.workers.contains_key(&host.id))
        }) {
            return Ok(());
        }
        Err(match Instant::now() < self.settled_at {
            true => ApiError::Unavailable(
                "the server has restarted, and has yet to hear of this host's leases",
            ),
            false => ApiError::NotFound(format!(
                "no open job that this host works on has the input {digest}"
            )),
        })
    }
}
