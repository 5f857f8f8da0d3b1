//! OpenCL drivers other than a well-behaved PoCL.

mod bench;
mod faulty;
#[cfg(target_arch = "x86_64")]
mod intel;
mod quirks;
mod rounding;

use std::path::{Path, PathBuf};
use std::process::Command;

use idlegrid_api::JobStatus;
use idlegrid_common::JobId;

use crate::support::fixture;
use crate::support::grid::Grid;
use crate::support::process::Process;

/// Scenes by other authors, which are not in this repository. `IDLEGRID_REAL_SCENES` names their folder.
fn real_scenes() -> Option<PathBuf> {
    let named = std::env::var_os("IDLEGRID_REAL_SCENES").map(PathBuf::from);
    let folder =
        Some(named.unwrap_or(fixture("../../shared/scenes/real"))).filter(|it| it.is_dir());
    if folder.is_none() {
        eprintln!("skipping what needs real scenes: set IDLEGRID_REAL_SCENES to their folder");
    }
    folder
}

fn started(agent: &mut Command) -> Process {
    let agent = Process::start(agent);
    agent.wait_for_log("working as host");
    agent
}

/// Renders with every block computed twice. No result may be refused, and no host may get a strike.
#[track_caller]
fn render_without_dispute(grid: &Grid, scene: &Path, flags: &[&str]) -> JobStatus {
    let mut command = grid.client(&["render", "-o", "out.exr", "--verify=quorum", "--json"]);
    let job = Process::ends_with(command.args(flags).arg(scene), 0).json()["job"].as_u64();
    let job = grid.status(JobId(job.unwrap()));
    let checking = job.checking.as_ref().unwrap();
    assert_eq!((checking.share, checking.counts.redone), (1.0, 0), "{scene:?} {flags:?}");
    assert!(grid.hosts().iter().all(|host| host.strikes == 0), "{scene:?} {flags:?}");
    job
}
