//! Under default settings no result is wrong, nothing is lost, and nothing leaks.

mod disk_space;
mod grids;
mod leaks;
mod pictures;
mod private;
mod results;
mod survival;

use std::path::{Path, PathBuf};

use idlegrid_api::JobStatus;
use idlegrid_common::{Digest, JobId};

use crate::support::grid::Grid;
use crate::support::until;

fn blob_path(data: &Path, contents: &[u8]) -> PathBuf {
    let name = Digest::of(contents).to_string();
    data.join("blobs").join(&name[..2]).join(name)
}

#[track_caller]
fn ended(grid: &Grid, job: JobId) -> JobStatus {
    until("the job ends", || Some(grid.status(job)).filter(|job| job.state.is_final()))
}
