//! The calls of a host that has joined.

use std::time::Duration;

use idlegrid_common::protocol::{LONG_POLL, SyncReply, SyncRequest};
use idlegrid_common::{Digest, frame};
use reqwest::header::{CONTENT_TYPE, RANGE};
use reqwest::{Method, Response};

use crate::http::{self, CallError, Endpoint};

/// How long a reply may take, beyond any wait for work and the upload.
pub const REPLY_TIME: Duration = Duration::from_secs(20);
/// The slowest upload that is waited for, in bytes a second.
const SLOWEST_LINE: u64 = 16 << 10;

#[derive(Clone)]
pub struct Uplink(pub Endpoint);

impl Uplink {
    pub async fn sync(
        self,
        request: SyncRequest,
        payload: Vec<u8>,
    ) -> Result<SyncReply, CallError> {
        let wait = if request.claims.is_empty() {
            LONG_POLL
        } else {
            Duration::from_secs(payload.len() as u64 / SLOWEST_LINE)
        };
        let body = frame::encode(&request, &payload)
            .map_err(|error| CallError::Passing(error.to_string()))?;
        let call =
            self.0.request(Method::POST, "agent/sync").header(CONTENT_TYPE, frame::MEDIA_TYPE);
        http::call(call.timeout(wait + REPLY_TIME).body(body)).await
    }

    /// An input from byte `start` up to `end`, or its own; or all of it, if the status is not 206.
    pub async fn input(
        &self,
        digest: Digest,
        start: u64,
        end: Option<u64>,
    ) -> Result<Response, CallError> {
        let call = self.0.request(Method::GET, &format!("agent/inputs/{digest}"));
        let call = match end {
            Some(end) => call.header(RANGE, format!("bytes={start}-{}", end - 1)),
            None if start > 0 => call.header(RANGE, format!("bytes={start}-")),
            None => call,
        };
        tokio::time::timeout(REPLY_TIME, http::send(call))
            .await
            .map_err(|_| CallError::Passing("the server does not answer".into()))?
    }
}
