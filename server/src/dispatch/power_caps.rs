//! The admin's caps on power and rates for energy. The scheduler is kept up to date with the caps.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_api::PowerSettings;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;

use super::{Dispatcher, cap_schedule};
use crate::api_error::ApiError;
use crate::background::run_to_completion;
use crate::store::Store;

/// The schedule of caps is worked out again this often, in case the system's clock has been set.
const REFRESH_EVERY: Duration = Duration::from_secs(300);
/// The most sites that an error names.
const SITES_LISTED: usize = 20;

pub struct PowerCaps {
    store: Arc<Store>,
    dispatcher: Arc<Dispatcher>,
    settings: watch::Sender<Arc<PowerSettings>>,
    /// Held while the settings are stored or applied, so that the scheduler ends up with the latest.
    change_lock: Mutex<()>,
}

impl PowerCaps {
    /// Reads the stored settings, and gives the scheduler their caps.
    pub async fn load(store: Arc<Store>, dispatcher: Arc<Dispatcher>) -> Result<Arc<Self>> {
        let settings = watch::Sender::new(Arc::new(store.power_settings().await?));
        let caps = Self { store, dispatcher, settings, change_lock: Mutex::new(()) };
        caps.apply().await?;
        Ok(Arc::new(caps))
    }

    pub fn settings(&self) -> Arc<PowerSettings> {
        Arc::clone(&self.settings.borrow())
    }

    /// Returns once the new settings are durable, and the scheduler has their caps.
    pub async fn change(self: &Arc<Self>, settings: PowerSettings) -> Result<(), ApiError> {
        cap_schedule::check(&settings).map_err(ApiError::Malformed)?;
        self.require_known_sites(&settings).await?;
        let this = Arc::clone(self);
        let change = async move {
            let _changing = this.change_lock.lock().await;
            this.store.set_power_settings(&settings).await?;
            this.settings.send_replace(Arc::new(settings));
            this.apply().await
        };
        Ok(run_to_completion(change).await?)
    }

    pub async fn run(self: Arc<Self>) {
        loop {
            tokio::time::sleep(REFRESH_EVERY).await;
            let _changing = self.change_lock.lock().await;
            if let Err(error) = self.apply().await {
                tracing::warn!("cannot lay out the caps: {error:#}");
            }
        }
    }

    /// Refuses a new cap on a site that nothing is in, since its name is probably mistyped.
    async fn require_known_sites(&self, settings: &PowerSettings) -> Result<(), ApiError> {
        let present = self.settings();
        let sites = self.store.sites().await?;
        let mut newly_capped =
            settings.sites.keys().filter(|site| !present.sites.contains_key(site));
        if let Some(site) = newly_capped.find(|site| !sites.contains(site)) {
            let names: Vec<_> = sites.iter().take(SITES_LISTED).map(ToString::to_string).collect();
            let known = match names.is_empty() {
                true => "give a site to a host or a link first".to_owned(),
                false => format!("there are {}", names.join(", ")),
            };
            return Err(ApiError::Conflict(format!(
                "sites: no host and no join link has the site {:?}, so its cap would do nothing; {known}",
                site.to_string()
            )));
        }
        Ok(())
    }

    async fn apply(&self) -> Result<()> {
        let settings = self.settings();
        let now = Timestamp::now();
        let clock = self.dispatcher.now();
        let schedule = move || cap_schedule::schedule(&settings, now, &TimeZone::system(), clock);
        self.dispatcher.set_caps(spawn_blocking(schedule).await?);
        Ok(())
    }
}
