//! What a long history costs: in dispatch, and when the server is killed and its whole fleet returns at once.
//!
//! All results belong to jobs that are still running, which is the worst case. A restart reads nothing of
//! jobs that have ended.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use clap::Args;
use idlegrid_console::{Outcome, count_parser, note};
use serde_json::json;
use tokio::time::Instant;

use super::agents::{self, ConnectedAgent, MAX_AGENTS};
use super::process::{Heartbeat, ServerFlags, ServerProcess};

/// This many of the agents build up the history, calling as fast as they are answered.
const BUSY_AGENTS: usize = 256;

#[derive(Args)]
pub struct Restart {
    /// How many results are stored before the second timing; a tenth as many are before the first
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = count_parser(20_000_000))]
    results: usize,
    /// How many agents hold a lease when the server is killed
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = count_parser(MAX_AGENTS))]
    agents: usize,
    #[command(flatten)]
    server: ServerFlags,
}

impl Restart {
    pub async fn run(self) -> Result<Outcome> {
        let mut server = ServerProcess::start(self.server, Heartbeat::Longest).await?;
        let tenth = self.results.div_ceil(10);
        let jobs = server.submit(12 * tenth + 3 * self.agents).await?;
        note(format_args!("Storing {} results", 11 * tenth));
        let mut agents = agents::join(&server.link, self.agents).await?;
        let mut busy = agents.split_off(self.agents.saturating_sub(BUSY_AGENTS));
        let mut rates = Vec::new();
        // The second and the fourth phase give the rates with a short history and with a long one.
        for tenths in [1, 1, 8, 1] {
            let began = Instant::now();
            let left = Arc::new(AtomicUsize::new(tenths * tenth));
            busy = agents::run_each(busy, |_, agent| call_while_left(agent, Arc::clone(&left)))
                .await?
                .0;
            rates.push((tenths * tenth) as f64 / began.elapsed().as_secs_f64());
        }
        agents.append(&mut busy);

        server.kill().await?;
        for agent in &mut agents {
            agent.connection.disconnect();
        }
        let began = Instant::now();
        let earlier = agents::retries(&agents);
        server.restart().await?;
        let ready = began.elapsed().as_secs_f64();
        let report = move |_, mut agent: ConnectedAgent| async move {
            agent.call().await?;
            Ok((agent, began.elapsed().as_secs_f64()))
        };
        let (agents, times) = agents::run_each(agents, report).await?;
        let [first, last] =
            [f64::min, f64::max].map(|pick| times.iter().copied().fold(f64::NAN, pick));
        let retries = agents::retries(&agents) - earlier;
        let peak = server.peak_mib();
        server.cancel_and_verify(&jobs, 11 * tenth + self.agents).await?;
        server.kill().await?;

        let early = rates[1];
        let late = rates[3];
        let text = format!(
            "{early:.0} chunks a second with {tenth} results stored, and {late:.0} with {}: {:.2} times as many\n\
             The server is ready {ready:.2} s after a kill, has its first result after {first:.2} s, and all {} \
             agents' after {last:.2} s; {retries} calls had to be repeated",
            10 * tenth,
            late / early,
            self.agents
        );
        let json = json!({"early_chunks_per_second": early, "late_chunks_per_second": late, "ready_seconds": ready,
            "first_result_seconds": first, "all_back_seconds": last, "turned_away": retries, "server_peak_mib": peak});
        Ok(Outcome { text, json })
    }
}

/// Makes calls until the shared count `left` reaches zero.
async fn call_while_left(
    mut agent: ConnectedAgent,
    left: Arc<AtomicUsize>,
) -> Result<(ConnectedAgent, ())> {
    while left
        .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1))
        .is_ok()
    {
        agent.call().await?;
    }
    Ok((agent, ()))
}
