//! How a volunteer sees and controls a running agent: a server on loopback, for the commands and
//! the page.

mod client;
mod server;
mod status;

use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use idlegrid_api::HostStatus;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use self::client::ControlClient;
pub use self::server::serve;
pub use self::status::Status;
use crate::availability::{ControlState, IdleMonitor, Pause};
use crate::folder::{LOCK, SITE_LIMITS};
use crate::limits_file::{LimitsFile, StoredSite};
use crate::update::UpdateControl;
use crate::{Activity, DataFolder, Limits};
use idlegrid_limits::Change;

/// How often `limits.toml` is read.
const RELOAD: Duration = Duration::from_secs(3);
/// How long the credit, and the server's reason for giving no work, are shown before it is asked again.
const CREDIT_AGE: Duration = Duration::from_secs(2);
/// How long a status waits for the server or the disk.
const STATUS_WAIT: Duration = Duration::from_millis(500);

/// The volunteer's side of a running agent: its limits, its pause, its idle monitor and its status.
pub struct Controller {
    pub folder: DataFolder,
    pub idle_monitor: IdleMonitor,
    pub limits: watch::Sender<Limits>,
    pub activity: watch::Sender<Activity>,
    pub update: UpdateControl,
    pub stop: CancellationToken,
    control_state: watch::Sender<ControlState>,
    /// What this run's flags set.
    overrides: Vec<Change>,
    /// The file as it was last read.
    file: Mutex<Option<LimitsFile>>,
    /// What the server last said of this host, and when the server was last asked.
    credit: Mutex<(Option<HostStatus>, Option<Instant>)>,
}

impl Controller {
    pub fn new(
        folder: DataFolder,
        overrides: Vec<Change>,
        stop: CancellationToken,
    ) -> Result<Arc<Self>> {
        let defaults = LimitsFile::default().with(&overrides)?.limits(&folder)?;
        let limits = watch::Sender::new(defaults);
        let activity = watch::Sender::default();
        let control_state =
            watch::Sender::new(ControlState { pause: Pause::load(&folder), bad_limits: None });
        let idle_monitor =
            IdleMonitor::new(limits.subscribe(), control_state.subscribe(), activity.subscribe());
        let controller = Self {
            folder,
            idle_monitor,
            limits,
            activity,
            update: UpdateControl::default(),
            stop,
            control_state,
            overrides,
            file: Mutex::default(),
            credit: Mutex::default(),
        };
        controller.reload();
        Ok(Arc::new(controller))
    }

    /// Runs the idle monitor, and reloads the limits when their file changes.
    pub async fn run(self: Arc<Self>) -> Infallible {
        let reloading = async {
            loop {
                sleep(RELOAD).await;
                let controller = Arc::clone(&self);
                spawn_blocking(move || controller.reload()).await.ok();
            }
        };
        tokio::select! { never = self.idle_monitor.run() => never, never = reloading => never }
    }

    /// Reloads the limits and takes fresh readings of the PC, without waiting long for either.
    async fn refresh(self: &Arc<Self>) {
        let controller = Arc::clone(self);
        timeout(STATUS_WAIT, spawn_blocking(move || controller.reload())).await.ok();
        self.idle_monitor.refresh().await;
    }

    /// Stops the agent if its folder has been deleted, and returns whether it has. No command could find
    /// such an agent, and its limits would be gone.
    pub fn stop_if_folder_is_deleted(&self) -> bool {
        let is_deleted = self.folder.join(LOCK).try_exists().is_ok_and(|is_there| !is_there);
        if is_deleted {
            tracing::warn!("its data folder has been deleted; stopping");
            self.stop.cancel();
        }
        is_deleted
    }

    fn reload(&self) {
        if self.stop_if_folder_is_deleted() {
            return;
        }
        let known = &mut *self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let file = LimitsFile::read(&self.folder);
        if file.as_ref().is_ok_and(|file| known.as_ref() == Some(file)) {
            return;
        }
        *known = file.as_ref().ok().cloned();
        let limits = file.and_then(|file| {
            // Parse the file without the overrides first, so that an error has the right line
            // number.
            file.limits(&self.folder)?;
            Ok(self.limits.send_replace(file.with(&self.overrides)?.limits(&self.folder)?))
        });
        self.control_state.send_modify(|control_state| {
            control_state.bad_limits = limits.err().map(|error| format!("{error:#}"))
        });
    }

    fn file(&self) -> Option<LimitsFile> {
        self.file.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Stores and applies the limits of the PC's site, if they have changed.
    pub fn set_site(&self, site: StoredSite) {
        let Some(known) = self.file().map(|file| file.site).filter(|known| *known != site) else {
            return;
        };
        match self.folder.write(SITE_LIMITS, serde_json::json!(site).to_string().as_bytes()) {
            Ok(()) => self.reload(),
            Err(error) => return tracing::warn!("its site's limits are not applied: {error:#}"),
        }
        if known.limits == site.limits {
            return;
        }
        let note = self.file().and_then(|file| file.site_note());
        tracing::info!(
            "{}",
            note.as_deref().unwrap_or("the grid's admin no longer sets any limit")
        );
    }

    /// The keys of the site's limits for which the PC has values of its own.
    pub fn contested_limits(&self) -> Vec<String> {
        let file = self.file().filter(|file| !file.site.limits.is_empty());
        file.and_then(|file| file.with(&self.overrides).ok()?.contested().ok()).unwrap_or_default()
    }

    pub fn is_paused(&self) -> bool {
        self.control_state.borrow().pause.and_then(Pause::reason).is_some()
    }

    /// Sets or ends the volunteer's pause. That takes effect even if it cannot be saved.
    pub fn pause(&self, pause: Option<Pause>) {
        self.control_state.send_modify(|control_state| control_state.pause = pause);
        if let Err(error) = Pause::save(pause, &self.folder) {
            tracing::warn!("the pause will not outlast this run: {error:#}");
        }
    }

    pub fn change_limits(&self, changes: &[Change]) -> Result<()> {
        let is_flagged = |key: &&String| self.overrides.iter().any(|(flagged, _)| flagged == *key);
        if let Some(key) = changes.iter().map(|(key, _)| key).find(is_flagged) {
            anyhow::bail!("{key}: a flag of this run sets it; start the agent without that flag");
        }
        LimitsFile::change(&self.folder, changes).map(|_| self.reload())
    }

    /// What the server says of this host, cached for `CREDIT_AGE`.
    async fn credit(self: &Arc<Self>) -> Option<HostStatus> {
        let credit = |controller: &Self| {
            controller.credit.lock().unwrap_or_else(PoisonError::into_inner).clone()
        };
        let (_, connection) = self.activity.borrow().joined.clone()?;
        if credit(self).1.is_none_or(|asked| asked.elapsed() > CREDIT_AGE) {
            self.credit.lock().unwrap_or_else(PoisonError::into_inner).1 = Some(Instant::now());
            let controller = Arc::clone(self);
            // A reply that comes after the timeout is kept for the next status.
            let asking = tokio::spawn(async move {
                let reply = connection.own_host().await;
                let known = &mut controller.credit.lock().unwrap_or_else(PoisonError::into_inner).0;
                // After a failure the credit still holds, and the reason may not.
                let earlier = known.take().map(|host| HostStatus { reason: None, ..host });
                *known = reply.ok().or(earlier);
            });
            timeout(STATUS_WAIT, asking).await.ok();
        }
        credit(self).0
    }
}
