//! The agent: it lends a PC's devices to a grid. It knows no job kind.
//!
//! [`Agent::start`] joins and finds the devices. Each device then has its own loop (`device`),
//! which talks to the server and feeds a child process (`child`) that runs the kernels.

mod cache;
pub mod child;
pub mod command;
mod device;
pub mod download;
mod hardware;
pub mod http;
mod identity;
pub mod process;
pub mod trial;
mod uplink;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use idlegrid_common::protocol::MAX_DEVICES;
use idlegrid_common::{DeviceIndex, HostId, JoinLink};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::cache::Cache;
use self::hardware::Offer;
pub use self::hardware::{DeviceChoice, Hardware, Limits, cores};
use self::uplink::Uplink;

/// How to run an agent.
pub struct Config {
    /// The folder for its identity and its cache of inputs.
    pub data: PathBuf,
    /// The folder for compiled kernels, if not within that.
    pub kernel_cache: Option<PathBuf>,
    /// The grid to join. Without it, the one that it joined before.
    pub join: Option<JoinLink>,
    /// Which devices to use.
    pub devices: Devices,
    /// How many threads the CPU runs; by default, one for each core that no GPU needs.
    pub threads: Option<usize>,
    /// What it may run and use.
    pub limits: Limits,
}

/// An agent's devices.
#[derive(Clone, Copy)]
pub enum Devices {
    /// Some of the PC's own.
    Real(DeviceChoice),
    /// One stand-in of this speed, which sleeps for each block's cost.
    Sleeper(f64),
}

/// What an agent has done since it started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    /// Leases that it was granted.
    pub leases: u64,
}

/// What the devices of one agent share.
struct Host {
    uplink: Uplink,
    cache: Cache,
    activity: watch::Sender<Activity>,
}

/// An agent that has joined, and knows its devices.
pub struct Agent {
    /// Its id on the grid.
    pub id: HostId,
    /// The devices that it will use.
    pub devices: Vec<Hardware>,
    host: Arc<Host>,
    _lock: File,
}

impl Agent {
    /// Finds the devices and joins. While the server cannot be reached, it goes on trying.
    pub async fn start(config: Config) -> Result<Self> {
        let lock = identity::lock_folder(&config.data, config.join.is_some())?;
        let offer = Offer {
            threads: config.threads,
            limits: config.limits,
            kernel_cache: config.kernel_cache.unwrap_or_else(|| config.data.join("kernels")),
            secret: config.data.join(identity::LOCK_FILE),
        };
        let mut devices = match config.devices {
            Devices::Real(choice) => hardware::find(choice, &offer).await?,
            Devices::Sleeper(speed) => vec![Hardware::sleeper(speed)],
        };
        devices.truncate(MAX_DEVICES);
        let (id, uplink) = identity::establish(&config.data, config.join).await?;
        let host = Host {
            uplink,
            cache: Cache::open(&config.data.join("inputs"), config.limits.cache.0)?,
            activity: watch::Sender::default(),
        };
        Ok(Self { id, devices, host: Arc::new(host), _lock: lock })
    }

    /// Follows what it does.
    pub fn activity(&self) -> watch::Receiver<Activity> {
        self.host.activity.subscribe()
    }

    /// Works until `stop`, then reports what is finished and hands back the rest.
    pub async fn run(self, stop: CancellationToken) -> Result<()> {
        let mut loops = JoinSet::new();
        for (index, hardware) in (0..).zip(self.devices) {
            let host = Arc::clone(&self.host);
            loops.spawn(device::work(host, DeviceIndex(index), hardware, stop.clone()));
        }
        while let Some(ended) = loops.join_next().await {
            ended??;
        }
        Ok(())
    }
}
