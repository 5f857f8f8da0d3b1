//! How many one-block chunks a server leases and stores in a second.
//!
//! The server is a process of its own. Each scripted agent has one call under way, which reports a chunk and
//! gets the next, and is answered once that result is durable.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use idlegrid_agent::commands::count_parser;
use idlegrid_agent::http::Endpoint;
use idlegrid_agent::process::Outcome;
use idlegrid_common::JoinLink;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::script::{Script, submit_blocks};
use crate::client::Client;

/// One job is submitted for each so many seconds, which is enough for 50,000 chunks in each.
const JOB_SECONDS: usize = 20;
const JOB_BLOCKS: usize = 1_000_000;
const JOINING_AT_ONCE: usize = 64;

#[derive(Args)]
pub struct Dispatch {
    /// How many agents call, each as fast as it is answered
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = count_parser(20_000))]
    agents: usize,
    /// For how long
    #[arg(long, value_name = "S", default_value_t = 10, value_parser = count_parser(600))]
    seconds: usize,
    /// A scratch database, which keeps the hosts and their results [default: SQLite in a temporary folder]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
}

impl Dispatch {
    pub async fn run(self) -> Result<Outcome> {
        let folder = tempfile::Builder::new().prefix("idlegrid-").tempdir()?;
        let mut server = serve(folder.path(), self.database.as_deref()).await?;
        let read = |name| std::fs::read_to_string(folder.path().join(name));
        let link: JoinLink = read("join.url")?.trim().parse()?;
        let client = Client::new(&link.server, read("admin.token")?.trim())?;
        let mut jobs = Vec::new();
        for _ in 0..self.seconds.div_ceil(JOB_SECONDS) {
            jobs.push(submit_blocks(&client, JOB_BLOCKS).await?);
        }
        let line = Endpoint::new(&link.server, &link.token, &Default::default())?;
        let joining = stream::iter(0..self.agents).map(|number| Script::join(&line, &link, number));
        let agents: Vec<_> = joining.buffer_unordered(JOINING_AT_ONCE).try_collect().await?;

        let began = Instant::now();
        let end = began + Duration::from_secs(self.seconds as u64);
        let mut times =
            try_join_all(agents.into_iter().map(|it| call_until(it, &line, end))).await?.concat();
        let (chunks, seconds) = (times.len(), began.elapsed().as_secs_f64());
        let peak = server.id().and_then(peak_mib);

        let mut stored = 0.0;
        for job in jobs {
            let job = client.act(job, "cancel").await?;
            stored += (job.progress * job.blocks as f64).round();
        }
        ensure!(
            chunks > 0 && stored == chunks as f64,
            "{chunks} chunks were acknowledged, and {stored} stored"
        );
        server.kill().await?;

        let p99 = times.select_nth_unstable(chunks * 99 / 100).1.as_secs_f64() * 1e3;
        let rate = chunks as f64 / seconds;
        let memory =
            peak.map(|mib| format!(", and the server peaks at {mib:.0} MiB")).unwrap_or_default();
        Ok(Outcome {
            text: format!(
                "{rate:.0} durable chunks a second; 99 % of calls take under {p99:.1} ms{memory}"
            ),
            json: json!({"chunks_per_second": rate, "p99_ms": p99, "server_peak_mib": peak, "chunks": chunks}),
        })
    }
}

/// The time of each call whose result was accepted.
async fn call_until(mut agent: Script, line: &Endpoint, end: Instant) -> Result<Vec<Duration>> {
    let mut times = Vec::new();
    while let began = Instant::now()
        && began < end
    {
        if agent.call(line).await? {
            times.push(began.elapsed());
        }
    }
    Ok(times)
}

/// Returns once it is ready. None of the user's own settings reaches it.
async fn serve(data: &Path, database: Option<&str>) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(["serve", "--listen=127.0.0.1:0", "--heartbeat=60", "--log-level=error"])
        // Its advice to an operator then goes through the log, and is left out.
        .args(["--log-format=json", "--data"])
        .arg(data);
    for (name, _) in
        std::env::vars_os().filter(|it| it.0.as_encoded_bytes().starts_with(b"IDLEGRID_"))
    {
        command.env_remove(name);
    }
    command.envs(database.map(|url| ("IDLEGRID_DATABASE", url)));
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

/// Only Linux says.
fn peak_mib(process: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kib: f64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kib / 1024.0)
}
