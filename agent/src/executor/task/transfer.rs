//! A task's own calls to the server: its files, its output, and the registering of its start.

use std::io::Read;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use idlegrid_api::FileStatus;
use idlegrid_client::http::CallError;
use idlegrid_common::{Backoff, Digest, JobId, LeaseId};
use idlegrid_files::Content;
use idlegrid_leases::LeaseTable;
use reqwest::{Method, StatusCode};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::cache::Wanted;
use crate::connection::ServerConnection;
use crate::context::AgentContext;
use crate::input_file::InputFile;

/// A file is uploaded in requests of this size. That is halved after each failure, in case a proxy refuses it.
const MAX_REQUEST_BYTES: u64 = 8 << 20;
const MIN_REQUEST_BYTES: u64 = 128 << 10;

/// The bytes of a job's files that have been fetched, and that the server has not been told of.
#[derive(Default)]
pub struct Traffic {
    downloaded: AtomicU64,
    cached: AtomicU64,
}

impl Traffic {
    /// Moves the counts into a device's next call.
    pub fn report(&self, job_id: JobId, lease_table: &mut LeaseTable) {
        let [downloaded, cached] =
            [&self.downloaded, &self.cached].map(|count| count.swap(0, Relaxed));
        if downloaded + cached > 0 {
            lease_table.telemetry.on_download(job_id, downloaded, None);
            lease_table.telemetry.on_hit(job_id, cached);
        }
    }
}

/// Names a task to the server.
#[derive(Clone, Copy)]
pub struct TaskAddress {
    pub job_id: JobId,
    pub position: u64,
}

impl TaskAddress {
    /// Its path in the API.
    pub fn path(self) -> String {
        format!("agent/jobs/{}/tasks/{}", self.job_id, self.position)
    }

    /// Gets one of the task's files into the cache, and counts it in `traffic`.
    pub async fn fetch(
        self,
        agent: &AgentContext,
        digest: Digest,
        traffic: &Traffic,
    ) -> Result<InputFile> {
        let wanted = Wanted { digest, part_of: None, task: Some(self) };
        let (file, was_cached) = agent.cache.get(&agent.connection, &wanted).await?;
        let count = if was_cached { &traffic.cached } else { &traffic.downloaded };
        count.fetch_add(file.length, Relaxed);
        Ok(file)
    }

    /// False only if the server says that the task has its result, or that its job has ended.
    pub async fn is_wanted(self, connection: &ServerConnection) -> bool {
        !matches!(
            connection.ask(Method::GET, &self.path()).await,
            Err(CallError::Refused(StatusCode::GONE, _))
        )
    }

    /// Registers the task's start. Returns false if it has been started before.
    pub async fn register_start(
        self,
        connection: &ServerConnection,
        lease: LeaseId,
    ) -> Result<bool> {
        let path = format!("{}/start?lease={lease}", self.path());
        let mut backoff = Backoff::new(lease.0);
        loop {
            match connection.ask(Method::POST, &path).await {
                Ok(()) => return Ok(true),
                Err(CallError::Refused(StatusCode::CONFLICT, _)) => return Ok(false),
                Err(refusal @ CallError::Refused(..)) => return Err(refusal.into()),
                Err(_) => sleep(backoff.next_delay()).await,
            }
        }
    }

    /// Uploads the task's output or its checkpoint, for as long as that takes. The inner error is the server's reason
    /// for refusing a file of this size.
    pub async fn upload(
        self,
        connection: &ServerConnection,
        file: &Content,
        is_checkpoint: bool,
    ) -> Result<Result<(), String>> {
        let path = format!(
            "{}/outputs/{}?size={}&checkpoint={is_checkpoint}",
            self.path(),
            file.digest()?,
            file.length
        );
        let mut backoff = Backoff::new(self.position);
        let mut request_bytes = MAX_REQUEST_BYTES;
        // A file that needs one request is sent without first asking what the server has.
        let mut offset = (file.length <= request_bytes).then_some(0);
        loop {
            let status: Result<FileStatus, _> = match offset {
                Some(start) => {
                    let piece = read(file.clone(), start, request_bytes).await?;
                    connection.put(&format!("{path}&offset={start}"), piece.into()).await
                }
                None => connection.get(&path).await,
            };
            offset = match status {
                Ok(FileStatus { stored: true, .. }) => return Ok(Ok(())),
                Ok(FileStatus { bytes, .. }) => Some(bytes.min(file.length)),
                // The refusal of a request with a body may be a proxy's, so the server is asked again without one.
                Err(CallError::Refused(
                    StatusCode::FORBIDDEN | StatusCode::PAYLOAD_TOO_LARGE,
                    cause,
                )) if offset.is_none() => {
                    return Ok(Err(cause));
                }
                Err(CallError::Refused(status, cause))
                    if offset.is_none() || status == StatusCode::UNPROCESSABLE_ENTITY =>
                {
                    anyhow::bail!("cannot upload a task's output: {cause}");
                }
                Err(_) => {
                    request_bytes = (request_bytes / 2).max(MIN_REQUEST_BYTES);
                    sleep(backoff.next_delay()).await;
                    None
                }
            };
        }
    }
}

async fn read(file: Content, start: u64, most: u64) -> Result<Vec<u8>> {
    let read = move || {
        let mut piece = Vec::with_capacity(most.min(file.length - start) as usize);
        file.open(start)?.take(most).read_to_end(&mut piece).map(|_| piece)
    };
    Ok(spawn_blocking(read).await??)
}
