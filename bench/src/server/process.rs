//! A real server in a child process, so that its memory and CPU time can be measured and it can be killed.

use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use futures_util::{StreamExt, TryStreamExt, stream};
use idlegrid_client::rest::Client;
use idlegrid_common::{JobId, JoinLink};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::connection::host_of;
use super::fake_agent::{submit_blocks, submit_unrunnable};

/// The most blocks in one job, which is about as many as the largest picture has.
const JOB_BLOCKS: usize = 1_000_000;

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct ServerFlags {
    /// A scratch database, which keeps the hosts and their results [default: SQLite in a temporary folder]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Encrypt every connection, as a server does beyond loopback
    #[arg(long)]
    tls: bool,
}

/// The server's `--heartbeat`.
#[derive(Clone, Copy, PartialEq)]
pub enum Heartbeat {
    Default,
    /// For agents that ignore it. No lease then expires while a large fleet joins.
    Longest,
}

pub struct ServerProcess {
    server: Child,
    pub link: JoinLink,
    client: Client,
    flags: ServerFlags,
    heartbeat: Heartbeat,
    folder: TempDir,
}

impl ServerProcess {
    pub async fn start(flags: ServerFlags, heartbeat: Heartbeat) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("idlegrid-").tempdir()?;
        let server = serve(&folder, "127.0.0.1:0", &flags, heartbeat).await?;
        let read = |name| std::fs::read_to_string(folder.path().join(name));
        let link: JoinLink = read("join.url")?.trim().parse()?;
        let client = idlegrid_runner::connect(&link.server, read("admin.token")?.trim())?;
        Ok(Self { server, link, client, flags, heartbeat, folder })
    }

    pub async fn kill(&mut self) -> Result<()> {
        Ok(self.server.kill().await?)
    }

    /// Starts the server again on the same port, and returns once it is ready.
    pub async fn restart(&mut self) -> Result<()> {
        let address = host_of(&self.link.server);
        self.server = serve(&self.folder, address, &self.flags, self.heartbeat).await?;
        Ok(())
    }

    /// Submits jobs that have at least this many chunks in all.
    pub async fn submit(&self, chunks: usize) -> Result<Vec<JobId>> {
        let count = chunks.div_ceil(JOB_BLOCKS);
        stream::iter(0..count)
            .then(|_| submit_blocks(&self.client, chunks.div_ceil(count)))
            .try_collect()
            .await
    }

    /// Submits this many jobs that no fake agent can run.
    pub async fn submit_unrunnable(&self, count: usize) -> Result<()> {
        for _ in 0..count {
            submit_unrunnable(&self.client).await?;
        }
        Ok(())
    }

    /// Cancels the jobs, and returns how many of their blocks the server has stored.
    pub async fn cancel(&self, jobs: &[JobId]) -> Result<usize> {
        let mut stored = 0.0;
        for &job in jobs {
            let job = self.client.control_job(job, "cancel").await?;
            stored += (job.progress * job.blocks as f64).round();
        }
        Ok(stored as usize)
    }

    /// Cancels the jobs, and fails unless the server has stored exactly `acknowledged` of their blocks.
    pub async fn cancel_and_verify(&self, jobs: &[JobId], acknowledged: usize) -> Result<()> {
        let stored = self.cancel(jobs).await?;
        ensure!(
            acknowledged > 0 && stored == acknowledged,
            "{acknowledged} chunks were acknowledged, and {stored} stored"
        );
        Ok(())
    }

    /// The server's CPU time, to a hundredth of a second, without that of Postgres. Known only on Linux.
    pub fn cpu_seconds(&self) -> Option<f64> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.server.id()?)).ok()?;
        let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
        times.map(|ticks| Some(ticks.parse::<f64>().ok()? / 100.0)).sum()
    }

    /// The server's peak resident memory. Known only on Linux.
    pub fn peak_mib(&self) -> Option<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.server.id()?)).ok()?;
        let kib: f64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
        Some(kib / 1024.0)
    }
}

/// Starts `idlegrid serve`, without the user's `IDLEGRID_` variables, and returns once it is ready.
async fn serve(
    data: &TempDir,
    address: &str,
    flags: &ServerFlags,
    heartbeat: Heartbeat,
) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(["serve", "--listen", address, "--log-level=error"])
        .args((heartbeat == Heartbeat::Longest).then_some("--heartbeat=60"))
        // With a JSON log the server's advice is logged as warnings, which the log level then hides.
        .arg("--log-format=json")
        // A scratch database may have been used before, with blobs that have gone since.
        .args(["--accept-lost-blobs", "--data"])
        .arg(data.path());
    for (name, _) in
        std::env::vars_os().filter(|it| it.0.as_encoded_bytes().starts_with(b"IDLEGRID_"))
    {
        command.env_remove(name);
    }
    command.args(flags.tls.then_some("--tls"));
    command.envs(flags.database.as_ref().map(|url| ("IDLEGRID_DATABASE", url)));
    let mut server = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut lines =
        BufReader::new(server.stdout.as_mut().context("the server has no output")?).lines();
    while let Some(line) = lines.next_line().await? {
        if line.starts_with("Serving at") {
            return Ok(server);
        }
    }
    bail!("the server did not start")
}
