//! Submits a job, follows it, and saves its result.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Args;
use futures_util::future::try_join_all;
use idlegrid_agent::DeviceChoice;
use idlegrid_api::spec::{
    CostMap, Deadline, Hosts, JobKind, JobName, JobSpec, Owner, Priority, Verify,
};
use idlegrid_api::{Format, JobState, JobStatus};
use idlegrid_common::Digest;
use idlegrid_console::{Outcome, WrongCall, note};
use idlegrid_files::{Place, Upload};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::client::{Client, Remote};
use crate::job::frame_files::FrameFiles;
use crate::job::output::Output;
use crate::job::policy_choice::PolicyChoice;
use crate::job::rule_choice::RuleChoice;
use crate::job::trial;
use crate::private::work_folder::{KEPT_DAYS, WorkFolder};
use crate::private::{Fleet, PrivateGrid};
use crate::terminal::progress::{self, OnTrouble};
use crate::unless_stopped;

/// Where and how a job runs, and where its result goes.
#[derive(Args)]
pub struct Delivery {
    /// The file to write: .png (sRGB) or .exr (linear radiance) for a picture, .npy or .csv for an array.
    /// Frames are numbered (OUT-0001.png, or in the place of ####), or go into a .zip or .exr.zip
    #[arg(short, long, value_name = "OUT", value_parser = Output::parser())]
    output: Output,
    /// What to call the job in lists [default: its main file and its size]
    #[arg(long)]
    name: Option<JobName>,
    #[command(flatten)]
    rule: RuleChoice,
    #[command(flatten)]
    policies: PolicyChoice,
    /// For a render, make chunks hold equal cost rather than equal area: none, depth, measured or pbt [default: none]
    #[arg(long, value_name = "HOW")]
    cost_map: Option<CostMap>,
    /// For an admin: whose share of the grid the job uses [default: your own]
    #[arg(long, value_name = "NAME")]
    owner: Option<Owner>,
    /// From -100 to 100; of one owner's jobs, higher goes first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<Priority>,
    /// Finish by then with the least energy: a time such as 8h, or a time of day such as 07:30
    #[arg(long, value_name = "WHEN")]
    deadline: Option<Deadline>,
    /// How results are checked: none, spot or quorum [default: spot]
    #[arg(long, value_name = "HOW")]
    verify: Option<Verify>,
    /// Which PCs may be given the job and its data: trusted, or any, which includes volunteers'
    /// [default: trusted, unless the grid's admin has changed that]
    #[arg(long, value_name = "WHICH")]
    hosts: Option<Hosts>,
    /// Do not try a few iterations of a kernel on this PC first
    #[arg(long)]
    no_check: bool,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    fleet: Fleet,
    /// Start again, rather than go on where the same command was interrupted
    #[arg(long, help_heading = "Private grid")]
    fresh: bool,
}

impl Delivery {
    pub async fn deliver(
        self,
        mut spec: JobSpec,
        upload: Upload,
        stop: CancellationToken,
    ) -> Result<Outcome> {
        match (&mut spec.kind, self.cost_map) {
            (JobKind::Render(render), Some(cost_map)) => render.cost_map = cost_map,
            (_, Some(_)) => return Err(WrongCall("--cost-map is for renders".into()).into()),
            (_, None) => {}
        }
        self.output.check_format(&spec)?;
        let (rule, rule_params) = self.rule.over(spec.rule, spec.rule_params)?;
        let spec = JobSpec {
            name: self.name.or(spec.name),
            rule,
            rule_params,
            placement: self.policies.placement.unwrap_or(spec.placement),
            balancer: self.policies.balancer.unwrap_or(spec.balancer),
            owner: self.owner.unwrap_or(spec.owner),
            priority: self.priority.unwrap_or(spec.priority),
            deadline: self.deadline.or(spec.deadline).map(by_this_clock),
            verify: self.verify.unwrap_or(spec.verify),
            hosts: self.hosts.or(spec.hosts),
            ..spec
        };
        spec.check_policies().map_err(|error| WrongCall(error.to_string()))?;
        let remote = if self.fleet == Fleet::default() {
            self.remote.client()?
        } else {
            self.remote.refuse_server("--agents, --device and --threads are for a private grid")?;
            None
        };
        self.output.check()?;
        self.output.check_apart_from(&spec, &upload)?;
        let guard = async {
            match &spec.kind {
                JobKind::Kernel(kernel) if !self.no_check => {
                    trial::guard(kernel, &upload, key_of(&spec, &upload, None).await?).await
                }
                _ => Ok(()),
            }
        };
        let Some(client) = remote else {
            if matches!(&spec.kind, JobKind::Render(render) if render.layers)
                && self.output.format != Format::Exr
            {
                note("warning: only an EXR has layers, and a private grid keeps no other file");
            }
            let starting = async {
                let folder =
                    WorkFolder::open(Some(key_of(&spec, &upload, self.fleet.device).await?))?;
                if self.fresh {
                    folder.empty()?;
                }
                PrivateGrid::start_in(folder, self.fleet.for_job(&spec)).await
            };
            let both = async { Ok(tokio::join!(starting, guard)) };
            let (grid, guarded) = unless_stopped(&stop, both).await?;
            let grid = grid?;
            let running = async {
                guarded?;
                run_privately(&grid, &spec, &upload, &self.output).await
            };
            let outcome = unless_stopped(&stop, running).await;
            match outcome {
                Ok(_) => grid.stop().await,
                Err(_) => keep_work(grid).await,
            }
            return outcome;
        };
        unless_stopped(&stop, guard).await?;
        let began = Instant::now();
        let job = unless_stopped(&stop, client.submit(&spec, &upload)).await?;
        let id = job.id;
        let outcome =
            unless_stopped(&stop, collect(&client, job, &self.output, began, OnTrouble::Wait))
                .await;
        if stop.is_cancelled() {
            note(format_args!(
                "Job {id} stays on the grid: see `idlegrid jobs watch {id}` and `idlegrid jobs cancel {id}`."
            ));
        }
        outcome
    }
}

/// The server may be in another time zone.
pub fn by_this_clock(deadline: Deadline) -> Deadline {
    deadline.pinned(jiff::Timestamp::now().as_millisecond().cast_unsigned())
}

/// What is the same for two commands only if they compute the same.
async fn key_of(spec: &JobSpec, upload: &Upload, device: Option<DeviceChoice>) -> Result<Digest> {
    let describe = async |(name, file): (&str, &idlegrid_files::Content)| {
        let copy = file.clone();
        let digest = spawn_blocking(move || copy.digest()).await??;
        // A private grid reads large files where they lie.
        let path = match &file.place {
            Place::File(path) => Some(std::path::absolute(path)?),
            _ => None,
        };
        anyhow::Ok(format!("{name:?} {path:?} {digest}"))
    };
    let files = try_join_all(upload.files().map(describe)).await?;
    let spec = JobSpec { deadline: None, ..spec.clone() };
    let all = json!([
        env!("CARGO_PKG_VERSION"),
        idlegrid_kernels::features(),
        spec,
        files,
        format!("{device:?}")
    ]);
    Ok(Digest::of(all.to_string().as_bytes()))
}

/// A private grid's job, unless it has failed.
async fn latest_job(grid: &PrivateGrid) -> Result<Option<JobStatus>> {
    let latest = grid.client.list(&(), None, 1).await?.items.pop();
    Ok(latest.filter(|job| !matches!(job.state, JobState::Failed | JobState::Cancelled)))
}

/// Stops a private grid whose result was not saved, and keeps whatever it has computed.
async fn keep_work(grid: PrivateGrid) {
    let job = latest_job(&grid).await;
    let folder = grid.shut_down().await;
    let what = match job {
        Ok(None) => return folder.delete(),
        Ok(Some(job)) if job.state == JobState::Done => "The result",
        _ => "What has been computed",
    };
    note(format_args!(
        "{what} is kept for {KEPT_DAYS} days, in {}. Repeat the command to get it, with another -o if need be.",
        folder.path.display()
    ));
    folder.keep();
}

/// Runs one job on a private grid, or goes on with the one that it has.
pub async fn run_privately(
    grid: &PrivateGrid,
    spec: &JobSpec,
    upload: &Upload,
    output: &Output,
) -> Result<Outcome> {
    let began = Instant::now();
    grid.lend(upload).await;
    let job = match latest_job(grid).await? {
        Some(job) => {
            note(format_args!(
                "Going on from {}, where this stopped before",
                progress::percent(job.progress)
            ));
            job
        }
        None => {
            // A spot check is against other people's PCs, and there are none.
            let verify = if spec.verify == Verify::Spot { Verify::None } else { spec.verify };
            grid.client.submit(&JobSpec { verify, ..spec.clone() }, upload).await?
        }
    };
    collect(&grid.client, job, output, began, OnTrouble::GiveUp { devices: grid.devices }).await
}

async fn collect(
    client: &Client,
    job: JobStatus,
    output: &Output,
    began: Instant,
    on_trouble: OnTrouble,
) -> Result<Outcome> {
    let mut frames = FrameFiles::of(client, &job, output);
    let job = progress::follow_saving(client, job, on_trouble, frames.as_mut()).await?;
    let (written, mut json) = save(client, &job, output, frames).await?;
    let seconds = began.elapsed().as_secs_f64();
    (json["seconds"], json["warnings"], json["checking"]) =
        (json!(seconds), json!(job.warnings), json!(job.checking));
    json["traffic"] = json!(client.traffic(job.id).await.ok());
    (json["energy"], json["oead"], json["due"]) =
        (json!(job.energy), json!(job.oead), json!(job.due));
    if job.due.is_some() {
        note(crate::commands::report::energy(&job));
    }
    Ok(Outcome { text: format!("Wrote {written} in {seconds:.1} s"), json })
}

/// Saves a result, or those of its `frames` that have ended. Says what it wrote, in words and in JSON.
pub async fn save(
    client: &Client,
    job: &JobStatus,
    output: &Output,
    frames: Option<FrameFiles<'_>>,
) -> Result<(String, Value)> {
    let mut json = json!({"job": job.id, "output": output.path.to_string_lossy()});
    let Some(mut frames) = frames else {
        client.download(job.id, output).await?;
        return Ok((output.path.display().to_string(), json));
    };
    frames.save_all().await?;
    ensure!(
        !frames.paths().is_empty(),
        "no frame of job {} has ended: it is {}",
        job.id,
        job.state
    );
    json["frames"] = json!(frames.paths());
    Ok((frames.summary(), json))
}
