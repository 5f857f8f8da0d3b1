//! Keeps the tray's process showing the agent's state, and carries out what the user chooses there.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use idlegrid_common::protocol::Rest;
use idlegrid_tray::{Action, FLAG, View};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::availability::Pause;
use crate::child_processes::own_program;
use crate::control::{ControlClient, Controller};
use crate::until;

/// The least time between two looks at the agent's state, which changes with every task.
const REFRESH: Duration = Duration::from_millis(500);
const LEAVING_TIME: Duration = Duration::from_secs(3);

/// Shows the icon whenever the limit `tray` is on. It returns once the agent is stopping and the tray's process has
/// gone, since until then Windows could not delete or replace the program.
pub async fn run(controller: Arc<Controller>) {
    let limits = controller.limits.subscribe();
    let stop = &controller.stop;
    while stop.run_until_cancelled(until(&limits, |limits| limits.tray)).await.is_some() {
        let mut child = None;
        let showing = async {
            if let Err(error) = show(&controller, &mut child).await {
                tracing::info!("there is no tray icon: {error:#}");
            }
            std::future::pending().await
        };
        tokio::select! {
            () = showing => {}
            () = until(&limits, |limits| !limits.tray) => {}
            () = stop.cancelled() => {}
        }
        // Its input is now closed, so it takes its icon away and exits.
        if let Some(mut child) = child {
            timeout(LEAVING_TIME, child.wait()).await.ok();
        }
    }
}

/// Starts the tray's process as `child`, and talks to it.
async fn show(controller: &Controller, child: &mut Option<Child>) -> Result<()> {
    let mut command = Command::new(own_program()?);
    command.arg(FLAG).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let child = child.insert(command.spawn()?);
    let (mut views, actions) =
        child.stdin.take().zip(child.stdout.take()).context("it has no pipes")?;
    let mut actions = BufReader::new(actions).lines();
    let mut activity = controller.activity.subscribe();
    let mut availability = controller.idle_monitor.availability();
    let mut update = controller.update.report.subscribe();
    let mut shown = None;
    loop {
        let view = view_of(controller, availability.borrow_and_update().rest);
        if shown.as_ref() != Some(&view) {
            views.write_all(format!("{}\n", serde_json::json!(view)).as_bytes()).await?;
            views.flush().await?;
            shown = Some(view);
        }
        let changed = async {
            sleep(REFRESH).await;
            tokio::select! { _ = activity.changed() => {}, _ = availability.changed() => {}, _ = update.changed() => {} }
        };
        tokio::select! {
            () = changed => {}
            line = actions.next_line() => {
                let action = serde_json::from_str(&line?.context("this desktop has no tray")?)?;
                if let Err(error) = carry_out(controller, action).await {
                    tracing::warn!("{error:#}");
                }
            }
        }
    }
}

fn view_of(controller: &Controller, rest: Option<Rest>) -> View {
    let activity = controller.activity.borrow();
    let job =
        activity.devices.iter().find_map(|device| device.job.as_ref()).filter(|_| rest.is_none());
    let state = match (rest, job) {
        (None, Some(job)) => &format!("Working on {} for {}", job.what, job.owner),
        (None, None) if activity.server_error.is_some() => "Cannot reach the server",
        (None, None) => "Waiting for work",
        (Some(Rest::InUse), _) => "Resting while the PC is in use",
        (Some(Rest::Paused), _) => "Paused",
        (Some(Rest::Battery), _) => "Resting on battery",
        (Some(Rest::Metered), _) => "Resting on a metered connection",
        (Some(Rest::Hours), _) => "Resting outside its hours",
        (Some(Rest::Heat), _) => "Resting until the PC is cooler",
        (Some(Rest::Other), _) => "Resting; its page says why",
    };
    let mut menu = match controller.is_paused() {
        true => vec![("Resume".into(), Action::Resume)],
        false => vec![
            ("Pause for an hour".into(), Action::PauseForAnHour),
            ("Pause".into(), Action::Pause),
        ],
    };
    let question = controller.update.question();
    menu.extend(
        question.map(|it| (format!("Install release {}", it.version), Action::AcceptUpdate)),
    );
    menu.extend([
        ("Open its page".into(), Action::OpenPage),
        ("Hide this icon".into(), Action::HideIcon),
    ]);
    View { state: state.into(), is_working: job.is_some(), menu }
}

async fn carry_out(controller: &Controller, action: Action) -> Result<()> {
    match action {
        Action::PauseForAnHour => {
            controller.pause(Some(Pause::new(Some(Duration::from_secs(3600)))))
        }
        Action::Pause => controller.pause(Some(Pause::new(None))),
        Action::Resume => controller.pause(None),
        Action::AcceptUpdate => controller.update.accept()?,
        Action::HideIcon => controller.change_limits(&[("tray".into(), "false".into())])?,
        Action::OpenPage => {
            let client =
                ControlClient::find(&controller.folder).await?.context("the agent is stopping")?;
            client.open_page(&controller.folder)?;
        }
    }
    Ok(())
}
