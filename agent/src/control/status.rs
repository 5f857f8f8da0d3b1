//! What a volunteer is told of their agent.

use std::fmt;
use std::sync::Arc;

use idlegrid_api::{Cause, Energy, HostState, HostStatus, SentBlocks, Trust};
use idlegrid_common::protocol::{Draw, UpdateReport, UpdateStage, plain_text};
use idlegrid_common::{HostId, words};
use serde::{Deserialize, Serialize};

use super::Controller;
use crate::DataFolder;
use crate::activity::{DeviceActivity, JobActivity};
use crate::availability::{Pause, PauseReason};
use crate::folder::IDENTITY;
use crate::identity::Identity;

/// The most that is shown of one text from the server.
const MAX_TEXT_BYTES: usize = 500;
const LOCAL_NETWORK_NOTE: &str = "macOS says that when a program may not use the local network; allow idlegrid-agent \
                                  in System Settings, under Privacy & Security, Local Network";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: State,
    pub server: Option<String>,
    pub host: Option<HostId>,
    /// The release of the agent that is running.
    pub release: String,
    /// What has become of the latest release that it was offered.
    pub update: Option<UpdateReport>,
    /// Why it asks for no work.
    pub holds: Vec<Reason>,
    /// Why the server gives it no work, while it is `blocked`.
    pub why: Option<String>,
    /// What would change that.
    pub advice: Option<String>,
    /// What tells it whether the PC is in use.
    pub idle_source: Option<String>,
    pub devices: Vec<DeviceActivity>,
    /// The blocks that the grid has accepted from this host.
    pub blocks: Option<u64>,
    /// What has become of all the blocks that it has sent.
    pub sent: Option<SentBlocks>,
    /// What it has earned in jobs that have ended, in 10^9 operations.
    pub credit: Option<f64>,
    /// What it has drawn for the grid.
    pub energy: Option<Energy>,
    pub trust: Option<Trust>,
    /// The limits that this run's flags set, whatever the file says.
    pub overridden: Vec<String>,
    /// Other problems, and anything else worth knowing.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Stopped,
    Starting,
    Paused,
    /// The server cannot be reached, and there is nothing left to compute.
    Offline,
    /// The server answers, and keeps it from work that there may be.
    Blocked,
    Waiting,
    Working,
}

#[derive(Serialize, Deserialize)]
pub struct Reason {
    pub reason: String,
    pub text: String,
}

impl From<PauseReason> for Reason {
    fn from(pause: PauseReason) -> Self {
        Self { reason: pause.name().into(), text: pause.to_string() }
    }
}

impl Status {
    pub async fn of_running(controller: &Arc<Controller>) -> Self {
        let (own, ()) = tokio::join!(controller.credit(), controller.refresh());
        let mut activity = controller.activity.borrow().clone();
        let mut assessment = controller.idle_monitor.assessment();
        let has_no_device = activity.joined.is_some() && activity.devices.is_empty();
        assessment.pause_reasons.extend(has_no_device.then_some(PauseReason::NoDevice));
        let refusal = activity.server_error.take_if(|_| activity.is_refused);
        let (why, advice) = match own.as_ref().and_then(obstacle) {
            Some(reason) => (Some(reason.text.clone()), reason.advice.clone()),
            None => (refusal.clone(), None),
        };
        let state = match &assessment.pause_reasons[..] {
            [PauseReason::Starting] => State::Starting,
            [_, ..] => State::Paused,
            [] if activity.is_working() => State::Working,
            [] if activity.server_error.is_some() => State::Offline,
            [] if activity.joined.is_none() => State::Starting,
            [] if why.is_some() => State::Blocked,
            [] => State::Waiting,
        };
        let while_blocked = |text: Option<String>| {
            text.filter(|_| state == State::Blocked).map(|text| plain_text(&text, MAX_TEXT_BYTES))
        };
        if state == State::Paused {
            // The device loops may not have ended yet, but are about to.
            for device in &mut activity.devices {
                device.job = None;
            }
        }
        let flagged: Vec<_> = controller.overrides.iter().map(|(key, _)| &**key).collect();
        let flagged = (!flagged.is_empty())
            .then(|| format!("this run's flags override `{}` in the limits", flagged.join("`, `")));
        let refusal = refusal.filter(|text| state != State::Blocked || why.as_ref() != Some(text));
        let is_blocked_by_macos =
            |error: &String| cfg!(target_os = "macos") && error.contains("No route to host");
        let local_network_note = activity
            .server_error
            .as_ref()
            .is_some_and(is_blocked_by_macos)
            .then(|| LOCAL_NETWORK_NOTE.into());
        let errors = [activity.server_error, refusal, activity.job_error].into_iter().flatten();
        Self {
            state,
            server: activity.joined.as_ref().map(|(_, connection)| connection.server.url.clone()),
            host: activity.joined.map(|(host, _)| host),
            release: idlegrid_common::build::release().into(),
            update: controller.update.report.borrow().clone(),
            holds: assessment.pause_reasons.into_iter().map(Reason::from).collect(),
            why: while_blocked(why),
            advice: while_blocked(advice),
            idle_source: assessment.source.map(str::to_owned),
            devices: activity.devices,
            blocks: own.as_ref().map(|own| own.blocks),
            sent: own.as_ref().map(|own| own.sent),
            overridden: controller.overrides.iter().map(|(key, _)| key.clone()).collect(),
            credit: own.as_ref().map(|own| own.credit),
            energy: own.as_ref().map(|own| own.energy.clone()).filter(|energy| energy.kwh > 0.0),
            trust: own.map(|own| own.trust),
            notes: errors
                .chain(activity.driver_notes)
                .chain(activity.sensor_note)
                .chain(assessment.notes)
                .chain(flagged)
                .chain(controller.file().and_then(|file| file.site_note()))
                .chain(local_network_note)
                .collect(),
        }
    }

    pub fn of_stopped(folder: &DataFolder) -> Self {
        let (server, host) = Identity::load(folder)
            .ok()
            .map(|identity| (identity.server.url, identity.host))
            .unzip();
        let holds =
            Pause::load(folder).and_then(Pause::reason).map(Reason::from).into_iter().collect();
        let damage = Identity::load(folder).err().filter(|_| folder.join(IDENTITY).exists());
        let notes = damage.iter().map(|error| format!("{error:#}")).collect();
        Self { server, host, holds, notes, ..Self::default() }
    }

    /// Whether it has joined and knows whether the PC is available.
    pub fn has_started(&self) -> bool {
        self.state != State::Starting && self.host.is_some()
    }

    /// Its state in words.
    pub fn title(&self) -> &'static str {
        match self.state {
            State::Stopped if self.host.is_none() => "No grid has been joined; use `join LINK`",
            State::Stopped => "Not running; use `start`",
            State::Starting => "Starting",
            State::Paused => "Paused",
            State::Offline => "Cannot reach the server",
            State::Blocked if self.trust == Some(Trust::Quarantined) => "In quarantine",
            State::Blocked => "Getting no work",
            State::Waiting => "Waiting for work",
            State::Working => "Working",
        }
    }

    /// The labelled lines that the `status` command and the page both show.
    pub fn facts(&self) -> Vec<(&str, String)> {
        let mut facts = Vec::new();
        if let (Some(server), Some(host)) = (&self.server, self.host) {
            facts.push(("grid", format!("{server}, as host {host}")));
        }
        for DeviceActivity { label, name, job, is_delivering, draw, .. } in &self.devices {
            let doing = match job {
                Some(JobActivity { id, what, owner }) => format!(": {what} for {owner} (job {id})"),
                None if *is_delivering => ": sending results".into(),
                None => String::new(),
            };
            facts.push((label, format!("{name}{doing}")));
            if let Some(Draw { watts, source, .. }) = draw {
                facts.push(("", format!("adds {watts:.0} W while it computes ({source})")));
            }
        }
        if let (Some(credit), Some(blocks)) = (self.credit, self.blocks) {
            let blocks = words::count(blocks, "block");
            facts.push(("credit", format!("{}, and {blocks} accepted", words::rough(credit))));
        }
        facts.extend(self.sent.map(|sent| ("blocks", sent.to_string())));
        let energy = self.energy.as_ref().map(|it| plain_text(&it.to_string(), MAX_TEXT_BYTES));
        facts.extend(energy.map(|energy| ("energy", energy)));
        facts.extend(self.trust.map(|trust| ("standing", trust.to_string())));
        facts.extend(self.update.as_ref().map(|update| match update.stage {
            UpdateStage::Asking => (
                "update",
                format!("release {} is out; `idlegrid-agent update` installs it", update.version),
            ),
            _ => ("update", update.to_string()),
        }));
        facts.extend(self.idle_source.clone().map(|source| ("goes by", source)));
        facts
    }
}

/// The server's reason for keeping a host from work, unless that is only that there is none. A reason for being
/// away is out of date if the agent is asking for work, and is left out too.
fn obstacle(host: &HostStatus) -> Option<&idlegrid_api::Reason> {
    let is_present =
        matches!(host.state, HostState::Waiting | HostState::Disabled | HostState::Quarantined);
    host.reason.as_ref().filter(|reason| is_present && reason.cause != Cause::NoWork)
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.title())?;
        let causes = self.holds.iter().map(|pause| &pause.text).chain(&self.why);
        let lines = (causes.map(|text| ("because", text.clone())))
            .chain(self.advice.clone().map(|advice| ("advice", advice)))
            .chain(self.facts())
            .chain(self.notes.iter().map(|note| ("note", note.clone())));
        for (label, text) in lines {
            write!(f, "\n  {label:<9}{text}")?;
        }
        Ok(())
    }
}
