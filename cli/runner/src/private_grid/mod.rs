//! A grid on this PC alone: a real server on loopback and real agents, within this process.

pub mod work_folder;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use idlegrid_agent::limits::{Bounded, MAX_THREADS};
use idlegrid_agent::{Activity, Agent, DataFolder, DeviceChoice, Limits};
use idlegrid_api::spec::{JobSpec, Verify};
use idlegrid_common::JoinLink;
use idlegrid_console::count_parser;
use idlegrid_files::Upload;
use idlegrid_server::{Borrower, Config, Places, Server, Timing};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use crate::client::{Client, LARGE_BYTES};
use crate::private::work_folder::WorkFolder;

const MAX_AGENTS: u64 = 64;
/// Calls cost next to nothing here, and they move the progress bar.
const HEARTBEAT: Duration = Duration::from_millis(500);

#[derive(Args, Clone, Copy, Default, PartialEq)]
#[command(next_help_heading = "Private grid")]
pub struct Fleet {
    /// How many agents to start
    #[arg(long, value_name = "N", value_parser = count_parser(MAX_AGENTS))]
    pub agents: Option<usize>,
    /// Which devices they use [default: auto]
    #[arg(long, value_enum)]
    pub device: Option<DeviceChoice>,
    /// CPU threads for each agent [default: the cores, shared out]
    #[arg(long, value_name = "N", value_parser = count_parser(MAX_THREADS.into()))]
    pub threads: Option<usize>,
    #[arg(skip)]
    pub kernels: OwnKernels,
}

/// Whether its agents run owners' kernels, which takes a moment more to set up.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum OwnKernels {
    #[default]
    Unused,
    Welcome,
    /// The grid is of no use without them.
    Needed,
}

impl Fleet {
    /// The owner's own PC takes the owner's own kernel, and a quorum takes two hosts.
    pub fn for_job(self, spec: &JobSpec) -> Self {
        let is_custom = spec.kind.is_custom();
        let agents =
            if spec.verify == Verify::Quorum { self.agents.max(Some(2)) } else { self.agents };
        Self {
            agents,
            kernels: if is_custom { OwnKernels::Needed } else { OwnKernels::Unused },
            ..self
        }
    }
}

pub struct PrivateGrid {
    pub client: Client,
    pub admin_token: String,
    pub join_link: JoinLink,
    /// It signs a browser in as the admin, once.
    pub sign_in_link: String,
    /// How many devices its agents have.
    pub devices: u32,
    /// What each agent is doing.
    pub activity: Vec<watch::Receiver<Activity>>,
    borrower: Borrower,
    agents: (CancellationToken, JoinSet<Result<()>>),
    server: (CancellationToken, JoinHandle<Result<()>>),
    folder: WorkFolder,
}

/// Where compiled kernels outlive a private grid.
pub fn kernel_cache() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("idlegrid").join("kernels"))
        .filter(|folder| std::fs::create_dir_all(folder).is_ok())
}

/// A server on loopback that keeps everything in `folder`.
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
    }
}

impl PrivateGrid {
    /// A new grid, which leaves nothing behind.
    pub async fn start(fleet: Fleet) -> Result<Self> {
        Self::start_in(WorkFolder::open(None)?, fleet).await
    }

    /// A grid that goes on with any job that is in its folder.
    pub async fn start_in(folder: WorkFolder, fleet: Fleet) -> Result<Self> {
        let timing = Timing { heartbeat: HEARTBEAT, ..Timing::default() };
        let config = Config { timing, is_durable: false, ..server_config(&folder.path) };
        let stop_server = CancellationToken::new();
        let stop_agents = CancellationToken::new();
        let server = Server::start(config, stop_server.clone()).await.with_context(|| {
            format!("cannot start a private grid in {} (--fresh empties it)", folder.path.display())
        })?;
        let admin_token = server.admin_token.clone();
        let join_link = server.join_link.clone();
        let borrower = server.borrower();
        let sign_in_link = format!("{}{}", server.local.url, server.sign_in_path()?);
        let server = tokio::spawn(server.run());

        // The agents of an earlier run had joined at another port, so these join afresh.
        let agent_folders = folder.path.join("agents");
        std::fs::remove_dir_all(&agent_folders).ok();
        let count = fleet.agents.unwrap_or(1);
        let mut agents = JoinSet::new();
        let mut activity = Vec::new();
        let mut devices = 0;
        for index in 0..count {
            let threads =
                fleet.threads.or((count > 1).then(|| idlegrid_agent::cores().div_ceil(count)));
            let limits = Limits {
                device: match fleet.device.unwrap_or_default() {
                    // The first agent has the GPUs.
                    DeviceChoice::Auto if index > 0 && fleet.kernels != OwnKernels::Needed => {
                        DeviceChoice::Native
                    }
                    choice => choice,
                },
                threads: threads.map(|threads| Bounded(threads as u32)),
                allow_custom: fleet.kernels != OwnKernels::Unused,
                ..Limits::default()
            };
            let data = DataFolder::at(agent_folders.join(index.to_string()))?;
            let config = idlegrid_agent::Config::steady(data, join_link.clone(), limits);
            let agent =
                Agent::start(idlegrid_agent::Config { kernel_cache: kernel_cache(), ..config })
                    .await?;
            if let Some(Err(why)) = agent
                .devices
                .iter()
                .map(|device| device.custom_device())
                .min_by_key(|custom| custom.is_err())
                && fleet.kernels == OwnKernels::Needed
            {
                bail!("this PC cannot run owners' kernels: {why}");
            }
            devices += agent.devices.len() as u32;
            activity.push(agent.activity());
            agents.spawn(agent.run(stop_agents.clone()));
        }
        let client = Client::new(&join_link.server, &admin_token)?;
        Ok(Self {
            client,
            admin_token,
            join_link,
            sign_in_link,
            devices,
            activity,
            borrower,
            agents: (stop_agents, agents),
            server: (stop_server, server),
            folder,
        })
    }

    /// Saves copying large files. Any that cannot be lent is uploaded as usual.
    pub async fn lend(&self, upload: &Upload) {
        let mut lending = JoinSet::new();
        for (_, file) in upload.files().filter(|(_, file)| file.length > LARGE_BYTES) {
            let borrower = self.borrower.clone();
            let file = file.clone();
            lending.spawn_blocking(move || borrower(&file));
        }
        lending.join_all().await;
    }

    /// Stops it and deletes its files.
    pub async fn stop(self) {
        self.shut_down().await.delete();
    }

    /// Stops it, and returns its folder. A failure in stopping changes nothing for its user.
    pub async fn shut_down(self) -> WorkFolder {
        self.agents.0.cancel();
        self.agents.1.join_all().await;
        self.server.0.cancel();
        self.server.1.await.ok();
        self.folder
    }
}
