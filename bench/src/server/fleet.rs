//! How a server with default settings copes with a huge fleet: while it works, across a restart, and while it
//! has no work.
//!
//! Like a real agent, each fake one calls when the server has told it to, connects again if the server has closed
//! its connection, and backs off while the server is down. Each call reports a chunk and asks for the next.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;
use futures_util::{StreamExt, stream};
use idlegrid_console::{Outcome, count_parser, note};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::agents::{ConnectedAgent, JOINING_AT_ONCE, MAX_AGENTS};
use super::connection::Connector;
use super::process::{Heartbeat, ServerFlags, ServerProcess};
use crate::statistics::percentile_ms;

/// The jobs have chunks for this many calls a second, which is twice what a server asks for.
const CHUNKS_A_SECOND: usize = 4000;
/// The seconds of work that the jobs have besides the timed ones, for joining and for the restart.
const SPARE_SECONDS: usize = 400;
/// Agents join as fast as they can, which fills the cores. Calls are timed only once that queue has gone.
const SETTLING_TIME: Duration = Duration::from_secs(10);
/// The benchmark fails if some agent is not back this long after the restart.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Args)]
pub struct Fleet {
    /// How many agents there are
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = count_parser(MAX_AGENTS))]
    agents: usize,
    /// For how long their calls are timed once all have joined. They are left without work for half as long
    #[arg(long, value_name = "S", default_value_t = 120, value_parser = count_parser(3600))]
    seconds: usize,
    #[command(flatten)]
    server: ServerFlags,
}

/// A call that has been answered.
struct Call {
    agent: usize,
    answered: Instant,
    /// From when the call was due until its answer.
    latency: Duration,
    /// From the agent's last answer until this one.
    gap: Duration,
    is_accepted: bool,
    has_connected: bool,
}

/// The calls of all agents, as they are answered.
struct CallLog {
    calls: mpsc::UnboundedReceiver<Result<Call>>,
    /// How many of the calls that were read had a result accepted.
    accepted: usize,
}

impl CallLog {
    /// The next call, unless there is none before `end`. Fails if an agent has.
    async fn next(&mut self, end: Instant) -> Result<Option<Call>> {
        let call = timeout_at(end, self.calls.recv()).await.ok().flatten().transpose()?;
        self.accepted += call.iter().filter(|call| call.is_accepted).count();
        Ok(call)
    }

    /// The calls that are answered from now on, for this long.
    async fn watch(&mut self, span: Duration) -> Result<Vec<Call>> {
        let began = Instant::now();
        let mut calls = Vec::new();
        while let Some(call) = self.next(began + span).await? {
            calls.extend(Some(call).filter(|call| call.answered >= began));
        }
        Ok(calls)
    }

    /// Waits until each of `count` agents has had an answer after `since`.
    async fn wait_for_all(&mut self, count: usize, since: Instant) -> Result<()> {
        let mut is_back = vec![false; count];
        let mut missing = count;
        while missing > 0 {
            let Some(call) = self.next(since + PATIENCE).await? else {
                bail!("{missing} agents have not come back after the restart");
            };
            if call.answered > since && !std::mem::replace(&mut is_back[call.agent], true) {
                missing -= 1;
            }
        }
        Ok(())
    }
}

impl Fleet {
    pub async fn run(self) -> Result<Outcome> {
        let mut server = ServerProcess::start(self.server, Heartbeat::Default).await?;
        let jobs = server.submit(CHUNKS_A_SECOND * (self.seconds + SPARE_SECONDS)).await?;
        let (sender, calls) = mpsc::unbounded_channel();
        let mut log = CallLog { calls, accepted: 0 };

        note(format_args!("Joining {} agents", self.agents));
        let began = Instant::now();
        let link = server.link.clone();
        let connector = Connector::new(&link.server)?;
        let mut joined = stream::iter(0..self.agents)
            .map(|number| ConnectedAgent::join(&connector, &link, number))
            .buffer_unordered(JOINING_AT_ONCE)
            .enumerate();
        while let Some((index, agent)) = joined.next().await {
            tokio::spawn(call_when_told(index, agent?, sender.clone()));
        }
        let join_seconds = began.elapsed().as_secs_f64();

        log.watch(SETTLING_TIME).await?;
        note(format_args!("Timing their calls for {} s", self.seconds));
        let span = Duration::from_secs(self.seconds as u64);
        let calls = log.watch(span).await?;
        let working_peak = server.peak_mib();

        note(format_args!("Restarting the server"));
        server.kill().await?;
        let killed = Instant::now();
        server.restart().await?;
        let ready = Instant::now();
        log.wait_for_all(self.agents, ready).await?;
        let all_back = killed.elapsed().as_secs_f64();

        note(format_args!("Cancelling the jobs"));
        let acknowledged = log.accepted;
        let stored = server.cancel(&jobs).await?;
        ensure!(
            (1..=stored).contains(&acknowledged),
            "{acknowledged} chunks were acknowledged, and {stored} stored"
        );
        log.watch(span / 2).await?;
        let peak = server.peak_mib().zip(working_peak).map(|(later, first)| later.max(first));
        server.kill().await?;

        let rate = calls.len() as f64 / span.as_secs_f64();
        let mut latencies: Vec<_> = calls.iter().map(|call| call.latency).collect();
        let [p50, p99] = [50, 99].map(|percent| percentile_ms(&mut latencies, percent));
        let gap = calls.iter().map(|call| call.gap).max().unwrap_or_default().as_secs_f64();
        let connects = calls.iter().filter(|call| call.has_connected).count();
        let ready = (ready - killed).as_secs_f64();
        let mut text = format!(
            "{} agents make {rate:.0} calls a second, {connects} of {} on a new connection, and each at least \
             every {gap:.1} s\n\
             Half of the calls take under {p50:.1} ms, and 99 % under {p99:.1} ms\n\
             After a kill the server is ready in {ready:.1} s, and all agents are back in {all_back:.1} s",
            self.agents,
            calls.len()
        );
        text.extend(peak.map(|mib| format!("\nThe server peaks at {mib:.0} MiB")));
        let json = json!({"calls": calls.len(), "calls_per_second": rate, "new_connections": connects,
            "p50_ms": p50, "p99_ms": p99, "longest_gap_seconds": gap, "join_seconds": join_seconds,
            "ready_seconds": ready, "all_back_seconds": all_back, "working_peak_mib": working_peak,
            "server_peak_mib": peak});
        Ok(Outcome { text, json })
    }
}

/// Calls whenever the server has said to, and logs each call, until one fails or the log is closed.
async fn call_when_told(
    index: usize,
    mut agent: ConnectedAgent,
    log: mpsc::UnboundedSender<Result<Call>>,
) {
    let mut answered = Instant::now();
    loop {
        let previous = answered;
        let due = previous + agent.next_call();
        sleep_until(due).await;
        let connects = agent.connection.connects;
        // Boxed, so that an agent that sleeps takes little memory.
        let outcome = Box::pin(agent.call()).await;
        answered = Instant::now();
        let call = outcome.map(|is_accepted| Call {
            agent: index,
            answered,
            latency: answered - due,
            gap: answered - previous,
            is_accepted,
            has_connected: agent.connection.connects > connects,
        });
        let has_failed = call.is_err();
        if log.send(call).is_err() || has_failed {
            return;
        }
    }
}
