//! The agent's command line, which `idlegrid agent` and `idlegrid-agent` share.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use clap::{Args, Subcommand, ValueEnum};
use idlegrid_common::{ByteSize, JoinLink};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::hardware::DEFAULT_CACHE;
use crate::process::{Outcome, WrongCall};
use crate::{Agent, Config, DeviceChoice, Devices, Hardware, Limits};

/// Reads a number of threads, or of agents, from the command line.
pub fn count_parser(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

/// The most threads that can be asked for.
pub const MAX_THREADS: u64 = 1024;

/// What an agent can be told to do.
#[derive(Subcommand)]
pub enum AgentCommand {
    /// Work for a grid, in the foreground, until Ctrl-C or SIGTERM
    Run(RunArguments),
}

/// The arguments of `run`.
#[derive(Args)]
pub struct RunArguments {
    /// The folder for this PC's identity and caches [default: in the user's data folder]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The link that the server printed; needed only the first time
    #[arg(long, value_name = "URL")]
    join: Option<JoinLink>,
    /// When to compute
    #[arg(long, value_enum, default_value_t = When::Always)]
    when: When,
    /// Which devices to use
    #[arg(long, value_enum, default_value_t)]
    device: DeviceChoice,
    /// Threads for the CPU [default: all cores, less one for each GPU]
    #[arg(long, value_name = "N", value_parser = count_parser(MAX_THREADS))]
    threads: Option<usize>,
    /// Also run owners' own kernels, in the system's sandbox
    #[arg(long)]
    allow_custom: bool,
    /// The most that the cache of inputs may hold
    #[arg(long, value_name = "SIZE", default_value_t = DEFAULT_CACHE)]
    cache_limit: ByteSize,
    /// The most memory that jobs' data may take on each device [default: three quarters of it]
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum When {
    /// Whether or not someone is using the PC
    Always,
}

impl AgentCommand {
    /// Carries the command out.
    pub async fn run(self, stop: CancellationToken) -> Result<Outcome> {
        let Self::Run(RunArguments {
            data,
            join,
            when: When::Always,
            device,
            threads,
            allow_custom,
            cache_limit,
            memory_limit,
        }) = self;
        let data = data.or_else(|| Some(dirs::data_local_dir()?.join("idlegrid").join("agent")));
        let data = data.ok_or_else(|| {
            WrongCall("this user has no data folder; name one with --data".into())
        })?;
        let config = Config {
            kernel_cache: None,
            data,
            join,
            devices: Devices::Real(device),
            threads,
            limits: Limits { allow_custom, cache: cache_limit, memory: memory_limit },
        };

        let agent = stop.run_until_cancelled(Agent::start(config)).await.transpose()?;
        let host = agent.as_ref().map(|agent| agent.id);
        if let Some(agent) = agent {
            for Hardware { description: device, custom, .. } in &agent.devices {
                if let (Err(why), true) = (custom, allow_custom) {
                    tracing::warn!("owners' kernels are refused on {}: {why}", device.name);
                }
                tracing::info!(
                    "working as host {} with {} ({})",
                    agent.id,
                    device.name,
                    device.driver
                );
            }
            agent.run(stop).await?;
        }
        Ok(Outcome { text: String::new(), json: json!({"host": host}) })
    }
}
