//! Writes the statistics to the store, a batch at a time.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};

use super::MAX_BATCH;
use crate::store::{Store, TelemetryBatch};

const FLUSH_EVERY: Duration = Duration::from_secs(5);
/// A large fleet has more to store than this, and the rest waits for the next time.
const BATCHES_PER_FLUSH: usize = 10;

/// The owner of the statistics that are not stored yet.
pub trait TelemetrySource: Send + Sync {
    /// Adds the present power budget and cap to the statistics.
    fn sample_power_budget(&self);

    /// Takes what is not stored yet, with the energy of at most `max_hosts` hosts.
    fn take_batch(&self, max_hosts: usize) -> TelemetryBatch;

    /// Takes back a batch that could not be stored.
    fn restore_batch(&self, batch: &TelemetryBatch);
}

pub struct Recorder {
    store: Arc<Store>,
    source: Arc<dyn TelemetrySource>,
    /// Held from taking a batch until it is stored.
    flushing: Mutex<()>,
}

impl Recorder {
    pub fn new(store: Arc<Store>, source: Arc<dyn TelemetrySource>) -> Self {
        Self { store, source, flushing: Mutex::new(()) }
    }

    pub async fn run(self: Arc<Self>) {
        loop {
            tokio::time::sleep(FLUSH_EVERY).await;
            self.source.sample_power_budget();
            self.flush_some(MAX_BATCH).await;
        }
    }

    /// Stores the last batches, with the energy of every host, when the server stops.
    pub async fn flush(&self) {
        self.flush_some(usize::MAX).await;
    }

    /// While the guard is held, no batch is on its way to the store. A reader then sees each figure exactly once,
    /// in the store or in memory, and a job's final history cannot be overwritten by an earlier one.
    pub async fn pause(&self) -> MutexGuard<'_, ()> {
        self.flushing.lock().await
    }

    async fn flush_some(&self, max_hosts: usize) {
        for _ in 0..BATCHES_PER_FLUSH {
            if !self.store_batch(max_hosts).await {
                break;
            }
        }
    }

    /// Stores one batch. Returns whether it did so, and there may be more.
    async fn store_batch(&self, max_hosts: usize) -> bool {
        let _flushing = self.flushing.lock().await;
        let batch = self.source.take_batch(max_hosts);
        if let Err(error) = self.store.write_telemetry(&batch).await {
            tracing::warn!("cannot store the jobs' histories: {error:#}");
            self.source.restore_batch(&batch);
            return false;
        }
        let lanes = batch.histories.iter().map(|update| update.lanes.len()).sum();
        [lanes, batch.sightings.len(), batch.drawn.len()].contains(&MAX_BATCH)
    }
}
