//! The REST API, from the owner's side.

mod download;
mod upload;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Args;
use idlegrid_agent::http::{self, CallError, Endpoint};
use idlegrid_agent::process::{WrongCall, note};
use idlegrid_common::api::{HostStatus, JobChange, JobStatus, Page};
use idlegrid_common::{Backoff, JobId};
use reqwest::{Method, StatusCode};
use url::Url;

pub use self::upload::LARGE_BYTES;

const REPLY_TIME: Duration = Duration::from_secs(30);
/// How long a job is followed through a server that does not answer.
const OUTAGE_LIMIT: Duration = Duration::from_secs(600);

/// Which grid to talk to.
#[derive(Args)]
pub struct Remote {
    /// The grid's address
    #[arg(long, value_name = "URL", env = "IDLEGRID_SERVER", global = true)]
    server: Option<String>,
    /// Its admin token
    #[arg(long, env = "IDLEGRID_TOKEN", hide_env_values = true, global = true)]
    token: Option<String>,
}

impl Remote {
    /// For a command that makes no sense on a private grid.
    pub fn required(&self) -> Result<Client> {
        let advice = "name a grid with --server and --token, or IDLEGRID_SERVER and IDLEGRID_TOKEN";
        Ok(self.client()?.ok_or_else(|| WrongCall(advice.into()))?)
    }

    /// `None` if no server is named.
    pub fn client(&self) -> Result<Option<Client>> {
        let given = |text: &Option<String>| {
            Some(text.as_deref()?.trim().to_owned()).filter(|text| !text.is_empty())
        };
        let Some(server) = given(&self.server) else { return Ok(None) };
        let server = if server.contains("://") { server } else { format!("http://{server}") };
        if !Url::parse(&server).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            bail!(WrongCall(format!(
                "the server's address {server:?} should look like http://HOST:PORT"
            )));
        }
        let Some(token) =
            given(&self.token).filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()))
        else {
            bail!(WrongCall(
                "give --token or IDLEGRID_TOKEN, with the contents of the server's admin.token"
                    .into()
            ));
        };
        Client::new(&server, &token).map(Some)
    }
}

pub struct Client(Endpoint);

impl Client {
    pub fn new(server: &str, token: &str) -> Result<Self> {
        Endpoint::new(server, token, &Default::default()).map(Self)
    }

    pub async fn list(&self, cursor: Option<u64>, limit: usize) -> Result<Page<JobStatus>> {
        let call = self
            .0
            .request(Method::GET, "jobs")
            .query(&[("cursor", cursor), ("limit", Some(limit as u64))]);
        http::call(call.timeout(REPLY_TIME)).await.map_err(explain)
    }

    pub async fn hosts(&self, cursor: u64) -> Result<Page<HostStatus>> {
        let call =
            self.0.request(Method::GET, "hosts").query(&[("cursor", cursor), ("limit", 1000)]);
        http::call(call.timeout(REPLY_TIME)).await.map_err(explain)
    }

    pub async fn status(&self, id: JobId) -> Result<JobStatus> {
        self.status_within(id, Duration::ZERO).await.map_err(explain)
    }

    /// The status when the job ends, or after `wait`. It sits out a restart of the server.
    pub async fn wait(&self, id: JobId, wait: Duration) -> Result<JobStatus> {
        patiently(|| self.status_within(id, wait)).await
    }

    async fn status_within(&self, id: JobId, wait: Duration) -> Result<JobStatus, CallError> {
        let call = self
            .0
            .request(Method::GET, &format!("jobs/{id}"))
            .query(&[("wait", wait.as_secs_f64())]);
        http::call(call.timeout(wait + REPLY_TIME)).await
    }

    /// `action` is `cancel`, `pause` or `resume`.
    pub async fn act(&self, id: JobId, action: &str) -> Result<JobStatus> {
        let call = self.0.request(Method::POST, &format!("jobs/{id}/{action}"));
        http::call(call.timeout(REPLY_TIME)).await.map_err(explain)
    }

    pub async fn change(&self, id: JobId, change: JobChange) -> Result<JobStatus> {
        let call = self.0.request(Method::PATCH, &format!("jobs/{id}")).json(&change);
        http::call(call.timeout(REPLY_TIME)).await.map_err(explain)
    }
}

async fn patiently<T, F: Future<Output = Result<T, CallError>>>(call: impl Fn() -> F) -> Result<T> {
    let (began, mut backoff, mut told) =
        (Instant::now(), Backoff::new(std::process::id().into()), false);
    loop {
        match call().await {
            Err(CallError::Passing(cause)) if began.elapsed() < OUTAGE_LIMIT => {
                if !std::mem::replace(&mut told, true) {
                    note(format_args!("{cause}; waiting for the server"));
                }
                tokio::time::sleep(backoff.next_delay()).await;
            }
            outcome => return outcome.map_err(explain),
        }
    }
}

fn explain(error: CallError) -> anyhow::Error {
    match error {
        CallError::Refused(StatusCode::UNAUTHORIZED, _) => {
            anyhow::anyhow!("the server refuses the token; the right one is in its admin.token")
        }
        other => other.into(),
    }
}
