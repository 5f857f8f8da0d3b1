//! Sends blobs: whole or in part, as a zip, or as CSV.

use std::num::NonZeroUsize;
use std::ops::Range;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::http::header::{
    ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_RANGE, RANGE,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use http_range_header::parse_range_header_with_max_ranges;
use idlegrid_api::Format;
use idlegrid_common::{Digest, RangeSet};
use idlegrid_files::{Bundle, Content, Entry};
use idlegrid_jobs::array::CsvWriter;
use idlegrid_jobs::array::npy::Header;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use crate::api_error::ApiError;
use crate::blobs::{Blobs, lost};

/// The bytes of a file.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub struct File(#[expect(dead_code, reason = "it exists for the API's description")] Vec<u8>);

/// Where a reply's body is in the bucket. A follower that gets this sends the bytes itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct BlobLocation {
    pub key: String,
    pub range: Range<u64>,
}

/// Sends a blob, or the part of it that a `Range` header asks for.
pub async fn send(
    blobs: &Blobs,
    digest: Digest,
    media_type: &str,
    headers: &HeaderMap,
) -> Result<Response, ApiError> {
    let size = blobs.size(digest).await?.with_context(|| lost(digest))?;
    let mut location = None;
    let mut reply = ranged(headers, size, &digest.to_string(), media_type, |range| {
        location =
            blobs.key_in_bucket(digest).map(|key| BlobLocation { key, range: range.clone() });
        Body::from_stream(blobs.stream(digest, range))
    });
    if let Some(location) = location {
        reply.extensions_mut().insert(location);
    }
    Ok(reply)
}

/// Replies with the part of a file that `read` gives. A single satisfiable range is honoured, unless `If-Range`
/// names another version. Any other request gets the whole file, as HTTP allows.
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
    let content_range = (part.as_ref())
        .map(|Range { start, end }| [(CONTENT_RANGE, format!("bytes {start}-{}/{size}", end - 1))]);
    let (status, range) =
        part.map_or((StatusCode::OK, 0..size), |part| (StatusCode::PARTIAL_CONTENT, part));
    let head = [
        (CONTENT_TYPE, media_type.to_owned()),
        (CONTENT_LENGTH, (range.end - range.start).to_string()),
        (ACCEPT_RANGES, "bytes".to_owned()),
        (ETAG, tag),
    ];
    (status, content_range, head, read(range)).into_response()
}

fn asked_range(headers: &HeaderMap, size: u64) -> Option<Range<u64>> {
    let asked = headers.get(RANGE)?.to_str().ok()?;
    let ranges = parse_range_header_with_max_ranges(asked, NonZeroUsize::MIN).ok()?;
    let range = ranges.validate(size).ok()?.pop()?;
    Some(*range.start()..range.end() + 1)
}

/// The value of `Content-Disposition` for a download that is to be saved under this name.
pub fn attachment(name: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    match utf8_percent_encode(name, ESCAPED).to_string() {
        encoded if encoded == name => format!("attachment; filename=\"{name}\""),
        encoded => format!("attachment; filename*=UTF-8''{encoded}"),
    }
}

/// Sends a zip of any `first` file, and then of blobs with these names. Only one piece is in memory at a time.
pub fn send_as_zip(
    blobs: Blobs,
    first: Option<(String, Content)>,
    files: Vec<(String, Digest)>,
) -> Response {
    let runtime = tokio::runtime::Handle::current();
    let open = move |digest| runtime.block_on(blobs.content(digest)).map_err(std::io::Error::other);
    let files = files.into_iter().map(move |(name, digest)| Ok(Entry::whole(name, open(digest)?)));
    send_entries(
        first.map(|(name, content)| Ok(Entry::whole(name, content))).into_iter().chain(files),
    )
}

/// Sends a zip of these entries. They are asked for on a thread that may block.
pub fn send_entries(
    entries: impl Iterator<Item = std::io::Result<Entry>> + Send + 'static,
) -> Response {
    let pieces = stream::unfold(Bundle::new(entries), |mut bundle| async {
        // Small entries give no bytes until several have been deflated.
        let next =
            || Some((bundle.find(|piece| !piece.as_ref().is_ok_and(Vec::is_empty))?, bundle));
        spawn_blocking(next).await.ok()?
    });
    ([(CONTENT_TYPE, "application/zip")], Body::from_stream(pieces)).into_response()
}

/// Turns a stored `.npy` into text as it goes out. If it has rows, those that are `missing` are left empty.
pub async fn send_as_csv(
    blobs: &Blobs,
    digest: Digest,
    headings: &[String],
    missing: RangeSet,
) -> Result<Response> {
    let content = blobs.content(digest).await?;
    let size = content.length;
    let header = Header::read(&content)?;
    let mut writer = CsvWriter::new(header.scalar, &header.shape);
    if header.shape.len() == 2 {
        writer = writer.with_empty_rows(missing);
    }
    let text = blobs.stream(digest, header.start..size).map_ok(move |piece| writer.write(&piece));
    let text = stream::iter([Ok(CsvWriter::heading(headings))]).chain(text);
    Ok(([(CONTENT_TYPE, Format::Csv.media_type())], Body::from_stream(text)).into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_satisfiable_range_is_honoured_and_any_other_is_ignored() {
        let asked = |header: &str, size| {
            asked_range(&HeaderMap::from_iter([(RANGE, header.parse().unwrap())]), size)
        };
        for (header, range) in
            [("2-4", 2..5), ("2-", 2..10), ("2-99", 2..10), ("-3", 7..10), ("-99", 0..10)]
        {
            assert_eq!(asked(&format!("bytes={header}"), 10), Some(range), "{header}");
        }
        for header in
            ["bytes=10-", "bytes=4-2", "bytes=-0", "bytes=0-1,4-5", "bytes=x", "items=0-1"]
        {
            assert_eq!(asked(header, 10), None, "{header}");
        }
        assert_eq!(asked("bytes=0-", 0), None);
    }
}
