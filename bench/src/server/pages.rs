//! How soon the server answers the calls of each page, on a large grid.
//!
//! The grid is built through the real API: hosts join, jobs are submitted, and one render is leased and
//! reported a block at a time. The hosts are fake agents, and their results are a gradient.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use idlegrid_api::spec::{JobKind, JobSpec, MandelbrotSpec};
use idlegrid_client::http::{self, Endpoint};
use idlegrid_client::rest::{Client, Method};
use idlegrid_common::{JobId, JoinLink};
use idlegrid_console::{Outcome, count_parser, note};
use idlegrid_files::Upload;
use idlegrid_runner::private_grid::server_config;
use idlegrid_runner::terminal::listing;
use idlegrid_server::{Config, Server, Timing};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::connection::Connector;
use super::fake_agent::{FakeAgent, submit_blocks};
use crate::statistics::median;

/// The hosts take turns on this many connections.
const CONNECTIONS: usize = 64;
/// How many times each page's calls are timed.
const REPEATS: usize = 9;

#[derive(Args)]
pub struct Pages {
    /// How many hosts join and work
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = count_parser(100_000))]
    hosts: usize,
    /// How many small jobs there are
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = count_parser(100_000))]
    jobs: usize,
    /// How many chunks of the large job are computed
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = count_parser(1_000_000))]
    chunks: usize,
    /// Leave the grid up afterwards, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

impl Pages {
    pub async fn run(self) -> Result<Outcome> {
        let folder = tempfile::tempdir()?;
        let stop = CancellationToken::new();
        // No lease expires while the other hosts take their turns.
        let timing =
            Timing { lease_timeout: std::time::Duration::from_secs(3600), ..Timing::default() };
        let server =
            Server::start(Config { timing, ..server_config(folder.path()) }, stop.clone()).await?;
        let link = server.join_link.clone();
        let token = server.admin_token.clone();
        let sign_in = server.sign_in_path()?;
        let client = idlegrid_runner::connect(&link.server, &token)?;
        let serving = tokio::spawn(server.run());

        note(format_args!("Submitting {} jobs", self.jobs));
        let small = &JobSpec::from(JobKind::Mandelbrot(MandelbrotSpec {
            size: "8x8".parse()?,
            ..Default::default()
        }));
        let submit = async |_| {
            client
                .control_job(client.submit(small, &Upload::default()).await?.id, "cancel")
                .await
                .map(drop)
        };
        stream::iter(0..self.jobs).map(Ok).try_for_each_concurrent(4, submit).await?;
        let job = self.compute(&client, &link).await?;

        let admin = Endpoint::new(&link.server, &token, &Default::default())?;
        let mut rows = Vec::new();
        let mut worst = 0.0f64;
        for (page, calls) in calls_of_pages(job) {
            let mut times = Vec::new();
            for _ in 0..REPEATS {
                let began = Instant::now();
                let fetch = async |path: &String| {
                    anyhow::Ok(http::send(admin.request(Method::GET, path)).await?.bytes().await?)
                };
                try_join_all(calls.iter().map(fetch)).await?;
                times.push(began.elapsed().as_secs_f64() * 1e3);
            }
            let slowest = times.iter().copied().fold(0.0, f64::max);
            worst = worst.max(slowest);
            rows.push((page, median(&times), slowest));
        }
        let cells = rows.iter().map(|(page, median, slowest)| {
            [page.to_string(), format!("{median:.0}"), format!("{slowest:.0}")]
        });
        let text = listing(["page", "median ms", "worst ms"], cells, "");
        if self.keep {
            note(format_args!(
                "{text}\n\nThe grid stays up until Ctrl-C: {}{sign_in}",
                link.server
            ));
            std::future::pending::<()>().await;
        }
        stop.cancel();
        serving.await??;
        let pages: Vec<_> = rows.iter().map(|(page, median, slowest)| json!({"page": page, "median_ms": median, "worst_ms": slowest})).collect();
        Ok(Outcome { text, json: json!({"worst_ms": worst, "pages": pages}) })
    }

    /// Submits the large job and computes its chunks. Leaves it running, with a lease on every host.
    async fn compute(&self, client: &Client, link: &JoinLink) -> Result<JobId> {
        let job = submit_blocks(client, self.chunks + 2 * self.hosts).await?;

        note(format_args!("Computing {} chunks on {} hosts", self.chunks, self.hosts));
        let left = &AtomicU64::new(self.chunks as u64);
        let drive = async |first: usize| {
            let mut hosts = Vec::new();
            let connection = &mut Connector::new(&link.server)?.connection(0);
            for number in (first..self.hosts).step_by(CONNECTIONS) {
                hosts.push(FakeAgent::join(connection, link, number).await?);
            }
            for turn in (0..hosts.len()).cycle() {
                if left
                    .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1))
                    .is_err()
                {
                    break;
                }
                hosts[turn].call(connection).await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..CONNECTIONS).map(drive)).await.map(|_| job)
    }
}

/// The calls that each page makes when it opens, and those of its most expensive filter.
fn calls_of_pages(job: JobId) -> Vec<(&'static str, Vec<String>)> {
    let of_job = |parts: &[&str]| parts.iter().map(|part| format!("jobs/{job}{part}")).collect();
    let plain = |calls: &[&str]| calls.iter().map(|&call| call.to_owned()).collect();
    vec![
        ("any, on loading", plain(&["session", "grid"])),
        ("jobs", plain(&["jobs?limit=25"])),
        ("jobs, searched", plain(&["jobs?limit=25&state=running&q=nothing"])),
        ("job", of_job(&["", "/timeline?limit=24", "/hosts?limit=20", "/preview"])),
        ("job, heat map", of_job(&["/costs"])),
        ("fleet", plain(&["fleet?seconds=86400", "hosts?limit=50"])),
        ("fleet, searched", plain(&["fleet", "hosts?limit=50&state=offline&q=pc"])),
        ("join", plain(&["lending"])),
        (
            "admin",
            plain(&[
                "accounts?limit=50",
                "settings",
                "storage",
                "tokens?limit=50",
                "links?limit=50",
            ]),
        ),
        ("reference", plain(&["openapi.json"])),
    ]
}
