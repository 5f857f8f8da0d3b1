//! The REST API, from the owner's side.

mod download;
mod remote;
mod upload;

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use idlegrid_api::{JOB_HEADER, JobChange, JobStatus, Page, Timeline, Traffic};
use idlegrid_client::http::{self, CallError, Endpoint};
use idlegrid_common::{Address, Backoff, JobId};
use idlegrid_console::note;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::remote::{Login, Remote};
pub use self::upload::LARGE_BYTES;

const REPLY_TIME: Duration = Duration::from_secs(30);
/// How long a job is followed through a server that does not answer.
const OUTAGE_LIMIT: Duration = Duration::from_secs(600);

pub struct Client {
    endpoint: Endpoint,
    /// The server's address.
    pub url: String,
    /// The `uid` of each job that has been seen, so that another job with its number is never taken for it.
    uids: Mutex<HashMap<JobId, String>>,
}

impl Client {
    pub fn new(server: &Address, token: &str) -> Result<Self> {
        Ok(Self {
            endpoint: Endpoint::new(server, token, &Default::default())?,
            url: server.url.clone(),
            uids: Mutex::default(),
        })
    }

    fn uids(&self) -> MutexGuard<'_, HashMap<JobId, String>> {
        self.uids.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn remember(&self, job: &JobStatus) {
        self.uids().insert(job.id, job.uid.clone());
    }

    /// A call that reads something of a job. `rest` follows the job's path.
    fn get_of_job(&self, id: JobId, rest: &str) -> RequestBuilder {
        let call = self.endpoint.request(Method::GET, &format!("jobs/{id}{rest}"));
        match self.uids().get(&id) {
            Some(uid) => call.header(JOB_HEADER, uid),
            None => call,
        }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.endpoint.request(method, path).timeout(REPLY_TIME)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        http::call(self.request(Method::GET, path)).await.map_err(explain)
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        http::call(self.request(method, path).json(body)).await.map_err(explain)
    }

    /// For a call whose reply is empty.
    pub async fn tell(
        &self,
        method: Method,
        path: &str,
        body: Option<&impl Serialize>,
    ) -> Result<()> {
        let call = body.into_iter().fold(self.request(method, path), RequestBuilder::json);
        http::send(call).await.map(drop).map_err(explain)
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.tell(Method::DELETE, path, None::<&()>).await
    }

    /// Every entry of a list whose ids rise.
    pub async fn all<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        let mut items = Vec::new();
        let mut cursor = Some(0);
        while let Some(after) = cursor {
            let page: Page<T> = self.get(&format!("{path}?cursor={after}&limit=1000")).await?;
            items.extend(page.items);
            cursor = page.next.filter(|&next| next > after);
        }
        Ok(items)
    }

    pub async fn list(
        &self,
        filter: &impl Serialize,
        cursor: Option<u64>,
        limit: usize,
    ) -> Result<Page<JobStatus>> {
        let call = self
            .request(Method::GET, "jobs")
            .query(filter)
            .query(&[("cursor", cursor), ("limit", Some(limit as u64))]);
        http::call(call).await.map_err(explain)
    }

    /// Fails if the address or the token is wrong.
    async fn try_token(&self) -> Result<()> {
        self.list(&(), None, 1).await.map(drop)
    }

    /// Preparing a job may take longer than other calls do.
    pub async fn rerun(&self, id: JobId) -> Result<JobStatus> {
        http::call(self.endpoint.request(Method::POST, &format!("jobs/{id}/rerun")))
            .await
            .map_err(explain)
    }

    pub async fn traffic(&self, id: JobId) -> Result<Traffic> {
        Ok(self.get::<Timeline>(&format!("jobs/{id}/timeline?limit=1")).await?.traffic)
    }

    pub async fn status(&self, id: JobId) -> Result<JobStatus> {
        self.status_within(id, Duration::ZERO).await.map_err(explain)
    }

    /// The status when the job ends, or after `wait`. It sits out a restart of the server.
    pub async fn wait(&self, id: JobId, wait: Duration) -> Result<JobStatus> {
        patiently(|| self.status_within(id, wait)).await
    }

    async fn status_within(&self, id: JobId, wait: Duration) -> Result<JobStatus, CallError> {
        let call = self.get_of_job(id, "").query(&[("wait", wait.as_secs_f64())]);
        http::call(call.timeout(wait + REPLY_TIME)).await.inspect(|job| self.remember(job))
    }

    /// `action` is `cancel`, `pause`, `resume` or `accept`.
    pub async fn act(&self, id: JobId, action: &str) -> Result<JobStatus> {
        http::call(self.request(Method::POST, &format!("jobs/{id}/{action}")))
            .await
            .map_err(explain)
    }

    pub async fn change(&self, id: JobId, change: JobChange) -> Result<JobStatus> {
        self.send(Method::PATCH, &format!("jobs/{id}"), &change).await
    }
}

async fn patiently<T, F: Future<Output = Result<T, CallError>>>(call: impl Fn() -> F) -> Result<T> {
    let began = Instant::now();
    let mut backoff = Backoff::new(std::process::id().into());
    let mut told = false;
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
        CallError::Refused(StatusCode::UNAUTHORIZED, detail) if detail.contains("Bearer") => {
            anyhow::anyhow!(
                "the server refuses the token; use `idlegrid login`, or the token in its admin.token"
            )
        }
        other => other.into(),
    }
}
