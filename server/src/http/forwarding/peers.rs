//! The headers that a follower and the leader send each other, and the leader's middleware for them.
//!
//! A follower forwards a caller's own headers, so the leader decides everything as it would for a direct call. If
//! the reply is a blob, the leader only says where it is, and the follower sends it from the bucket.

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
use crate::http::wire::download::BlobLocation;
use crate::listener::ConnectionInfo;
use crate::store::Term;

pub const FORWARDED_HEADER: HeaderName = HeaderName::from_static("idlegrid-escort");
pub const BLOB_LOCATION_HEADER: HeaderName = HeaderName::from_static("idlegrid-errand");
pub const MISDIRECTED: ApiError = ApiError::Unavailable("another server has begun to lead");

/// What a leader needs if it may have followers: its term, and the secret by which they prove themselves.
#[derive(Clone, Copy)]
pub struct Peers {
    pub term: Term,
    pub pass: Digest,
}

/// What a follower adds to a call that it forwards.
#[derive(Serialize, Deserialize)]
pub struct Forwarded {
    pub pass: Digest,
    /// The original caller's address.
    pub origin: IpAddr,
}

pub fn to_header(message: &impl Serialize) -> anyhow::Result<HeaderValue> {
    Ok(serde_json::to_vec(message)?.try_into()?)
}

pub fn from_header<T: DeserializeOwned>(value: &HeaderValue) -> Option<T> {
    serde_json::from_slice(value.as_bytes()).ok()
}

/// The leader's middleware. It gives a forwarded call its original caller's address, and replaces a blob in the
/// reply by its location.
pub async fn receive(
    State(peers): State<Peers>,
    mut call: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let forwarded = call.headers_mut().remove(FORWARDED_HEADER);
    if let Some(forwarded) = &forwarded {
        // Digests are compared in constant time.
        let forwarded =
            from_header(forwarded).filter(|forwarded: &Forwarded| forwarded.pass == peers.pass);
        let origin = forwarded.ok_or(MISDIRECTED)?.origin.into();
        let connection: Arc<ConnectionInfo> = call.extensions_mut().remove().ok_or(MISDIRECTED)?;
        connection.authenticate(peers.pass, || Ok::<_, ApiError>(()))?;
        call.extensions_mut().insert(Arc::new(connection.forwarded(origin)));
    }
    let follower_sends_blob = forwarded.is_some() && call.method() == Method::GET;
    let mut reply = next.run(call).await;
    if let Some(location) =
        reply.extensions_mut().remove::<BlobLocation>().filter(|_| follower_sends_blob)
    {
        *reply.body_mut() = Body::empty();
        reply.headers_mut().remove(CONTENT_LENGTH);
        reply.headers_mut().insert(BLOB_LOCATION_HEADER, to_header(&location)?);
    }
    reply.headers_mut().insert(TERM_HEADER, peers.term.0.into());
    Ok(reply)
}
