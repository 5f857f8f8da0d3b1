//! Reads the multipart form in which a job is submitted.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::body::Body;
use axum::extract::multipart::{Field, MultipartError};
use axum::extract::{FromRequest, Multipart, Request};
use futures_util::{StreamExt, TryStreamExt};
use idlegrid_common::{Digest, decode_text};
use idlegrid_files::{Draft, Upload};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::files;
use crate::api_error::ApiError;
use crate::blobs::{BlobGuard, write_stream};
use crate::http::App;
use crate::http::wire::body;
use crate::http::wire::body::SMALL_BYTES;
use crate::store::Person;

/// The most bytes that the parser may have read and not yet handed over. With no limit, it would buffer a part's
/// headers for ever.
const MAX_BACKLOG_BYTES: usize = 16 << 20;
/// How many of the first files may stay in memory, if they are small.
const FILES_IN_MEMORY: usize = 64;
/// How long the rest of a refused form is still read.
const LINGER: Duration = Duration::from_secs(1);

/// What a form has.
pub struct Form {
    /// Its `spec`, as yet unchecked.
    pub spec: serde_json::Value,
    pub upload: Upload,
    /// Keeps those of its files that are blobs already from being deleted.
    pub guards: Vec<BlobGuard>,
}

/// Reads a form, which fails with `excess` beyond `limit` bytes. If `is_allowed` is an error, the form is only
/// drained, and that error is returned.
pub async fn read(
    app: &App,
    person: &Person,
    call: Request,
    (limit, excess): (u64, ApiError),
    is_allowed: Result<(), ApiError>,
) -> Result<Form, ApiError> {
    let (mut form, backlog) = open_form(call, limit, excess).await?;
    let read = match is_allowed {
        Ok(()) => read_form(&mut form, &backlog, app, person).await,
        Err(error) => Err(error),
    };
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
    read
}

/// Returns the form's parser, and a count of the bytes that it has read. The caller must reset the count whenever
/// it takes data from the parser.
async fn open_form(
    call: Request,
    limit: u64,
    excess: ApiError,
) -> Result<(Multipart, Arc<AtomicUsize>), ApiError> {
    let (head, body) = call.into_parts();
    let backlog = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&backlog);
    let body = body::pieces(body, limit, move || excess.clone())?.map(move |piece| {
        let piece = piece?;
        match count.fetch_add(piece.len(), Ordering::Relaxed) {
            ..MAX_BACKLOG_BYTES => Ok(piece),
            _ => Err(ApiError::Malformed(
                "the form has no boundary or no end of a part's head where one is due".into(),
            )),
        }
    });
    let form =
        Multipart::from_request(Request::from_parts(head, Body::from_stream(body)), &()).await;
    Ok((form.map_err(|error| ApiError::Malformed(error.body_text()))?, backlog))
}

async fn read_form(
    form: &mut Multipart,
    backlog: &AtomicUsize,
    app: &App,
    person: &Person,
) -> Result<Form, ApiError> {
    let mut guards = Vec::new();
    let mut spec = None;
    let mut upload = Upload::default();
    let blobs = &app.grid.blobs;
    while let Some(field) = form.next_field().await? {
        backlog.store(0, Ordering::Relaxed);
        match (field.name(), field.file_name().map(str::to_owned)) {
            (Some("spec"), name) => {
                spec = Some(match name.filter(|name| name.to_lowercase().ends_with(".toml")) {
                    Some(name) => toml::from_str(&decode_text(&read_small(field, "spec").await?))
                        .map_err(|error| ApiError::BadJob(format!("{name}: {error}")))?,
                    None => read_json(field, "spec").await?,
                });
            }
            (Some("stored"), None) => {
                for (name, digest) in read_json::<BTreeMap<String, Digest>>(field, "stored").await?
                {
                    guards.push(blobs.guard(digest));
                    let file = match files::may_use(app, person, digest).await? {
                        true => blobs.find(digest).await?,
                        false => None,
                    };
                    let absent =
                        || ApiError::BadJob(format!("{name:?}: the server has no file {digest}"));
                    upload.add(&name, file.ok_or_else(absent)?)?;
                }
            }
            (_, Some(name)) => {
                let pieces = field.inspect(|_| backlog.store(0, Ordering::Relaxed));
                let draft = match upload.files().count() {
                    ..FILES_IN_MEMORY => Draft::new(&blobs.drafts()),
                    _ => Draft::on_disk(&blobs.drafts()),
                };
                let draft = write_stream(pieces.map_err(ApiError::from), draft).await?;
                upload.add(&name, draft.finish())?;
            }
            (name, None) => {
                let name = name.unwrap_or_default();
                return Err(ApiError::Malformed(format!(
                    "the field {name:?} is neither `spec` nor a file; with curl, send a file as -F file=@PATH"
                )));
            }
        }
    }
    let spec = spec.ok_or_else(|| ApiError::Malformed("the form has no field `spec`".into()))?;
    Ok(Form { spec, upload, guards })
}

async fn read_small(mut field: Field<'_>, name: &str) -> Result<Vec<u8>, ApiError> {
    let mut text = Vec::new();
    while let Some(piece) = field.chunk().await? {
        text.extend_from_slice(&piece);
        if text.len() > SMALL_BYTES {
            return Err(ApiError::TooLarge(format!("a {name} has at most {SMALL_BYTES} bytes")));
        }
    }
    Ok(text)
}

async fn read_json<T: DeserializeOwned>(field: Field<'_>, name: &str) -> Result<T, ApiError> {
    let text = read_small(field, name).await?;
    body::parse(&text).map_err(|error| ApiError::Malformed(format!("{name}: {error}")))
}

impl From<MultipartError> for ApiError {
    fn from(error: MultipartError) -> Self {
        let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
        let own = causes.find_map(|cause| cause.downcast_ref::<Self>()).cloned();
        own.unwrap_or_else(|| {
            Self::Malformed(format!("the form cannot be read: {}", error.body_text()))
        })
    }
}
