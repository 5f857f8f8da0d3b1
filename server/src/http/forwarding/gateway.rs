//! Decides where a call goes. A server that leads handles it. A follower serves the pages and the blobs itself, and
//! forwards the rest to the leader. A call that arrives while there is no leader waits for one.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router, middleware};
use futures_util::stream;
use idlegrid_client::pin;
use idlegrid_common::protocol::TERM_HEADER;
use idlegrid_common::{Address, Digest};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tower::ServiceExt;

use super::peers::{self, BLOB_LOCATION_HEADER, FORWARDED_HEADER, Forwarded, MISDIRECTED};
use crate::api_error::ApiError;
use crate::blobs::Blobs;
use crate::http::auth::authenticator::Authenticator;
use crate::http::wire::download::BlobLocation;
use crate::http::wire::{body, problem};
use crate::http::{Settings, auth, observe, pages};
use crate::listener::Idle;
use crate::store::{Store, Term};

/// How long a call waits for there to be a leader that answers.
const LEADER_WAIT: Duration = Duration::from_secs(8);
/// A leader that could not be reached is tried again after this long, or sooner if the leader changes.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// A body of up to this size is kept, so that it can be sent to the next leader too.
const KEPT_BYTES: usize = 256 << 10;
/// How long an idle connection to the leader is kept. It is less than the leader would keep it.
const IDLE_TIME: Duration = Duration::from_secs(60);
const NO_LEADER: ApiError = ApiError::Unavailable("no server of the grid is ready to lead");

/// A server's present role in its grid.
#[derive(Clone)]
pub enum ClusterRole {
    Leading(Router),
    Following(Arc<Leader>),
    Vacant,
}

/// A follower's client for the leader.
pub struct Leader {
    pub term: Term,
    pub address: Address,
    pass: Digest,
    client: reqwest::Client,
}

impl Leader {
    pub fn new(term: Term, address: Address, pass: Digest) -> anyhow::Result<Self> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .http1_only()
            .redirect(reqwest::redirect::Policy::none())
            .pool_idle_timeout(IDLE_TIME)
            .connect_timeout(LEADER_WAIT / 2);
        let client = match address.fingerprint {
            Some(fingerprint) => client.tls_backend_preconfigured(pin::config(fingerprint)?),
            None => client.tls_certs_only([]),
        };
        Ok(Self { term, address, pass, client: client.build()? })
    }

    fn call(&self, head: &Parts, body: Body) -> Result<reqwest::RequestBuilder, ApiError> {
        let forwarded = Forwarded { pass: self.pass, origin: auth::connection(head)?.origin.0 };
        let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
        let mut headers = head.headers.clone();
        for name in [CONNECTION, EXPECT, TRANSFER_ENCODING] {
            headers.remove(name);
        }
        headers.insert(FORWARDED_HEADER, peers::to_header(&forwarded)?);
        let call = self.client.request(head.method.clone(), format!("{}{path}", self.address.url));
        Ok(match body.size_hint().exact() {
            Some(0) => call.headers(headers),
            _ => call.headers(headers).body(reqwest::Body::wrap_stream(body.into_data_stream())),
        })
    }
}

pub struct Gateway {
    role: watch::Receiver<ClusterRole>,
    follower: Router,
}

struct Follower {
    role: watch::Receiver<ClusterRole>,
    blobs: Blobs,
    /// Used only to limit connections. Its cache may be out of date, and the leader decides who may do what.
    authenticator: Authenticator,
    store: Option<Store>,
}

impl Gateway {
    pub fn new(
        role: watch::Receiver<ClusterRole>,
        settings: &Settings,
        blobs: &Blobs,
        store: Option<Store>,
    ) -> Self {
        let authenticator = Authenticator::new(settings);
        let blobs = blobs.clone();
        let state = Arc::new(Follower { role: role.clone(), blobs, authenticator, store });
        let follower = pages::routes()
            .route("/healthz", get(get_health))
            .layer(middleware::map_response(problem::from_plain_error))
            .layer(middleware::map_response(async |reply| observe::add_security_headers(reply)))
            .fallback(forward)
            .with_state(state);
        Self { role, follower }
    }

    pub fn router(&self) -> Router {
        match &*self.role.borrow() {
            ClusterRole::Leading(app) => app.clone(),
            _ => self.follower.clone(),
        }
    }
}

async fn get_health(State(follower): State<Arc<Follower>>) -> Result<impl IntoResponse, ApiError> {
    match &*follower.role.borrow() {
        ClusterRole::Following(leader) => Ok(([(TERM_HEADER, leader.term.0)], "ok\n")),
        _ => Err(NO_LEADER),
    }
}

/// Forwards a call to the leader, and tries again while that is safe and there is time.
async fn forward(
    State(follower): State<Arc<Follower>>,
    call: Request,
) -> Result<Response, ApiError> {
    let (head, body) = call.into_parts();
    if let Some(store) = &follower.store {
        follower.authenticator.recognise(store, &head).await?;
    }
    let (kept, mut once) = match body.size_hint().exact() {
        Some(length) if length <= KEPT_BYTES as u64 => {
            (Some(body::whole(body, KEPT_BYTES, |_| Ok(())).await?), None)
        }
        _ => (None, Some(body)),
    };
    let mut body = || kept.clone().map(Body::from).or_else(|| once.take()).ok_or(MISDIRECTED);
    let may_repeat = head.method.is_safe() || head.uri.path().starts_with("/api/v1/agent/");
    let mut role = follower.role.clone();
    let mut deadline = None;
    loop {
        let now = role.borrow_and_update().clone();
        match now {
            ClusterRole::Leading(app) => {
                return Ok(app.oneshot(Request::from_parts(head, body()?)).await.into_response());
            }
            // A call is forwarded only once, or two followers could pass it back and forth.
            ClusterRole::Following(_) if head.headers.contains_key(FORWARDED_HEADER) => {
                return Err(MISDIRECTED);
            }
            ClusterRole::Following(leader) => {
                let sending = leader.call(&head, body()?)?.send();
                let was_never_sent = tokio::select! {
                    sent = sending => match sent {
                        Ok(reply) => {
                            if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&reply.status()) {
                                follower.authenticator.forget_caller(&head).await;
                            }
                            return Ok(follower.relay_reply(reply, role));
                        }
                        Err(error) => error.is_connect(),
                    },
                    _ = role.changed() => {
                        role.mark_changed();
                        false
                    }
                };
                if !was_never_sent && !may_repeat {
                    return Err(ApiError::Unavailable(
                        "the leading server did not answer, and may have done it",
                    ));
                }
            }
            ClusterRole::Vacant => {}
        }
        let deadline = *deadline.get_or_insert(Instant::now() + LEADER_WAIT);
        timeout_at(deadline.min(Instant::now() + RETRY_PAUSE), role.changed()).await.ok();
        if Instant::now() >= deadline {
            return Err(NO_LEADER);
        }
    }
}

impl Follower {
    /// Turns the leader's reply into the caller's.
    fn relay_reply(
        &self,
        mut reply: reqwest::Response,
        role: watch::Receiver<ClusterRole>,
    ) -> Response {
        let agent_call = reply.url().path().strip_prefix("/api/v1/agent/");
        let is_idle =
            reply.status().is_success() && matches!(agent_call, Some("sync" | "rest" | "check-in"));
        let status = reply.status();
        let mut headers = std::mem::take(reply.headers_mut());
        for name in [CONNECTION, TRANSFER_ENCODING] {
            headers.remove(name);
        }
        let body = match headers.remove(BLOB_LOCATION_HEADER).as_ref().and_then(peers::from_header)
        {
            Some(BlobLocation { key, range }) => {
                headers.insert(CONTENT_LENGTH, range.end.saturating_sub(range.start).into());
                Body::from_stream(self.blobs.stream_key(key, range))
            }
            // A frozen leader would never end the body, so a change of leader ends it. That is an error, so that a
            // truncated body does not look complete.
            None => Body::from_stream(stream::try_unfold(
                (reply, role),
                async |(mut reply, mut role)| {
                    let piece = tokio::select! {
                        biased;
                        piece = reply.chunk() => piece?,
                        _ = role.changed() => anyhow::bail!(MISDIRECTED),
                    };
                    Ok(piece.map(|piece| (piece, (reply, role))))
                },
            )),
        };
        let mut reply = (status, is_idle.then_some(Extension(Idle)), body).into_response();
        *reply.headers_mut() = headers;
        reply
    }
}
