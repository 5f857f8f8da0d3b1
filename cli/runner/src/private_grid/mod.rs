//! A grid on this PC alone: a real server on loopback and real agents, within this process.

mod agent_flags;
mod work_folder;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::future::LocalBoxFuture;
use idlegrid_agent::{Activity, Agent, DataFolder, Limits};
use idlegrid_api::spec::{JobSpec, Verify};
use idlegrid_api::{JobState, JobStatus};
use idlegrid_client::rest::{Client, LARGE_FILE_BYTES};
use idlegrid_common::task::Access;
use idlegrid_common::{ByteSize, JobId, JoinLink};
use idlegrid_console::{Outcome, note};
use idlegrid_files::Upload;
use idlegrid_server::{Borrower, Config, Places, Server, Timing};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;

pub use self::agent_flags::{AgentFlags, CustomKernels};
pub(crate) use self::work_folder::{KEPT_DAYS, WorkFolder, is_stale, user_folder};
use crate::output::{FrameFiles, OutputFile};
use crate::progress::OnDeviceFailure;
use crate::results::{ended_partly, save_partial, wait_and_save};

/// Agents report often, since calls on loopback are cheap and each one moves the progress bar.
const HEARTBEAT: Duration = Duration::from_millis(500);

/// A running server and its agents.
pub struct PrivateGrid {
    /// Calls the server as its admin.
    pub client: Client,
    /// The token that `client` uses.
    pub admin_token: String,
    /// The link with which the agents have joined.
    pub join_link: JoinLink,
    /// A link that signs a browser in as the admin, once.
    pub sign_in_link: String,
    /// How many devices the agents have in all, or how many slots if they run programs.
    pub devices: u32,
    /// Why its agents cannot run programs, if their limits allow those and they cannot.
    pub program_problem: Option<String>,
    /// What each agent is doing.
    pub activity: Vec<watch::Receiver<Activity>>,
    borrower: Borrower,
    stop_agents: CancellationToken,
    agents: JoinSet<Result<()>>,
    stop_server: CancellationToken,
    server: JoinHandle<Result<()>>,
    folder: WorkFolder,
}

/// The folder in which compiled kernels are kept between runs, if it can be made.
pub fn kernel_cache() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("idlegrid").join("kernels"))
        .filter(|folder| std::fs::create_dir_all(folder).is_ok())
}

/// The settings of a server on loopback that keeps everything in `folder`.
pub fn server_config(folder: &Path) -> Config {
    Config {
        places: Places::within(folder.join("server")),
        listen: "127.0.0.1:0".into(),
        public_url: None,
        transport: Default::default(),
        open_signup: None,
        peer_address: None,
        timing: Timing::default(),
        memory: None,
        is_durable: true,
        takes_sleep_jobs: false,
        accepts_lost_blobs: false,
        mailer: None,
    }
}

/// The limits of agents that run programs, and give those whatever `access` they ask for.
pub(crate) fn program_limits(access: Access, has_sandbox: bool) -> Limits {
    Limits {
        allow_programs: true,
        program_sandbox: has_sandbox,
        program_accounts: vec!["admin".into()],
        program_network: access.network,
        program_folders: access.folders,
        program_writable_folders: access.writable_folders,
        disk: ByteSize(1 << 40),
        ..Limits::default()
    }
}

impl PrivateGrid {
    /// Starts a grid in an empty folder.
    pub async fn start(flags: AgentFlags) -> Result<Self> {
        Self::start_in(WorkFolder::open(None)?, flags, Limits::default()).await
    }

    /// Starts a grid that resumes any job that an earlier run left in `folder`. Its agents have `limits`,
    /// but for those that the flags set.
    pub(crate) fn start_in(
        folder: WorkFolder,
        flags: AgentFlags,
        limits: Limits,
    ) -> LocalBoxFuture<'static, Result<Self>> {
        Box::pin(async move {
            let timing = Timing { heartbeat: HEARTBEAT, ..Timing::default() };
            let config = Config { timing, is_durable: false, ..server_config(&folder.path) };
            let stop_server = CancellationToken::new();
            let server = Server::start(config, stop_server.clone()).await.with_context(|| {
                let folder = folder.path.display();
                format!("cannot start a private grid in {folder} (--fresh empties it)")
            })?;
            let mut grid = Self {
                client: crate::connect(&server.join_link.server, &server.admin_token)?,
                admin_token: server.admin_token.clone(),
                join_link: server.join_link.clone(),
                sign_in_link: format!("{}{}", server.local.url, server.sign_in_path()?),
                devices: 0,
                program_problem: None,
                activity: Vec::new(),
                borrower: server.borrower(),
                stop_agents: CancellationToken::new(),
                agents: JoinSet::new(),
                stop_server,
                server: tokio::spawn(server.run()),
                folder,
            };
            grid.start_agents(flags, limits).await?;
            Ok(grid)
        })
    }

    async fn start_agents(&mut self, flags: AgentFlags, limits: Limits) -> Result<()> {
        // The agents of an earlier run joined a server at another port, so their identities are of no use.
        let folders = self.folder.path.join("agents");
        std::fs::remove_dir_all(&folders).ok();
        for index in 0..flags.count() {
            let data = DataFolder::at(folders.join(index.to_string()))?;
            let config = idlegrid_agent::Config::always_available(
                data,
                self.join_link.clone(),
                flags.limits(index, limits.clone()),
            );
            let agent =
                Agent::start(idlegrid_agent::Config { kernel_cache: kernel_cache(), ..config })
                    .await?;
            // The best device is an error only if none of them can run an owner's kernel.
            let custom_devices = agent.devices().iter().map(|device| device.custom_device());
            if let Some(Err(why)) = custom_devices.min_by_key(|custom| custom.is_err())
                && flags.custom_kernels == CustomKernels::Required
            {
                bail!("this PC cannot run owners' kernels: {why}");
            }
            self.devices +=
                if limits.allow_programs { agent.slots() } else { agent.devices().len() } as u32;
            if limits.allow_programs && agent.slots() == 0 {
                self.program_problem =
                    Some(agent.program_problem().unwrap_or("it lends no CPU").into());
            }
            self.activity.push(agent.activity());
            self.agents.spawn(agent.run(self.stop_agents.clone()));
        }
        Ok(())
    }

    /// Fails, and stops the grid, if its agents cannot run programs.
    pub(crate) async fn with_programs(self) -> Result<Self> {
        let Some(why) = self.program_problem.clone() else { return Ok(self) };
        self.shut_down().await.keep();
        bail!("this PC cannot run programs: {why}. With --no-sandbox they run as you, unconfined")
    }

    /// Runs a job, or resumes the one that an earlier run left, and saves its result.
    pub fn run_job<'a>(
        &'a self,
        spec: &'a JobSpec,
        upload: &'a Upload,
        output: &'a OutputFile,
    ) -> LocalBoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let began = Instant::now();
            self.share_large_files(upload).await;
            let job = match self.resumable_job().await? {
                Some(job) => {
                    let done = idlegrid_common::words::percent(job.progress);
                    note(format_args!("Going on from {done}, where this stopped before"));
                    job
                }
                None => {
                    // Spot checks guard against other people's PCs, and a private grid has none.
                    let verify =
                        if spec.verify == Verify::Spot { Verify::None } else { spec.verify };
                    self.client.submit(&JobSpec { verify, ..spec.clone() }, upload).await?
                }
            };
            let on_failure = OnDeviceFailure::GiveUp { devices: self.devices };
            let id = job.id;
            let outcome = wait_and_save(&self.client, job, output, began, on_failure).await;
            if outcome.is_err() {
                self.save_what_is_computed(id, output).await;
            }
            outcome
        })
    }

    /// Saves a failed job's partial result beside its output, since the grid is about to be deleted.
    async fn save_what_is_computed(&self, id: JobId, output: &OutputFile) {
        let Some(job) = ended_partly(&self.client, id).await else { return };
        // Numbered frames have been saved as they ended.
        if FrameFiles::of(&self.client, &job, output).is_none() {
            match save_partial(&self.client, &job, &output.for_partial()).await {
                Ok((written, _)) => note(format_args!("Wrote {written}")),
                Err(error) => note(format_args!("warning: no partial result is saved: {error:#}")),
            }
        }
    }

    /// The grid's latest job, unless it has failed or been cancelled.
    pub(crate) async fn resumable_job(&self) -> Result<Option<JobStatus>> {
        let latest = self.client.list_jobs(&(), None, 1).await?.items.pop();
        Ok(latest.filter(|job| !matches!(job.state, JobState::Failed | JobState::Cancelled)))
    }

    /// Lets the server read large files in place, so that they are not copied. If that fails for a file,
    /// the file is uploaded as usual.
    pub(crate) async fn share_large_files(&self, upload: &Upload) {
        let mut sharing = JoinSet::new();
        for (_, file) in upload.files().filter(|(_, file)| file.length > LARGE_FILE_BYTES) {
            let borrower = self.borrower.clone();
            let file = file.clone();
            sharing.spawn_blocking(move || borrower(&file));
        }
        sharing.join_all().await;
    }

    /// Stops the grid and deletes its files.
    pub async fn stop(self) {
        self.shut_down().await.delete();
    }

    /// Stops the grid and returns its folder. Errors in stopping are ignored: the user can do nothing about
    /// them.
    pub(crate) async fn shut_down(self) -> WorkFolder {
        self.stop_agents.cancel();
        self.agents.join_all().await;
        self.stop_server.cancel();
        self.server.await.ok();
        self.folder
    }
}
