//! The routes about a job's tasks: those of its owner, and those of the hosts that run them.

pub mod agents;
pub mod changes;
pub mod results;

use std::time::Duration;

use idlegrid_api::JobStatus;
use idlegrid_common::JobId;

use super::App;
use crate::api_error::ApiError;

/// A job's status. Refuses a job whose blocks are not tasks.
async fn job_of_tasks(app: &App, id: JobId) -> Result<JobStatus, ApiError> {
    let job = app.grid.statuses.get(id, Duration::ZERO).await?;
    match job.tasks {
        Some(_) => Ok(job),
        None => Err(ApiError::Conflict(format!(
            "job {id} has no tasks: its kind is {}",
            job.spec.kind.name()
        ))),
    }
}
