//! Reads bodies, and refuses those that are too large or too slow.

use std::pin::pin;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use idlegrid_common::{ByteSize, words};
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::{Instant, timeout};

use crate::api_error::ApiError;

/// The limit of every body but files and frames.
pub const SMALL_BYTES: usize = 64 << 10;
/// A sender starts with this much time to spend, earns a second for each KiB, and can save up to `MAX_TIME_BUDGET`.
const FIRST_TIME_BUDGET: Duration = Duration::from_secs(10);
const BYTES_PER_SECOND: f64 = 1024.0;
const MAX_TIME_BUDGET: Duration = Duration::from_secs(60);

/// Streams a body. It fails with `excess()` beyond `limit` bytes, and at once if it declares a greater length.
pub fn pieces(
    body: Body,
    limit: u64,
    excess: impl Fn() -> ApiError,
) -> Result<impl Stream<Item = Result<Bytes, ApiError>>, ApiError> {
    if body.size_hint().lower() > limit {
        return Err(excess());
    }
    let start = (body.into_data_stream(), limit, FIRST_TIME_BUDGET, excess);
    Ok(stream::try_unfold(start, async |(mut body, left, time_budget, excess)| {
        // Only the time spent waiting for the sender counts, and not that spent on the disk.
        let began = Instant::now();
        let Some(piece) = timeout(time_budget, body.next()).await.map_err(|_| ApiError::TooSlow)?
        else {
            return Ok(None);
        };
        let piece =
            piece.map_err(|error| ApiError::Malformed(format!("the body broke off: {error}")))?;
        let left = left.checked_sub(piece.len() as u64).ok_or_else(&excess)?;
        let earned = Duration::from_secs_f64(piece.len() as f64 / BYTES_PER_SECOND);
        let time_budget =
            (time_budget.saturating_sub(began.elapsed()) + earned).min(MAX_TIME_BUDGET);
        Ok(Some((piece, (body, left, time_budget, excess))))
    }))
}

/// Reads a whole body. Beyond the first [`SMALL_BYTES`], `reserve` is called with the size of each piece, and may
/// refuse it.
pub async fn whole(
    body: Body,
    limit: usize,
    mut reserve: impl FnMut(usize) -> Result<(), ApiError>,
) -> Result<Bytes, ApiError> {
    let excess = || {
        ApiError::TooLarge(format!("the body of this call has at most {}", ByteSize(limit as u64)))
    };
    let stated = body.size_hint().lower() as usize;
    let mut all = Vec::new();
    let mut pieces = pin!(pieces(body, limit as u64, excess)?);
    while let Some(piece) = pieces.next().await.transpose()? {
        if all.len() + piece.len() > SMALL_BYTES {
            reserve(piece.len())?;
            all.reserve(stated.saturating_sub(all.len()));
        }
        all.extend_from_slice(&piece);
    }
    Ok(all.into())
}

/// A small body of JSON, whatever its `Content-Type` says.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(call: Request, _: &S) -> Result<Self, ApiError> {
        let text = whole(call.into_body(), SMALL_BYTES, |_| Ok(())).await?;
        parse(&text).map(Self).map_err(ApiError::Malformed)
    }
}

/// Parses JSON, which may begin with a byte order mark. If a value is wrong, the error starts with its key.
pub fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<T, String> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    serde_json::from_slice::<IgnoredAny>(text)
        .map_err(|error| format!("it is not JSON: {error}"))?;
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(text))
        .map_err(|error| words::parse_error(&error.to_string()))
}
