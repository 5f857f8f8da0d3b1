//! Times a job on a private grid against the same work done directly, in pairs of runs.

use std::time::Instant;

use anyhow::{Result, ensure};
use idlegrid_agent::DeviceChoice;
use idlegrid_api::Format;
use idlegrid_api::spec::JobSpec;
use idlegrid_console::note;
use idlegrid_files::Upload;
use idlegrid_runner::output::OutputFile;
use idlegrid_runner::private_grid::{AgentFlags, PrivateGrid};
use serde_json::{Value, json};

use crate::statistics::median;

/// The seconds that a run took, and its result.
pub type Timed = (f64, Vec<u8>);

/// Runs both in alternating order, and fails if their results differ. Returns the median ratio of the grid's
/// time to the direct time, and JSON with that ratio and every time.
pub async fn compare(
    pairs: usize,
    directly: impl AsyncFn() -> Result<Timed>,
    on_grid: impl AsyncFn() -> Result<Timed>,
) -> Result<(f64, Value)> {
    let mut direct = Vec::new();
    let mut grid = Vec::new();
    for pair in 0..pairs {
        let (directly, on_grid) = if pair % 2 == 0 {
            (directly().await?, on_grid().await?)
        } else {
            let on_grid = on_grid().await?;
            (directly().await?, on_grid)
        };
        ensure!(directly.1 == on_grid.1, "the two results differ");
        note(format_args!("directly {:.2} s, on the grid {:.2} s", directly.0, on_grid.0));
        direct.push(directly.0);
        grid.push(on_grid.0);
    }
    let ratio =
        median(&grid.iter().zip(&direct).map(|(grid, direct)| grid / direct).collect::<Vec<_>>());
    Ok((ratio, json!({"ratio": ratio, "direct_seconds": direct, "grid_seconds": grid})))
}

/// Times a job on a new private grid, so that nothing but compiled kernels is cached.
pub async fn run_on_grid(
    device: DeviceChoice,
    spec: &JobSpec,
    upload: &Upload,
    format: Format,
) -> Result<Timed> {
    let folder = tempfile::tempdir()?;
    let output = OutputFile { path: folder.path().join("result"), format };
    let grid = PrivateGrid::start(
        AgentFlags { device: Some(device), ..AgentFlags::default() }.for_job(spec),
    )
    .await?;
    let began = Instant::now();
    let outcome = grid.run_job(spec, upload, &output).await;
    let seconds = began.elapsed().as_secs_f64();
    grid.stop().await;
    outcome?;
    Ok((seconds, std::fs::read(&output.path)?))
}
