//! Waits for a submitted job, saves its result, and reports what was written.

use std::time::Instant;

use anyhow::{Result, ensure};
use idlegrid_api::JobStatus;
use idlegrid_client::rest::Client;
use idlegrid_console::{Outcome, note};
use serde_json::{Value, json};

use crate::output::{FrameFiles, OutputFile};
use crate::progress::{self, OnDeviceFailure};
use crate::terminal::printable;

/// Follows a job to its end and saves its result. The time that is reported counts from `began`.
pub(crate) async fn wait_and_save(
    client: &Client,
    job: JobStatus,
    output: &OutputFile,
    began: Instant,
    on_failure: OnDeviceFailure,
) -> Result<Outcome> {
    let mut frames = FrameFiles::of(client, &job, output);
    let job = progress::follow(client, job, on_failure, frames.as_mut()).await?;
    let (written, mut json) = save(client, &job, output, frames).await?;
    let seconds = began.elapsed().as_secs_f64();
    json["seconds"] = json!(seconds);
    json["warnings"] = json!(job.warnings);
    json["checking"] = json!(job.checking);
    json["traffic"] = json!(client.traffic(job.id).await.ok());
    json["energy"] = json!(job.energy);
    json["oead"] = json!(job.oead);
    json["due"] = json!(job.due);
    if job.due.is_some() {
        note(energy_summary(&job));
    }
    Ok(Outcome { text: format!("Wrote {written} in {seconds:.1} s"), json })
}

/// Saves a job's result, or with `frames` each frame that has finished. Returns what was written, in words
/// and as JSON.
pub async fn save(
    client: &Client,
    job: &JobStatus,
    output: &OutputFile,
    frames: Option<FrameFiles<'_>>,
) -> Result<(String, Value)> {
    let mut json = json!({"job": job.id, "output": output.path.to_string_lossy()});
    let Some(mut frames) = frames else {
        client.download(job.id, output.format, &output.path).await?;
        return Ok((output.path.display().to_string(), json));
    };
    frames.save_all().await?;
    ensure!(
        !frames.paths().is_empty(),
        "no frame of job {} has ended: it is {}",
        job.id,
        job.state
    );
    json["frames"] = json!(frames.paths());
    Ok((frames.summary(), json))
}

/// A sentence on the energy that a job has used.
pub fn energy_summary(job: &JobStatus) -> String {
    let oead = job.oead.map(|oead| {
        format!("; at best, these devices would have needed {:.0} % of that", 100.0 * oead)
    });
    printable(&format!("Energy: {}{}.", job.energy, oead.unwrap_or_default()))
}
