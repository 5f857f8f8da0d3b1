//! Taking in a job.

use axum::Json;
use axum::extract::multipart::MultipartError;
use axum::extract::{Multipart, State};
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use idlegrid_apps::Upload;
use idlegrid_common::api::{JobStatus, MAX_UPLOAD_BYTES};
use idlegrid_common::spec::{JobKind, JobSpec, SLEEP_IS_FOR_REPLAYS};
use utoipa::ToSchema;

use super::auth::Admin;
use super::download::File;
use super::{AppState, SMALL_BODY_BYTES};
use crate::refusal::Refusal;

/// A job file and the files that it names.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it exists for the API's description")]
struct Submission {
    /// The job file, as JSON.
    spec: JobSpec,
    /// One part for each file, named by its `filename`.
    file: Vec<File>,
}

/// Submit a job.
///
/// The files are checked before the reply, so a job that is accepted can be run.
#[utoipa::path(post, path = "/api/v1/jobs", tag = "jobs", security(("admin_token" = [])),
    request_body(content = Submission, content_type = "multipart/form-data"),
    responses(
        (status = CREATED, description = "The job is stored and on offer", body = JobStatus),
        (status = PAYLOAD_TOO_LARGE, description = "The upload is over 2 GiB"),
        (status = UNPROCESSABLE_ENTITY, description = "The spec or the files are wrong"),
    ))]
pub async fn submit_job(
    State(app): AppState,
    _: Admin,
    mut form: Multipart,
) -> Result<impl IntoResponse, Refusal> {
    let _turn = app.submissions.acquire().await.map_err(anyhow::Error::from)?;
    let (mut spec, mut upload) = (None, Upload::default());
    while let Some(field) = form.next_field().await? {
        match (field.name(), field.file_name().map(str::to_owned)) {
            (Some("spec"), _) => spec = Some(read_spec(&field.bytes().await?)?),
            (_, Some(name)) => upload
                .add(&name, field.bytes().await?)
                .map_err(|error| Refusal::BadJob(error.to_string()))?,
            (name, None) => {
                let name = name.unwrap_or_default();
                return Err(Refusal::Malformed(format!(
                    "the field {name:?} is neither `spec` nor a file; with curl, send a file as -F file=@PATH"
                )));
            }
        }
    }
    let spec = spec.ok_or_else(|| Refusal::Malformed("the form has no field `spec`".into()))?;
    if matches!(spec.kind, JobKind::Sleep(_)) && !app.takes_sleep_jobs {
        return Err(Refusal::BadJob(SLEEP_IS_FOR_REPLAYS.into()));
    }
    let status = app.grid.submit(spec, upload).await?;
    Ok((StatusCode::CREATED, [(LOCATION, format!("/api/v1/jobs/{}", status.id))], Json(status)))
}

fn read_spec(text: &[u8]) -> Result<JobSpec, Refusal> {
    if text.len() > SMALL_BODY_BYTES {
        return Err(Refusal::TooLarge(format!("a spec has at most {SMALL_BODY_BYTES} bytes")));
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let value = serde_json::from_slice(text)
        .map_err(|error| Refusal::Malformed(format!("the spec is not JSON: {error}")))?;
    JobSpec::read(value).map_err(|error| Refusal::BadJob(format!("spec: {error}")))
}

impl From<MultipartError> for Refusal {
    fn from(error: MultipartError) -> Self {
        match error.status() {
            StatusCode::PAYLOAD_TOO_LARGE => {
                Self::TooLarge(format!("an upload has at most {} GiB", MAX_UPLOAD_BYTES >> 30))
            }
            _ => Self::Malformed(format!("the form cannot be read: {}", error.body_text())),
        }
    }
}
