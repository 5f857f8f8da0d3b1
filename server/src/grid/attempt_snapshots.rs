//! Keeps the store's attempt snapshots of open jobs up to date, so that a restart has little to read.

use std::sync::Arc;
use std::time::Duration;

use super::Grid;
use crate::store::ATTEMPTS_PER_SNAPSHOT;

const SNAPSHOT_EVERY: Duration = Duration::from_secs(1);

impl Grid {
    pub(super) async fn keep_snapshots_current(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SNAPSHOT_EVERY).await;
            let mut due = Vec::new();
            // A stepped job's attempts go with each checkpoint.
            for (&id, job) in self.live().jobs.iter_mut().filter(|(_, job)| job.epochs.is_none()) {
                if job.unrecapped >= ATTEMPTS_PER_SNAPSHOT {
                    job.unrecapped %= ATTEMPTS_PER_SNAPSHOT;
                    due.push(id);
                }
            }
            for job_id in due {
                // If one fails, the job's next turn makes up for it.
                while let Ok(true) = self.store.write_attempt_snapshot(job_id).await {}
            }
        }
    }
}
