//! What the grid adds to an owner's kernel.
//!
//! The grid is timed from submission to the saved file. The direct run is what the owner would write
//! with `ocl` alone: one launch, of one iteration a work-item. It is timed for that launch and the
//! reading of its output, and compiling is not charged to it.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use idlegrid_api::Format;
use idlegrid_api::spec::JobSpec;
use idlegrid_common::decode_text;
use idlegrid_console::{Outcome, count_parser};
use idlegrid_files::Upload;
use idlegrid_jobs::array::npy::HEADER_BYTES;
use idlegrid_runner::input::scene_files::open;
use serde_json::json;
use tokio::task::spawn_blocking;

use super::launches::KernelBuild;
use super::paired_runs;

/// The default kernel, which computes Lyapunov exponents of the logistic map.
const BODY: &str = "void iteration(ulong i, __global float *out) {
    float rate = 3.5f + (float)(i % 4096) / 8192.0f, x = 0.3f, sum = 0.0f;
    for (int step = 0; step < 10000; step++) {
        x = rate * x * (1.0f - x);
        sum += log(fabs(rate * (1.0f - 2.0f * x)) + 1e-30f);
    }
    out[0] = sum / 10000.0f;
}";
/// The loop's length is a multiple of this, so that any driver can use its preferred work-group size.
const LENGTH_MULTIPLE: usize = 256;

#[derive(Args)]
pub struct Kernel {
    /// A file that defines `void iteration(ulong i, __global float *out)` [default: a built-in one]
    body: Option<PathBuf>,
    /// About how long each run should take
    #[arg(long, value_name = "S", default_value_t = 20, value_parser = count_parser(3600))]
    seconds: usize,
    /// How many times to run both, in alternating order
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = count_parser(100))]
    pairs: usize,
}

impl Kernel {
    pub async fn run(self) -> Result<Outcome> {
        let body = match &self.body {
            Some(path) => decode_text(&open(path)?.bytes()?),
            None => BODY.to_owned(),
        };
        let (place, choice) = KernelBuild::Opencl.find()?;
        let directly = async |iterations| {
            let body = body.clone();
            let run =
                spawn_blocking(move || idlegrid_kernels::run_plainly(place, &body, iterations));
            run.await?.map(|(time, out)| (time.as_secs_f64(), out)).context("the direct run failed")
        };
        // Find a length that takes measurably long, and scale that up to `--seconds`.
        let mut iterations = LENGTH_MULTIPLE;
        let mut seconds = 0.0;
        while seconds < 0.3 {
            iterations *= 4;
            ensure!(iterations <= 1 << 28, "the body is too light for this benchmark");
            // A driver may compile again for each new size, so the first run is not timed.
            directly(iterations).await?;
            seconds = directly(iterations).await?.0;
        }
        let iterations = (iterations as f64 * self.seconds as f64 / seconds) as usize;
        let iterations = iterations.clamp(1, 1 << 28).next_multiple_of(LENGTH_MULTIPLE);

        let upload = Upload::of_file("body.cl", body.clone().into_bytes().into())?;
        let spec = json!({"kind": "kernel", "source": "body.cl", "iterations": iterations, "output": {"type": "f32"}});
        let spec = JobSpec::read(spec)?;
        let on_grid = async || {
            let (seconds, file) =
                paired_runs::run_on_grid(choice, &spec, &upload, Format::Npy).await?;
            Ok((seconds, file[HEADER_BYTES..].to_vec()))
        };
        let (ratio, mut json) =
            paired_runs::compare(self.pairs, async || directly(iterations).await, on_grid).await?;
        json["iterations"] = iterations.into();
        let pairs = self.pairs;
        Ok(Outcome {
            text: format!(
                "The grid takes {ratio:.3} times a direct run (median of {pairs}, {iterations} iterations)"
            ),
            json,
        })
    }
}
