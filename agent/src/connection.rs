//! An agent's calls to its server, through the proxy and at the rates that the limits give.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use idlegrid_api::HostStatus;
use idlegrid_client::http::{self, CallError, Endpoint, Route};
use idlegrid_client::throttle::Throttle;
use idlegrid_common::protocol::{
    EXCHANGE_WAIT, ExchangeReply, ExchangeRequest, LONG_POLL, Rest, RestRequest, SyncReply,
    SyncRequest, TERM_HEADER, VERSION,
};
use idlegrid_common::{Address, SplitMix64, frame};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, RANGE, RETRY_AFTER};
use reqwest::{Body, Method, RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::suspend::SuspendDetector;
use idlegrid_limits::{Limits, Rate};

/// How long a reply may take, in addition to the upload and to any wait for work.
const REPLY_TIME: Duration = Duration::from_secs(20);
/// The slowest upload that is waited for, in bytes a second.
const SLOWEST_UPLOAD: u64 = 8 << 10;
/// The most of a `Retry-After` that is honoured.
const LONGEST_RETRY_SECONDS: u64 = 60;
/// The timeout of, and the interval between, checks for a new leader.
const PROBE_TIME: Duration = Duration::from_secs(1);
/// A throttled upload is sent in pieces of this size.
const PIECE_BYTES: usize = 16 << 10;

pub struct ServerConnection {
    pub server: Address,
    pub download: Throttle,
    upload: Throttle,
    limits: watch::Receiver<Limits>,
    http_state: Mutex<HttpState>,
    /// How many syncs have been answered.
    replies: AtomicU64,
    /// The leader term in the latest reply to a sync; 0 on a grid with one server.
    term: AtomicU64,
    /// How many syncs were abandoned since that reply, because another server had become the
    /// leader.
    calls_given_up: AtomicU64,
}

struct HttpState {
    token: String,
    /// The HTTP client, and the route that it was made for. It is dropped after system sleep or a
    /// failed call, since the network may have changed.
    open: Option<(Endpoint, Route, SuspendDetector)>,
}

impl ServerConnection {
    pub fn new(server: &Address, token: &str, limits: watch::Receiver<Limits>) -> Self {
        Self {
            server: server.clone(),
            download: throttle(limits.clone(), |limits| limits.download),
            upload: throttle(limits.clone(), |limits| limits.upload),
            limits,
            http_state: Mutex::new(HttpState { token: token.to_owned(), open: None }),
            replies: AtomicU64::new(0),
            term: AtomicU64::new(0),
            calls_given_up: AtomicU64::new(0),
        }
    }

    pub fn set_token(&self, token: &str) {
        *self.http_state() = HttpState { token: token.to_owned(), open: None };
    }

    /// How many syncs have been answered. If it does not grow, the server is unreachable.
    pub fn reply_count(&self) -> u64 {
        self.replies.load(Ordering::Relaxed)
    }

    fn http_state(&self) -> MutexGuard<'_, HttpState> {
        self.http_state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn request(&self, method: Method, path: &str) -> Result<RequestBuilder, CallError> {
        Ok(self.endpoint()?.request(method, path))
    }

    fn endpoint(&self) -> Result<Endpoint, CallError> {
        let route = self.limits.borrow().route();
        let http_state = &mut *self.http_state();
        let open = http_state
            .open
            .take()
            .filter(|(_, used, suspend)| *used == route && !suspend.has_slept());
        let open = match open {
            Some(open) => open,
            None => match Endpoint::new(&self.server, &http_state.token, &route) {
                Ok(endpoint) => (endpoint, route, SuspendDetector::start()),
                Err(error) => return Err(CallError::Transient(format!("{error:#}"))),
            },
        };
        Ok(http_state.open.insert(open).0.clone())
    }

    async fn call<T: DeserializeOwned>(&self, call: RequestBuilder) -> Result<T, CallError> {
        http::call(call).await.inspect_err(|_| self.http_state().open = None)
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, CallError> {
        self.call(self.request(Method::POST, path)?.timeout(REPLY_TIME).json(body)).await
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, CallError> {
        self.call(self.request(Method::GET, path)?.timeout(REPLY_TIME)).await
    }

    /// Sends bytes, at the rate that the limits allow.
    pub async fn put<T: DeserializeOwned>(&self, path: &str, bytes: Bytes) -> Result<T, CallError> {
        let time = REPLY_TIME + Duration::from_secs(bytes.len() as u64 / SLOWEST_UPLOAD);
        let call =
            self.request(Method::PUT, path)?.timeout(time).header(CONTENT_LENGTH, bytes.len());
        self.call(call.body(self.throttled(bytes))).await
    }

    /// Makes a call that has no body, and whose reply has none.
    pub async fn ask(&self, method: Method, path: &str) -> Result<(), CallError> {
        http::send(self.request(method, path)?.timeout(REPLY_TIME)).await.map(drop)
    }

    pub async fn own_host(&self) -> Result<HostStatus, CallError> {
        self.get("agent/host").await
    }

    pub async fn leave(&self) -> Result<(), CallError> {
        self.ask(Method::POST, "agent/leave").await
    }

    pub async fn report_pause(&self, why: Rest) -> Result<(), CallError> {
        let call = self.request(Method::POST, "agent/rest")?.timeout(REPLY_TIME);
        http::send(call.json(&RestRequest { why })).await.map(drop)
    }

    pub async fn sync(
        &self,
        request: &SyncRequest,
        payload: &[u8],
    ) -> Result<SyncReply, CallError> {
        let wait = LONG_POLL * u32::from(request.wants_work && request.claims.is_empty());
        let (call, time) = self.frame_request("agent/sync", request, payload)?;
        let calling = async {
            let response =
                self.send_unless_leader_changes(call.timeout(wait + time), wait.is_zero()).await?;
            if response.status().is_success() {
                self.calls_given_up.store(0, Ordering::Relaxed);
                self.term.store(number_in(&response, TERM_HEADER).unwrap_or(0), Ordering::Relaxed);
            }
            if let Some(seconds) = number_in(&response, RETRY_AFTER.as_str()) {
                // The header counts whole seconds, so add jitter, or the whole fleet would return
                // at once.
                let jitter = SplitMix64::new(getrandom::u64().unwrap_or(0)).fraction();
                sleep(Duration::from_secs_f64(seconds.min(LONGEST_RETRY_SECONDS) as f64 + jitter))
                    .await;
            }
            http::read_json(http::check(response).await?).await
        };
        let reply = calling
            .await
            .map_err(retry_if_other_version)
            .inspect_err(|_| self.http_state().open = None)?;
        self.replies.fetch_add(1, Ordering::Relaxed);
        Ok(reply)
    }

    /// Sends a call. A frozen server would hold it until its timeout, so while an `urgent` call is
    /// slow this polls the health route, and gives up once that shows a later leader term.
    async fn send_unless_leader_changes(
        &self,
        call: RequestBuilder,
        urgent: bool,
    ) -> Result<Response, CallError> {
        let known = self.term.load(Ordering::Relaxed);
        let checking = async {
            // The delay doubles with each abandoned call, so that a call on a slow network gets
            // through in the end.
            sleep(PROBE_TIME * (1 << self.calls_given_up.load(Ordering::Relaxed).min(16))).await;
            loop {
                let health = self.endpoint()?.health().timeout(PROBE_TIME).send().await;
                if health
                    .ok()
                    .and_then(|it| number_in(&it, TERM_HEADER))
                    .is_some_and(|term| term > known)
                {
                    self.calls_given_up.fetch_add(1, Ordering::Relaxed);
                    return Err(CallError::Transient("another server has begun to lead".into()));
                }
                sleep(PROBE_TIME).await;
            }
        };
        tokio::select! {
            response = call.send() => Ok(response?),
            changed = checking, if urgent && known > 0 => changed,
        }
    }

    /// Exchanges halos or tiles of a stepped job. Returns the reply and its payload of cells.
    pub async fn exchange(
        &self,
        request: &ExchangeRequest,
        cells: &[u8],
    ) -> Result<(ExchangeReply, Bytes), CallError> {
        let (call, time) = self.frame_request("agent/exchange", request, cells)?;
        let response = within(EXCHANGE_WAIT + time, call).await?;
        let whole = Bytes::from(http::read(response, Some(&self.download)).await?);
        let (reply, cells) =
            frame::decode(&whole).map_err(|it| CallError::Transient(it.to_string()))?;
        Ok((reply, whole.slice_ref(cells)))
    }

    /// Builds a request whose body is a frame. Also returns its timeout, without any time for a
    /// long poll.
    fn frame_request(
        &self,
        path: &str,
        message: &impl Serialize,
        payload: &[u8],
    ) -> Result<(RequestBuilder, Duration), CallError> {
        let frame =
            frame::encode(message, payload).map_err(|it| CallError::Transient(it.to_string()))?;
        let call = (self.request(Method::POST, path)?)
            .header(CONTENT_TYPE, frame::MEDIA_TYPE)
            .header(CONTENT_LENGTH, frame.len());
        let upload = Duration::from_secs(payload.len() as u64 / SLOWEST_UPLOAD);
        Ok((call.body(self.throttled(frame.into())), upload + REPLY_TIME))
    }

    fn throttled(&self, body: Bytes) -> Body {
        if self.upload.time_for(body.len()).is_none() {
            return body.into();
        }
        Body::wrap_stream(stream::unfold(
            (body, self.upload.clone()),
            |(mut rest, throttle)| async {
                let piece = Some(rest.split_to(rest.len().min(PIECE_BYTES)))
                    .filter(|piece| !piece.is_empty())?;
                throttle.acquire(piece.len()).await;
                Some((std::io::Result::Ok(piece), (rest, throttle)))
            },
        ))
    }

    /// Requests an input from byte `start` up to `end`, or to its end. A response whose status is
    /// not 206 has the whole file.
    pub async fn input(
        &self,
        path: &str,
        start: u64,
        end: Option<u64>,
    ) -> Result<Response, CallError> {
        let call = self.request(Method::GET, path)?;
        let call = match end {
            Some(end) => call.header(RANGE, format!("bytes={start}-{}", end - 1)),
            None if start > 0 => call.header(RANGE, format!("bytes={start}-")),
            None => call,
        };
        within(REPLY_TIME, call).await
    }
}

/// Makes the refusal of a server with another protocol version an error that is retried. The call will succeed once
/// one side is upgraded, so its results must be kept.
fn retry_if_other_version(error: CallError) -> CallError {
    match error {
        // A server of version 1 fails to parse a claim before it looks at the request's version.
        CallError::Refused(_, detail) if detail.contains("missing field `of`") => {
            CallError::Unavailable(format!(
                "the agent speaks protocol version {VERSION}, and the server only 1; upgrade the server"
            ))
        }
        CallError::Refused(_, detail) if detail.contains("upgrade the") => {
            CallError::Unavailable(detail)
        }
        error => error,
    }
}

fn number_in(response: &Response, header: &str) -> Option<u64> {
    response.headers().get(header)?.to_str().ok()?.parse().ok()
}

/// Sends a call, and waits at most `time` for the response's headers. The body may take longer.
async fn within(time: Duration, call: RequestBuilder) -> Result<Response, CallError> {
    let response = tokio::time::timeout(time, http::send(call)).await;
    response.map_err(|_| CallError::Transient("the server does not answer".into()))?
}

/// A throttle that follows one of the limits as it changes.
fn throttle(limits: watch::Receiver<Limits>, pick: fn(&Limits) -> Option<Rate>) -> Throttle {
    Throttle::new(move || pick(&limits.borrow()).map(|Rate(bytes)| bytes))
}
