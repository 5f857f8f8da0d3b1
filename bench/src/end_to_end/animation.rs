//! How much of an animation's time its devices spend computing.
//!
//! The time runs from the reply to the submission until the last frame is saved. A device is busy for as
//! long as the launches of its accepted blocks took, by its own clock. Time spent on a block that another
//! device delivered first therefore counts as idle.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use idlegrid_agent::DeviceChoice;
use idlegrid_api::spec::{CostMap, Frames, JobSpec, RenderSpec, Size};
use idlegrid_api::{Attempt, Format};
use idlegrid_console::{Outcome, count_parser};
use idlegrid_files::Upload;
use idlegrid_runner::flags::samples_parser;
use idlegrid_runner::input::scene_files;
use idlegrid_runner::output::{FrameFiles, OutputFile};
use idlegrid_runner::private_grid::{AgentFlags, PrivateGrid};
use idlegrid_runner::progress::{self, OnDeviceFailure};
use serde_json::json;

#[derive(Args)]
pub struct Animation {
    /// A scene, which is turned round as it plays [default: the built-in scene]
    scene: Option<PathBuf>,
    /// Which frames
    #[arg(long, value_name = "FIRST-LAST", default_value = "1-48")]
    frames: Frames,
    /// The picture's size
    #[arg(long, value_name = "WxH", default_value = "480x270")]
    size: Size,
    /// Samples in each pixel
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = samples_parser())]
    samples: u32,
    /// none, depth, measured or pbt
    #[arg(long, value_name = "HOW", default_value = "none")]
    cost_map: CostMap,
    /// How many agents to start, each with one thread
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = count_parser(64))]
    agents: usize,
}

impl Animation {
    pub async fn run(self) -> Result<Outcome> {
        let (scene, upload) =
            self.scene.as_deref().map_or_else(scene_files::demo, scene_files::gather)?;
        let spec = RenderSpec {
            frames: Some(self.frames),
            turntable: true,
            cost_map: self.cost_map,
            ..RenderSpec::new(scene, Some(self.size), self.samples)
        };
        let agents = Some(self.agents);
        let device = Some(DeviceChoice::Native);
        let grid = PrivateGrid::start(AgentFlags {
            agents,
            device,
            threads: Some(1),
            ..AgentFlags::default()
        })
        .await?;
        let devices = grid.devices;
        let run = render(&grid, &spec.into(), &upload).await;
        grid.stop().await;
        let (seconds, attempts) = run?;

        let useful = |attempt: &Attempt| {
            attempt.busy_seconds * attempt.accepted.len() as f64 / attempt.range.len() as f64
        };
        let busy = attempts.iter().map(useful).sum::<f64>() / (seconds * f64::from(devices));
        let frames = self.frames.count();
        Ok(Outcome {
            text: format!(
                "{devices} devices were busy for {:.1} % of the {seconds:.1} s that {frames} frames took",
                100.0 * busy
            ),
            json: json!({"busy": busy, "seconds": seconds, "frames": frames, "devices": devices}),
        })
    }
}

/// Returns the seconds that the job took, and its attempts.
async fn render(
    grid: &PrivateGrid,
    spec: &JobSpec,
    upload: &Upload,
) -> Result<(f64, Vec<Attempt>)> {
    let client = &grid.client;
    let folder = tempfile::tempdir()?;
    let output = OutputFile { path: folder.path().join("frame.png"), format: Format::Png };
    let job = client.submit(spec, upload).await?;
    let began = Instant::now();
    let mut frames = FrameFiles::of(client, &job, &output);
    let on_failure = OnDeviceFailure::GiveUp { devices: grid.devices };
    let job = progress::follow(client, job, on_failure, frames.as_mut()).await?;
    let seconds = began.elapsed().as_secs_f64();
    Ok((seconds, client.get_all(&format!("jobs/{}/attempts", job.id)).await?))
}
