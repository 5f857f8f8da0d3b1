//! Runs a few iterations of an owner's kernel on this PC, to find bugs that would silently give wrong
//! results.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use idlegrid_agent::trial::Trial;
use idlegrid_api::spec::KernelSpec;
use idlegrid_common::Digest;
use idlegrid_files::Upload;
use idlegrid_jobs::kernel::Sample;
use idlegrid_jobs::{Prepared, kernel};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::private_grid::kernel_cache;
use crate::terminal::printable_lines;

const SAMPLES: u64 = 8;
const BUILD_TIMEOUT: Duration = Duration::from_secs(300);
/// For how long iterations are tried before a job is submitted.
const QUICK_CHECK_TIME: Duration = Duration::from_secs(2);

/// A bug in a kernel that would give wrong results and no error.
#[derive(Debug, thiserror::Error)]
#[error("iteration {iteration}: {cause}")]
struct KernelBug {
    iteration: u64,
    cause: String,
}

/// The outcome of one iteration.
pub struct IterationRun {
    /// Its index in the loop.
    pub iteration: u64,
    /// How long it took.
    pub time: Duration,
    /// Its row of the output.
    pub out: Vec<u8>,
}

/// Up to eight iterations, evenly spread from the first to the last.
pub fn evenly_spread(iterations: u64) -> Vec<u64> {
    let steps = SAMPLES.min(iterations) - 1;
    (0..=steps).map(|step| (iterations - 1) * step / steps.max(1)).collect()
}

/// Iterations 1 and 2. A kernel that wrongly indexes its own row by `i` writes only just past the row in
/// these, so the error can say by how much.
pub fn earliest(iterations: u64) -> impl Iterator<Item = u64> {
    1..iterations.min(3)
}

/// Compiles an owner's kernel, and returns the compiler's log.
pub async fn build(trial: &mut Trial, job: &Prepared) -> Result<String> {
    let inputs = job.files[..job.work.inputs.len()].iter().map(|file| file.bytes());
    let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    let log = timeout(BUILD_TIMEOUT, trial.load(inputs.into_iter())).await;
    let log = log.context("the compiler hangs")?;
    log.map_err(|error| anyhow!(printable_lines(&error.to_string())))
}

/// Runs the iteration at `index` of the sample twice, and fails if the results differ. Returns the faster
/// run, or `None` if one takes longer than `limit`.
pub async fn run(
    trial: &mut Trial,
    sample: &Sample,
    index: usize,
    limit: Duration,
) -> Result<Option<IterationRun>> {
    let iteration = sample.chosen[index];
    let mut runs = Vec::new();
    for position in [2 * index as u64, 2 * index as u64 + 1] {
        let running = trial.run(position, |slice| Ok(sample.job.slice(slice)?));
        let Ok(outcome) = timeout(limit, running).await else { return Ok(None) };
        let (time, result) = outcome.with_context(|| format!("iteration {iteration}"))?;
        let out =
            sample.output(position, &result).map_err(|cause| KernelBug { iteration, cause })?;
        runs.push(IterationRun { iteration, time, out: out.to_vec() });
    }
    if runs[0].out != runs[1].out {
        let cause = "its result changes from run to run. It reads outside one of its arrays, or a variable \
                     that it has not set. `out` and a sliced input are this iteration's own row, and are not \
                     indexed by i";
        bail!(KernelBug { iteration, cause: cause.into() });
    }
    Ok(runs.into_iter().min_by_key(|ran| ran.time))
}

/// Tries a kernel briefly, and fails if that shows a [`KernelBug`]. Any other failure is left for the grid to
/// report, since its devices may differ from this PC's. A job whose `key` has passed before is not tried.
pub(crate) async fn check_before_submit(
    spec: &KernelSpec,
    upload: &Upload,
    key: Digest,
) -> Result<()> {
    let passed = kernel_cache().map(|folder| folder.join(format!("passed-{key}")));
    if passed.as_ref().is_some_and(|file| file.exists()) {
        return Ok(());
    }
    match try_briefly(spec, upload).await {
        Ok(()) => drop(passed.map(|file| fs::write(file, ""))),
        Err(error) if error.is::<KernelBug>() => bail!(
            "{}: {error}. The job was not started; if the kernel is right, give --no-check",
            spec.source
        ),
        Err(_) => {}
    }
    Ok(())
}

async fn try_briefly(spec: &KernelSpec, upload: &Upload) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let spec = spec.clone();
    let upload = upload.clone();
    let folder = scratch.path().to_owned();
    let choose =
        |iterations| anyhow::Ok(earliest(iterations).chain(evenly_spread(iterations)).collect());
    let sample = spawn_blocking(move || kernel::sample(&spec, &upload, &folder, choose)).await??;
    let mut trial = Trial::start(sample.job.work.clone(), kernel_cache().as_deref()).await?;
    build(&mut trial, &sample.job).await?;
    // A driver may do most of its compiling at the first launch, so the clock starts after that launch.
    let mut began = None;
    for index in 0..sample.chosen.len() {
        let limit = began.map_or(5 * QUICK_CHECK_TIME, |_| QUICK_CHECK_TIME);
        let ran = run(&mut trial, &sample, index, limit).await?;
        if ran.is_none() || began.get_or_insert_with(Instant::now).elapsed() > QUICK_CHECK_TIME {
            break;
        }
    }
    Ok(())
}
