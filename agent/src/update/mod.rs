//! Self-update.
//!
//! The [`Updater`] of a running agent checks a release, downloads it beside the others, lets the agent's tasks end, and
//! stops the agent. The [`supervisor`] then starts the new program on trial, and goes back if that fails. They tell
//! each other what has happened through the `state` in the agent's folder.
//!
//! The program that the system starts is never replaced, and neither is any file that a running agent uses.

mod download;
mod state;
pub mod supervisor;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use idlegrid_client::signing;
use idlegrid_common::Digest;
use idlegrid_common::build::Stamp;
use idlegrid_common::protocol::{
    AgentFacts, CheckInReply, MAX_RELEASE_BYTES, Release, UpdateKey, UpdateReport, UpdateStage,
    plain_text,
};
use idlegrid_limits::Updates;
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::state::{Trial, UpdateState};
use crate::connection::ServerConnection;
use crate::control::Controller;
use crate::identity::Identity;
use crate::until;

pub const NO_KEY: &str =
    "the grid had no update key when this PC joined; `join` it again to learn the key";
/// A release passes its trial after this many check-ins in a row, which by default take a minute.
const TRIAL_CHECK_INS: u32 = 6;
/// It fails if that takes this many times as long as it should, and also over `SHORTEST_PATIENCE`.
const PATIENCE_FACTOR: u32 = 10;
const SHORTEST_PATIENCE: Duration = Duration::from_secs(30);
const MAX_CAUSE_BYTES: usize = 500;

/// What the updater shares with the rest of a running agent.
#[derive(Default)]
pub struct UpdateControl {
    /// What has become of the latest release that was offered.
    pub report: watch::Sender<Option<UpdateReport>>,
    /// Whether the agent is to let its tasks end, and take no new work.
    pub draining: watch::Sender<bool>,
    /// The release to which the PC's user has agreed.
    accepted: watch::Sender<Option<Digest>>,
    wants_restart: AtomicBool,
}

impl UpdateControl {
    /// The release that waits for the PC's user to agree.
    pub fn question(&self) -> Option<UpdateReport> {
        self.report.borrow().clone().filter(|report| report.stage == UpdateStage::Asking)
    }

    /// Agrees to that release.
    pub fn accept(&self) -> Result<()> {
        let question = self.question().context("no release is waiting for your yes")?;
        self.accepted.send_replace(Some(question.digest));
        self.report.send_replace(Some(UpdateReport { stage: UpdateStage::Waiting, ..question }));
        Ok(())
    }

    /// Whether the agent has stopped so that a new release can start.
    pub fn wants_restart(&self) -> bool {
        self.wants_restart.load(Ordering::Relaxed)
    }
}

pub struct Updater {
    controller: Arc<Controller>,
    connection: Arc<ServerConnection>,
    key: Option<UpdateKey>,
    is_managed: bool,
    state: UpdateState,
    /// The check-ins in a row that have succeeded, if this program is on trial.
    trial_check_ins: Option<u32>,
    /// At most one download, which gives the release's hash.
    download: JoinSet<Result<Digest>>,
    downloaded: Option<Digest>,
    download_error: Option<String>,
    accepted: watch::Receiver<Option<Digest>>,
}

impl Updater {
    pub fn new(
        controller: Arc<Controller>,
        connection: Arc<ServerConnection>,
        identity: &Identity,
    ) -> Self {
        let state = UpdateState::load(&controller.folder);
        let trial =
            state.trial.as_ref().filter(|trial| trial.release.version == Stamp::own().release);
        let report = trial.map(|trial| report(&trial.release, UpdateStage::Trying, None));
        controller.update.report.send_replace(report.or(state.outcome.clone()));
        Self {
            trial_check_ins: trial.map(|_| 0),
            accepted: controller.update.accepted.subscribe(),
            controller,
            connection,
            key: identity.update_key,
            is_managed: identity.is_managed(),
            state,
            download: JoinSet::new(),
            downloaded: None,
            download_error: None,
        }
    }

    /// Takes the next step. `sent` is what the call said, and `interval` is the time between calls.
    pub fn on_reply(&mut self, sent: &AgentFacts, reply: &CheckInReply, interval: Duration) {
        if self.trial_check_ins.is_some() {
            return self.count_check_in();
        }
        let has_failed = |release: &Release| {
            let failed =
                self.state.outcome.as_ref().filter(|it| it.stage == UpdateStage::RolledBack);
            failed.is_some_and(|failed| failed.digest == release.digest)
        };
        let Some(release) = reply.release.as_ref().filter(|release| !has_failed(release)) else {
            return self.hold(self.state.outcome.clone());
        };
        if let Err(error) =
            check(release, &Stamp::own(), self.key).and_then(|()| self.check_limits())
        {
            return self.hold(Some(report(
                release,
                UpdateStage::Refused,
                Some(format!("{error:#}")),
            )));
        } else if self.must_ask() && *self.accepted.borrow() != Some(release.digest) {
            return self.hold(Some(report(release, UpdateStage::Asking, None)));
        } else if !reply.may_install {
            return self.hold(Some(report(release, UpdateStage::Waiting, None)));
        }
        let trying = report(release, UpdateStage::Trying, None);
        if self.downloaded != Some(release.digest) {
            self.start_download(release);
            self.publish(Some(report(release, UpdateStage::Waiting, self.download_error.clone())));
        } else if sent.update.as_ref() == Some(&trying) {
            // The server has let it go ahead just now, so the rollout has not been halted meanwhile.
            self.restart(
                release,
                SHORTEST_PATIENCE.max(interval * TRIAL_CHECK_INS * PATIENCE_FACTOR),
            );
        } else if self.controller.activity.borrow().is_drained {
            self.publish(Some(trying));
        } else {
            self.controller.update.draining.send_replace(true);
            self.publish(Some(report(
                release,
                UpdateStage::Waiting,
                Some("its tasks must end first".into()),
            )));
        }
    }

    /// Returns when the next step can be taken, and the server should be called for it.
    pub async fn until_news(&mut self) {
        let control = &self.controller.update;
        let is_trying =
            control.report.borrow().as_ref().is_some_and(|it| it.stage == UpdateStage::Trying);
        let is_draining = *control.draining.borrow() && !is_trying;
        let activity = self.controller.activity.subscribe();
        let downloaded = tokio::select! {
            Some(Ok(downloaded)) = self.download.join_next() => downloaded,
            Ok(()) = self.accepted.changed() => return,
            () = until(&activity, |activity| activity.is_drained), if is_draining => return,
        };
        self.download_error = downloaded.as_ref().err().map(|error| format!("{error:#}"));
        match downloaded {
            Ok(digest) => self.downloaded = Some(digest),
            // It is tried again after the next call, which is not brought forward for that.
            Err(_) => std::future::pending().await,
        }
    }

    fn check_limits(&self) -> Result<()> {
        ensure!(
            self.controller.limits.borrow().updates != Updates::Never,
            "this PC's limit `updates` is \"never\""
        );
        Ok(())
    }

    fn must_ask(&self) -> bool {
        match self.controller.limits.borrow().updates {
            Updates::Auto => !self.is_managed,
            updates => updates != Updates::Always,
        }
    }

    fn start_download(&mut self, release: &Release) {
        if self.download.is_empty() {
            let folder = self.controller.folder.clone();
            self.download.spawn(download::fetch(
                folder,
                Arc::clone(&self.connection),
                release.clone(),
            ));
        }
    }

    /// Stops any update that is under way, and lets the agent work.
    fn hold(&mut self, report: Option<UpdateReport>) {
        self.download.abort_all();
        self.controller.update.draining.send_if_modified(std::mem::take);
        self.publish(report);
    }

    fn publish(&self, report: Option<UpdateReport>) {
        let shown = &self.controller.update.report;
        if *shown.borrow() != report {
            report.iter().for_each(|report| tracing::info!("{report}"));
            shown.send_replace(report);
        }
    }

    fn restart(&mut self, release: &Release, patience: Duration) {
        let trial = Trial { release: release.clone(), patience, has_started: false };
        let state = UpdateState { trial: Some(trial), ..self.state.clone() };
        if let Err(error) = state.save(&self.controller.folder) {
            return self.hold(Some(report(
                release,
                UpdateStage::Waiting,
                Some(format!("{error:#}")),
            )));
        }
        self.controller.update.wants_restart.store(true, Ordering::Relaxed);
        self.controller.stop.cancel();
    }

    fn count_check_in(&mut self) {
        let is_failing = self.controller.activity.borrow().is_sync_failing;
        self.trial_check_ins =
            self.trial_check_ins.map(|count| if is_failing { 0 } else { count + 1 });
        let Some(Trial { release, .. }) = self.state.trial.clone() else { return };
        let outcome = Some(report(&release, UpdateStage::Installed, None));
        let passed = UpdateState { installed: Some(release), trial: None, outcome };
        if self.trial_check_ins >= Some(TRIAL_CHECK_INS)
            && passed.save(&self.controller.folder).is_ok()
        {
            passed.remove_other_programs(&self.controller.folder);
            self.trial_check_ins = None;
            self.publish(passed.outcome.clone());
            self.state = passed;
        }
    }
}

fn report(release: &Release, stage: UpdateStage, cause: Option<String>) -> UpdateReport {
    let cause = cause.map(|cause| plain_text(&cause, MAX_CAUSE_BYTES));
    UpdateReport { version: release.version.clone(), digest: release.digest, stage, cause }
}

/// Fails unless this agent may install the release. Nothing that the server says is relied on.
fn check(release: &Release, own: &Stamp, key: Option<UpdateKey>) -> Result<()> {
    signing::verify(release, key.context(NO_KEY)?)?;
    ensure!(
        release.platform == own.platform,
        "it is for {}, and this PC is {}",
        release.platform,
        own.platform
    );
    ensure!(release.version > own.release, "it is not later than this PC's {}", own.release);
    ensure!(release.bytes <= MAX_RELEASE_BYTES, "it is too large");
    Ok(())
}

#[cfg(test)]
mod tests {
    use idlegrid_client::signing::SigningKey;

    use super::*;

    #[test]
    fn only_a_later_release_for_this_platform_that_is_signed_as_it_is_passes() {
        let [key, other_key] =
            [(); 2].map(|()| SigningKey::from_pem(&SigningKey::generate_pem().unwrap()).unwrap());
        let program =
            |stamp: &str| format!("{:\0<128}", format!("\x01idlegrid build stamp 1:{stamp}"));
        let signed = |stamp| key.sign(program(stamp).as_bytes()).unwrap();
        let own = Stamp::find(program("2.0.0 linux-x86_64").as_bytes()).unwrap();
        let good = signed("2.0.1 linux-x86_64");
        check(&good, &own, key.public().ok()).unwrap();
        assert_eq!(check(&good, &own, None).unwrap_err().to_string(), NO_KEY);
        for (release, cause) in [
            (signed("2.0.0 linux-x86_64"), "not later"),
            (signed("2.0.0-rc.1 linux-x86_64"), "not later"),
            (signed("2.0.1 linux-aarch64"), "it is for linux-aarch64"),
            (other_key.sign(program("2.0.1 linux-x86_64").as_bytes()).unwrap(), "not signed with"),
            (Release { signature: String::new(), ..good.clone() }, "not signed"),
            (Release { digest: Digest::of(b""), ..good.clone() }, "not signed with"),
            (
                Release { version: good.version.clone(), ..signed("1.0.0 linux-x86_64") },
                "not signed with",
            ),
            (
                Release { platform: own.platform.clone(), ..signed("2.0.1 linux-aarch64") },
                "not signed with",
            ),
        ] {
            let refusal = check(&release, &own, key.public().ok()).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
