//! Taking in a job.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::multipart::{Field, MultipartError};
use axum::extract::{FromRequest, Multipart, Request, State};
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use futures_util::{StreamExt, TryStreamExt};
use idlegrid_apps::{Draft, Upload};
use idlegrid_common::Digest;
use idlegrid_common::api::{JobStatus, MAX_UPLOAD_BYTES};
use idlegrid_common::spec::{JobKind, JobSpec, Owner, SLEEP_IS_FOR_REPLAYS};
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use utoipa::ToSchema;

use super::auth::Submitter;
use super::body::{self, SMALL_BYTES};
use super::download::File;
use super::{App, AppState, files};
use crate::blobs::pour;
use crate::quotas::Room;
use crate::refusal::Refusal;
use crate::store::Person;

/// The most of a form that may be read and not yet taken. The parser would keep an endless head of a part.
const MAX_BACKLOG_BYTES: usize = 16 << 20;
/// Small files stay in memory, but only so many.
const FILES_IN_MEMORY: usize = 64;
/// An account that has used up its storage can still send files of this size again.
const SPARE_BYTES: u64 = 64 << 20;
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
#[utoipa::path(post, path = "/api/v1/jobs", tag = "jobs", security(("api_token" = ["owner"])),
    request_body(content = Submission, content_type = "multipart/form-data"),
    responses(
        (status = CREATED, description = "The job is stored and on offer", body = JobStatus),
        (status = PAYLOAD_TOO_LARGE, description = "The upload is over 256 GiB"),
        (status = UNPROCESSABLE_ENTITY, description = "The spec or the files are wrong"),
    ))]
pub async fn submit_job(
    State(app): AppState,
    Submitter(person): Submitter,
    call: Request,
) -> Result<impl IntoResponse, Refusal> {
    let _share = app.allowances.upload(&person).await?;
    let room = Room::of(&app.grid.store, &person).await?;
    let (limit, excess) = match room.storage().saturating_add(SPARE_BYTES) {
        limit @ ..MAX_UPLOAD_BYTES => (limit, room.lack_of_storage()),
        _ => (MAX_UPLOAD_BYTES, files::too_large()),
    };
    let (mut form, backlog) = open_form(call, limit, excess).await?;
    let read = async {
        room.for_job()?;
        read_form(&mut form, &backlog, &app, &person).await
    };
    let read = read.await;
    if read.is_err() {
        // Many clients lose the answer if the connection closes while they are still sending.
        let drain = async {
            while let Ok(Some(mut field)) = form.next_field().await {
                while let Ok(Some(_)) = field.chunk().await {
                    backlog.store(0, Ordering::Relaxed);
                }
            }
        };
        timeout(LINGER, drain).await.ok();
    }
    let (mut spec, upload) = read?;
    // Only an admin may spend somebody else's share of the grid.
    if person.scope().is_some() || spec.owner == Owner::default() {
        spec.owner = person.name.clone();
    }
    if matches!(spec.kind, JobKind::Sleep(_)) && !app.settings.takes_sleep_jobs {
        return Err(Refusal::BadJob(SLEEP_IS_FOR_REPLAYS.into()));
    }
    let turn = Arc::clone(&app.submissions).acquire_owned().await.map_err(anyhow::Error::from)?;
    let status = app.grid.submit(&person, spec, upload, turn).await?;
    Ok((StatusCode::CREATED, [(LOCATION, format!("/api/v1/jobs/{}", status.id))], Json(status)))
}

/// The form, and the count of its backlog, which its reader must clear.
async fn open_form(
    call: Request,
    limit: u64,
    excess: Refusal,
) -> Result<(Multipart, Arc<AtomicUsize>), Refusal> {
    let ((head, body), backlog) = (call.into_parts(), Arc::new(AtomicUsize::new(0)));
    let count = Arc::clone(&backlog);
    let body = body::pieces(body, limit, excess)?.map(move |piece| {
        let piece = piece?;
        match count.fetch_add(piece.len(), Ordering::Relaxed) {
            ..MAX_BACKLOG_BYTES => Ok(piece),
            _ => Err(Refusal::Malformed(
                "the form has no boundary or no end of a part's head where one is due".into(),
            )),
        }
    });
    let form =
        Multipart::from_request(Request::from_parts(head, Body::from_stream(body)), &()).await;
    Ok((form.map_err(|error| Refusal::Malformed(error.body_text()))?, backlog))
}

async fn read_form(
    form: &mut Multipart,
    backlog: &AtomicUsize,
    app: &App,
    person: &Person,
) -> Result<(JobSpec, Upload), Refusal> {
    let (mut spec, mut upload, blobs) = (None, Upload::default(), &app.grid.blobs);
    while let Some(field) = form.next_field().await? {
        backlog.store(0, Ordering::Relaxed);
        match (field.name(), field.file_name().map(str::to_owned)) {
            (Some("spec"), _) => {
                let read = JobSpec::read(read_json(field, "spec").await?);
                spec = Some(read.map_err(|error| Refusal::BadJob(format!("spec: {error}")))?);
            }
            (Some("stored"), None) => {
                for (name, digest) in read_json::<BTreeMap<String, Digest>>(field, "stored").await?
                {
                    let has_right = files::may_use(app, person, digest).await?;
                    let absent =
                        || Refusal::BadJob(format!("{name:?}: the server has no file {digest}"));
                    upload.add(
                        &name,
                        blobs.content(digest).ok().filter(|_| has_right).ok_or_else(absent)?,
                    )?;
                }
            }
            (_, Some(name)) => {
                let pieces = field.inspect(|_| backlog.store(0, Ordering::Relaxed));
                let draft = match upload.files().count() {
                    ..FILES_IN_MEMORY => Draft::new(&blobs.drafts()),
                    _ => Draft::on_disk(&blobs.drafts()),
                };
                let draft = pour(pieces.err_into(), draft).await?;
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
        if text.len() > SMALL_BYTES {
            return Err(Refusal::TooLarge(format!("a {name} has at most {SMALL_BYTES} bytes")));
        }
    }
    body::parse(&text).map_err(|error| {
        Refusal::Malformed(format!("the {name} is not JSON, or not the right JSON: {error}"))
    })
}

impl From<MultipartError> for Refusal {
    fn from(error: MultipartError) -> Self {
        let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
        let own = causes.find_map(|cause| cause.downcast_ref::<Self>()).cloned();
        own.unwrap_or_else(|| {
            Self::Malformed(format!("the form cannot be read: {}", error.body_text()))
        })
    }
}
