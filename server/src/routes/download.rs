//! Sends a blob.

use std::ops::Range;

use anyhow::Result;
use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, RANGE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use idlegrid_apps::array::CsvWriter;
use idlegrid_apps::array::npy::Header;
use idlegrid_common::Digest;
use idlegrid_common::api::Format;
use utoipa::ToSchema;

use crate::blobs::Blobs;
use crate::refusal::Refusal;

/// The bytes of a file.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub struct File(#[expect(dead_code, reason = "it exists for the API's description")] Vec<u8>);

/// Honours `Range: bytes=A-` and `A-B`. Any other range gets the whole file, as HTTP allows.
pub async fn send(
    blobs: &Blobs,
    digest: Digest,
    media_type: &str,
    headers: &HeaderMap,
) -> Result<Response, Refusal> {
    let size = blobs.size(digest).await?;
    let part = asked_range(headers, size);
    let which = (part.as_ref())
        .map(|Range { start, end }| [(CONTENT_RANGE, format!("bytes {start}-{}/{size}", end - 1))]);
    let (status, range) =
        part.map_or((StatusCode::OK, 0..size), |part| (StatusCode::PARTIAL_CONTENT, part));
    let head = [
        (CONTENT_TYPE, media_type.to_owned()),
        (CONTENT_LENGTH, (range.end - range.start).to_string()),
        (ETAG, format!("\"{digest}\"")),
    ];
    Ok((status, which, head, Body::from_stream(blobs.stream(digest, range))).into_response())
}

fn asked_range(headers: &HeaderMap, size: u64) -> Option<Range<u64>> {
    let (first, last) =
        headers.get(RANGE)?.to_str().ok()?.strip_prefix("bytes=")?.split_once('-')?;
    let last = if last.is_empty() { u64::MAX } else { last.parse().ok()? };
    Some(first.parse().ok()?..size.min(last.saturating_add(1))).filter(|range| !range.is_empty())
}

/// Turns a stored `.npy` into text as it goes out.
pub async fn send_as_csv(blobs: &Blobs, digest: Digest) -> Result<Response> {
    let content = blobs.content(digest)?;
    let (size, header) = (content.length, Header::read(&content)?);
    let mut writer = CsvWriter::new(header.scalar, &header.shape);
    let text = blobs.stream(digest, header.start..size).map_ok(move |piece| writer.write(&piece));
    Ok(([(CONTENT_TYPE, Format::Csv.media_type())], Body::from_stream(text)).into_response())
}
