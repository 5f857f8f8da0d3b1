//! What a job was made from: its spec and its files.

use axum::Json;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_DISPOSITION;
use axum::response::IntoResponse;
use idlegrid_api::spec::JobSpec;
use idlegrid_api::{InputFile, JobInputs};
use idlegrid_common::{Digest, JobId};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::api_error::ApiError;
use crate::http::auth::OwnJob;
use crate::http::wire::download::{self, File};
use crate::http::{App, AppState};
use crate::jobs::no_such_job;

/// A job's spec with its name, and its files by path.
pub(super) async fn stored(
    app: &App,
    id: JobId,
) -> Result<(JobSpec, Vec<(String, Digest)>), ApiError> {
    let job = app.grid.store.job(id).await?.ok_or_else(|| no_such_job(id))?;
    let mut files = app.grid.store.uploads(id).await?;
    files.sort_by(|a, b| a.0.cmp(&b.0));
    Ok((JobSpec { name: job.name, ..job.spec }, files))
}

pub(super) fn lost(name: &str) -> String {
    format!("the server has lost the file {name:?}; submit the job afresh")
}

/// Get a job's spec, and list its files.
#[utoipa::path(get, path = "/api/v1/jobs/{id}/inputs", tag = "jobs", security(("api_token" = ["owner"])),
    params(("id" = u64, Path, description = "The job")),
    responses(
        (status = OK, description = "The spec and the files", body = JobInputs),
        (status = NOT_FOUND, description = "There is no such job"),
        (status = GONE, description = "One of the files is lost"),
    ))]
pub async fn list_inputs(
    State(app): AppState,
    OwnJob(id, _): OwnJob,
) -> Result<Json<JobInputs>, ApiError> {
    let (spec, uploads) = stored(&app, id).await?;
    let mut files = Vec::new();
    for (name, digest) in uploads {
        let bytes =
            app.grid.blobs.size(digest).await?.ok_or_else(|| ApiError::Gone(lost(&name)))?;
        files.push(InputFile { name, digest, bytes });
    }
    Ok(Json(JobInputs { spec, files }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct InputQuery {
    /// Only the file that has this path within the job.
    file: Option<String>,
}

/// Download a job's files, or one of them.
///
/// All of them come as a zip, together with a job file with which `idlegrid run` makes the same job again.
#[utoipa::path(get, path = "/api/v1/jobs/{id}/inputs/download", tag = "jobs", security(("api_token" = ["owner"])),
    params(("id" = u64, Path, description = "The job"), InputQuery),
    responses(
        (status = OK, description = "The zip, or the file", content((File = "application/zip"), (File = "application/octet-stream"))),
        (status = PARTIAL_CONTENT, description = "Part of one file, for a `Range`", body = File, content_type = "application/octet-stream"),
        (status = NOT_FOUND, description = "There is no such job, or no such file"),
    ))]
pub async fn download_inputs(
    State(app): AppState,
    OwnJob(id, person): OwnJob,
    Query(query): Query<InputQuery>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, ApiError> {
    let (spec, files) = stored(&app, id).await?;
    let blobs = app.grid.blobs.for_caller(person.scope().is_none());
    let Some(wanted) = query.file else {
        let mut name = String::from("job.toml");
        while files.iter().any(|(taken, _)| taken.eq_ignore_ascii_case(&name)) {
            name.insert(0, '_');
        }
        let job_file = (name, job_file(&spec)?.into_bytes().into());
        let zip = download::send_as_zip(blobs, Some(job_file), files);
        return Ok((
            [(CONTENT_DISPOSITION, download::attachment(&format!("job-{id}-inputs.zip")))],
            zip,
        ));
    };
    let found = files.into_iter().find(|(name, _)| *name == wanted);
    let (name, digest) =
        found.ok_or_else(|| ApiError::NotFound(format!("job {id} has no file {wanted:?}")))?;
    let file = download::send(&blobs, digest, "application/octet-stream", &headers).await?;
    let name = name.rsplit('/').next().unwrap_or_default();
    Ok(([(CONTENT_DISPOSITION, download::attachment(name))], file))
}

/// A spec as TOML. It leaves out `owner`, which is whoever submits it.
fn job_file(spec: &JobSpec) -> anyhow::Result<String> {
    let mut keys = serde_json::to_value(spec)?;
    keys.as_object_mut().and_then(|keys| keys.remove("owner"));
    Ok(toml::to_string(&keys)?)
}
