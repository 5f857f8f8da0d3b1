//! What hosts fetch and upload for the tasks that they have been leased.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures_util::Stream;
use idlegrid_api::FileStatus;
use idlegrid_common::protocol::Grant;
use idlegrid_common::{AccountId, BlockRange, ByteSize, Digest, JobId};
use serde::Deserialize;
use tokio::sync::Notify;

use crate::api_error::ApiError;
use crate::blobs::{Blobs, Sender};
use crate::dispatch::{Dispatcher, LOST_INPUT};
use crate::quotas::Quota;
use crate::store::{Host, Store};

/// One task.
#[derive(Clone, Copy, Deserialize)]
pub struct TaskId {
    pub job: JobId,
    pub position: u64,
}

impl TaskId {
    fn range(self) -> BlockRange {
        BlockRange::new(self.position, self.position + 1)
    }
}

/// A file that a host uploads for a task.
#[derive(Clone, Copy)]
pub struct UploadedFile {
    pub digest: Digest,
    pub size: u64,
    /// Whether it is the task's checkpoint, and not its output.
    pub is_checkpoint: bool,
}

pub struct TaskTransfers {
    pub store: Arc<Store>,
    pub blobs: Blobs,
    pub dispatcher: Arc<Dispatcher>,
    /// Wakes the garbage collector, since each checkpoint leaves the one before behind.
    pub garbage: Arc<Notify>,
}

impl TaskTransfers {
    /// If a grant is of tasks, adds their items and checkpoints.
    pub async fn add_items(&self, grant: &mut Grant) -> Result<()> {
        let Some(command) = grant.work.command() else { return Ok(()) };
        let job = grant.lease.job_id;
        grant.tasks = self.store.items(job, &grant.lease.ranges).await?;
        let mut items = grant.tasks.iter_mut();
        for range in grant.lease.ranges.iter().filter(|_| command.checkpoint.is_some()) {
            let checkpoints = self.store.checkpoints(job, range).await?;
            for (position, item) in (range.start..range.end).zip(&mut items) {
                item.checkpoint = checkpoints.get(&position).copied();
            }
        }
        Ok(())
    }

    /// Whether every output that a report names has been uploaded for its job, with the size that it states.
    pub async fn has_outputs(&self, job: JobId, outputs: &[(Digest, u64)]) -> Result<bool> {
        for &(blob, bytes) in outputs {
            if !self.store.has_task_output(job, blob).await?
                || self.blobs.size(blob).await? != Some(bytes)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Refuses unless the host has been leased the task, and the blob is one of that task's files.
    pub async fn allow_input(
        &self,
        host: &Host,
        task: TaskId,
        blob: Digest,
    ) -> Result<(), ApiError> {
        let TaskId { job, position } = task;
        self.dispatcher.allow_task(host, job, position)?;
        let items = self.store.items(job, &task.range().into()).await?;
        let is_own = items.iter().flat_map(|item| &item.files).any(|file| file.digest == blob);
        if !(is_own || self.store.has_shared_input(job, blob).await?) {
            let is_checkpoint =
                self.store.checkpoints(job, task.range()).await?.get(&position) == Some(&blob);
            return is_checkpoint
                .then_some(())
                .ok_or(ApiError::NotFound(format!("the task has no input {blob}")));
        }
        if self.blobs.size(blob).await?.is_none() {
            self.dispatcher.fail(job, LOST_INPUT.into());
            return Err(ApiError::Gone(LOST_INPUT.into()));
        }
        Ok(())
    }

    /// How much the server has of a file that a host is uploading.
    pub async fn status(
        &self,
        host: &Host,
        task: TaskId,
        file: UploadedFile,
    ) -> Result<FileStatus, ApiError> {
        self.admit(host, task, file).await?;
        if !file.is_checkpoint && self.has_outputs(task.job, &[(file.digest, file.size)]).await? {
            return Ok(FileStatus { bytes: file.size, stored: true });
        }
        Ok(FileStatus {
            bytes: self.blobs.received(Sender::Host(host.id), file.digest).await?,
            stored: false,
        })
    }

    /// Appends `body` to a file of which the server has `offset` bytes. A file that is whole is durable, and
    /// belongs to the job, before this returns.
    pub async fn receive(
        &self,
        host: &Host,
        task: TaskId,
        file: UploadedFile,
        offset: u64,
        body: impl Stream<Item = Result<Bytes, ApiError>>,
    ) -> Result<FileStatus, ApiError> {
        let UploadedFile { digest, size, is_checkpoint } = file;
        let account = self.admit(host, task, file).await?;
        if offset == 0 && !is_checkpoint {
            self.dispatcher.count_upload(host, task.job)?;
        }
        let _guard = self.blobs.guard(digest);
        let status =
            self.blobs.receive(Sender::Host(host.id), digest, (offset, size), body).await?;
        if status.stored {
            self.dispatcher.count_uploaded(task.job, size);
            let _kept = self.blobs.keep(self.blobs.content(digest).await?).await?;
            if is_checkpoint {
                self.store.set_checkpoint(task.job, task.position, digest).await?;
                self.garbage.notify_one();
            } else {
                self.store.add_task_output(task.job, account, digest, size).await?;
            }
        }
        Ok(status)
    }

    /// Refuses a file that the host may not upload, or for which the job has no room. Returns the job's account.
    async fn admit(
        &self,
        host: &Host,
        task: TaskId,
        file: UploadedFile,
    ) -> Result<AccountId, ApiError> {
        let (account, work) = self.dispatcher.allow_task(host, task.job, task.position)?;
        let limit = work
            .command()
            .filter(|it| !file.is_checkpoint || it.checkpoint.is_some())
            .map_or(0, |it| it.max_output);
        if file.size > limit {
            return Err(ApiError::TooLarge(format!(
                "a task of this job may upload {}",
                ByteSize(limit)
            )));
        }
        if let Some(owner) = self.store.person(account).await? {
            Quota::of(&self.store, &owner)
                .await?
                .check_files(&[(file.digest, file.size)], 0)
                .await?;
        }
        Ok(account)
    }
}
