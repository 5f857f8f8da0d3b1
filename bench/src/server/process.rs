//! A real server, as a process of its own, and a scripted fleet for it with a connection for each host.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use futures_util::{StreamExt, TryStreamExt, stream};
use idlegrid_common::{JobId, JoinLink};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::{JoinSet, spawn_blocking};
use tokio_util::sync::CancellationToken;

use super::script::{Script, submit_blocks};
use super::wire::{Wire, host_of};
use crate::client::Client;

/// About the most that a picture has.
const JOB_BLOCKS: usize = 1_000_000;
const JOINING_AT_ONCE: usize = 64;

#[derive(Args)]
pub struct Setup {
    /// A scratch database, which keeps the hosts and their results [default: SQLite in a temporary folder]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Encrypt every connection, as a server does beyond loopback
    #[arg(long)]
    tls: bool,
}

pub struct Rig {
    server: Child,
    pub link: JoinLink,
    pub client: Client,
    setup: Setup,
    folder: TempDir,
}

pub struct Caller {
    script: Script,
    pub wire: Wire,
}

impl Caller {
    /// Reports a chunk and gets the next. Returns whether a result was accepted.
    pub async fn call(&mut self) -> Result<bool> {
        self.script.call(&mut self.wire).await
    }
}

/// Runs a benchmark on one thread, so that the fleet leaves the server all other cores.
pub async fn on_one_thread<T: Send + 'static, F: Future<Output = Result<T>>>(
    bench: impl FnOnce() -> F + Send + 'static,
    stop: CancellationToken,
) -> Result<T> {
    idlegrid_server::allow_many_files();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    spawn_blocking(move || runtime()?.block_on(crate::unless_stopped(&stop, bench()))).await?
}

/// Has each do its part, as a task of its own. Returns them, in any order, with what they found.
pub async fn each<T: Send + 'static, F: Future<Output = Result<(Caller, T)>> + Send + 'static>(
    fleet: Vec<Caller>,
    part: impl Fn(usize, Caller) -> F,
) -> Result<(Vec<Caller>, Vec<T>)> {
    let mut tasks: JoinSet<_> =
        fleet.into_iter().enumerate().map(|(at, it)| part(at, it)).collect();
    let mut all = (Vec::new(), Vec::new());
    while let Some(done) = tasks.join_next().await {
        all.extend([done??]);
    }
    Ok(all)
}

/// How many calls have had to be repeated.
pub fn setbacks(fleet: &[Caller]) -> u64 {
    fleet.iter().map(|caller| caller.wire.setbacks).sum()
}

/// In milliseconds. There must be some.
pub fn percentile(times: &mut [Duration], percent: usize) -> f64 {
    times.select_nth_unstable(times.len() * percent / 100).1.as_secs_f64() * 1e3
}

impl Rig {
    pub async fn start(setup: Setup) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("idlegrid-").tempdir()?;
        let server = serve(&folder, "127.0.0.1:0", &setup).await?;
        let read = |name| std::fs::read_to_string(folder.path().join(name));
        let link: JoinLink = read("join.url")?.trim().parse()?;
        let client = Client::new(&link.server, read("admin.token")?.trim())?;
        Ok(Self { server, link, client, setup, folder })
    }

    pub async fn kill(&mut self) -> Result<()> {
        Ok(self.server.kill().await?)
    }

    /// On the same port. Returns once it is ready.
    pub async fn start_again(&mut self) -> Result<()> {
        let address = host_of(&self.link.server);
        self.server = serve(&self.folder, address, &self.setup).await?;
        Ok(())
    }

    /// Jobs with at least so many chunks in all.
    pub async fn submit(&self, chunks: usize) -> Result<Vec<JobId>> {
        let count = chunks.div_ceil(JOB_BLOCKS);
        stream::iter(0..count)
            .then(|_| submit_blocks(&self.client, chunks.div_ceil(count)))
            .try_collect()
            .await
    }

    /// Each then holds a lease.
    pub async fn enrol(&self, count: usize) -> Result<Vec<Caller>> {
        let join = async |number| {
            let mut wire = Wire::new(&self.link.server)?;
            Ok(Caller { script: Script::join(&mut wire, &self.link, number).await?, wire })
        };
        stream::iter(0..count).map(join).buffer_unordered(JOINING_AT_ONCE).try_collect().await
    }

    /// Cancels the jobs, and fails unless the server has so many of their blocks.
    pub async fn settle(&self, jobs: &[JobId], acknowledged: usize) -> Result<()> {
        let mut stored = 0.0;
        for &job in jobs {
            let job = self.client.act(job, "cancel").await?;
            stored += (job.progress * job.blocks as f64).round();
        }
        ensure!(
            acknowledged > 0 && stored == acknowledged as f64,
            "{acknowledged} chunks were acknowledged, and {stored} stored"
        );
        Ok(())
    }

    /// The server's, without its database's if that is Postgres. Only Linux says, in hundredths.
    pub fn cpu_seconds(&self) -> Option<f64> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.server.id()?)).ok()?;
        let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
        times.map(|ticks| Some(ticks.parse::<f64>().ok()? / 100.0)).sum()
    }

    /// Only Linux says.
    pub fn peak_mib(&self) -> Option<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.server.id()?)).ok()?;
        let kib: f64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
        Some(kib / 1024.0)
    }
}

/// Returns once it is ready. None of the user's own settings reaches it.
async fn serve(data: &TempDir, address: &str, setup: &Setup) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        // No lease expires while a large fleet joins.
        .args(["serve", "--listen", address, "--heartbeat=60", "--log-level=error"])
        // Its advice to an operator then goes through the log, and is left out.
        .arg("--log-format=json")
        // A scratch database may have been used before, with blobs that have gone since.
        .args(["--accept-lost-blobs", "--data"])
        .arg(data.path());
    for (name, _) in
        std::env::vars_os().filter(|it| it.0.as_encoded_bytes().starts_with(b"IDLEGRID_"))
    {
        command.env_remove(name);
    }
    command.args(setup.tls.then_some("--tls"));
    command.envs(setup.database.as_ref().map(|url| ("IDLEGRID_DATABASE", url)));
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
