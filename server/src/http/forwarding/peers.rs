//! What a follower and the leader tell each other, and the leader's side of that.
//!
//! A follower passes on a caller's own headers, so the leader decides all that it would have. But where the
//! answer is a blob, the leader only says which, and the follower sends it from the bucket.

use std::net::IpAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_LENGTH;
use axum::http::{HeaderName, HeaderValue, Method};
use axum::middleware::Next;
use axum::response::Response;
use idlegrid_common::Digest;
use idlegrid_common::protocol::TERM_HEADER;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::api_error::ApiError;
use crate::http::wire::download::Errand;
use crate::listener::ConnectionInfo;
use crate::store::Term;

pub const ESCORT: HeaderName = HeaderName::from_static("idlegrid-escort");
pub const ERRAND: HeaderName = HeaderName::from_static("idlegrid-errand");
pub const MISDIRECTED: ApiError = ApiError::Unavailable("another server has begun to lead");

/// What a leader needs if there may be others.
#[derive(Clone, Copy)]
pub struct Peers {
    pub term: Term,
    pub pass: Digest,
}

/// It comes with a call that is passed on.
#[derive(Serialize, Deserialize)]
pub struct Escort {
    pub pass: Digest,
    /// Where the follower had the call from.
    pub origin: IpAddr,
}

pub fn to_header(message: &impl Serialize) -> anyhow::Result<HeaderValue> {
    Ok(serde_json::to_vec(message)?.try_into()?)
}

pub fn from_header<T: DeserializeOwned>(value: &HeaderValue) -> Option<T> {
    serde_json::from_slice(value.as_bytes()).ok()
}

pub async fn receive(
    State(peers): State<Peers>,
    mut call: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let escort = call.headers_mut().remove(ESCORT);
    if let Some(escort) = &escort {
        // Digests are compared in constant time.
        let escort = from_header(escort).filter(|escort: &Escort| escort.pass == peers.pass);
        let own = Arc::new(ConnectionInfo::forwarded(escort.ok_or(MISDIRECTED)?.origin.into()));
        if let Some(line) = call.extensions_mut().insert(own) {
            line.authenticate(peers.pass, || Ok::<_, ApiError>(()))?;
        }
    }
    let has_porter = escort.is_some() && call.method() == Method::GET;
    let mut reply = next.run(call).await;
    if let Some(errand) = reply.extensions_mut().remove::<Errand>().filter(|_| has_porter) {
        *reply.body_mut() = Body::empty();
        reply.headers_mut().remove(CONTENT_LENGTH);
        reply.headers_mut().insert(ERRAND, to_header(&errand)?);
    }
    reply.headers_mut().insert(TERM_HEADER, peers.term.0.into());
    Ok(reply)
}
