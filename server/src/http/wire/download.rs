//! Sends a blob.

use std::ops::Range;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::http::header::{
    ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_RANGE, RANGE,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use idlegrid_api::Format;
use idlegrid_common::Digest;
use idlegrid_files::Bundle;
use idlegrid_jobs::array::CsvWriter;
use idlegrid_jobs::array::npy::Header;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use crate::api_error::ApiError;
use crate::blobs::{Blobs, lost};

/// The bytes of a file.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub struct File(#[expect(dead_code, reason = "it exists for the API's description")] Vec<u8>);

/// The body of a reply, for a follower to fetch.
#[derive(Clone, Serialize, Deserialize)]
pub struct Errand {
    pub key: String,
    pub range: Range<u64>,
}

pub async fn send(
    blobs: &Blobs,
    digest: Digest,
    media_type: &str,
    headers: &HeaderMap,
) -> Result<Response, ApiError> {
    let size = blobs.size(digest).await?.with_context(|| lost(digest))?;
    let mut errand = None;
    let mut reply = ranged(headers, size, &digest.to_string(), media_type, |range| {
        errand = blobs.key_in_bucket(digest).map(|key| Errand { key, range: range.clone() });
        Body::from_stream(blobs.stream(digest, range))
    });
    errand.map(|errand| reply.extensions_mut().insert(errand));
    Ok(reply)
}

/// Honours one range, unless `If-Range` names another version. Any other gets the whole file, as HTTP allows.
pub fn ranged(
    headers: &HeaderMap,
    size: u64,
    version: &str,
    media_type: &str,
    read: impl FnOnce(Range<u64>) -> Body,
) -> Response {
    let tag = format!("\"{version}\"");
    let part = asked_range(headers, size)
        .filter(|_| headers.get(IF_RANGE).is_none_or(|known| *known == tag));
    let which = (part.as_ref())
        .map(|Range { start, end }| [(CONTENT_RANGE, format!("bytes {start}-{}/{size}", end - 1))]);
    let (status, range) =
        part.map_or((StatusCode::OK, 0..size), |part| (StatusCode::PARTIAL_CONTENT, part));
    let head = [
        (CONTENT_TYPE, media_type.to_owned()),
        (CONTENT_LENGTH, (range.end - range.start).to_string()),
        (ACCEPT_RANGES, "bytes".to_owned()),
        (ETAG, tag),
    ];
    (status, which, head, read(range)).into_response()
}

fn asked_range(headers: &HeaderMap, size: u64) -> Option<Range<u64>> {
    let (first, last) =
        headers.get(RANGE)?.to_str().ok()?.strip_prefix("bytes=")?.split_once('-')?;
    let range = match (first, last) {
        ("", length) => size.saturating_sub(length.parse().ok()?)..size,
        (first, "") => first.parse().ok()?..size,
        (first, last) => first.parse().ok()?..size.min(last.parse::<u64>().ok()?.saturating_add(1)),
    };
    Some(range).filter(|range| !range.is_empty())
}

/// Sends these names and blobs, with one piece of them in memory at a time.
pub fn send_as_zip(blobs: Blobs, files: Vec<(String, Digest)>) -> Response {
    let runtime = tokio::runtime::Handle::current();
    let open = move |digest| runtime.block_on(blobs.content(digest)).map_err(std::io::Error::other);
    let files = files.into_iter().map(move |(name, digest)| Ok((name, open(digest)?)));
    let pieces = stream::unfold(Bundle::new(files), |mut bundle| async {
        spawn_blocking(|| Some((bundle.next()?, bundle))).await.ok()?
    });
    ([(CONTENT_TYPE, "application/zip")], Body::from_stream(pieces)).into_response()
}

/// Turns a stored `.npy` into text as it goes out.
pub async fn send_as_csv(blobs: &Blobs, digest: Digest, headings: &[String]) -> Result<Response> {
    let content = blobs.content(digest).await?;
    let size = content.length;
    let header = Header::read(&content)?;
    let mut writer = CsvWriter::new(header.scalar, &header.shape);
    let text = blobs.stream(digest, header.start..size).map_ok(move |piece| writer.write(&piece));
    let text = stream::iter([Ok(CsvWriter::heading(headings))]).chain(text);
    Ok(([(CONTENT_TYPE, Format::Csv.media_type())], Body::from_stream(text)).into_response())
}
