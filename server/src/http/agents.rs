//! The calls that agents make.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use bytes::Bytes;
use idlegrid_api::spec::{Owner, SiteName};
use idlegrid_common::protocol::{
    ExchangeReply, ExchangeRequest, JoinReply, JoinRequest, RestRequest, SplitRequest, SyncReply,
    SyncRequest, VERSION, plain_text,
};
use idlegrid_common::{ByteSize, Digest, HostId, frame};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::auth::caller_cache::Credential;
use super::auth::limits::FrameMemory;
use super::auth::{DownloadingHost, LinkHolder, unauthorised};
use super::fleet::lending::add_volunteer;
use super::wire::body::JsonBody;
use super::wire::download::File;
use super::wire::{body, download};
use super::{App, AppState};
use crate::api_error::ApiError;
use crate::listener::{ConnectionInfo, Idle, Origin};
use crate::quotas::Quota;
use crate::store::{Host, NewHost, Person};

/// The limit of a frame's JSON. It is more than a call needs even with every list at its longest.
const MAX_MESSAGE_BYTES: usize = 8 << 20;
const MAX_NAME_CHARACTERS: usize = 100;

/// Enrol a host.
///
/// Repeating the call with the same secret gives the same host. An agent of an older protocol version gets 400
/// for this call, and 503 for its calls for work, with advice on what to upgrade.
#[utoipa::path(post, path = "/api/v1/agent/join", tag = "agents", security(("join_token" = [])),
    request_body = JoinRequest,
    responses(
        (status = OK, description = "The host's id", body = JoinReply),
        (status = CONFLICT, description = "Another account's host has this secret, or the volunteer's name is taken"),
    ))]
pub async fn join_grid(
    State(app): AppState,
    origin: Origin,
    LinkHolder(link): LinkHolder,
    JsonBody(request): JsonBody<JoinRequest>,
) -> Result<Json<JoinReply>, ApiError> {
    // An agent that was given its link as a flag joins at every start, so its host may be known.
    let secret = Digest::of(request.secret.as_bytes());
    let store = &app.grid.store;
    if request.version != VERSION {
        return Err(refuse_enrolment(&app, store.host(secret).await?.as_ref(), request.version));
    }
    // This comes first, so that a bad secret leaves no account behind.
    check_secret(&request.secret)?;
    let (lender, own_link) = if !link.is_public {
        (link.person.clone(), None)
    } else if let Some(known) = store.host(secret).await? {
        (store.person(known.account).await?.ok_or(unauthorised(Credential::Link))?, None)
    } else {
        let name = request.volunteer.as_deref().map(str::parse::<Owner>).transpose();
        let name = name.map_err(|error| ApiError::Malformed(format!("volunteer: {error}")))?;
        let (person, own) = add_volunteer(&app, origin, &link, name).await?;
        (person, own.secret)
    };
    let Json(reply) =
        enrol(&app, request, (&lender, link.is_trusted, link.site.as_ref()), None).await?;
    Ok(Json(JoinReply { own_link, ..reply }))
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
    JsonBody(request): JsonBody<SplitRequest>,
) -> Result<Json<JoinReply>, ApiError> {
    app.grid.dispatcher.register_host(&original)?;
    if request.host.version != VERSION {
        return Err(refuse_enrolment(&app, Some(&original), request.host.version));
    }
    if !app.grid.dispatcher.is_copy(original.id, request.instance) {
        return Err(ApiError::Conflict(format!("no other agent is known as host {}", original.id)));
    }
    let lender = app
        .grid
        .store
        .person(original.account)
        .await?
        .ok_or(unauthorised(Credential::HostSecret))?;
    enrol(
        &app,
        request.host,
        (&lender, original.is_trusted(), original.site.as_ref()),
        Some(original.id),
    )
    .await
}

fn check_secret(secret: &str) -> Result<(), ApiError> {
    let is_sound = (32..=128).contains(&secret.len())
        && secret.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_sound.then_some(()).ok_or_else(|| {
        ApiError::Malformed("a host's secret is 32 to 128 letters and digits".into())
    })
}

/// Adds a host to `lender`'s account, or renames the one that has the request's secret.
async fn enrol(
    app: &App,
    request: JoinRequest,
    (lender, is_trusted, site): (&Person, bool, Option<&SiteName>),
    copy_of: Option<HostId>,
) -> Result<Json<JoinReply>, ApiError> {
    check_secret(&request.secret)?;
    let secret = Digest::of(request.secret.as_bytes());
    let is_trusted = is_trusted && !request.is_tab;
    let name: String =
        plain_text(&request.name, usize::MAX).chars().take(MAX_NAME_CHARACTERS).collect();
    let store = &app.grid.store;
    let _quotas = app.lock_quotas(lender).await;
    let known = store.host(secret).await?;
    if known.is_none() {
        Quota::of(store, lender).await?.check_host()?;
        if let Some(account) = lender.scope() {
            app.authenticator.limits.new_hosts.check(&account)?;
        }
    } else if known.is_some_and(|known| known.account != lender.id) {
        return Err(ApiError::Conflict("somebody else's host has this secret".into()));
    }
    let host =
        NewHost { secret_hash: secret, name: &name, account: lender.id, is_trusted, copy_of, site };
    let host = store.enrol(host).await?;
    let volunteer = (!host.is_trusted()).then(|| lender.name.to_string());
    let whose =
        volunteer.as_ref().map_or("trusted".into(), |volunteer| format!("lent by {volunteer}"));
    match copy_of {
        Some(original) => {
            tracing::info!("host {} joined: {name}, a copy of host {original}, {whose}", host.id)
        }
        None => tracing::info!("host {} joined: {name}, {whose}", host.id),
    }
    app.authenticator.callers.forget_secret(secret).await;
    let update_key = app.grid.management.releases.key().await;
    Ok(Json(JoinReply { version: VERSION, host: host.id, volunteer, update_key, own_link: None }))
}

/// Report finished blocks and ask for more.
///
/// The body is a frame: the lengths of a JSON message and of a payload, as little-endian 32-bit
/// numbers, then the message described here, then the payload. A call that claims nothing and wants
/// work waits up to 25 seconds for some. If the server has too many connections, it answers at once
/// and closes this one. The agent then calls again after `next_call`.
#[utoipa::path(post, path = "/api/v1/agent/sync", tag = "agents", security(("host_secret" = [])),
    request_body(content((SyncRequest = "application/vnd.idlegrid.frame"), (File = "application/octet-stream"))),
    responses(
        (status = OK, description = "The reports are durable", body = SyncReply),
        (status = PAYLOAD_TOO_LARGE, description = "The frame is over 64 MiB"),
    ))]
pub async fn sync_device(
    State(app): AppState,
    host: Host,
    Extension(connection): Extension<Arc<ConnectionInfo>>,
    body: Body,
) -> Result<impl IntoResponse, ApiError> {
    app.grid.commits.require_room()?;
    let (request, payload, _memory) = read_frame::<SyncRequest>(&app, &host, body).await?;
    if request.version != VERSION {
        return Err(refuse_version(&app, &host, request.version));
    }
    let reply = app.grid.sync.sync(&host, request, payload, connection.keep_open()).await?;
    Ok((Extension(Idle), Json(reply)))
}

/// Exchange a stepped job's halos, and fetch its tiles.
///
/// The body and the reply are frames. A call with `heard` waits up to 10 seconds for halos.
#[utoipa::path(post, path = "/api/v1/agent/exchange", tag = "agents", security(("host_secret" = [])),
    request_body(content((ExchangeRequest = "application/vnd.idlegrid.frame"), (File = "application/octet-stream"))),
    responses(
        (status = OK, description = "The halos have been passed on", body = ExchangeReply, content_type = "application/vnd.idlegrid.frame"),
        (status = CONFLICT, description = "The lease's epoch is over, or has been called off"),
        (status = PAYLOAD_TOO_LARGE, description = "The frame is over 64 MiB"),
    ))]
pub async fn exchange_halos(
    State(app): AppState,
    DownloadingHost(host): DownloadingHost,
    body: Body,
) -> Result<Response, ApiError> {
    let (request, cells, _memory) = read_frame::<ExchangeRequest>(&app, &host, body).await?;
    let (reply, cells) = app.grid.halo_relay.exchange(host.id, &request, &cells).await?;
    let reply = frame::encode(&reply, &cells).map_err(anyhow::Error::from)?;
    Ok(([(CONTENT_TYPE, frame::MEDIA_TYPE)], reply).into_response())
}

/// Reads a frame from a host that is not in quarantine. Returns its message, its payload, and the memory that is
/// reserved for it.
async fn read_frame<T: DeserializeOwned>(
    app: &App,
    host: &Host,
    body: Body,
) -> Result<(T, Bytes, FrameMemory), ApiError> {
    app.grid.dispatcher.register_host(host)?;
    let mut memory = app.authenticator.limits.frame(host.standing.volunteer);
    let reserve = |bytes| match memory.grow(bytes) {
        Err(_) if host.is_trusted() => Err(app.grid.commits.overloaded()),
        grown => grown,
    };
    let body = body::whole(body, frame::HEAD_BYTES + frame::MAX_BYTES, reserve).await?;
    if body.first_chunk().is_some_and(|head| frame::message_length(head) > MAX_MESSAGE_BYTES) {
        let limit = ByteSize(MAX_MESSAGE_BYTES as u64);
        return Err(ApiError::TooLarge(format!("a frame's message has at most {limit}")));
    }
    let (message, payload) = frame::decode(&body).map_err(|error| match version_of(&body) {
        Some(version) if version != VERSION => refuse_version(app, host, version),
        _ => ApiError::Malformed(error.to_string()),
    })?;
    Ok((message, body.slice_ref(payload), memory))
}

/// Say why the agent asks for no work.
///
/// An agent calls this when the reason changes, and every five minutes.
#[utoipa::path(post, path = "/api/v1/agent/rest", tag = "agents", security(("host_secret" = [])),
    request_body = RestRequest,
    responses((status = NO_CONTENT, description = "The reason is recorded")))]
pub async fn note_rest(
    State(app): AppState,
    host: Host,
    JsonBody(request): JsonBody<RestRequest>,
) -> impl IntoResponse {
    app.grid.dispatcher.on_rest(&host, request.why);
    (StatusCode::NO_CONTENT, Extension(Idle), ())
}

/// Download an input of an open job on which the host has had a lease.
#[utoipa::path(get, path = "/api/v1/agent/inputs/{digest}", tag = "agents", security(("host_secret" = [])),
    params(("digest" = String, Path, description = "The BLAKE3 hash of its contents")),
    responses(
        (status = OK, description = "The file", body = File, content_type = "application/octet-stream"),
        (status = PARTIAL_CONTENT, description = "Part of it, for `Range: bytes=A-` or `A-B`", body = File, content_type = "application/octet-stream"),
        (status = NOT_FOUND, description = "No such job has this input"),
    ))]
pub async fn get_input(
    State(app): AppState,
    DownloadingHost(host): DownloadingHost,
    Path(digest): Path<Digest>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    app.grid.dispatcher.allow_input(&host, digest)?;
    let blobs = app.grid.blobs.for_caller(host.is_trusted());
    download::send(&blobs, digest, "application/octet-stream", &headers).await
}

/// The protocol version of a frame whose message may not otherwise parse.
fn version_of(frame: &[u8]) -> Option<u32> {
    #[derive(Deserialize)]
    struct AnyMessage {
        version: Option<u32>,
        /// An `exchange` call has no version, but only in version 1 does it have this field.
        of: Option<IgnoredAny>,
    }
    let (AnyMessage { version, of }, _) = frame::decode(frame).ok()?;
    version.or(of.map(|_| 1))
}

/// The error for a host's agent that speaks another protocol version. The host's status then gives that reason.
fn refuse_version(app: &App, host: &Host, version: u32) -> ApiError {
    app.grid.dispatcher.on_wrong_version(host, version);
    ApiError::WrongVersion(version)
}

/// The error for a `join` or a `split` in another protocol version. No results are at stake, so it is a 400, which
/// the agent reports at once and does not retry.
fn refuse_enrolment(app: &App, known: Option<&Host>, version: u32) -> ApiError {
    if let Some(host) = known {
        app.grid.dispatcher.on_wrong_version(host, version);
    }
    ApiError::Malformed(ApiError::WrongVersion(version).to_string())
}
