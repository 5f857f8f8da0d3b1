//! How many one-block chunks a server leases and stores in a second.
//!
//! Each scripted agent has one call under way, which reports a chunk and gets the next, and is answered once
//! that result is durable.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use idlegrid_console::{Outcome, count_parser};
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout};

use super::load::{self, Caller, Rig, Setup, percentile};

/// More than any server takes.
const MOST_CHUNKS_A_SECOND: usize = 100_000;
const WAIT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Dispatch {
    /// How many agents call, each on a connection of its own
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = count_parser(50_000))]
    agents: usize,
    /// For how long
    #[arg(long, value_name = "S", default_value_t = 10, value_parser = count_parser(600))]
    seconds: usize,
    /// Have each report once in so many seconds, as agents at work do [default: as fast as it is answered]
    #[arg(long, value_name = "S", value_parser = count_parser(60))]
    every: Option<usize>,
    /// Then cancel the jobs, and give the server's peak once all have waited for work together
    #[arg(long)]
    then_wait: bool,
    #[command(flatten)]
    setup: Setup,
}

impl Dispatch {
    pub async fn run(self) -> Result<Outcome> {
        let mut rig = Rig::start(self.setup).await?;
        let rate = self.every.map_or(MOST_CHUNKS_A_SECOND, |every| self.agents.div_ceil(every));
        let jobs = rig.submit(rate * self.seconds + 3 * self.agents).await?;
        let fleet = rig.enrol(self.agents).await?;

        let cpu_before = rig.cpu_seconds();
        let began = Instant::now();
        let seconds = |count| Duration::from_secs(count as u64);
        let every = self.every.map(seconds);
        let end = began + seconds(self.seconds);
        let first = |at| began + every.unwrap_or_default().mul_f64(at as f64 / self.agents as f64);
        let (fleet, times) =
            load::each(fleet, |at, it| call_until(it, first(at), every, end)).await?;
        let mut times = times.concat();
        let seconds = (Instant::now().max(end) - began).as_secs_f64();
        let chunks = times.len();
        let peak = rig.peak_mib();
        let cpu = rig
            .cpu_seconds()
            .zip(cpu_before)
            .map(|(after, before)| (after - before) * 1e6 / chunks as f64);
        rig.settle(&jobs, chunks).await?;
        let turned_away = load::setbacks(&fleet);
        let mut waiting_peak = None;
        if self.then_wait {
            // With no job left, the second call of each is kept waiting.
            let wait = |_, mut caller: Caller| async {
                caller.call().await?;
                timeout(WAIT, caller.call()).await.ok().transpose()?;
                Ok((caller, ()))
            };
            load::each(fleet, wait).await?;
            waiting_peak = rig.peak_mib();
        }
        rig.kill().await?;

        let (rate, [p50, p99]) =
            (chunks as f64 / seconds, [50, 99].map(|it| percentile(&mut times, it)));
        let mut text =
            format!("{rate:.0} durable chunks a second; 99 % of calls take under {p99:.1} ms");
        text.extend(peak.map(|mib| format!(", and the server peaks at {mib:.0} MiB")));
        text.extend(
            waiting_peak.map(|mib| format!("; with all waiting for work, at {mib:.0} MiB")),
        );
        if turned_away > 0 {
            text += &format!(
                "\n{turned_away} calls were asked to come back later, and their waits count. --every 5 is a working fleet's pace."
            );
        }
        let json = json!({"chunks_per_second": rate, "p50_ms": p50, "p99_ms": p99, "server_peak_mib": peak,
            "server_us_a_chunk": cpu, "waiting_peak_mib": waiting_peak,
            "chunks": chunks, "turned_away": turned_away});
        Ok(Outcome { text, json })
    }
}

/// The time of each call whose result was accepted. It counts from when the call was due, so that a stall
/// which holds up the next call too is not overlooked.
async fn call_until(
    mut caller: Caller,
    mut due: Instant,
    every: Option<Duration>,
    end: Instant,
) -> Result<(Caller, Vec<Duration>)> {
    let mut times = Vec::new();
    while due < end {
        if every.is_some() {
            sleep_until(due).await;
        }
        if caller.call().await? {
            times.push(due.elapsed());
        }
        due = every.map_or_else(Instant::now, |every| due + every);
    }
    Ok((caller, times))
}
