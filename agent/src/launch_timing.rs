//! Times a device's launches of a test job, sized as an agent sizes them.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_kernels::self_test::TestJob;
use tokio::time::Instant;

use crate::Hardware;
use crate::executor::kernel::launch_size;
use crate::executor::kernel::process::{KernelProcess, Request, STANDALONE_JOB};
use crate::input_file::InputFile;

pub struct Launches {
    pub seconds: Vec<f64>,
    /// Over the later half of the launches, which have reached their full size.
    pub parts_per_second: f64,
    pub cores_used: f64,
}

/// Launches for about `time`. `folder` is for scratch files.
pub async fn launch_directly(
    hardware: &Hardware,
    job: &TestJob,
    folder: &Path,
    time: Duration,
) -> Result<Launches> {
    let mut child = KernelProcess::for_work(hardware, &job.work)?;
    let files = job.inputs.iter().map(|input| InputFile::of_bytes(input, folder));
    let load =
        Request::Load { job_id: STANDALONE_JOB, work: Arc::new(job.work.clone()), seal: false };
    child.send(load, files.collect::<Result<_, _>>()?);
    child.receive_done().await?;

    let mut size = launch_size(&job.work, &hardware.description);
    let began = Instant::now();
    let cpu_before = child.cpu_time();
    let mut launches = Vec::new();
    let mut next = 0;
    while launches.is_empty() || began.elapsed() < time {
        let parts = size.parts();
        child.send(
            Request::Launch { job_id: STANDALONE_JOB, parts: next..next + parts },
            Vec::new(),
        );
        let (busy, _) = child.receive_done().await?;
        size.measure(parts, busy);
        launches.push((parts as f64, busy.as_secs_f64()));
        next += parts;
    }
    let cores_used = child.cpu_time().saturating_sub(cpu_before).div_duration_f64(began.elapsed());
    let later = &launches[launches.len() / 2..];
    Ok(Launches {
        parts_per_second: later.iter().map(|(parts, _)| parts).sum::<f64>()
            / later.iter().map(|(_, seconds)| seconds).sum::<f64>(),
        seconds: launches.into_iter().map(|(_, seconds)| seconds).collect(),
        cores_used,
    })
}
