//! The callers' end of the committer's queue.

use std::sync::Arc;

use idlegrid_common::protocol::Receipt;
use tokio::sync::{mpsc, oneshot};

use super::overload::RetryTimes;
use crate::api_error::ApiError;
use crate::blobs::BlobGuard;
use crate::store::NewAttempt;

/// The most calls that wait for a commit. Any more are told to come back later.
pub(super) const QUEUE_LENGTH: usize = 4096;
const NOT_STORED: ApiError = ApiError::Unavailable("the server could not store the results");

/// The attempts of one call.
pub struct CommitRequest {
    pub(super) attempts: Vec<NewAttempt>,
    /// Dropped if the attempts cannot be stored.
    pub(super) done: oneshot::Sender<Vec<Receipt>>,
    /// Keeps the attempts' blob from being deleted, even if the caller hangs up.
    _blob: Option<BlobGuard>,
}

pub struct CommitQueue {
    requests: mpsc::Sender<CommitRequest>,
    retry_times: RetryTimes,
}

impl CommitQueue {
    /// Returns the queue, and the end from which the committer reads.
    pub fn new() -> (Arc<Self>, mpsc::Receiver<CommitRequest>) {
        let (requests, receiver) = mpsc::channel(QUEUE_LENGTH);
        (Arc::new(Self { requests, retry_times: RetryTimes::new() }), receiver)
    }

    /// Returns once the attempts and all earlier verdicts are durable, and the scheduler knows of the attempts.
    /// Fails at once if the queue is full.
    pub async fn commit(
        &self,
        attempts: Vec<NewAttempt>,
        blob: Option<BlobGuard>,
    ) -> Result<Vec<Receipt>, ApiError> {
        let (done, receipts) = oneshot::channel();
        let request = CommitRequest { attempts, done, _blob: blob };
        self.requests.try_send(request).map_err(|_| self.overloaded())?;
        receipts.await.map_err(|_| NOT_STORED)
    }

    /// Returns once all earlier verdicts are durable. If the queue is full, it waits for room.
    pub async fn flush_verdicts(&self) -> Result<(), ApiError> {
        let (done, receipts) = oneshot::channel();
        self.requests.send(CommitRequest { attempts: Vec::new(), done, _blob: None }).await.ok();
        receipts.await.map(drop).map_err(|_| NOT_STORED)
    }

    /// Fails if the queue is full, so that a call can be refused before its body is read.
    pub fn require_room(&self) -> Result<(), ApiError> {
        if self.requests.capacity() > 0 { Ok(()) } else { Err(self.overloaded()) }
    }

    /// The error for a call that the server has no room for, with a time of its own at which to retry.
    pub fn overloaded(&self) -> ApiError {
        ApiError::Overloaded(self.retry_times.next_wait())
    }

    /// How many calls wait for a commit.
    pub fn waiting(&self) -> usize {
        QUEUE_LENGTH - self.requests.capacity()
    }
}
