//! `idlegrid jobs`.

use std::fmt::Write;

use anyhow::Result;
use clap::{Args, Subcommand};
use idlegrid_agent::process::{Outcome, WrongCall};
use idlegrid_common::JobId;
use idlegrid_common::api::JobStatus;
use idlegrid_common::spec::JobKind;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::client::{Client, Remote};
use crate::output::Output;
use crate::progress::{self, OnTrouble, percent, printable, span};
use crate::unless_stopped;

const DEFAULT_LIMIT: usize = 50;

#[derive(Args)]
pub struct Jobs {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Action {
    /// List jobs, newest first (the default)
    List {
        /// The most to show
        #[arg(long, value_name = "N", default_value_t = DEFAULT_LIMIT)]
        limit: usize,
    },
    /// Follow a job until it ends; fails unless it ends as done
    Watch {
        /// The job's number
        id: JobId,
    },
    /// Stop a job
    Cancel {
        /// The job's number
        id: JobId,
    },
    /// Save a finished job's result
    Download {
        /// The job's number
        id: JobId,
        /// The file to write: .png or .exr [default: job-ID.png]
        #[arg(short, long, value_name = "OUT", value_parser = Output::parser())]
        output: Option<Output>,
    },
}

impl Jobs {
    pub async fn run(self, stop: CancellationToken) -> Result<Outcome> {
        let client = self.remote.client()?;
        let client = client.ok_or_else(|| {
            WrongCall(
                "name a grid with --server and --token, or IDLEGRID_SERVER and IDLEGRID_TOKEN"
                    .into(),
            )
        })?;
        unless_stopped(
            &stop,
            self.action.unwrap_or(Action::List { limit: DEFAULT_LIMIT }).run(&client),
        )
        .await
    }
}

impl Action {
    async fn run(self, client: &Client) -> Result<Outcome> {
        let ended = |job: JobStatus| Outcome {
            text: format!("Job {} is {}", job.id, job.state),
            json: json!(job),
        };
        match self {
            Self::List { limit } => {
                let jobs = list(client, limit).await?;
                Ok(Outcome { text: table(&jobs)?, json: json!({"jobs": jobs}) })
            }
            Self::Watch { id } => {
                progress::follow(client, client.status(id).await?, OnTrouble::Wait).await.map(ended)
            }
            Self::Cancel { id } => client.cancel(id).await.map(ended),
            Self::Download { id, output } => {
                let output = output.unwrap_or_else(|| Output {
                    path: format!("job-{id}.png").into(),
                    format: Default::default(),
                });
                output.check()?;
                // Unlike the download, this fails at once if the address is wrong.
                client.status(id).await?;
                client.download(id, &output).await?;
                Ok(Outcome {
                    text: format!("Wrote {}", output.path.display()),
                    json: json!({"job": id, "output": output.path.to_string_lossy()}),
                })
            }
        }
    }
}

async fn list(client: &Client, limit: usize) -> Result<Vec<JobStatus>> {
    let (mut jobs, mut cursor) = (Vec::new(), None);
    while jobs.len() < limit {
        let page = client.list(cursor, limit - jobs.len()).await?;
        cursor = page.next.filter(|_| !page.items.is_empty());
        jobs.extend(page.items);
        if cursor.is_none() {
            break;
        }
    }
    Ok(jobs)
}

fn table(jobs: &[JobStatus]) -> Result<String> {
    if jobs.is_empty() {
        return Ok("No jobs yet. Submit one with `idlegrid render SCENE -o OUT.png`.".into());
    }
    let mut table = format!("{:>5}  {:<9}  {:>4}  {:<17}  WHAT", "JOB", "STATE", "DONE", "TIME");
    for job in jobs {
        let time = match (job.ended_ms, job.seconds_left) {
            (Some(ended), _) => span(ended.saturating_sub(job.submitted_ms) as f64 / 1000.0),
            (None, Some(left)) => format!("{} left", span(left)),
            (None, None) => String::new(),
        };
        let JobKind::Render(render) = &job.spec.kind;
        let size = render.size.map(|size| format!(", {size}")).unwrap_or_default();
        let what = format!("{}{size}, {} samples", printable(&render.scene), render.samples);
        write!(
            table,
            "\n{:>5}  {:<9}  {:>4}  {time:<17}  {what}",
            job.id,
            job.state.to_string(),
            percent(job.progress)
        )?;
    }
    Ok(table)
}
