//! How many one-block chunks a server leases and stores in a second.
//!
//! Each fake agent has one call in flight, which reports a chunk and asks for the next. The server answers
//! once that result is durable.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use idlegrid_console::{Outcome, count_parser};
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout};

use super::agents::{self, ConnectedAgent, MAX_AGENTS};
use super::process::{Heartbeat, ServerFlags, ServerProcess};
use crate::statistics::percentile_ms;

/// An upper bound on any server's rate, which decides how large the jobs are.
const MAX_CHUNKS_A_SECOND: usize = 100_000;
/// For how long `--then-wait` leaves the agents waiting.
const WAIT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Dispatch {
    /// How many agents call, each on a connection of its own
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = count_parser(MAX_AGENTS))]
    agents: usize,
    /// For how long they call
    #[arg(long, value_name = "S", default_value_t = 10, value_parser = count_parser(600))]
    seconds: usize,
    /// Have each agent report once in this many seconds, as agents at work do [default: as fast as it is answered]
    #[arg(long, value_name = "S", value_parser = count_parser(60))]
    every: Option<usize>,
    /// Then cancel the jobs, and give the server's peak memory once all have waited for work together
    #[arg(long)]
    then_wait: bool,
    /// First submit this many jobs that none of the agents can run
    #[arg(long, value_name = "N", value_parser = count_parser(100_000))]
    unrunnable: Option<usize>,
    #[command(flatten)]
    server: ServerFlags,
}

impl Dispatch {
    pub async fn run(self) -> Result<Outcome> {
        let mut server = ServerProcess::start(self.server, Heartbeat::Longest).await?;
        server.submit_unrunnable(self.unrunnable.unwrap_or(0)).await?;
        let rate = self.every.map_or(MAX_CHUNKS_A_SECOND, |every| self.agents.div_ceil(every));
        let jobs = server.submit(rate * self.seconds + 3 * self.agents).await?;
        let agents = agents::join(&server.link, self.agents).await?;

        let cpu_before = server.cpu_seconds();
        let began = Instant::now();
        let seconds = |count| Duration::from_secs(count as u64);
        let every = self.every.map(seconds);
        let end = began + seconds(self.seconds);
        // The agents' first calls are spread evenly over one period.
        let first =
            |index| began + every.unwrap_or_default().mul_f64(index as f64 / self.agents as f64);
        let (agents, times) =
            agents::run_each(agents, |index, agent| call_until(agent, first(index), every, end))
                .await?;
        let mut times = times.concat();
        let seconds = (Instant::now().max(end) - began).as_secs_f64();
        let chunks = times.len();
        let peak = server.peak_mib();
        let cpu = server
            .cpu_seconds()
            .zip(cpu_before)
            .map(|(after, before)| (after - before) * 1e6 / chunks as f64);
        server.cancel_and_verify(&jobs, chunks).await?;
        let retries = agents::retries(&agents);
        let mut waiting_peak = None;
        if self.then_wait {
            // No job is left, so the server holds each agent's second call open.
            let wait = |_, mut agent: ConnectedAgent| async {
                agent.call().await?;
                timeout(WAIT, agent.call()).await.ok().transpose()?;
                Ok((agent, ()))
            };
            agents::run_each(agents, wait).await?;
            waiting_peak = server.peak_mib();
        }
        server.kill().await?;

        let rate = chunks as f64 / seconds;
        let [p50, p99] = [50, 99].map(|percent| percentile_ms(&mut times, percent));
        let mut text =
            format!("{rate:.0} durable chunks a second; 99 % of calls take under {p99:.1} ms");
        text.extend(peak.map(|mib| format!(", and the server peaks at {mib:.0} MiB")));
        text.extend(
            waiting_peak.map(|mib| format!("; with all waiting for work, at {mib:.0} MiB")),
        );
        if retries > 0 {
            text += &format!(
                "\n{retries} calls were asked to come back later, and their waits count. --every 5 is a working fleet's pace."
            );
        }
        let json = json!({"chunks_per_second": rate, "p50_ms": p50, "p99_ms": p99, "server_peak_mib": peak,
            "server_us_a_chunk": cpu, "waiting_peak_mib": waiting_peak,
            "chunks": chunks, "turned_away": retries});
        Ok(Outcome { text, json })
    }
}

/// Calls until `end`, and returns the latency of each call whose result was accepted. Latency counts from when
/// a call was due, so a stall also counts against the calls that it delays.
async fn call_until(
    mut agent: ConnectedAgent,
    mut due: Instant,
    every: Option<Duration>,
    end: Instant,
) -> Result<(ConnectedAgent, Vec<Duration>)> {
    let mut times = Vec::new();
    while due < end {
        if every.is_some() {
            sleep_until(due).await;
        }
        if agent.call().await? {
            times.push(due.elapsed());
        }
        due = every.map_or_else(Instant::now, |every| due + every);
    }
    Ok((agent, times))
}
