//! `idlegrid render` and `idlegrid run`: submit a job, follow it, and save its result.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use clap::Args;
use idlegrid_agent::process::{Outcome, note};
use idlegrid_apps::Upload;
use idlegrid_common::api::JobStatus;
use idlegrid_common::spec::{
    CostMap, DEFAULT_SAMPLES, JobKind, JobSpec, MAX_SAMPLES, Owner, Priority, RenderSpec,
    SLEEP_IS_FOR_REPLAYS, Size, Verify,
};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::client::{Client, Remote};
use crate::output::Output;
use crate::private::{Fleet, PrivateGrid};
use crate::progress::{self, OnTrouble};
use crate::rule_choice::RuleChoice;
use crate::{scene_files, unless_stopped};

#[derive(Args)]
pub struct Render {
    /// A .glb or .gltf file
    scene: PathBuf,
    /// The picture's size [default: 720 high, in the camera's aspect ratio]
    #[arg(long, value_name = "WxH")]
    size: Option<Size>,
    /// Samples in each pixel; four times as many halve the noise
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SAMPLES, value_parser = samples_parser())]
    samples: u32,
    /// Another seed gives other noise
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    delivery: Delivery,
}

#[derive(Args)]
pub struct Run {
    /// A job file; paths in it are relative to it
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
    #[command(flatten)]
    delivery: Delivery,
}

/// Where and how a job runs, and where its result goes.
#[derive(Args)]
struct Delivery {
    /// The file to write: .png (tone-mapped sRGB) or .exr (linear radiance)
    #[arg(short, long, value_name = "OUT", value_parser = Output::parser())]
    output: Output,
    #[command(flatten)]
    rule: RuleChoice,
    /// Make chunks hold equal cost rather than equal area: none, depth or measured [default: none]
    #[arg(long, value_name = "HOW")]
    cost_map: Option<CostMap>,
    /// Whose share of the grid the job uses [default: admin]
    #[arg(long, value_name = "NAME")]
    owner: Option<Owner>,
    /// From -100 to 100; of one owner's jobs, higher goes first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<Priority>,
    /// How results are checked: none or spot [default: spot]
    #[arg(long, value_name = "HOW")]
    verify: Option<Verify>,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    fleet: Fleet,
}

pub fn samples_parser() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(MAX_SAMPLES))
}

impl Render {
    pub async fn run(self, stop: CancellationToken) -> Result<Outcome> {
        let (scene, upload) = scene_files::gather(&self.scene)?;
        let render =
            RenderSpec { seed: self.seed, ..RenderSpec::new(scene, self.size, self.samples) };
        self.delivery.deliver(render.into(), upload, stop).await
    }
}

impl Run {
    pub async fn run(self, stop: CancellationToken) -> Result<Outcome> {
        let mut spec = read_job_file(&self.job).with_context(|| self.job.display().to_string())?;
        let JobKind::Render(render) = &mut spec.kind else { bail!(SLEEP_IS_FOR_REPLAYS) };
        let (scene, upload) =
            scene_files::gather(&self.job.with_file_name(render.scene.replace('\\', "/")))?;
        render.scene = scene;
        self.delivery.deliver(spec, upload, stop).await
    }
}

fn read_job_file(path: &Path) -> Result<JobSpec> {
    let text = String::from_utf8(std::fs::read(path)?)
        .ok()
        .context("a job file must be saved as UTF-8")?;
    Ok(JobSpec::read(toml::from_str(&text)?)?)
}

impl Delivery {
    async fn deliver(
        self,
        mut spec: JobSpec,
        upload: Upload,
        stop: CancellationToken,
    ) -> Result<Outcome> {
        if let (JobKind::Render(render), Some(cost_map)) = (&mut spec.kind, self.cost_map) {
            render.cost_map = cost_map;
        }
        let (rule, rule_params) = self.rule.over(spec.rule, spec.rule_params)?;
        let spec = JobSpec {
            rule,
            rule_params,
            owner: self.owner.unwrap_or(spec.owner),
            priority: self.priority.unwrap_or(spec.priority),
            verify: self.verify.unwrap_or(spec.verify),
            ..spec
        };
        let remote = self.remote.client()?;
        self.output.check()?;
        let Some(client) = remote else {
            let grid = unless_stopped(&stop, PrivateGrid::start(self.fleet)).await?;
            let outcome =
                unless_stopped(&stop, run_privately(&grid, &spec, &upload, &self.output)).await;
            grid.stop().await;
            return outcome;
        };
        if self.fleet != Fleet::default() {
            note(
                "warning: --agents, --device and --threads are for a private grid, and a server is named",
            );
        }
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

/// Runs one job on a private grid.
pub async fn run_privately(
    grid: &PrivateGrid,
    spec: &JobSpec,
    upload: &Upload,
    output: &Output,
) -> Result<Outcome> {
    let began = Instant::now();
    let job = grid.client.submit(spec, upload).await?;
    collect(&grid.client, job, output, began, OnTrouble::GiveUp { devices: grid.devices }).await
}

async fn collect(
    client: &Client,
    job: JobStatus,
    output: &Output,
    began: Instant,
    on_trouble: OnTrouble,
) -> Result<Outcome> {
    let job = progress::follow(client, job, on_trouble).await?;
    client.download(job.id, output).await?;
    let seconds = began.elapsed().as_secs_f64();
    Ok(Outcome {
        text: format!("Wrote {} in {seconds:.1} s", output.path.display()),
        json: json!({"job": job.id, "seconds": seconds, "output": output.path.to_string_lossy(), "warnings": job.warnings}),
    })
}
