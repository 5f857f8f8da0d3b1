//! What the grid adds to a render.
//!
//! The grid is timed from submission to the saved file. The direct run is timed for its launches
//! alone, which are as large as they can be: importing, loading and encoding are not charged to it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use idlegrid_agent::DeviceChoice;
use idlegrid_agent::command::count_parser;
use idlegrid_agent::process::{Outcome, note};
use idlegrid_apps::{Assembly, Upload};
use idlegrid_common::BlockRange;
use idlegrid_common::api::Format;
use idlegrid_common::holdings::MAX_LAUNCH_PARTS;
use idlegrid_common::spec::{JobSpec, MAX_SAMPLES, RenderSpec, Size};
use idlegrid_kernels::{Device, Input, Place};
use serde_json::json;

use super::median;
use crate::output::Output;
use crate::private::{Fleet, PrivateGrid, kernel_cache};
use crate::render::run_privately;
use crate::{demo, scene_files};

const TRIAL_SAMPLES: u32 = 16;

#[derive(Args)]
pub struct Overhead {
    /// A .glb or .gltf file [default: the built-in scene]
    scene: Option<PathBuf>,
    /// Which build of the kernel to run; OpenCL needs a PC with exactly one OpenCL device
    #[arg(long, value_enum, default_value_t = Build::Native)]
    device: Build,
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

#[derive(Clone, Copy, ValueEnum)]
enum Build {
    Native,
    Opencl,
}

impl Overhead {
    pub async fn run(self) -> Result<Outcome> {
        let (scene, upload) =
            self.scene.as_deref().map_or_else(demo::scene, scene_files::gather)?;
        let (place, choice) = match self.device {
            Build::Native => (Place::Native, DeviceChoice::Native),
            Build::Opencl => match &idlegrid_kernels::find_devices()?[..] {
                [only] => (only.place, DeviceChoice::Opencl),
                all => anyhow::bail!(
                    "this PC has {} OpenCL devices, so the grid would not use the same one",
                    all.len()
                ),
            },
        };
        let spec_with = |samples| JobSpec::from(RenderSpec::new(&scene, Some(self.size), samples));
        let (trial, _) = run_directly(place, spec_with(TRIAL_SAMPLES), upload.clone()).await?;
        let samples = ((self.seconds as f64 / trial).round() as u32)
            .clamp(1, MAX_SAMPLES / TRIAL_SAMPLES)
            * TRIAL_SAMPLES;
        let spec = spec_with(samples);

        let (mut direct, mut grid) = (Vec::new(), Vec::new());
        for pair in 0..self.pairs {
            let (directly, on_grid) = (
                run_directly(place, spec.clone(), upload.clone()),
                run_on_grid(choice, &spec, &upload),
            );
            let (directly, on_grid) = if pair % 2 == 0 {
                (directly.await?, on_grid.await?)
            } else {
                let on_grid = on_grid.await?;
                (directly.await?, on_grid)
            };
            ensure!(directly.1 == on_grid.1, "the two pictures differ");
            note(format_args!("directly {:.2} s, on the grid {:.2} s", directly.0, on_grid.0));
            direct.push(directly.0);
            grid.push(on_grid.0);
        }
        let ratio = median(
            &grid.iter().zip(&direct).map(|(grid, direct)| grid / direct).collect::<Vec<_>>(),
        );
        Ok(Outcome {
            text: format!(
                "The grid takes {ratio:.3} times the kernel's own time (median of {}, {samples} samples)",
                self.pairs
            ),
            json: json!({"ratio": ratio, "samples": samples, "direct_seconds": direct, "grid_seconds": grid}),
        })
    }
}

/// The seconds that it took, and the EXR.
async fn run_directly(place: Place, spec: JobSpec, upload: Upload) -> Result<(f64, Vec<u8>)> {
    let run = move || {
        let job = idlegrid_apps::prepare(spec, &upload)?;
        let inputs = job.inputs.iter().map(|input| Input::copy(input)).collect::<Result<_, _>>()?;
        let mut session = Device::open(place, idlegrid_agent::cores(), kernel_cache())?
            .load(Arc::new(job.work.clone()), inputs)?;
        let began = Instant::now();
        let results = session.run_all(MAX_LAUNCH_PARTS)?;
        let seconds = began.elapsed().as_secs_f64();

        let all = BlockRange::new(0, job.work.order.blocks);
        let mut assembly = Assembly::new(job.spec, job.work);
        assembly.add(all, &results, &all.into())?;
        let exr = assembly.finish()?.into_iter().find(|(format, _)| *format == Format::Exr);
        Ok((seconds, exr.context("the job has no EXR")?.1))
    };
    tokio::task::spawn_blocking(run).await?
}

/// On a new grid each time, so that nothing but compiled kernels is cached.
async fn run_on_grid(
    device: DeviceChoice,
    spec: &JobSpec,
    upload: &Upload,
) -> Result<(f64, Vec<u8>)> {
    let folder = tempfile::tempdir()?;
    let output = Output { path: folder.path().join("picture.exr"), format: Format::Exr };
    let grid = PrivateGrid::start(Fleet { device: Some(device), ..Fleet::default() }).await?;
    let began = Instant::now();
    let outcome = run_privately(&grid, spec, upload, &output).await;
    let seconds = began.elapsed().as_secs_f64();
    grid.stop().await;
    outcome?;
    Ok((seconds, std::fs::read(&output.path)?))
}
