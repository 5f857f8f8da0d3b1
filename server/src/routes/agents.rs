//! The calls that agents make.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::Response;
use bytes::Bytes;
use idlegrid_common::protocol::{
    JoinReply, JoinRequest, SplitRequest, SyncReply, SyncRequest, VERSION, plain_text,
};
use idlegrid_common::{Digest, HostId, frame};
use serde::de::DeserializeOwned;

use super::auth::Invited;
use super::download::{self, File};
use super::{App, AppState};
use crate::refusal::Refusal;
use crate::store::Host;

const MAX_NAME_BYTES: usize = 100;

/// Enrol a host.
///
/// Repeating the call with the same secret gives the same host.
#[utoipa::path(post, path = "/api/v1/agent/join", tag = "agents", security(("join_token" = [])),
    request_body = JoinRequest,
    responses((status = OK, description = "The host's id", body = JoinReply)))]
pub async fn join_grid(
    State(app): AppState,
    _: Invited,
    body: Bytes,
) -> Result<Json<JoinReply>, Refusal> {
    enrol(&app, parse(&body)?, None).await
}

/// Give a copied agent a host of its own.
///
/// It is for an agent whose reply said `is_copy`. Repeating the call gives the same host.
#[utoipa::path(post, path = "/api/v1/agent/split", tag = "agents", security(("host_secret" = [])),
    request_body = SplitRequest,
    responses(
        (status = OK, description = "The new host's id", body = JoinReply),
        (status = CONFLICT, description = "The server does not know it as a copy"),
    ))]
pub async fn split_host(
    State(app): AppState,
    original: Host,
    body: Bytes,
) -> Result<Json<JoinReply>, Refusal> {
    let request: SplitRequest = parse(&body)?;
    if !app.grid.is_copy(original.id, request.instance) {
        return Err(Refusal::Conflict(format!("no other agent is known as host {}", original.id)));
    }
    enrol(&app, request.host, Some(original.id)).await
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body).map_err(|error| Refusal::Malformed(error.to_string()))
}

async fn enrol(
    app: &App,
    request: JoinRequest,
    copy_of: Option<HostId>,
) -> Result<Json<JoinReply>, Refusal> {
    check_version(request.version)?;
    if !(32..=128).contains(&request.secret.len())
        || !request.secret.bytes().all(|byte| byte.is_ascii_alphanumeric())
    {
        return Err(Refusal::Malformed("a host's secret is 32 to 128 letters and digits".into()));
    }
    let (secret, name) =
        (Digest::of(request.secret.as_bytes()), plain_text(&request.name, MAX_NAME_BYTES));
    let id = app.grid.store.enrol(secret, &name, copy_of).await?;
    match copy_of {
        Some(original) => tracing::info!("host {id} joined: {name}, a copy of host {original}"),
        None => tracing::info!("host {id} joined: {name}"),
    }
    // It may have a new name.
    app.tokens.hosts().remove(&secret);
    Ok(Json(JoinReply { version: VERSION, host: id }))
}

/// Report finished blocks and ask for more.
///
/// The body is a frame: the lengths of a JSON message and of a payload, as little-endian 32-bit
/// numbers, then the message described here, then the payload. A call that claims nothing and wants
/// work waits up to 25 seconds for some.
#[utoipa::path(post, path = "/api/v1/agent/sync", tag = "agents", security(("host_secret" = [])),
    request_body(content = SyncRequest, content_type = "application/vnd.idlegrid.frame"),
    responses(
        (status = OK, description = "The reports are durable", body = SyncReply),
        (status = PAYLOAD_TOO_LARGE, description = "The frame is over 64 MiB"),
    ))]
pub async fn sync_device(
    State(app): AppState,
    host: Host,
    body: Bytes,
) -> Result<Json<SyncReply>, Refusal> {
    let (request, payload) = frame::decode::<SyncRequest>(&body)
        .map_err(|error| Refusal::Malformed(error.to_string()))?;
    check_version(request.version)?;
    Ok(Json(app.grid.sync(&host, request, body.slice_ref(payload)).await?))
}

/// Download an input of an open job.
#[utoipa::path(get, path = "/api/v1/agent/inputs/{digest}", tag = "agents", security(("host_secret" = [])),
    params(("digest" = String, Path, description = "The BLAKE3 hash of its contents")),
    responses(
        (status = OK, description = "The file", body = File, content_type = "application/octet-stream"),
        (status = PARTIAL_CONTENT, description = "Part of it, for `Range: bytes=A-` or `A-B`", body = File, content_type = "application/octet-stream"),
        (status = NOT_FOUND, description = "No open job has this input"),
    ))]
pub async fn get_input(
    State(app): AppState,
    _: Host,
    Path(digest): Path<Digest>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    if !app.grid.is_input(digest) {
        return Err(Refusal::NotFound(format!("no open job has the input {digest}")));
    }
    download::send(&app.grid.blobs, digest, "application/octet-stream", &headers).await
}

/// Every release serves all earlier versions.
fn check_version(version: u32) -> Result<(), Refusal> {
    if (1..=VERSION).contains(&version) {
        return Ok(());
    }
    let (release, older) =
        (env!("CARGO_PKG_VERSION"), if version > VERSION { "server" } else { "agent" });
    Err(Refusal::Malformed(format!(
        "the agent speaks protocol version {version}, and this server (release {release}) only 1 to {VERSION}; upgrade the {older}"
    )))
}
