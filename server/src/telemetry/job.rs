//! The statistics of one open job.

use idlegrid_common::HostId;
use tokio::time::Instant;

use super::energy::EnergyLedger;
use super::history::History;
use crate::store::{Joules, now_ms};

/// What telemetry needs of an entry in the dispatcher's map of open jobs.
pub trait TrackedJob {
    fn telemetry(&mut self) -> &mut JobTelemetry;

    /// Whether the host has had a lease on the job.
    fn has_worker(&self, host: HostId) -> bool;
}

pub struct JobTelemetry {
    pub history: History,
    pub(super) energy: EnergyLedger,
    /// When this server opened the job.
    pub(super) opened_at: Instant,
    /// The job's age in seconds at `opened_at`.
    age_when_opened: f64,
}

impl JobTelemetry {
    pub fn new(history: History, submitted_ms: u64) -> Self {
        let age = now_ms().saturating_sub(submitted_ms) as f64 / 1e3;
        // The timeline must not run backwards if the system's clock has been set back.
        let age_when_opened = age.max(history.summary().total.end);
        Self {
            history,
            energy: EnergyLedger::default(),
            opened_at: Instant::now(),
            age_when_opened,
        }
    }

    pub(super) fn add_joules(&mut self, joules: Joules) {
        self.history.joules += joules;
        self.energy.joules += joules.total();
    }

    /// The seconds since the job was submitted.
    pub fn age(&self) -> f64 {
        self.age_when_opened + self.opened_at.elapsed().as_secs_f64()
    }
}
