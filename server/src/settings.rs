//! The grid's settings, which an admin can change while the server runs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use idlegrid_api::{GridSettings, SettingsChange};
use tokio::sync::Notify;

use crate::background::run_to_completion;
use crate::store::Store;

/// A copy in memory of the stored settings.
pub struct SettingsCache {
    store: Arc<Store>,
    current: Mutex<GridSettings>,
    /// Held during a change, so that the store and the copy see changes in the same order.
    change_lock: tokio::sync::Mutex<()>,
    /// Wakes the garbage collector, since a change may shorten the time for which jobs are kept.
    garbage: Arc<Notify>,
}

impl SettingsCache {
    pub async fn load(store: Arc<Store>, garbage: Arc<Notify>) -> Result<Arc<Self>> {
        let current = Mutex::new(store.settings().await?);
        Ok(Arc::new(Self { store, current, change_lock: Default::default(), garbage }))
    }

    pub fn get(&self) -> GridSettings {
        self.current().clone()
    }

    /// How long a job is kept after it has ended; `None` for ever.
    pub fn job_retention(&self) -> Option<Duration> {
        duration_of(self.current().keep_days?)
    }

    /// How long timelines and charts are kept; `None` for ever.
    pub fn history_retention(&self) -> Option<Duration> {
        duration_of(self.current().history_days?)
    }

    /// Stores a change, and returns the new settings.
    pub async fn change(self: &Arc<Self>, change: SettingsChange) -> Result<GridSettings> {
        let this = Arc::clone(self);
        run_to_completion(async move {
            let _changing = this.change_lock.lock().await;
            let settings = this.get().with(change);
            this.store.set_settings(&settings).await?;
            *this.current() = settings.clone();
            this.garbage.notify_one();
            Ok(settings)
        })
        .await
    }

    fn current(&self) -> MutexGuard<'_, GridSettings> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn duration_of(days: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(days * 24.0 * 3600.0).ok()
}
