//! Sends a blob.

use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, RANGE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use idlegrid_common::Digest;
use utoipa::ToSchema;

use crate::blobs::Blobs;
use crate::refusal::Refusal;

/// The bytes of a file.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub struct File(#[expect(dead_code, reason = "it exists for the API's description")] Vec<u8>);

/// Honours `Range: bytes=N-`, which resumes a download. Any other range gets the whole file, as HTTP allows.
pub async fn send(
    blobs: &Blobs,
    digest: Digest,
    media_type: &str,
    headers: &HeaderMap,
) -> Result<Response, Refusal> {
    let size = blobs.size(digest).await?;
    let asked = || {
        headers
            .get(RANGE)?
            .to_str()
            .ok()?
            .strip_prefix("bytes=")?
            .strip_suffix('-')?
            .parse::<u64>()
            .ok()
    };
    let (status, start, range) = match asked().filter(|&start| start < size) {
        Some(start) => (
            StatusCode::PARTIAL_CONTENT,
            start,
            Some([(CONTENT_RANGE, format!("bytes {start}-{}/{size}", size - 1))]),
        ),
        None => (StatusCode::OK, 0, None),
    };
    let head =
        [(CONTENT_TYPE, media_type.to_owned()), (CONTENT_LENGTH, (size - start).to_string())];
    Ok((status, range, head, Body::from_stream(blobs.stream(digest, start..size))).into_response())
}
