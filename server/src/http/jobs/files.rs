//! Large files, sent ahead of the job that names them.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use idlegrid_api::{FileStatus, MAX_UPLOAD_BYTES, Page, Upload};
use idlegrid_common::{ByteSize, Digest};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::api_error::ApiError;
use crate::background::run_to_completion;
use crate::blobs::Sender;
use crate::http::auth::Submitter;
use crate::http::wire::body::{self, JsonBody};
use crate::http::wire::download::File;
use crate::http::wire::paging::Paging;
use crate::http::{App, AppState};
use crate::quotas::Quota;
use crate::store::Person;

/// The least that a partial upload counts against a quota, however short it is.
const LEAST_CHARGE: u64 = 64 << 10;

/// List the caller's files that no job uses, oldest first.
///
/// They are left by a job that was refused, or an upload that broke off, and count against its storage for a week.
#[utoipa::path(get, path = "/api/v1/files", tag = "files", security(("api_token" = ["owner"])), params(Paging),
    responses((status = OK, description = "A page of files", body = Page<Upload>)))]
pub async fn list_files(
    State(app): AppState,
    Submitter(person): Submitter,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Upload>>, ApiError> {
    let skipped = paging.cursor.unwrap_or(0);
    let files = app.grid.store.unused_files(person.id, skipped, paging.to_read()).await?;
    let next = skipped.saturating_add(paging.limit().into());
    Ok(paging.page(files, |_| next))
}

/// Delete one of the caller's files that no job uses.
#[utoipa::path(delete, path = "/api/v1/files/{digest}", tag = "files", security(("api_token" = ["owner"])),
    params(("digest" = String, Path, description = "The BLAKE3 hash of its contents")),
    responses(
        (status = NO_CONTENT, description = "It is deleted"),
        (status = NOT_FOUND, description = "The caller has no such file, or a job uses it"),
    ))]
pub async fn delete_file(
    State(app): AppState,
    Submitter(person): Submitter,
    Path(digest): Path<Digest>,
) -> Result<StatusCode, ApiError> {
    match app.grid.collector.delete_upload(person.id, digest).await? {
        true => Ok(StatusCode::NO_CONTENT),
        false => Err(ApiError::NotFound(format!("you have no unused file {digest}"))),
    }
}

/// Ask how much of a file the server has from the caller.
///
/// One that is stored is then kept for a week at least, or until a job uses it.
#[utoipa::path(get, path = "/api/v1/files/{digest}", tag = "files", security(("api_token" = ["owner"])),
    params(("digest" = String, Path, description = "The BLAKE3 hash of its contents")),
    responses((status = OK, description = "How much; 0 bytes if it is unknown", body = FileStatus)))]
pub async fn get_file(
    State(app): AppState,
    Submitter(person): Submitter,
    Path(digest): Path<Digest>,
) -> Result<Json<FileStatus>, ApiError> {
    let blobs = &app.grid.blobs;
    let _guard = app.grid.blobs.guard(digest);
    // Hashing a file takes long, so only an admin's call does that. A job would find any damage later.
    let is_usable = match person.scope() {
        None => blobs.is_intact(digest).await?,
        Some(_) => may_use(&app, &person, digest).await?,
    };
    let Some(bytes) = (if is_usable { blobs.size(digest).await? } else { None }) else {
        return Ok(Json(FileStatus {
            bytes: blobs.received(Sender::Account(person.id), digest).await?,
            stored: false,
        }));
    };
    app.grid.store.want_file(person.id, digest, bytes).await?;
    Ok(Json(FileStatus { bytes, stored: true }))
}

/// Ask which of some files the server has whole from the caller.
///
/// A job can name those in its field `stored`, unless the last job that uses one is deleted first.
#[utoipa::path(post, path = "/api/v1/files/stored", tag = "files", security(("api_token" = ["owner"])),
    request_body(content = Vec<String>, description = "The BLAKE3 hashes of up to 900 files"),
    responses((status = OK, description = "The hashes of those that it has", body = Vec<String>)))]
pub async fn find_stored_files(
    State(app): AppState,
    Submitter(person): Submitter,
    JsonBody(digests): JsonBody<Vec<Digest>>,
) -> Result<Json<Vec<Digest>>, ApiError> {
    let mut stored = Vec::new();
    for digest in digests {
        let known =
            app.grid.store.account_file(person.id, digest).await?.filter(|file| file.stored);
        if let Some(file) = known
            && app.grid.blobs.size(digest).await? == Some(file.bytes)
        {
            stored.push(digest);
        }
    }
    Ok(Json(stored))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UploadQuery {
    /// The size of the whole file.
    size: u64,
    /// Where the body starts in it, which must be the `bytes` that the server has: 0 unless given.
    offset: Option<u64>,
}

/// Send a file, or more of it.
///
/// What arrives is kept if the call breaks off. A job names a stored file in its field `stored`.
#[utoipa::path(put, path = "/api/v1/files/{digest}", tag = "files", security(("api_token" = ["owner"])),
    params(("digest" = String, Path, description = "The BLAKE3 hash of its contents"), UploadQuery),
    request_body(content = File, content_type = "application/octet-stream"),
    responses(
        (status = OK, description = "How much the server has now", body = FileStatus),
        (status = CONFLICT, description = "The offset is not what the server has"),
        (status = PAYLOAD_TOO_LARGE, description = "The size is over 256 GiB"),
        (status = UNPROCESSABLE_ENTITY, description = "The whole file has another hash, and is dropped"),
    ))]
pub async fn put_file(
    State(app): AppState,
    Submitter(person): Submitter,
    Path(digest): Path<Digest>,
    Query(UploadQuery { size, offset }): Query<UploadQuery>,
    body: Body,
) -> Result<Json<FileStatus>, ApiError> {
    if size > MAX_UPLOAD_BYTES {
        return Err(too_large());
    }
    let excess = ApiError::Malformed(format!("the body goes past the size, {size}"));
    let body = body::pieces(body, size, move || excess.clone())?;
    let slot = app.authenticator.limits.upload(&person).await?;
    let guard = app.grid.blobs.guard(digest);
    reserve(&app, &person, digest, size).await?;
    let receiving = run_to_completion(async move {
        let blobs = &app.grid.blobs;
        let _slot = slot;
        let _guard = guard;
        let outcome = blobs
            .receive(Sender::Account(person.id), digest, (offset.unwrap_or(0), size), body)
            .await;
        let store = &app.grid.store;
        match outcome {
            Ok(FileStatus { stored: true, bytes }) => {
                store.want_file(person.id, digest, bytes).await?
            }
            // Another call may be sending the file, so its reservation is left alone.
            Err(ApiError::Unavailable(_)) => {}
            _ => {
                store
                    .record_partial_upload(
                        person.id,
                        digest,
                        blobs.received(Sender::Account(person.id), digest).await?.max(LEAST_CHARGE),
                    )
                    .await?
            }
        }
        Ok(outcome)
    });
    receiving.await?.map(Json)
}

/// Counts a file's full size against the quota while it is being sent.
async fn reserve(app: &App, person: &Person, digest: Digest, size: u64) -> Result<(), ApiError> {
    let store = &app.grid.store;
    let _quotas = app.lock_quotas(person).await;
    let counted = store.account_file(person.id, digest).await?;
    if let Some(FileStatus { bytes, .. }) = counted.filter(|file| file.stored && file.bytes != size)
    {
        return Err(ApiError::BadJob(format!(
            "the file with this hash has {bytes} bytes, not {size}"
        )));
    }
    let bytes = size.max(counted.map_or(LEAST_CHARGE, |file| file.bytes));
    Quota::of(store, person).await?.check_files(&[(digest, bytes)], 0).await?;
    Ok(store.record_partial_upload(person.id, digest, bytes).await?)
}

/// Whether an account may use a stored file: only if it has sent the file itself, or is an admin's. Knowing the hash
/// proves nothing, since every host that used the file knows it.
pub async fn may_use(app: &App, person: &Person, digest: Digest) -> anyhow::Result<bool> {
    let Some(own) = person.scope() else { return Ok(true) };
    Ok(app.grid.store.account_file(own, digest).await?.is_some_and(|file| file.stored))
}

pub fn too_large() -> ApiError {
    ApiError::TooLarge(format!("an upload has at most {}", ByteSize(MAX_UPLOAD_BYTES)))
}
