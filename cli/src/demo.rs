//! `idlegrid demo`.

use anyhow::Result;
use clap::Args;
use idlegrid_agent::process::{Outcome, note};
use idlegrid_apps::Upload;
use idlegrid_common::spec::{RenderSpec, Size};
use tokio_util::sync::CancellationToken;

use crate::deliver::run_privately;
use crate::output::Output;
use crate::private::{Fleet, OwnKernels, PrivateGrid};
use crate::render::samples_parser;
use crate::serve::join_commands;
use crate::unless_stopped;

const AGENTS: usize = 3;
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
    /// Leave the grid up afterwards, until Ctrl-C
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    fleet: Fleet,
}

/// The built-in scene's name within the upload, and the upload.
pub fn scene() -> Result<(String, Upload)> {
    let upload = Upload::of_file(NAME, idlegrid_apps::render::demo::scene().into())?;
    Ok((NAME.to_owned(), upload))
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
        let mut outcome =
            unless_stopped(&stop, run_privately(&grid, &spec, &upload, &self.output)).await;
        if let Ok(done) = &mut outcome
            && self.keep
        {
            note(std::mem::take(&mut done.text));
            note("The grid stays up until Ctrl-C. To give it work:\n");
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
