//! What the grid adds to a render.
//!
//! The grid is timed from submission to the saved file. The direct run is timed for its launches
//! alone, which are as large as they can be: importing, loading and encoding are not charged to it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use idlegrid_api::Format;
use idlegrid_api::spec::{JobSpec, MAX_SAMPLES, RenderSpec, Size};
use idlegrid_common::BlockRange;
use idlegrid_console::{Outcome, count_parser};
use idlegrid_files::Upload;
use idlegrid_jobs::Assembly;
use idlegrid_kernels::Place;
use idlegrid_runner::input::scene_files;

use super::launches::{KernelBuild, time_launches};
use super::paired_runs::{self, Timed};

const TRIAL_SAMPLES: u32 = 16;

#[derive(Args)]
pub struct Overhead {
    /// A .glb or .gltf file [default: the built-in scene]
    scene: Option<PathBuf>,
    /// Which build of the kernel to run; OpenCL needs a PC with exactly one OpenCL device
    #[arg(long, value_enum, default_value_t = KernelBuild::Native)]
    device: KernelBuild,
    /// The picture's size
    #[arg(long, value_name = "WxH", default_value = "512x512")]
    size: Size,
    /// About how long each render should take
    #[arg(long, value_name = "S", default_value_t = 20, value_parser = count_parser(3600))]
    seconds: usize,
    /// How many times to run both, in alternating order
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = count_parser(100))]
    pairs: usize,
}

impl Overhead {
    pub async fn run(self) -> Result<Outcome> {
        let (scene, upload) =
            self.scene.as_deref().map_or_else(scene_files::demo, scene_files::gather)?;
        let (place, choice) = self.device.find()?;
        let spec_with = |samples| JobSpec::from(RenderSpec::new(&scene, Some(self.size), samples));
        // Time a short render, to choose the samples that take about `--seconds`.
        let (trial, _) = run_directly(place, spec_with(TRIAL_SAMPLES), upload.clone()).await?;
        let samples = ((self.seconds as f64 / trial).round() as u32)
            .clamp(1, MAX_SAMPLES / TRIAL_SAMPLES)
            * TRIAL_SAMPLES;
        let spec = spec_with(samples);

        let directly = async || run_directly(place, spec.clone(), upload.clone()).await;
        let on_grid = async || paired_runs::run_on_grid(choice, &spec, &upload, Format::Exr).await;
        let (ratio, mut json) = paired_runs::compare(self.pairs, directly, on_grid).await?;
        json["samples"] = samples.into();
        Ok(Outcome {
            text: format!(
                "The grid takes {ratio:.3} times the kernel's own time (median of {}, {samples} samples)",
                self.pairs
            ),
            json,
        })
    }
}

async fn run_directly(place: Place, spec: JobSpec, upload: Upload) -> Result<Timed> {
    let run = move || {
        let scratch = tempfile::tempdir()?;
        let job = idlegrid_jobs::prepare(spec, &upload, scratch.path())?;
        let (seconds, results) = time_launches(place, &job)?;
        let all = BlockRange::new(0, job.work.order.blocks);
        let mut assembly = Assembly::new(job.spec, job.work, scratch.path())?;
        assembly.add(all, &results, &all.into())?;
        let exr = assembly.finish()?.into_iter().find(|(format, _)| *format == Format::Exr);
        Ok((seconds, exr.context("the job has no EXR")?.1.bytes()?.into()))
    };
    tokio::task::spawn_blocking(run).await?
}
