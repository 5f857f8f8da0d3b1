//! The agent: it lends a PC's devices to a grid. It knows no job kind.
//!
//! [`Agent::start`] joins and finds the devices. Each device then has its own loop (`device`),
//! which talks to the server and feeds a child process (`child`) that runs the kernels.

mod cache;
pub mod child;
pub mod command;
mod device;
mod hardware;
pub mod http;
mod identity;
pub mod process;
mod uplink;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use idlegrid_common::protocol::MAX_DEVICES;
use idlegrid_common::{DeviceIndex, HostId, JoinLink};
use idlegrid_kernels::DeviceDescription;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::cache::Cache;
use self::child::Setup;
pub use self::hardware::{DeviceChoice, cores};
use self::uplink::Uplink;

/// How to run an agent.
pub struct Config {
    /// The folder for its identity and its cache of inputs.
    pub data: PathBuf,
    /// The folder for compiled kernels.
    pub kernel_cache: Option<PathBuf>,
    /// The grid to join. Without it, the one that it joined before.
    pub join: Option<JoinLink>,
    /// Which devices to use.
    pub devices: Devices,
    /// How many threads the CPU runs; by default, one for each core that no GPU needs.
    pub threads: Option<usize>,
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
    pub devices: Vec<DeviceDescription>,
    host: Arc<Host>,
    threads: usize,
    kernel_cache: Option<PathBuf>,
    _lock: File,
}

impl Agent {
    /// Finds the devices and joins. While the server cannot be reached, it goes on trying.
    pub async fn start(config: Config) -> Result<Self> {
        let lock = identity::lock_folder(&config.data, config.join.is_some())?;
        let mut devices = match config.devices {
            Devices::Real(choice) => hardware::find(choice, config.threads).await?,
            Devices::Sleeper(speed) => vec![DeviceDescription::sleeper(speed)],
        };
        devices.truncate(MAX_DEVICES);
        let (id, uplink) = identity::establish(&config.data, config.join).await?;
        let host = Host {
            uplink,
            cache: Cache::open(&config.data.join("inputs"))?,
            activity: watch::Sender::default(),
        };
        let threads = config.threads.unwrap_or_else(|| hardware::spare_cores(&devices));
        Ok(Self {
            id,
            devices,
            host: Arc::new(host),
            threads,
            kernel_cache: config.kernel_cache,
            _lock: lock,
        })
    }

    /// Follows what it does.
    pub fn activity(&self) -> watch::Receiver<Activity> {
        self.host.activity.subscribe()
    }

    /// Works until `stop`, then reports what is finished and hands back the rest.
    pub async fn run(self, stop: CancellationToken) -> Result<()> {
        let mut loops = JoinSet::new();
        for (index, description) in (0..).zip(&self.devices) {
            let setup = Setup {
                place: description.place,
                threads: self.threads,
                kernel_cache: self.kernel_cache.clone(),
            };
            loops.spawn(device::work(
                Arc::clone(&self.host),
                DeviceIndex(index),
                description.clone(),
                setup,
                stop.clone(),
            ));
        }
        while let Some(ended) = loops.join_next().await {
            ended??;
        }
        Ok(())
    }
}
