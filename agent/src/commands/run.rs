//! `run`: the agent itself.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use idlegrid_common::{HostId, JoinLink};
use idlegrid_console::{Outcome, log_file};
use idlegrid_system::startup::{Mode, ServiceHandle};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::flags::LimitFlags;
use super::install::Installation;
use crate::control::Controller;
use crate::folder::{LIMITS, LOG, Lock, OLD_LOG, PAGE_REDIRECT};
use crate::identity::Identity;
use crate::limits_file::LimitsFile;
use crate::management::Management;
use crate::update::supervisor::{self, Supervisor};
use crate::{Activity, Agent, Config, DataFolder, Priority, control, tray, until};
use idlegrid_limits::Span;

#[derive(Args)]
pub struct Run {
    /// The link that the server printed; needed only the first time
    #[arg(long, value_name = "URL", env = "IDLEGRID_JOIN", hide_env_values = true)]
    join: Option<JoinLink>,
    /// How it ranks among the PC's programs
    #[arg(long, value_enum, default_value_t)]
    priority: Priority,
    /// Exit once it has had no work for this long, as in a slot of a batch system [default: 10s]
    #[arg(long, value_name = "TIME", num_args = 0..=1, default_missing_value = "10s")]
    exit_when_no_work: Option<Span>,
    /// Show an icon in the tray, as an agent that starts at login does
    #[arg(long)]
    tray: bool,
    /// It was started by the system's manager of services
    #[arg(long, hide = true)]
    service: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

impl Run {
    pub async fn run(
        self,
        folder: &DataFolder,
        installation: &Installation,
        stop: &CancellationToken,
    ) -> Result<Outcome> {
        // Use a child token: once the caller's own is cancelled, the next signal exits at once.
        let stop = stop.child_token();
        let is_supervised = supervisor::is_supervised();
        let asked = stop.clone();
        let service =
            (self.service && !is_supervised).then(|| ServiceHandle::start(move || asked.cancel()));
        let overrides = self.limits.changes()?;
        if self.join.is_none() {
            Identity::load(folder)?;
        }
        // Check that the folder is free, or a new release would be blamed for failing to start.
        folder.lock()?;
        log_file::start(folder.join(LOG), folder.join(OLD_LOG));
        let asked = stop.clone();
        idlegrid_system::on_logoff(move || asked.cancel());
        let supervisor =
            Supervisor { folder, arguments: installation.own_arguments(), stop: &stop };
        let host = loop {
            if !is_supervised && let Some(code) = supervisor.run().await? {
                if let Some(service) = service.filter(|_| code == 0) {
                    service.report_clean_exit();
                }
                // The release has printed its own outcome.
                std::process::exit(code);
            }
            let controller =
                Controller::new(folder.clone(), overrides.clone(), stop.child_token())?;
            let logged = |error: &anyhow::Error| {
                log_file::append(format!("error: {error:#}\n").as_bytes()).unwrap_or(())
            };
            let host = self.be_agent(&controller, installation.mode()).await.inspect_err(logged)?;
            if stop.is_cancelled() || !controller.update.wants_restart() {
                break host;
            }
            supervisor::restart();
        };
        if let Some(service) = service {
            service.report_clean_exit();
        }
        Ok(Outcome { text: String::new(), json: json!({"host": host}) })
    }

    /// Runs the agent in this process, with all that goes on beside it. `mode` is how the system starts it.
    async fn be_agent(
        &self,
        controller: &Arc<Controller>,
        mode: Option<Mode>,
    ) -> Result<Option<HostId>> {
        let folder = &controller.folder;
        let lock = folder.lock()?;
        if supervisor::is_supervised() {
            supervisor::follow_supervisor(folder, controller.stop.clone())?;
        }
        idlegrid_system::limit_allocator_caching();
        if self.priority == Priority::Lowest {
            idlegrid_system::lower_agent();
        }
        if !folder.join(LIMITS).exists() {
            LimitsFile::change(folder, &[]).ok();
        }
        let mut background = JoinSet::new();
        let watching = Arc::clone(controller).run();
        background.spawn(async { match watching.await {} });
        background.spawn(control::serve(Arc::clone(controller)));
        let is_temporary = self.exit_when_no_work.is_some();
        background
            .spawn(Management { controller: Arc::clone(controller), mode, is_temporary }.run());
        let has_tray = self.tray || mode == Some(Mode::Login);
        let tray = has_tray.then(|| tokio::spawn(tray::run(Arc::clone(controller))));
        let ended = tokio::select! {
            ended = self.work(controller, lock.clone()) => ended,
            // The agent must not go on without its idle monitor or its control server.
            Some(failed) = background.join_next() => failed?.map(|()| None),
        };
        controller.stop.cancel();
        if let Some(tray) = tray {
            tray.await.ok();
        }
        background.shutdown().await;
        folder.remove(PAGE_REDIRECT).ok();
        // Any part of the agent may miss a file before the deletion itself is noticed.
        if ended.is_err() && controller.stop_if_folder_is_deleted() { Ok(None) } else { ended }
    }

    async fn work(&self, controller: &Controller, lock: Lock) -> Result<Option<HostId>> {
        let patience = self.exit_when_no_work.map_or(Duration::MAX, |span| span.0);
        let config = Config {
            data: controller.folder.clone(),
            lock: Some(lock),
            kernel_cache: None,
            join: self.join.clone(),
            patience,
            sleeper: None,
            priority: self.priority,
            limits: controller.limits.subscribe(),
            availability: controller.idle_monitor.availability(),
            draining: controller.update.draining.subscribe(),
            activity: controller.activity.clone(),
        };
        let Some(agent) =
            controller.stop.run_until_cancelled(Agent::start(config)).await.transpose()?
        else {
            return Ok(None);
        };
        let activity = agent.activity();
        let mut outage = None;
        let leaving = async {
            no_work_for(patience, &activity).await;
            tracing::info!("no work for {}; exiting", Span(patience));
            outage = activity.borrow().server_error.clone();
            controller.stop.cancel();
        };
        let working = async {
            let ended = agent.run(controller.stop.clone()).await;
            controller.stop.cancel();
            ended
        };
        tokio::join!(working, controller.stop.run_until_cancelled(leaving)).0?;
        if let Some(cause) = outage {
            bail!(cause);
        }
        Ok(activity.borrow().joined.as_ref().map(|(host, _)| *host))
    }
}

async fn no_work_for(span: Duration, activity: &watch::Receiver<Activity>) {
    // Unsent results do not count as work while the server is unreachable, since they can wait on
    // disk.
    let is_busy = |activity: &Activity| {
        let is_delivering = activity.devices.iter().any(|device| device.is_delivering);
        activity.is_working()
            || activity.is_discovering
            || (is_delivering && activity.server_error.is_none())
    };
    while timeout(span, until(activity, is_busy)).await.is_ok() {
        until(activity, |activity| !is_busy(activity)).await;
    }
}
