//! Large files, sent ahead of the job that names them.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use futures_util::TryStreamExt;
use idlegrid_common::api::{FileStatus, MAX_UPLOAD_BYTES};
use idlegrid_common::{ByteSize, Digest};
use serde::Deserialize;
use utoipa::IntoParams;

use super::AppState;
use super::auth::Admin;
use super::download::File;
use crate::refusal::Refusal;

/// Ask how much of a file the server has.
#[utoipa::path(get, path = "/api/v1/files/{digest}", tag = "files", security(("admin_token" = [])),
    params(("digest" = String, Path, description = "The BLAKE3 hash of its contents")),
    responses((status = OK, description = "How much; 0 bytes if it is unknown", body = FileStatus)))]
pub async fn get_file(
    State(app): AppState,
    _: Admin,
    Path(digest): Path<Digest>,
) -> Result<Json<FileStatus>, Refusal> {
    Ok(Json(app.grid.blobs.status(digest).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Piece {
    /// The size of the whole file.
    size: u64,
    /// Where the body starts in it, which must be the `bytes` that the server has: 0 unless given.
    offset: Option<u64>,
}

/// Send a file, or more of it.
///
/// What arrives is kept if the call breaks off. A job names a stored file in its field `stored`.
#[utoipa::path(put, path = "/api/v1/files/{digest}", tag = "files", security(("admin_token" = [])),
    params(("digest" = String, Path, description = "The BLAKE3 hash of its contents"), Piece),
    request_body(content = File, content_type = "application/octet-stream"),
    responses(
        (status = OK, description = "How much the server has now", body = FileStatus),
        (status = CONFLICT, description = "The offset is not what the server has"),
        (status = PAYLOAD_TOO_LARGE, description = "The size is over 256 GiB"),
        (status = UNPROCESSABLE_ENTITY, description = "The whole file has another hash, and is dropped"),
    ))]
pub async fn put_file(
    State(app): AppState,
    _: Admin,
    Path(digest): Path<Digest>,
    Query(Piece { size, offset }): Query<Piece>,
    body: Body,
) -> Result<Json<FileStatus>, Refusal> {
    if size > MAX_UPLOAD_BYTES {
        return Err(too_large());
    }
    let broken = |error| Refusal::Malformed(format!("the body broke off: {error}"));
    let body = body.into_data_stream().map_err(broken);
    Ok(Json(app.grid.blobs.receive(digest, (offset.unwrap_or(0), size), body).await?))
}

pub fn too_large() -> Refusal {
    Refusal::TooLarge(format!("an upload has at most {}", ByteSize(MAX_UPLOAD_BYTES)))
}
