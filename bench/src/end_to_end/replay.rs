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
use idlegrid_agent::limits::file::LimitsFile;
use idlegrid_agent::{Agent, DataFolder};
use idlegrid_api::spec::{JobKind, JobSpec, SleepSpec};
use idlegrid_common::{Address, JoinLink, MAX_BLOCKS};
use idlegrid_console::{Outcome, note};
use idlegrid_files::Upload;
use idlegrid_leases::LAUNCH_TIME;
use idlegrid_server::{Config, Server};
use idlegrid_sim::{self as sim, Departure, HostSpec, Policy, Scenario, Window};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::line::Line;
use crate::client::Client;
use crate::commands::sim::read_scenario;
use crate::job::rule_choice::RuleChoice;
use crate::private::server_config;
use crate::terminal::progress::{self, OnTrouble, span};

/// Each host that is online has a process.
const MAX_HOSTS: usize = 1000;
const MAX_PARTS: f64 = 65_536.0;
/// For the first calls to reach the server, beyond their round trips.
const SETTLING_TIME: Duration = Duration::from_millis(300);

#[derive(Args)]
pub struct Replay {
    /// One job on one fleet
    #[arg(value_name = "SCENARIO.json")]
    scenario: PathBuf,
    #[command(flatten)]
    rule: RuleChoice,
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
        let policy = scenario.informed_policy(rule, given);
        let simulated = sim::simulate(&scenario, &policy)?.score(&scenario);
        note(format_args!(
            "Replaying in real time; the simulator takes {}",
            span(simulated.makespan)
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

    let zero = watch::Sender::new(None);
    let mut hosts = JoinSet::new();
    for (index, spec) in scenario.hosts.iter().enumerate() {
        let data = folder.path().join(format!("agent-{index}"));
        let host = Host { spec: spec.clone(), data, server: address, token: link.token.clone() };
        // They join in order, so that hosts have the same numbers as in the simulator.
        host.start(address).await?;
        hosts.spawn(host.live(zero.subscribe()));
    }
    let slowest_line = scenario.hosts.iter().map(|host| host.rtt).fold(0.0, f64::max);
    sleep(SETTLING_TIME + Duration::from_secs_f64(2.0 * slowest_line)).await;

    let (spec, upload) = job(scenario, policy)?;
    let began = Instant::now();
    zero.send_replace(Some(began));
    let run = async {
        progress::follow(&client, client.submit(&spec, &upload).await?, OnTrouble::Wait).await
    };
    let watch_hosts = async {
        while let Some(ended) = hosts.join_next().await {
            ended?.context("a host of the replay has failed")?;
        }
        // What the last host sent may still end the job.
        sleep(Duration::from_secs_f64(slowest_line) + 10 * SETTLING_TIME).await;
        anyhow::bail!("the hosts have left for good before the job has ended")
    };
    tokio::select! { ended = run => ended, failed = watch_hosts => failed }?;
    let makespan = began.elapsed();
    hosts.shutdown().await;
    Ok(makespan)
}

fn job(scenario: &Scenario, Policy { rule, params, .. }: Policy) -> Result<(JobSpec, Upload)> {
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

struct Host {
    spec: HostSpec,
    data: PathBuf,
    server: SocketAddr,
    token: String,
}

impl Host {
    async fn start(&self, through: SocketAddr) -> Result<Agent> {
        let link = JoinLink {
            server: Address::of_url(format!("http://{through}")),
            token: self.token.clone(),
        };
        let folder = DataFolder::at(&self.data)?;
        let watts =
            self.spec.watts.map(|watts| ("watts.cpu".into(), watts.round().max(1.0).to_string()));
        let limits = LimitsFile::default().with(watts.as_slice())?.limits(&folder)?;
        let config = idlegrid_agent::Config::steady(folder, link, limits);
        Agent::start(idlegrid_agent::Config { sleeper: Some(self.spec.speed), ..config }).await
    }

    /// Comes and goes as the scenario says, whose time 0 is announced through `zero`.
    async fn live(self, zero: watch::Receiver<Option<Instant>>) -> Result<()> {
        let reach = |time: Option<f64>| {
            let mut zero = zero.clone();
            async move {
                let zero = zero.wait_for(Option::is_some).await.ok().and_then(|zero| *zero);
                let after = time.and_then(|time| Duration::try_from_secs_f64(time).ok());
                match zero.zip(after).and_then(|(zero, after)| zero.checked_add(after)) {
                    Some(instant) => sleep_until(instant).await,
                    None => std::future::pending().await,
                }
            }
        };
        for &Window(start, end, how) in &self.spec.online {
            if start > 0.0 {
                reach(Some(start)).await;
            }
            let line =
                Line::open(self.server, Duration::from_secs_f64(self.spec.rtt / 2.0)).await?;
            let address = line.address;
            let stop = CancellationToken::new();
            let mut working =
                Box::pin(async { self.start(address).await?.run(stop.clone()).await });
            tokio::select! { ended = &mut working => return ended, () = reach(end) => {} }
            if how == Some(Departure::Vanish) {
                drop(line);
            } else {
                stop.cancel();
                working.await?;
            }
        }
        Ok(())
    }
}
