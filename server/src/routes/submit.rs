//! Taking in a job.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::multipart::{Field, MultipartError};
use axum::extract::{Multipart, State};
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use futures_util::TryStreamExt;
use idlegrid_apps::{Draft, Upload};
use idlegrid_common::Digest;
use idlegrid_common::api::JobStatus;
use idlegrid_common::spec::{JobKind, JobSpec, SLEEP_IS_FOR_REPLAYS};
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use utoipa::ToSchema;

use super::auth::Admin;
use super::download::File;
use super::{AppState, SMALL_BODY_BYTES, files};
use crate::blobs::{Blobs, pour};
use crate::refusal::Refusal;

/// How long the rest of a refused form is still read.
const LINGER: Duration = Duration::from_secs(1);

/// A job file and the files that it names.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it exists for the API's description")]
struct Submission {
    /// The job file, as JSON.
    spec: JobSpec,
    /// One part for each file, named by its `filename`.
    file: Option<Vec<File>>,
    /// Files that were sent ahead, as JSON: each one's name in the job, and its hash.
    stored: Option<BTreeMap<String, String>>,
}

/// Submit a job.
///
/// The files are checked before the reply, so a job that is accepted can be run.
#[utoipa::path(post, path = "/api/v1/jobs", tag = "jobs", security(("admin_token" = [])),
    request_body(content = Submission, content_type = "multipart/form-data"),
    responses(
        (status = CREATED, description = "The job is stored and on offer", body = JobStatus),
        (status = PAYLOAD_TOO_LARGE, description = "The upload is over 256 GiB"),
        (status = UNPROCESSABLE_ENTITY, description = "The spec or the files are wrong"),
    ))]
pub async fn submit_job(
    State(app): AppState,
    _: Admin,
    mut form: Multipart,
) -> Result<impl IntoResponse, Refusal> {
    let read = read_form(&mut form, &app.grid.blobs).await;
    if read.is_err() {
        // Many clients lose the answer if the connection closes while they are still sending.
        timeout(LINGER, async { while let Ok(Some(_)) = form.next_field().await {} }).await.ok();
    }
    let (spec, upload) = read?;
    if matches!(spec.kind, JobKind::Sleep(_)) && !app.takes_sleep_jobs {
        return Err(Refusal::BadJob(SLEEP_IS_FOR_REPLAYS.into()));
    }
    let _turn = app.submissions.acquire().await.map_err(anyhow::Error::from)?;
    let status = app.grid.submit(spec, upload).await?;
    Ok((StatusCode::CREATED, [(LOCATION, format!("/api/v1/jobs/{}", status.id))], Json(status)))
}

async fn read_form(form: &mut Multipart, blobs: &Blobs) -> Result<(JobSpec, Upload), Refusal> {
    let (mut spec, mut upload) = (None, Upload::default());
    while let Some(field) = form.next_field().await? {
        match (field.name(), field.file_name().map(str::to_owned)) {
            (Some("spec"), _) => {
                let read = JobSpec::read(read_json(field, "spec").await?);
                spec = Some(read.map_err(|error| Refusal::BadJob(format!("spec: {error}")))?);
            }
            (Some("stored"), None) => {
                for (name, digest) in read_json::<BTreeMap<String, Digest>>(field, "stored").await?
                {
                    let absent =
                        |_| Refusal::BadJob(format!("{name:?}: the server has no file {digest}"));
                    upload.add(&name, blobs.content(digest).map_err(absent)?)?;
                }
            }
            (_, Some(name)) => {
                let draft = pour(field.err_into(), Draft::new(&blobs.drafts())).await?;
                upload.add(&name, draft.finish())?;
            }
            (name, None) => {
                let name = name.unwrap_or_default();
                return Err(Refusal::Malformed(format!(
                    "the field {name:?} is neither `spec` nor a file; with curl, send a file as -F file=@PATH"
                )));
            }
        }
    }
    let spec = spec.ok_or_else(|| Refusal::Malformed("the form has no field `spec`".into()))?;
    Ok((spec, upload))
}

async fn read_json<T: DeserializeOwned>(mut field: Field<'_>, name: &str) -> Result<T, Refusal> {
    let mut text = Vec::new();
    while let Some(piece) = field.chunk().await? {
        text.extend_from_slice(&piece);
        if text.len() > SMALL_BODY_BYTES {
            return Err(Refusal::TooLarge(format!(
                "a {name} has at most {SMALL_BODY_BYTES} bytes"
            )));
        }
    }
    serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text)).map_err(
        |error| {
            Refusal::Malformed(format!("the {name} is not JSON, or not the right JSON: {error}"))
        },
    )
}

impl From<MultipartError> for Refusal {
    fn from(error: MultipartError) -> Self {
        match error.status() {
            StatusCode::PAYLOAD_TOO_LARGE => files::too_large(),
            _ => Self::Malformed(format!("the form cannot be read: {}", error.body_text())),
        }
    }
}
