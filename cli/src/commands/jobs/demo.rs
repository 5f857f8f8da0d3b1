//! `idlegrid demo`.

use anyhow::Result;
use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use idlegrid_api::spec::{JobKind, JobSpec, MAX_SAMPLES, MandelbrotSpec, RenderSpec, Size, Verify};
use idlegrid_console::{Outcome, note};
use idlegrid_files::Upload;
use idlegrid_runner::flags::samples_parser;
use idlegrid_runner::input::scene_files;
use idlegrid_runner::output::OutputFile;
use idlegrid_runner::private_grid::{AgentFlags, CustomKernels, PrivateGrid};
use idlegrid_runner::unless_stopped;
use tokio_util::sync::CancellationToken;

use crate::commands::join_advice::join_commands;

const AGENTS: usize = 3;
/// How many times more samples the second render of `--keep` has than the first.
const SAMPLES_FACTOR: u32 = 16;

#[derive(Args)]
pub struct Demo {
    /// The file to write: .png or .exr
    #[arg(short, long, value_name = "FILE", default_value = "demo.png", value_parser = PathBufValueParser::new().try_map(OutputFile::parse))]
    output: OutputFile,
    /// The picture's size
    #[arg(long, value_name = "WxH", default_value = "960x540")]
    size: Size,
    /// Samples in each pixel
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = samples_parser())]
    samples: u32,
    /// Leave the grid and its pages up afterwards, with more jobs to watch, until Ctrl-C
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    agents: AgentFlags,
}

/// Submits two longer jobs, so that the pages have something to show. Their priority is low, so that the
/// user's own jobs go first.
async fn submit_more_jobs(grid: &PrivateGrid, demo: &JobSpec, upload: &Upload) -> Result<()> {
    let JobKind::Render(render) = &demo.kind else { return Ok(()) };
    let samples = render.samples.saturating_mul(SAMPLES_FACTOR).min(MAX_SAMPLES);
    let valley = MandelbrotSpec {
        center: [-0.7453, 0.1127],
        width: 0.012,
        max_iterations: 3000,
        ..MandelbrotSpec::default()
    };
    for (name, kind, verify, upload) in [
        (
            "Seahorse valley, computed twice",
            JobKind::Mandelbrot(valley),
            Verify::Quorum,
            &Upload::default(),
        ),
        (
            "The knot, with less noise",
            JobKind::Render(RenderSpec { samples, ..render.clone() }),
            Verify::Spot,
            upload,
        ),
    ] {
        // A quorum needs two hosts.
        let verify = if grid.activity.len() > 1 { verify } else { Verify::Spot };
        let spec = JobSpec {
            name: Some(name.parse()?),
            priority: (-1).try_into()?,
            verify,
            ..kind.into()
        };
        grid.client.submit(&spec, upload).await?;
    }
    Ok(())
}

impl Demo {
    pub async fn run(self, stop: CancellationToken) -> Result<Outcome> {
        let (scene, upload) = scene_files::demo()?;
        let spec = RenderSpec::new(scene, Some(self.size), self.samples).into();
        self.output.check_format(&spec)?;
        self.output.check_writable()?;
        let agents = self.agents.agents.unwrap_or(AGENTS);
        let custom_kernels = if self.keep { CustomKernels::Allowed } else { CustomKernels::Off };
        let flags = AgentFlags { agents: Some(agents), custom_kernels, ..self.agents };
        let grid = unless_stopped(&stop, PrivateGrid::start(flags)).await?;
        note(format_args!(
            "Rendering the built-in scene at {} on a private grid of {agents}",
            self.size
        ));
        if self.keep {
            note(format_args!("Watch it in a browser:\n\n    {}\n", grid.sign_in_link));
        }
        let mut outcome = unless_stopped(&stop, grid.run_job(&spec, &upload, &self.output)).await;
        if let Ok(done) = &mut outcome
            && self.keep
        {
            note(std::mem::take(&mut done.text));
            if let Err(error) = unless_stopped(&stop, submit_more_jobs(&grid, &spec, &upload)).await
            {
                note(format_args!("warning: cannot submit more jobs: {error:#}"));
            }
            note(
                "The grid stays up until Ctrl-C, and has two more jobs to show. To give it your own:\n",
            );
            note(format_args!(
                "    export IDLEGRID_SERVER={} IDLEGRID_TOKEN={}\n",
                grid.join_link.server, grid.admin_token
            ));
            note(join_commands(&grid.join_link.server, &grid.join_link.to_string()));
            stop.cancelled().await;
        }
        grid.stop().await;
        outcome
    }
}
