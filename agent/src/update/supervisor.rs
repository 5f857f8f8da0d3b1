//! Starts the latest release in place of this program, and goes back if a new one fails its trial.
//!
//! A release on trial runs as a child process, which stops when its standard input is closed. On Unix one that has
//! passed replaces this process. Windows cannot do that, so there it is a child too.

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use idlegrid_common::HashingWriter;
use idlegrid_common::build::Stamp;
use idlegrid_common::protocol::{Release, UpdateStage};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::report;
use super::state::{Trial, UpdateState, program_path};
use crate::DataFolder;
use crate::identity::Identity;
use crate::limits_file::LimitsFile;

/// Set for an agent that a supervisor has started.
const SUPERVISED: &str = "IDLEGRID_SUPERVISED";
/// The exit code with which such an agent asks for the next release to be started.
const RESTART_CODE: i32 = 75;
const STOPPING_TIME: Duration = Duration::from_secs(20);
/// A trial's time is counted in these steps, so that it stands still while the PC sleeps.
const TICK: Duration = Duration::from_secs(1);

pub fn is_supervised() -> bool {
    std::env::var_os(SUPERVISED).is_some()
}

/// Call it in a supervised agent, once that is up. `stop` is cancelled when the supervisor asks for that, or dies.
pub fn follow_supervisor(folder: &DataFolder, stop: CancellationToken) -> Result<()> {
    std::thread::Builder::new().spawn(move || {
        std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).ok();
        stop.cancel();
    })?;
    let mut state = UpdateState::load(folder);
    let Some(trial) = &mut state.trial else { return Ok(()) };
    trial.has_started = true;
    state.save(folder)
}

/// Call it once the agent has stopped for an update. If it returns, call [`Supervisor::run`] again.
pub fn restart() {
    if is_supervised() {
        std::process::exit(RESTART_CODE);
    }
    // A new process has none of the memory that the agent has used.
    #[cfg(unix)]
    if let Ok(own) = crate::child_processes::own_program() {
        use std::os::unix::process::CommandExt;
        let mut arguments = std::env::args_os();
        let name = arguments.next().unwrap_or_default();
        let error = std::process::Command::new(own).arg0(name).args(arguments).exec();
        tracing::warn!("cannot start afresh: {error}");
    }
}

pub struct Supervisor<'a> {
    pub folder: &'a DataFolder,
    /// Those with which a release is started.
    pub arguments: Vec<OsString>,
    pub stop: &'a CancellationToken,
}

impl Supervisor<'_> {
    /// Runs later releases until one ends for good, and returns its exit code. `None` if this program is to be the
    /// agent.
    pub async fn run(&self) -> Result<Option<i32>> {
        let own = Stamp::own().release;
        loop {
            let mut state = UpdateState::load(self.folder);
            state.trial.take_if(|trial| trial.release.version <= own);
            let on_trial = state.trial.as_ref().map(|trial| &trial.release);
            let Some(release) =
                on_trial.or(state.installed.as_ref().filter(|it| it.version > own)).cloned()
            else {
                return Ok(None);
            };
            if !is_own_file(&program_path(self.folder, &release)) {
                tracing::warn!(
                    "release {} belongs to another user, and is not started",
                    release.version
                );
                return Ok(None);
            }
            match self.start(&release, state).await {
                Ok(Some(RESTART_CODE)) => {}
                Ok(code) => return Ok(Some(code.unwrap_or(1))),
                Err(error) => self.roll_back(&release, format!("{error:#}"))?,
            }
        }
    }

    /// Returns the release's exit code. Fails if it is to be rolled back.
    async fn start(&self, release: &Release, mut state: UpdateState) -> Result<Option<i32>> {
        let program = program_path(self.folder, release);
        let mut hashed = HashingWriter::new(std::io::sink());
        File::open(&program)
            .and_then(|mut file| std::io::copy(&mut file, &mut hashed))
            .context("it cannot be read")?;
        ensure!(hashed.digest() == release.digest, "its file has been changed");
        let mut command = Command::new(program);
        command.args(&self.arguments);
        let patience = state.trial.as_ref().map(|trial| trial.patience);
        #[cfg(unix)]
        if patience.is_none() {
            bail!(
                "it cannot be started: {}",
                std::os::unix::process::CommandExt::exec(command.as_std_mut())
            );
        }
        if let Some(trial) = state.trial.as_mut().filter(|trial| trial.has_started) {
            trial.has_started = false;
            state.save(self.folder).ok();
        }
        command.env(SUPERVISED, "1").stdin(Stdio::piped());
        let mut child = command.spawn().context("it cannot be started")?;
        let pipe = child.stdin.take();
        idlegrid_system::trim_memory();
        let is_overdue = tokio::select! {
            status = child.wait() => return self.judge(release, status?),
            () = self.stop.cancelled() => false,
            () = self.until_overdue(release, patience.unwrap_or(Duration::MAX)) => true,
        };
        drop(pipe);
        if timeout(STOPPING_TIME, child.wait()).await.is_err() {
            child.kill().await.ok();
        }
        if is_overdue {
            bail!("it did not reach the server in time, although the earlier release does");
        }
        Ok(Some(0))
    }

    fn trial_of(&self, release: &Release) -> Option<Trial> {
        UpdateState::load(self.folder).trial.filter(|trial| trial.release == *release)
    }

    fn judge(&self, release: &Release, status: ExitStatus) -> Result<Option<i32>> {
        match self.trial_of(release) {
            _ if self.stop.is_cancelled() => Ok(Some(0)),
            Some(trial) if !(trial.has_started && status.success()) => {
                Err(anyhow!("it ended on trial ({status})"))
            }
            _ => Ok(status.code()),
        }
    }

    /// Returns if the release is still on trial after `patience`, while the server can be reached.
    async fn until_overdue(&self, release: &Release, patience: Duration) {
        let mut time_left = patience;
        while self.trial_of(release).is_some() {
            if time_left.is_zero() {
                if self.reaches_server().await.is_ok() {
                    return;
                }
                time_left = patience;
            }
            sleep(TICK).await;
            time_left = time_left.saturating_sub(TICK);
        }
        std::future::pending().await
    }

    async fn reaches_server(&self) -> Result<()> {
        let limits = LimitsFile::read(self.folder)?.limits(self.folder)?;
        Identity::load(self.folder)?.connection(watch::channel(limits).1).own_host().await?;
        Ok(())
    }

    fn roll_back(&self, release: &Release, cause: String) -> Result<()> {
        let mut state = UpdateState::load(self.folder);
        let report = report(release, UpdateStage::RolledBack, Some(cause));
        tracing::warn!("{report}");
        // A release that has passed, and whose file has since been lost, may be downloaded again.
        state.outcome = state.trial.take_if(|trial| trial.release == *release).map(|_| report);
        state.installed.take_if(|installed| installed == release);
        state.remove_other_programs(self.folder);
        state.save(self.folder)
    }
}

/// Root may run the agent in a service's folder, and must not start what the service's account has put there.
fn is_own_file(path: &Path) -> bool {
    #[cfg(unix)]
    let is_foreign = |it: std::fs::Metadata| {
        std::os::unix::fs::MetadataExt::uid(&it) != rustix::process::geteuid().as_raw()
    };
    #[cfg(not(unix))]
    let is_foreign = |_| false;
    !path.parent().is_some_and(|folder| folder.symlink_metadata().is_ok_and(is_foreign))
}
