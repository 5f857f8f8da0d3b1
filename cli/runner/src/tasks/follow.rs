//! Follows a job of tasks to its end, and says how it went.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use idlegrid_api::spec::JobKind;
use idlegrid_api::{Cause, JobState, JobStatus};
use idlegrid_client::rest::Client;
use idlegrid_common::words::{count, whole};
use idlegrid_console::{Failed, Outcome, note};
use serde_json::json;

use super::delivery::Delivery;
use super::journal::WrittenFiles;
use super::output_folder::OutputFolder;
use crate::progress::{OnDeviceFailure, POLL_INTERVAL, ProgressView};
use crate::terminal::{print_warnings, printable_lines};

/// Shows a job's progress and delivers its results, until it ends.
pub(super) async fn follow(
    client: &Client,
    job: JobStatus,
    delivery: &mut Delivery,
    on_failure: OnDeviceFailure,
) -> Result<JobStatus> {
    let id = job.id;
    let mut view = ProgressView::start(&job)?;
    let bar = view.bar().clone();
    let watching = async {
        let mut job = job;
        let mut cause = None;
        while !job.state.is_final() {
            cause = cause.or_else(|| cause_to_give_up(&job, on_failure));
            match cause {
                // The job may end by itself meanwhile, which is as good.
                Some(_) => drop(client.control_job(id, "cancel").await),
                None => view.update(&job),
            }
            job = client.wait(id, POLL_INTERVAL).await?;
        }
        anyhow::Ok(JobStatus { error: cause.or(job.error), ..job })
    };
    let (job, ()) = tokio::try_join!(watching, delivery.follow(client, id, &bar))?;
    view.finish(&job);
    Ok(job)
}

/// On a server it is no use waiting if the program was tried, and no PC that is known could run it.
fn cause_to_give_up(job: &JobStatus, on_failure: OnDeviceFailure) -> Option<String> {
    let is_tried =
        job.obstacle.is_some() && job.reasons.iter().any(|reason| reason.cause == Cause::CannotRun);
    let may_come =
        job.reasons.iter().any(|reason| matches!(reason.cause, Cause::Resting | Cause::Unheard));
    match &job.trouble {
        Some(trouble) if is_tried && !may_come => {
            Some(format!("no PC can run the program: {}", trouble.latest))
        }
        _ => on_failure
            .cause_to_give_up(job)
            .map(|cause| format!("the job cannot run on this PC: {cause}")),
    }
}

/// Prints the summary of a job that has ended. Fails unless all its tasks have succeeded.
pub(super) fn conclude(job: &JobStatus, delivery: &Delivery, time: Duration) -> Result<Outcome> {
    let Delivery { folder, failures, done, .. } = delivery;
    let has_patterns =
        matches!(&job.spec.kind, JobKind::Command(command) if !command.returns.is_empty());
    let unmatched = (has_patterns && *done > 0 && folder.files == 0)
        .then(|| "no task has made a file that matches --return".into());
    let warnings: Vec<_> = folder.warning().into_iter().chain(unmatched).collect();
    print_warnings(&warnings);
    failures.lines().iter().for_each(note);
    let seconds = time.as_secs_f64();
    let written = match folder.files {
        0 => String::new(),
        files => format!(", and wrote {} to {}", count(files, "file"), folder.path.display()),
    };
    let share = if *done == job.blocks { String::new() } else { format!("{} of ", whole(*done)) };
    note(format_args!("Finished {share}{} in {seconds:.1} s{written}", count(job.blocks, "task")));
    let mut json = json!({
        "job": job.id, "seconds": seconds, "tasks": job.blocks, "done": done, "failed": failures.count,
        "files": folder.files, "output": (folder.files > 0).then(|| folder.path.to_string_lossy()),
        "failures": failures.first, "warnings": ([&job.warnings[..], &warnings].concat()),
    });
    let cause = match (job.state, &job.error) {
        (JobState::Cancelled, None) => format!("job {} was cancelled", job.id),
        (JobState::Cancelled | JobState::Failed, error) => {
            printable_lines(error.as_deref().unwrap_or_default())
        }
        _ => return Ok(Outcome { text: String::new(), json }),
    };
    json["error"] = json!(cause);
    Err(Failed { cause, outcome: Outcome { text: String::new(), json } }.into())
}

/// Ends a line that the tasks' output has left open, so that what follows it is on a line of its own.
pub(super) fn end_line(delivery: &Delivery, is_json: bool) {
    if delivery.is_within_line && (is_json || std::io::IsTerminal::is_terminal(&std::io::stdout()))
    {
        idlegrid_console::say("");
    }
}

/// Delivers the results of a job that was submitted earlier, as `idlegrid map` would have.
pub async fn download(
    client: &Client,
    job: &JobStatus,
    output: Option<PathBuf>,
    allows_partial: bool,
    is_json: bool,
) -> Result<Outcome> {
    let began = Instant::now();
    ensure!(
        job.state.is_final() || allows_partial,
        "job {} has not ended: it is {}; --partial saves what it has so far",
        job.id,
        job.state
    );
    let path = output.unwrap_or_else(|| format!("job-{}", job.id).into());
    OutputFolder::check(&path)?;
    let mut delivery = Delivery::new(OutputFolder::new(path, None, WrittenFiles::default()));
    let delivered = delivery.take_ended(client, job.id).await;
    end_line(&delivery, is_json);
    delivered?;
    match conclude(job, &delivery, began.elapsed()) {
        Err(error) if allows_partial => error.downcast().map(|failed: Failed| failed.outcome),
        concluded => concluded,
    }
}
