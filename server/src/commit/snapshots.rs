//! Keeps the attempt snapshots of open jobs up to date, so that a restart has little to read.

use std::sync::Arc;
use std::time::Duration;

use crate::dispatch::Dispatcher;
use crate::store::Store;

const SNAPSHOT_EVERY: Duration = Duration::from_secs(1);

/// Runs until it is dropped.
pub async fn write_snapshots(store: Arc<Store>, dispatcher: Arc<Dispatcher>) {
    loop {
        tokio::time::sleep(SNAPSHOT_EVERY).await;
        for job_id in dispatcher.take_jobs_to_snapshot() {
            // A snapshot that fails is written when the job next has one due.
            while let Ok(true) = store.write_attempt_snapshot(job_id).await {}
        }
    }
}
