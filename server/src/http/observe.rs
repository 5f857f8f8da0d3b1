//! The middleware around every call: a request id, a line in the log, metrics, one format for errors, and the
//! security headers. These share one layer, because each layer costs every call a few allocations.

use std::panic::AssertUnwindSafe;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::extract::{MatchedPath, Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use idlegrid_common::SplitMix64;
use tokio::time::Instant;
use tracing::Instrument;

use super::AppState;
use super::auth::cookie::PAGE_HEADER;
use super::wire::problem;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_ID_BYTES: usize = 64;
const METHODS: [&str; 6] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"];

/// The request id: the caller's own if it is safe to log, and otherwise a new one.
fn id_of(call: &Request) -> String {
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| getrandom::u64().unwrap_or(0).into());
    let is_plain = |id: &&str| {
        (1..=MAX_ID_BYTES).contains(&id.len())
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let given = call.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok()).filter(is_plain);
    let fresh =
        || format!("{:016x}", SplitMix64::new(NEXT.fetch_add(1, Ordering::Relaxed)).next_u64());
    given.map_or_else(fresh, str::to_owned)
}

/// Whether a call is of a sort that is made over and over. Those are logged at the level `debug`, unless they fail.
fn is_routine(call: &Request, route: &str) -> bool {
    let is_polling = call.headers().contains_key(PAGE_HEADER)
        || route.ends_with("/frames")
        || call.uri().query().is_some_and(|query| query.contains("wait="));
    !route.starts_with("/api/")
        || route.starts_with("/api/v1/agent/")
        || (call.method().is_safe() && is_polling)
}

pub async fn observe(State(app): AppState, call: Request, next: Next) -> Response {
    let route = call.extensions().get::<MatchedPath>().cloned();
    let route = route.as_ref().map_or("other", MatchedPath::as_str);
    let method =
        METHODS.into_iter().find(|&known| known == call.method().as_str()).unwrap_or("other");
    // Outside the API a path may hold a secret, as a join link's does, so only its route is logged.
    let path = if route.starts_with("/api/") { call.uri().path() } else { route };
    let path = idlegrid_common::protocol::plain_text(path, 200);
    let id = id_of(&call);
    let is_routine = is_routine(&call, route);
    let began = Instant::now();

    // The span has the level `error`, so that lines have the request id under any log filter.
    let span = tracing::error_span!("call", request_id = %id);
    let reply = AssertUnwindSafe(next.run(call)).catch_unwind().instrument(span.clone()).await;
    let fault =
        |_| (StatusCode::INTERNAL_SERVER_ERROR, "the server has a fault, and its log says where");
    let mut reply = problem::from_plain_error(reply.map_err(fault).into_response()).await;
    let status = reply.status().as_u16();
    let time = began.elapsed();
    app.grid.metrics.on_call(method, route, status, time);
    let has_failed = status >= 400;
    let ms = time.as_micros() as f64 / 1e3;
    span.in_scope(|| {
        match (has_failed || !is_routine)
            && app.authenticator.limits.log_lines.check(&has_failed).is_ok()
        {
            true => tracing::info!(%method, %path, status, ms, "answered"),
            false => tracing::debug!(%method, %path, status, ms, "answered"),
        }
    });

    reply.headers_mut().extend(HeaderValue::try_from(id).map(|id| (REQUEST_ID, id)));
    if route.starts_with("/api/v1/agent/") { reply } else { add_security_headers(reply) }
}

/// Adds the headers for a reply that a browser may get.
pub fn add_security_headers(mut reply: Response) -> Response {
    let headers = reply.headers_mut();
    let policy = idlegrid_web::CONTENT_SECURITY_POLICY;
    headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(policy));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    reply
}
