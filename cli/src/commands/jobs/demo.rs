//! `idlegrid demo`.

use anyhow::Result;
use clap::Args;
use idlegrid_api::spec::{JobKind, JobSpec, MAX_SAMPLES, MandelbrotSpec, RenderSpec, Size, Verify};
use idlegrid_console::{Outcome, note};
use idlegrid_files::Upload;
use tokio_util::sync::CancellationToken;

use crate::commands::serve::join_commands;
use crate::job::deliver::run_privately;
use crate::job::output::Output;
use crate::job::render_options::samples_parser;
use crate::private::{Fleet, OwnKernels, PrivateGrid};
use crate::unless_stopped;

const AGENTS: usize = 3;
const ENCORE_SAMPLES: u32 = 16;
const NAME: &str = "demo.glb";

#[derive(Args)]
pub struct Demo {
    /// The file to write: .png or .exr
    #[arg(short, long, value_name = "FILE", default_value = "demo.png", value_parser = Output::parser())]
    output: Output,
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
    fleet: Fleet,
}

/// The built-in scene's name within the upload, and the upload.
pub fn scene() -> Result<(String, Upload)> {
    let upload = Upload::of_file(NAME, idlegrid_render::demo::scene().into())?;
    Ok((NAME.to_owned(), upload))
}

/// Something to watch for whoever comes late. A job of their own goes first.
async fn encore(grid: &PrivateGrid, demo: &JobSpec, upload: &Upload) -> Result<()> {
    let JobKind::Render(render) = &demo.kind else { return Ok(()) };
    let samples = render.samples.saturating_mul(ENCORE_SAMPLES).min(MAX_SAMPLES);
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
        // A quorum takes two hosts.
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
        let (scene, upload) = scene()?;
        let spec = RenderSpec::new(scene, Some(self.size), self.samples).into();
        self.output.check_format(&spec)?;
        self.output.check()?;
        let agents = self.fleet.agents.unwrap_or(AGENTS);
        let kernels = if self.keep { OwnKernels::Welcome } else { OwnKernels::Unused };
        let grid = unless_stopped(
            &stop,
            PrivateGrid::start(Fleet { agents: Some(agents), kernels, ..self.fleet }),
        )
        .await?;
        note(format_args!(
            "Rendering the built-in scene at {} on a private grid of {agents}",
            self.size
        ));
        if self.keep {
            note(format_args!("Watch it in a browser:\n\n    {}\n", grid.sign_in_link));
        }
        let mut outcome =
            unless_stopped(&stop, run_privately(&grid, &spec, &upload, &self.output)).await;
        if let Ok(done) = &mut outcome
            && self.keep
        {
            note(std::mem::take(&mut done.text));
            if let Err(error) = unless_stopped(&stop, encore(&grid, &spec, &upload)).await {
                note(format_args!("warning: cannot submit more jobs: {error:#}"));
            }
            note(
                "The grid stays up until Ctrl-C, and has two more jobs to show. To give it your own:\n",
            );
            note(format_args!(
                "    export IDLEGRID_SERVER={} IDLEGRID_TOKEN={}\n",
                grid.join_link.server, grid.admin_token
            ));
            note(join_commands(&grid.join_link.to_string()));
            stop.cancelled().await;
        }
        grid.stop().await;
        outcome
    }
}
