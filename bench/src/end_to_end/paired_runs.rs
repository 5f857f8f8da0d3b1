//! A job on the grid against the same work done directly, in pairs.

use std::time::Instant;

use anyhow::{Result, ensure};
use idlegrid_agent::DeviceChoice;
use idlegrid_api::Format;
use idlegrid_api::spec::JobSpec;
use idlegrid_console::note;
use idlegrid_files::Upload;
use serde_json::{Value, json};

use super::median;
use crate::job::deliver::run_privately;
use crate::job::output::Output;
use crate::private::{Fleet, PrivateGrid};

/// The seconds that a run took, and its result.
pub type Timed = (f64, Vec<u8>);

/// Runs both in alternating order, and returns the median ratio, also as JSON with every time.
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

/// On a new grid each time, so that nothing but compiled kernels is cached.
pub async fn run_on_grid(
    device: DeviceChoice,
    spec: &JobSpec,
    upload: &Upload,
    format: Format,
) -> Result<Timed> {
    let folder = tempfile::tempdir()?;
    let output = Output { path: folder.path().join("result"), format };
    let grid = PrivateGrid::start(Fleet { device: Some(device), ..Fleet::default() }.for_job(spec))
        .await?;
    let began = Instant::now();
    let outcome = run_privately(&grid, spec, upload, &output).await;
    let seconds = began.elapsed().as_secs_f64();
    grid.stop().await;
    outcome?;
    Ok((seconds, std::fs::read(&output.path)?))
}
