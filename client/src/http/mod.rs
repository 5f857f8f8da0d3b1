//! Sends single HTTP calls, and sorts their failures into those that are worth retrying and the rest.

mod route;

use std::time::Duration;

use idlegrid_api::Problem;
use idlegrid_common::Address;
use idlegrid_common::protocol::plain_text;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;

pub use self::route::{ProxyChoice, Route};
use crate::throttle::Throttle;

/// How long a client waits for a connection, with its TLS handshake.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A limit on replies that are read into memory, far above any that a working server sends.
const MAX_REPLY_BYTES: usize = 64 << 20;
const MAX_DETAIL_BYTES: usize = 4000;
const RETRIED_STATUSES: [StatusCode; 2] =
    [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT];

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// No valid reply came. The call may be retried.
    #[error("{0}")]
    Transient(String),
    /// The server has answered that it cannot take the call now. The call may be retried.
    #[error("{0}")]
    Unavailable(String),
    /// The server refused the call, with this status and reason. Retrying will not help.
    #[error("{1}")]
    Refused(StatusCode, String),
}

impl From<reqwest::Error> for CallError {
    fn from(error: reqwest::Error) -> Self {
        let server =
            error.url().map_or("the server".into(), |url| url.origin().ascii_serialization());
        if let Some(problem) = route::certificate_problem(&error) {
            return Self::Transient(format!("the certificate of {server} {problem}"));
        }
        Self::Transient(format!(
            "no reply from {server}: {}",
            anyhow::Error::from(error).root_cause()
        ))
    }
}

/// A server's address, and the token that authenticates calls to it.
#[derive(Clone)]
pub struct Endpoint {
    client: Client,
    base: String,
    token: String,
}

impl Endpoint {
    /// Sets up the HTTP client, without connecting yet.
    pub fn new(server: &Address, token: &str, route: &Route) -> anyhow::Result<Self> {
        let client = Client::builder()
            .http1_only()
            .connect_timeout(CONNECT_TIMEOUT)
            .user_agent(format!("idlegrid/{}", idlegrid_common::build::release()));
        Ok(Self {
            client: route.apply(server, client)?.build()?,
            base: server.url.clone(),
            token: token.to_owned(),
        })
    }

    /// A request for `/healthz`, which any server answers at once.
    pub fn health(&self) -> RequestBuilder {
        self.client.get(format!("{}/healthz", self.base))
    }

    /// An authenticated request for a path under `/api/v1/`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/api/v1/{path}", self.base)).bearer_auth(&self.token)
    }
}

/// Sends a call, and turns any status but success into an error.
pub async fn send(request: RequestBuilder) -> Result<Response, CallError> {
    check(request.send().await?).await
}

/// Turns any status but success into an error.
pub async fn check(response: Response) -> Result<Response, CallError> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let problem = read_json::<Problem>(response).await;
    Err(
        match problem.map(|problem| plain_text(&problem.detail, MAX_DETAIL_BYTES)) {
            Ok(detail) if status.is_client_error() && !RETRIED_STATUSES.contains(&status) => {
                CallError::Refused(status, detail)
            }
            Ok(detail) => CallError::Unavailable(detail),
            Err(_) if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED => CallError::Transient(
                "the proxy wants a name and a password, as in http://USER:PASSWORD@HOST:PORT"
                    .into(),
            ),
            Err(_) if status == StatusCode::PAYLOAD_TOO_LARGE => CallError::Refused(
                status,
                "a proxy in front of the server refuses a request of this size (413); its admin should \
                 allow 16 MiB, as nginx does with `client_max_body_size 16m`"
                    .into(),
            ),
            // The body is not an idlegrid error, so it comes from a proxy or a captive portal.
            Err(_) => CallError::Transient(format!(
                "the address answers {status}, and not as an idlegrid server does"
            )),
        },
    )
}

/// Sends a call and reads its reply as JSON.
pub async fn call<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, CallError> {
    read_json(send(request).await?).await
}

/// The next piece of a response's body. It times out, since a dead connection may give no error.
pub async fn next_piece(
    response: &mut Response,
) -> Result<Option<impl AsRef<[u8]> + use<>>, CallError> {
    let piece = tokio::time::timeout(Duration::from_secs(60), response.chunk()).await;
    Ok(piece.map_err(|_| CallError::Transient("the download has stalled".into()))??)
}

/// Reads a whole reply into memory, no faster than `throttle` allows.
pub async fn read(
    mut response: Response,
    throttle: Option<&Throttle>,
) -> Result<Vec<u8>, CallError> {
    let mut body = Vec::new();
    while let Some(piece) = next_piece(&mut response).await? {
        if let Some(throttle) = throttle {
            throttle.acquire(piece.as_ref().len()).await;
        }
        body.extend_from_slice(piece.as_ref());
        if body.len() > MAX_REPLY_BYTES {
            return Err(CallError::Transient("the server's reply is absurdly long".into()));
        }
    }
    Ok(body)
}

/// Reads a whole reply as JSON.
pub async fn read_json<T: DeserializeOwned>(response: Response) -> Result<T, CallError> {
    serde_json::from_slice(&read(response, None).await?).map_err(|error| {
        CallError::Transient(format!("the reply is not that of an idlegrid server: {error}"))
    })
}
