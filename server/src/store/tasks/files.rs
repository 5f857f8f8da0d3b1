//! The blobs that tasks upload. They are rows of `job_files`, so deletion, `fsck` and backups know of them.

use std::collections::HashMap;

use anyhow::Result;
use idlegrid_common::{AccountId, BlockRange, Digest, JobId};
use sqlx::Row;

use crate::store::job_files::{self, Role};
use crate::store::{Store, digest, files, orphans};

impl Store {
    /// Keeps a task's output with its job, and counts it towards the account's storage.
    pub async fn add_task_output(
        &self,
        job: JobId,
        account: AccountId,
        blob: Digest,
        bytes: u64,
    ) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        if job_files::add(&mut transaction, job, Role::TaskOutput(blob), blob).await? {
            files::mark_used(&mut transaction, account, blob, bytes).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Whether a task of this job has uploaded the blob as its output.
    pub async fn has_task_output(&self, job: JobId, blob: Digest) -> Result<bool> {
        Ok(self.file(job, Role::TaskOutput(blob)).await?.is_some())
    }

    /// Whether the blob is one that all tasks of this job get.
    pub async fn has_shared_input(&self, job: JobId, blob: Digest) -> Result<bool> {
        Ok(self.file(job, Role::Input(blob)).await?.is_some())
    }

    /// Replaces the checkpoint of the task at `position`. The one before becomes an orphan.
    pub async fn set_checkpoint(&self, job: JobId, position: u64, blob: Digest) -> Result<()> {
        let (role, name) = Role::Checkpoint(position).columns();
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query(
            "DELETE FROM job_files WHERE job = $1 AND role = $2 AND name = $3 RETURNING digest",
        );
        for old in query
            .bind(job.0.cast_signed())
            .bind(role)
            .bind(name)
            .fetch_all(&mut *transaction)
            .await?
        {
            orphans::add(&mut transaction, digest(&old, "digest")?).await?;
        }
        job_files::add(&mut transaction, job, Role::Checkpoint(position), blob).await?;
        Ok(transaction.commit().await?)
    }

    /// The checkpoints of those `tasks` that have one, by position.
    pub async fn checkpoints(&self, job: JobId, tasks: BlockRange) -> Result<HashMap<u64, Digest>> {
        let [(role, first), (_, end)] =
            [tasks.start, tasks.end].map(|at| Role::Checkpoint(at).columns());
        let query = sqlx::query(
            "SELECT name, digest FROM job_files WHERE job = $1 AND role = $2 AND name >= $3 AND name < $4",
        );
        let rows = query
            .bind(job.0.cast_signed())
            .bind(role)
            .bind(first)
            .bind(end)
            .fetch_all(&self.readers)
            .await?;
        rows.iter()
            .map(|row| Ok((row.try_get::<String, _>("name")?.parse()?, digest(row, "digest")?)))
            .collect()
    }
}
