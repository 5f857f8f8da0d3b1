//! The control server, on loopback.
//!
//! A token keeps out other users of the PC, since it is only in files that they cannot read. The
//! token and a check of `Host` and `Origin` keep out other web sites. There is no cookie, because a
//! browser would send it to every port.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::StatusCode;
use axum::http::header::*;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use idlegrid_api::Problem;
use idlegrid_common::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{Controller, Status};
use crate::availability::Pause;
use crate::folder::CONTROL;
use crate::limits_file::LimitsFile;
use idlegrid_limits::Span;

const ADDRESS_BYTES: usize = 128;
const MAX_BODY_BYTES: usize = 64 << 10;
/// How often writing the address file is retried, as on a full disk.
const RETRY: Duration = Duration::from_secs(2);
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// The port on which a running agent listens, and the token that calls must have.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Address {
    pub port: u16,
    pub token: String,
}

type Shared = State<Arc<Controller>>;

/// Serves until it is dropped.
pub async fn serve(controller: Arc<Controller>) -> Result<()> {
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on loopback")?;
    let address =
        Address { port: listener.local_addr()?.port(), token: crate::identity::secret()? };
    let asset = |kind: &'static str, text: &'static str| {
        get(move || async move { ([(CONTENT_TYPE, kind)], text) })
    };
    let app = Router::new()
        .route("/", asset("text/html; charset=utf-8", include_str!("../../page/index.html")))
        .route("/page.css", asset("text/css", include_str!("../../page/page.css")))
        .route("/page.js", asset("text/javascript", include_str!("../../page/page.js")))
        .route("/api/v1/status", get(status))
        .route("/api/v1/pause", post(pause))
        .route("/api/v1/resume", post(resume))
        .route("/api/v1/update", post(accept_update))
        .route("/api/v1/stop", post(stop))
        .route("/api/v1/limits", get(limits).patch(change_limits))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(address.clone(), guard))
        .with_state(Arc::clone(&controller));
    // Padded to a fixed length, so that it can overwrite the previous file in place on a full disk.
    let json = format!("{:ADDRESS_BYTES$}", serde_json::to_string(&address)?);
    let announce = async {
        let write = || {
            let folder = controller.folder.clone();
            let json = json.clone();
            tokio::task::spawn_blocking(move || {
                let in_place = |_| folder.open_in_place(CONTROL)?.write_all(json.as_bytes());
                folder.write(CONTROL, json.as_bytes()).or_else(in_place)
            })
        };
        while write().await?.is_err() {
            tokio::time::sleep(RETRY).await;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(announce, async { Ok(axum::serve(listener, app).await?) }).map(drop)
}

async fn guard(
    State(Address { port, token }): State<Address>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let own = format!("127.0.0.1:{port}");
    let shown = header(AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
    let is_own_page = header(HOST) == Some(&own)
        && header(ORIGIN).is_none_or(|origin| origin == format!("http://{own}"));
    // Hashes are compared in constant time.
    let has_token =
        shown.is_some_and(|shown| Digest::of(shown.as_bytes()) == Digest::of(token.as_bytes()));
    if !is_own_page {
        return refuse(StatusCode::FORBIDDEN, "this is closed to other sites");
    } else if request.uri().path().starts_with("/api/") && !has_token {
        return refuse(StatusCode::UNAUTHORIZED, "open this page with `idlegrid-agent open`");
    }
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, next.run(request).await).into_response()
}

fn refuse(status: StatusCode, detail: impl Into<String>) -> Response {
    let title = status.canonical_reason().unwrap_or_default().to_owned();
    let problem = Problem { title, status: status.as_u16(), detail: detail.into() };
    (status, [(CONTENT_TYPE, "application/problem+json")], Json(problem)).into_response()
}

struct InvalidInput(anyhow::Error);

impl IntoResponse for InvalidInput {
    fn into_response(self) -> Response {
        refuse(StatusCode::UNPROCESSABLE_ENTITY, format!("{:#}", self.0))
    }
}

/// The status, with the words that the page shows for it.
async fn status(State(controller): Shared) -> Json<Value> {
    let status = Status::of_running(&controller).await;
    let mut reply = json!(status);
    reply["title"] = json!(status.title());
    reply["facts"] = json!(status.facts());
    Json(reply)
}

#[derive(Serialize, Deserialize)]
pub(super) struct PauseRequest {
    /// Such as `1h`.
    pub length: Option<String>,
}

async fn pause(
    controller: Shared,
    Json(request): Json<PauseRequest>,
) -> Result<Json<Value>, InvalidInput> {
    let length = request.length.map(|length| length.parse::<Span>()).transpose();
    let length = length.map_err(|why| InvalidInput(anyhow::anyhow!(why)))?;
    controller.pause(Some(Pause::new(length.map(|length| length.0))));
    Ok(status(controller).await)
}

async fn resume(controller: Shared) -> Json<Value> {
    controller.pause(None);
    status(controller).await
}

async fn accept_update(controller: Shared) -> Result<Json<Value>, InvalidInput> {
    controller.update.accept().map_err(InvalidInput)?;
    Ok(status(controller).await)
}

async fn stop(State(controller): Shared) -> Json<Value> {
    tracing::info!("stopping, as another of the agent's commands asks");
    controller.stop.cancel();
    Json(json!({}))
}

/// The limits in force. Fails while the file is invalid, since none are in force then.
async fn limits(State(controller): Shared) -> Result<Json<Value>, InvalidInput> {
    let file = LimitsFile::read(&controller.folder).map_err(InvalidInput)?;
    file.limits(&controller.folder).map_err(InvalidInput)?;
    let values = file
        .with(&controller.overrides)
        .and_then(|file| file.shown())
        .map_err(InvalidInput)?
        .values();
    Ok(Json(Value::from_iter(values.into_iter().map(|(key, value)| (key, json!(value))))))
}

/// Changes limits. Each value is text, as it would be typed on the command line.
async fn change_limits(
    controller: Shared,
    Json(changes): Json<BTreeMap<String, String>>,
) -> Result<Json<Value>, InvalidInput> {
    controller.change_limits(&Vec::from_iter(changes)).map_err(InvalidInput)?;
    limits(controller).await
}
