//! The calls that a host makes about a task that it has been leased.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use idlegrid_api::FileStatus;
use idlegrid_common::{BlockRange, Digest, JobId, LeaseId};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::api_error::ApiError;
use crate::background::run_to_completion;
use crate::http::AppState;
use crate::http::auth::DownloadingHost;
use crate::http::wire::body;
use crate::http::wire::download::{self, File};
use crate::jobs::tasks::{TaskId, UploadedFile};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct TaskPath {
    /// The job.
    #[param(value_type = u64)]
    job: JobId,
    /// The task's position in it, from 0.
    position: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct FilePath {
    /// The job.
    #[param(value_type = u64)]
    job: JobId,
    /// The task's position in it, from 0.
    position: u64,
    /// The BLAKE3 hash of the file's contents.
    #[param(value_type = String)]
    digest: Digest,
}

/// Ask whether a suspended task is still wanted.
#[utoipa::path(get, path = "/api/v1/agent/jobs/{job}/tasks/{position}", tag = "agents", security(("host_secret" = [])),
    params(TaskPath),
    responses(
        (status = NO_CONTENT, description = "It is"),
        (status = GONE, description = "It has its result, or its job has ended"),
    ))]
pub async fn is_task_wanted(
    State(app): AppState,
    _: DownloadingHost,
    Path(TaskPath { job, position }): Path<TaskPath>,
) -> Result<StatusCode, ApiError> {
    let task = BlockRange::new(position, position.saturating_add(1));
    match app.grid.dispatcher.state().scheduler.lacks_result(job, task) {
        true => Ok(StatusCode::NO_CONTENT),
        false => Err(ApiError::Gone("the task is no longer wanted".into())),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct StartQuery {
    /// The lease under which it will run.
    #[param(value_type = u64)]
    lease: LeaseId,
}

/// Register the start of a task that must not run twice.
#[utoipa::path(post, path = "/api/v1/agent/jobs/{job}/tasks/{position}/start", tag = "agents", security(("host_secret" = [])),
    params(TaskPath, StartQuery),
    responses(
        (status = NO_CONTENT, description = "It may start"),
        (status = NOT_FOUND, description = "The host has not been leased such a task"),
        (status = CONFLICT, description = "It was started under another lease, and is to be reported as lost"),
    ))]
pub async fn start_task(
    State(app): AppState,
    DownloadingHost(host): DownloadingHost,
    Path(TaskPath { job, position }): Path<TaskPath>,
    Query(StartQuery { lease }): Query<StartQuery>,
) -> Result<StatusCode, ApiError> {
    app.grid.dispatcher.allow_task(&host, job, position)?;
    match app.grid.store.start_task(job, position, lease).await? {
        true => Ok(StatusCode::NO_CONTENT),
        false => Err(ApiError::Conflict("the task has been started before".into())),
    }
}

/// Download one of a task's files, or its checkpoint.
#[utoipa::path(get, path = "/api/v1/agent/jobs/{job}/tasks/{position}/inputs/{digest}", tag = "agents", security(("host_secret" = [])),
    params(FilePath),
    responses(
        (status = OK, description = "The file", body = File, content_type = "application/octet-stream"),
        (status = PARTIAL_CONTENT, description = "Part of it, for `Range: bytes=A-`", body = File, content_type = "application/octet-stream"),
        (status = NOT_FOUND, description = "The host has not been leased such a task, or the task has no such file"),
        (status = GONE, description = "The server has lost the file"),
    ))]
pub async fn get_task_input(
    State(app): AppState,
    DownloadingHost(host): DownloadingHost,
    Path(FilePath { job, position, digest }): Path<FilePath>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    app.grid.task_transfers.allow_input(&host, TaskId { job, position }, digest).await?;
    let blobs = app.grid.blobs.for_caller(host.is_trusted());
    download::send(&blobs, digest, "application/octet-stream", &headers).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OutputQuery {
    /// The size of the whole file.
    size: u64,
    /// Where the body starts in it, which must be the `bytes` that the server has: 0 unless given.
    offset: Option<u64>,
    /// Whether the file is the task's checkpoint, and not its output.
    checkpoint: Option<bool>,
}

impl OutputQuery {
    fn file(&self, digest: Digest) -> UploadedFile {
        UploadedFile { digest, size: self.size, is_checkpoint: self.checkpoint == Some(true) }
    }
}

/// Ask how much the server has of a task's output or checkpoint.
#[utoipa::path(get, path = "/api/v1/agent/jobs/{job}/tasks/{position}/outputs/{digest}", tag = "agents", security(("host_secret" = [])),
    params(FilePath, OutputQuery),
    responses(
        (status = OK, description = "How much", body = FileStatus),
        (status = NOT_FOUND, description = "The host has not been leased such a task"),
        (status = PAYLOAD_TOO_LARGE, description = "The size is over the job's `max_output`"),
    ))]
pub async fn get_task_upload(
    State(app): AppState,
    DownloadingHost(host): DownloadingHost,
    Path(FilePath { job, position, digest }): Path<FilePath>,
    Query(query): Query<OutputQuery>,
) -> Result<Json<FileStatus>, ApiError> {
    app.grid
        .task_transfers
        .status(&host, TaskId { job, position }, query.file(digest))
        .await
        .map(Json)
}

/// Send a task's output or checkpoint, or more of it.
///
/// What arrives is kept if the call breaks off. A report then names the output by its hash.
#[utoipa::path(put, path = "/api/v1/agent/jobs/{job}/tasks/{position}/outputs/{digest}", tag = "agents", security(("host_secret" = [])),
    params(FilePath, OutputQuery),
    request_body(content = File, content_type = "application/octet-stream"),
    responses(
        (status = OK, description = "How much the server has now", body = FileStatus),
        (status = NOT_FOUND, description = "The host has not been leased such a task"),
        (status = CONFLICT, description = "The offset is not what the server has"),
        (status = PAYLOAD_TOO_LARGE, description = "The size is over the job's `max_output`"),
        (status = UNPROCESSABLE_ENTITY, description = "The whole file has another hash, and is dropped"),
    ))]
pub async fn put_task_upload(
    State(app): AppState,
    DownloadingHost(host): DownloadingHost,
    Path(FilePath { job, position, digest }): Path<FilePath>,
    Query(query): Query<OutputQuery>,
    body: Body,
) -> Result<Json<FileStatus>, ApiError> {
    let excess = ApiError::Malformed(format!("the body goes past the size, {}", query.size));
    let body = body::pieces(body, query.size, move || excess.clone())?;
    let receiving = run_to_completion(async move {
        let task = TaskId { job, position };
        Ok(app
            .grid
            .task_transfers
            .receive(&host, task, query.file(digest), query.offset.unwrap_or(0), body)
            .await)
    });
    receiving.await?.map(Json)
}
