//! A scenario in real time: a real server, store and HTTP, and for each host a real agent, whose
//! kernel process sleeps for each block's cost.
//!
//! The clock runs from the submission until the job is done, so it also counts what the simulator
//! leaves out: the upload, starting processes, commits and the assembly.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use idlegrid_agent::limits::LimitsText;
use idlegrid_agent::{Agent, DataFolder};
use idlegrid_api::spec::{JobKind, JobSpec, SleepSpec};
use idlegrid_client::rest::Client;
use idlegrid_common::words::duration;
use idlegrid_common::{Address, JoinLink, MAX_BLOCKS};
use idlegrid_console::{Outcome, note};
use idlegrid_files::Upload;
use idlegrid_leases::LAUNCH_TIME;
use idlegrid_runner::flags::RuleFlags;
use idlegrid_runner::private_grid::server_config;
use idlegrid_runner::progress::{self, OnDeviceFailure};
use idlegrid_server::{Config, Server};
use idlegrid_sim as sim;
use idlegrid_sim::{Departure, HostSpec, Policy, Scenario, Window};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::delay_proxy::DelayProxy;
use crate::scenario_file::read_scenario;

/// A limit, since each host that is online has a kernel process.
const MAX_HOSTS: usize = 1000;
const MAX_PARTS: f64 = 65_536.0;
/// How long the hosts' first calls are given to reach the server, beyond their round trips.
const SETTLING_TIME: Duration = Duration::from_millis(300);

#[derive(Args)]
pub struct Replay {
    /// One job on one fleet
    #[arg(value_name = "SCENARIO.json")]
    scenario: PathBuf,
    #[command(flatten)]
    rule: RuleFlags,
}

impl Replay {
    pub async fn run(self) -> Result<Outcome> {
        let (rule, given) = self.rule.get()?;
        let scenario = read_scenario(&self.scenario)?;
        ensure!(
            scenario.hosts.len() <= MAX_HOSTS && scenario.iterations <= MAX_BLOCKS,
            "a replay has at most {MAX_HOSTS} hosts and {MAX_BLOCKS} iterations"
        );
        ensure!(
            scenario.hosts.iter().all(|host| host.slowdowns.is_empty()),
            "a replay's devices cannot slow down; only `idlegrid sim` reads slowdowns"
        );
        ensure!(
            scenario.hosts.iter().all(|host| host.volunteer.is_none() && host.spoils == 0.0),
            "a replay's hosts are trusted and honest; only `idlegrid sim` reads volunteer and spoils"
        );
        ensure!(
            scenario.is_bare() && scenario.hosts.iter().all(|host| host.bandwidth.is_none()),
            "a replay is of one loop that carries no data"
        );
        ensure!(
            !scenario.has_caps(),
            "a replay has no caps; only `idlegrid sim` reads cap and sites"
        );
        ensure!(!scenario.tasks, "a replay suspends nothing; only `idlegrid sim` reads tasks");
        let policy = scenario.informed_policy(rule, given);
        let simulated = sim::simulate(&scenario, &policy)?.score(&scenario);
        note(format_args!(
            "Replaying in real time; the simulator takes {}",
            duration(simulated.makespan)
        ));

        let makespan = replay(&scenario, policy).await?.as_secs_f64();
        let ideal = simulated.ideal;
        let over_ideal = makespan / simulated.ideal;
        Ok(Outcome {
            text: format!(
                "{rule} ends after {makespan:.2} s, {over_ideal:.4} times the ideal of {ideal:.2} s \
                 ({:.4} in the simulator)",
                simulated.over_ideal
            ),
            json: json!({"rule": rule, "makespan": makespan, "ideal": ideal, "over_ideal": over_ideal,
                         "simulated": simulated}),
        })
    }
}

async fn replay(scenario: &Scenario, policy: Policy) -> Result<Duration> {
    let folder = tempfile::Builder::new().prefix("idlegrid-").tempdir()?;
    let stop = CancellationToken::new();
    let _stop_server = stop.clone().drop_guard();
    let config = Config { takes_sleep_jobs: true, ..server_config(folder.path()) };
    let server = Server::start(config, stop).await?;
    let address = server.address;
    let link = server.join_link.clone();
    let client = Client::new(&link.server, &server.admin_token)?;
    tokio::spawn(server.run());

    let start_time = watch::Sender::new(None);
    let mut hosts = JoinSet::new();
    for (index, spec) in scenario.hosts.iter().enumerate() {
        let data = folder.path().join(format!("agent-{index}"));
        let host =
            ReplayHost { spec: spec.clone(), data, server: address, token: link.token.clone() };
        // They join in order, so that hosts have the same numbers as in the simulator.
        host.start(address).await?;
        hosts.spawn(host.follow_schedule(start_time.subscribe()));
    }
    let longest_round_trip = scenario.hosts.iter().map(|host| host.rtt).fold(0.0, f64::max);
    sleep(SETTLING_TIME + Duration::from_secs_f64(2.0 * longest_round_trip)).await;

    let (spec, upload) = sleep_job(scenario, policy)?;
    let began = Instant::now();
    start_time.send_replace(Some(began));
    let run = async {
        progress::follow(&client, client.submit(&spec, &upload).await?, OnDeviceFailure::Wait, None)
            .await
    };
    let watch_hosts = async {
        while let Some(ended) = hosts.join_next().await {
            ended?.context("a host of the replay has failed")?;
        }
        // The last host's results may still be on their way, and may complete the job.
        sleep(Duration::from_secs_f64(longest_round_trip) + 10 * SETTLING_TIME).await;
        anyhow::bail!("the hosts have left for good before the job has ended")
    };
    tokio::select! { ended = run => ended, failed = watch_hosts => failed }?;
    let makespan = began.elapsed();
    hosts.shutdown().await;
    Ok(makespan)
}

/// A job whose blocks sleep for the scenario's costs.
fn sleep_job(
    scenario: &Scenario,
    Policy { rule, params, .. }: Policy,
) -> Result<(JobSpec, Upload)> {
    let costs = "costs".to_owned();
    let table: Vec<u8> = scenario.cost.iter().flat_map(|cost| cost.to_le_bytes()).collect();
    let upload = Upload::of_file(&costs, table.into())?;
    let slowest = scenario.hosts.iter().map(|host| host.speed).fold(f64::MAX, f64::min);
    let longest = scenario.cost.iter().copied().fold(0.0, f64::max) / slowest;
    let parts = (longest / LAUNCH_TIME.as_secs_f64()).ceil().clamp(1.0, MAX_PARTS) as u32;
    let kind = JobKind::Sleep(SleepSpec { iterations: scenario.iterations, costs, parts });
    let deadline = scenario.deadline.map(|seconds| format!("{seconds:.3}s").parse()).transpose()?;
    Ok((JobSpec { rule, rule_params: params, deadline, ..kind.into() }, upload))
}

/// One host of the scenario, played by a real agent.
struct ReplayHost {
    spec: HostSpec,
    data: PathBuf,
    server: SocketAddr,
    token: String,
}

impl ReplayHost {
    /// Starts an agent that calls the server at the address `through`.
    async fn start(&self, through: SocketAddr) -> Result<Agent> {
        let link = JoinLink {
            server: Address::of_url(format!("http://{through}")),
            token: self.token.clone(),
        };
        let folder = DataFolder::at(&self.data)?;
        let watts =
            self.spec.watts.map(|watts| ("watts.cpu".into(), watts.round().max(1.0).to_string()));
        let limits = LimitsText::default().with(watts.as_slice())?.parse()?;
        let config = idlegrid_agent::Config::always_available(folder, link, limits);
        Agent::start(idlegrid_agent::Config { sleeper: Some(self.spec.speed), ..config }).await
    }

    /// Starts and stops the agent at the scenario's times. `start_time` gets the instant that they count from.
    async fn follow_schedule(self, start_time: watch::Receiver<Option<Instant>>) -> Result<()> {
        let wait_until = |time: Option<f64>| {
            let mut start_time = start_time.clone();
            async move {
                let start_time = start_time
                    .wait_for(Option::is_some)
                    .await
                    .ok()
                    .and_then(|start_time| *start_time);
                let after = time.and_then(|time| Duration::try_from_secs_f64(time).ok());
                match start_time
                    .zip(after)
                    .and_then(|(start_time, after)| start_time.checked_add(after))
                {
                    Some(instant) => sleep_until(instant).await,
                    None => std::future::pending().await,
                }
            }
        };
        for &Window(start, end, how) in &self.spec.online {
            if start > 0.0 {
                wait_until(Some(start)).await;
            }
            let proxy =
                DelayProxy::open(self.server, Duration::from_secs_f64(self.spec.rtt / 2.0)).await?;
            let address = proxy.address;
            let stop = CancellationToken::new();
            let mut working =
                Box::pin(async { self.start(address).await?.run(stop.clone()).await });
            tokio::select! { ended = &mut working => return ended, () = wait_until(end) => {} }
            if how == Some(Departure::Vanish) {
                drop(proxy);
            } else {
                stop.cancel();
                working.await?;
            }
        }
        Ok(())
    }
}
