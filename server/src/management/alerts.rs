//! Finds what the admin should look into, and tells the admin's addresses of each such thing once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_api::{Alert, HostState, HostStatus, ReleaseStatus};
use idlegrid_common::words;
use tokio::time::sleep;

use super::ReleaseManager;
use crate::monitoring::{FleetView, StorageMonitor};
use crate::notifications::Notifier;
use crate::settings::SettingsCache;
use crate::store::{Store, now_ms};

const TOLD_SETTING: &str = "alerts_told";
const DEFAULT_MISSING_HOURS: f64 = 24.0;
const MAX_HOSTS: u32 = 1000;
/// The heartbeats between two looks, and before the first. That gives resting PCs time to call after a restart.
const LOOK_HEARTBEATS: u32 = 12;
const FIRST_LOOK_HEARTBEATS: u32 = 75;

/// For each address, the ids of the present alerts that it has been told of. The log has the empty address.
type Told = BTreeMap<String, BTreeSet<String>>;

pub struct Alerts {
    pub store: Arc<Store>,
    pub settings: Arc<SettingsCache>,
    pub fleet: Arc<FleetView>,
    pub storage: Arc<StorageMonitor>,
    pub releases: Arc<ReleaseManager>,
    pub notifier: Arc<Notifier>,
}

impl Alerts {
    pub async fn current(&self) -> Result<Vec<Alert>> {
        let mut alerts = Vec::from_iter(
            self.storage.disk_warning().map(|text| Alert { id: "disk".into(), text }),
        );
        for ReleaseStatus { release, halted, .. } in self.releases.list().await.releases {
            alerts.extend(halted.map(|why| Alert {
                id: format!("halted/{}", release.digest),
                text: format!(
                    "release {} for {} is halted, since {why}",
                    release.version, release.platform
                ),
            }));
        }
        let hours = self.settings.get().missing_hours.unwrap_or(DEFAULT_MISSING_HOURS);
        let before_ms = now_ms().saturating_sub((hours * 3_600_000.0) as u64);
        let hosts =
            self.fleet.hosts(&self.store.hosts_in_trouble(before_ms, MAX_HOSTS).await?).await?;
        alerts.extend(hosts.iter().filter_map(|host| alert_for(host, before_ms)));
        Ok(alerts)
    }

    pub async fn run(self: Arc<Self>, heartbeat: Duration) {
        sleep(heartbeat * FIRST_LOOK_HEARTBEATS).await;
        // This is kept in memory too, since a full disk is among the alerts.
        let mut told = self.store.setting(TOLD_SETTING).await.unwrap_or_default();
        loop {
            if let Err(error) = self.tell(&mut told).await {
                tracing::warn!("cannot look for alerts: {error:#}");
            }
            sleep(heartbeat * LOOK_HEARTBEATS).await;
        }
    }

    /// Sends one message to each address that has not heard of every alert. One that fails is tried at the next look.
    async fn tell(&self, told: &mut Told) -> Result<()> {
        let alerts = self.current().await?;
        let before = std::mem::take(told);
        for address in self.settings.get().alert.into_iter().chain([String::new()]) {
            let mut known = before.get(&address).cloned().unwrap_or_default();
            known.retain(|id| alerts.iter().any(|alert| alert.id == *id));
            let new: Vec<_> =
                alerts.iter().filter(|alert| !known.contains(&alert.id)).cloned().collect();
            if address.is_empty() {
                new.iter().for_each(|alert| tracing::warn!("alert: {}", alert.text));
            } else if !new.is_empty()
                && let Err(error) = self.notifier.send_alerts(&address, &new).await
            {
                tracing::warn!("an alert will be sent again: {error:#}");
                told.insert(address, known);
                continue;
            }
            known.extend(new.into_iter().map(|alert| alert.id));
            told.insert(address, known);
        }
        told.retain(|_, known| !known.is_empty());
        if *told == before { Ok(()) } else { self.store.set_setting(TOLD_SETTING, told).await }
    }
}

fn alert_for(host: &HostStatus, missing_before_ms: u64) -> Option<Alert> {
    let HostStatus { id, name, .. } = host;
    let seen_ms = host.seen_ms.unwrap_or(host.joined_ms);
    if host.state == HostState::Offline && seen_ms < missing_before_ms {
        let silence = words::duration(now_ms().saturating_sub(seen_ms) as f64 / 1e3);
        let text = format!("{name} (host {id}) has not been heard from for {silence}");
        return Some(Alert { id: format!("missing/{id}"), text });
    }
    let text = format!("the disk of {name} (host {id}) is nearly full");
    host.agent.as_ref()?.is_disk_low.then(|| Alert { id: format!("disk/{id}"), text })
}
