//! Times a device on the path tracer: first its launches alone, then under the agent's own loop.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use idlegrid_kernels::self_test::TestJob;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::stub_server::{StubServer, Totals};
use crate::context::{AgentContext, DeviceContext};
use crate::device_loop::ActivePeriod;
use crate::launch_timing::{Launches, launch_directly};
use crate::suspend::SuspendDetector;
use crate::{Hardware, device_loop};

/// How long each of the two measurements lasts, unless there is less time.
const MEASURING_TIME: Duration = Duration::from_secs(4);

/// What was measured of one device.
#[derive(Serialize)]
pub struct Timing {
    #[serde(skip)]
    pub paths_per_second: f64,
    /// Seconds that a launch took, as an agent sizes them.
    pub first_launch: f64,
    pub median_launch: f64,
    pub longest_launch: f64,
    /// The cores that the kernel process used meanwhile. For a GPU this should be near 0.
    pub cores_used: f64,
    /// The share of the time that the device spent in launches, under an agent's device loop.
    pub busy: f64,
    pub agent_paths_per_second: f64,
}

/// Times a device, in well under `limit`. `folder` is for scratch files.
pub async fn measure(hardware: Hardware, folder: &Path, limit: Duration) -> Result<Timing> {
    let job = TestJob::long_render();
    let time = MEASURING_TIME.min(limit / 5);
    std::fs::create_dir_all(folder)?;
    let Launches { mut seconds, parts_per_second, cores_used } =
        launch_directly(&hardware, &job, folder, time).await?;
    let first_launch = seconds[0];
    seconds.sort_by(f64::total_cmp);

    let part_paths = job.part_paths() as f64;
    let block_parts = f64::from(job.work.kernel().shape.parts);
    let server = StubServer::start(job, parts_per_second / block_parts, time).await?;
    let totals = run_agent(hardware, &server, folder).await.context("under an agent")?;
    Ok(Timing {
        paths_per_second: parts_per_second * part_paths,
        first_launch,
        median_launch: seconds[seconds.len() / 2],
        longest_launch: seconds[seconds.len() - 1],
        cores_used,
        busy: totals.busy.div_duration_f64(totals.elapsed),
        agent_paths_per_second: totals.blocks as f64 * block_parts * part_paths
            / totals.elapsed.as_secs_f64(),
    })
}

/// Runs the loop that an agent runs for each device, until the server has all its blocks back.
async fn run_agent(hardware: Hardware, server: &StubServer, folder: &Path) -> Result<Totals> {
    let agent = AgentContext::standalone(&server.address, &folder.join("inputs"))?;
    let device = DeviceContext::new(Arc::new(agent), 0, hardware);
    let active_period = ActivePeriod {
        end: CancellationToken::new(),
        stop: CancellationToken::new(),
        sleep: SuspendDetector::start(),
    };
    tokio::select! {
        totals = server.totals() => totals,
        ended = device_loop::run(device, active_period) => {
            ended?;
            bail!("the PC has slept")
        }
    }
}
