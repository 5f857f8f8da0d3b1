//! `idlegrid render` and `idlegrid run`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use idlegrid_agent::process::Outcome;
use idlegrid_common::spec::{DEFAULT_SAMPLES, MAX_SAMPLES, RenderSpec, Size};
use tokio_util::sync::CancellationToken;

use crate::deliver::Delivery;
use crate::{job_file, scene_files};

#[derive(Args)]
pub struct Render {
    /// A .glb or .gltf file, or a zip with one in it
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
        let (spec, upload) = job_file::read(&self.job)?;
        self.delivery.deliver(spec, upload, stop).await
    }
}
