//! Sets the gauges, and writes out all metrics for Prometheus.

use std::sync::Arc;

use anyhow::Result;
use idlegrid_api::{HostState, JobState};

use super::{FleetView, PowerView, StorageMonitor};
use crate::commit::CommitQueue;
use crate::dispatch::{Dispatcher, OpenJob};
use crate::jobs::state_of;
use crate::metrics::Metrics;
use crate::store::Store;

pub struct MetricsExporter {
    pub metrics: Arc<Metrics>,
    pub store: Arc<Store>,
    pub dispatcher: Arc<Dispatcher>,
    pub commits: Arc<CommitQueue>,
    pub fleet: Arc<FleetView>,
    pub power: Arc<PowerView>,
    pub storage: Arc<StorageMonitor>,
}

impl MetricsExporter {
    /// The metrics as text. Every state of a job or a host has a line, so that an alert can tell zero from unknown.
    pub async fn export(&self) -> Result<String> {
        let jobs = self.store.job_counts().await?;
        let hosts = self.fleet.count_hosts().await?;
        let storage = self.storage.usage().await?;
        let (running, devices) = {
            let state = self.dispatcher.state();
            let is_running = |job: &&OpenJob| {
                let progress = state.scheduler.progress(job.stored.id);
                state_of(&job.stored, progress) == JobState::Running
            };
            (
                state.jobs.values().filter(is_running).count() as u64,
                state.scheduler.devices_online(),
            )
        };
        let metrics = &self.metrics;
        use JobState::{Cancelled, Done, Failed, Paused, Queued, Running};
        for state in [Queued, Running, Paused, Done, Failed, Cancelled] {
            let stored =
                jobs.iter().find(|(stored, _)| *stored == state).map_or(0, |&(_, count)| count);
            let count = match state {
                Running => running,
                Queued => stored.saturating_sub(running),
                _ => stored,
            };
            metrics.jobs.get_or_create(&[("state", state.to_string())]).set(count.cast_signed());
        }
        for state in HostState::ALL {
            let count = hosts.get(&state).copied().unwrap_or(0);
            metrics.hosts.get_or_create(&[("state", state.to_string())]).set(count.cast_signed());
        }
        for (part, bytes) in
            [("files", storage.files), ("results", storage.results), ("free", storage.free)]
        {
            metrics.storage.get_or_create(&[("part", part.into())]).set(bytes.cast_signed());
        }
        metrics.devices.set(devices.cast_signed());
        metrics.commit_queue.set(self.commits.waiting() as i64);
        let (grid, sites) = self.power.loads();
        // The dispatcher's lock is held to the end, so that no other scrape clears the gauges before they are read.
        let state = self.dispatcher.state();
        metrics.set_power(grid, sites, state.scheduler.power_budget(), state.telemetry.meter.total);
        Ok(metrics.text()?)
    }
}
