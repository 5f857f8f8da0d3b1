//! `idlegrid render` and `idlegrid run`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use idlegrid_console::Outcome;
use tokio_util::sync::CancellationToken;

use crate::job::deliver::Delivery;
use crate::job::job_file;
use crate::job::render_options::RenderOptions;

#[derive(Args)]
pub struct Render {
    /// A .glb, .gltf or .obj file, or a zip with one in it
    scene: PathBuf,
    #[command(flatten)]
    options: RenderOptions,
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

impl Render {
    pub async fn run(self, stop: CancellationToken) -> Result<Outcome> {
        let (render, upload) = self.options.gather(&self.scene)?;
        self.delivery.deliver(render.into(), upload, stop).await
    }
}

impl Run {
    pub async fn run(self, stop: CancellationToken) -> Result<Outcome> {
        let (spec, upload) = job_file::read(&self.job)?;
        self.delivery.deliver(spec, upload, stop).await
    }
}
