//! The grid's present figures, for Prometheus and for the admin.

use anyhow::Result;
use idlegrid_api::{HostState, JobState};

use super::{Grid, commit};

impl Grid {
    /// Every state has a line, so that an alert can tell none from unknown.
    pub async fn measure(&self) -> Result<String> {
        let jobs = self.store.job_counts().await?;
        let hosts = self.host_counts().await?;
        let storage = self.storage().await?;
        let (running, devices) = {
            let live = self.live();
            let is_running = |job: &&super::OpenJob| {
                let progress = live.scheduler.progress(job.stored.id);
                super::jobs::state_of(&job.stored, progress) == JobState::Running
            };
            (live.jobs.values().filter(is_running).count() as u64, live.scheduler.devices_online())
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
        metrics.commit_queue.set((commit::QUEUE_LENGTH - self.commits.capacity()) as i64);
        let (grid, sites) = self.loads();
        // Under the lock, so that no other call clears what this one has set.
        let live = self.live();
        metrics.set_power(grid, sites, live.scheduler.power_budget(), live.meter.total);
        Ok(metrics.text()?)
    }
}
