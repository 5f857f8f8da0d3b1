//! Turns the accepted attempts of a job, or of one frame, into output files.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::try_join_all;
use idlegrid_api::spec::JobSpec;
use idlegrid_api::{Format, JobStatus};
use idlegrid_common::{BlockRange, Digest, JobId, Work};
use idlegrid_files::{Content, JobError};
use idlegrid_jobs::{Assembly, Gaps};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::no_such_job;
use crate::api_error::ApiError;
use crate::background::retry;
use crate::blobs::{BlobGuard, Blobs};
use crate::commit::{CommitQueue, ResultReader};
use crate::dispatch::{Dispatcher, OutputPart};
use crate::store::Store;
use crate::supervisor::{crash_point, is_crash};

/// How many attempts are read at a time.
const PAGE: u32 = 64;
/// How many outputs are made at a time. Each takes up to about 100 MiB of memory, whatever its size.
const AT_ONCE: usize = 2;
/// A job fails once the server has died this often while it made the job's output.
const MAX_DEATHS: u64 = 8;

pub struct Assembler {
    store: Arc<Store>,
    blobs: Blobs,
    dispatcher: Arc<Dispatcher>,
    commits: Arc<CommitQueue>,
    permits: Semaphore,
}

impl Assembler {
    pub fn new(
        store: Arc<Store>,
        blobs: Blobs,
        dispatcher: Arc<Dispatcher>,
        commits: Arc<CommitQueue>,
    ) -> Self {
        Self { store, blobs, dispatcher, commits, permits: Semaphore::new(AT_ONCE) }
    }

    /// Makes the output files of a job, or of one frame, and stores them as blobs. Failures of storage are waited
    /// out. An error says why the files can never be made.
    pub(super) async fn make_outputs(
        &self,
        job_id: JobId,
        spec: &JobSpec,
        work: &Work,
        part: &OutputPart,
    ) -> Result<Vec<(Format, BlobGuard)>, String> {
        // The store must know which attempts have been revoked.
        retry("store verdicts", || async { Ok(self.commits.flush_verdicts().await?) }).await;
        let deaths = retry("read a job", || self.store.unfinished_assemblies(job_id)).await;
        if deaths >= MAX_DEATHS {
            return Err(format!(
                "the server has died {deaths} times while it made this job's output; it may have too little memory"
            ));
        }
        // Wait longer after each death. If this job kills the server, other jobs get to finish first, and if
        // something else does, it has time to pass.
        tokio::time::sleep(
            self.dispatcher.timing().lease_timeout * deaths.saturating_sub(1) as u32,
        )
        .await;
        let _permit = self.permits.acquire().await;
        let assemble = || async {
            self.store.set_unfinished_assemblies(job_id, deaths + 1).await?;
            let outputs = self.assemble(job_id, spec, work, part).await;
            if outputs.is_err() || spec.frames().is_some() {
                // The server survived, and the job is not about to end, so this attempt must not count as a death.
                self.store.set_unfinished_assemblies(job_id, 0).await.ok();
            }
            outputs.map(Ok).or_else(|error| match error.downcast_ref() {
                Some(JobError::Invalid(cause)) => Ok(Err(cause.clone())),
                _ if is_crash(&error) => {
                    Ok(Err("the server has crashed in making its output, and its log says where"
                        .into()))
                }
                _ => {
                    self.dispatcher.on_storage_failure(&error);
                    Err(error)
                }
            })
        };
        retry("assemble a job's output", assemble).await
    }

    /// Returns `blob` if that output is intact. Otherwise makes the output again from the job's blocks, and returns
    /// the new blob. If the downloader checks the hash (`is_checked_by_caller`), a blob in a bucket is not read
    /// through first.
    pub async fn intact_output(
        &self,
        job: &JobStatus,
        frame: u32,
        format: Format,
        blob: Digest,
        is_checked_by_caller: bool,
    ) -> Result<Digest, ApiError> {
        let is_intact = match is_checked_by_caller && self.blobs.bucket().is_some() {
            true => self.blobs.size(blob).await?.is_some(),
            false => self.blobs.is_intact(blob).await?,
        };
        if is_intact {
            return Ok(blob);
        }
        let job_id = job.id;
        tracing::warn!("an output of job {} is missing or damaged, and is made again", job.id);
        let lost = |cause: &dyn std::fmt::Display| {
            ApiError::Gone(format!(
                "the result of job {} is missing from the server's blob store, or damaged, and cannot be made \
                 again: {cause}. Run the job again",
                job.id
            ))
        };
        let work = self.store.work(job_id).await?.ok_or_else(|| no_such_job(job.id))?;
        let _permit = self.permits.acquire().await;
        let outputs = self
            .assemble(job_id, &job.spec, &work, &OutputPart { frame, ..OutputPart::WHOLE })
            .await;
        let outputs = outputs.map_err(|error| match error.downcast_ref() {
            Some(JobError::Invalid(cause)) => lost(cause),
            _ => error.into(),
        })?;
        let made = outputs.iter().find(|(made, _)| *made == format).map(|(_, blob)| blob.digest);
        let made = made.ok_or_else(|| lost(&"it has no such format"))?;
        self.store.replace_output(job.id, blob, made).await?;
        Ok(made)
    }

    /// Makes output files from those of some `blocks` that are stored now, with the others marked. `None` if too
    /// few are stored.
    pub(super) async fn make_partial_outputs(
        &self,
        job: &JobStatus,
        work: &Work,
        blocks: BlockRange,
    ) -> Result<Option<(Vec<(Format, BlobGuard)>, Gaps)>> {
        let _permit = self.permits.acquire().await;
        self.commits.flush_verdicts().await?;
        let attempts = 0..=self.store.last_attempt(job.id).await?;
        let assembly = self.gather(job.id, &job.spec, work, blocks, &attempts).await?;
        let Some((outputs, gaps)) = spawn_blocking(|| assembly.finish_partly()).await?? else {
            return Ok(None);
        };
        Ok(Some((self.keep(outputs).await?, gaps)))
    }

    async fn assemble(
        &self,
        job_id: JobId,
        spec: &JobSpec,
        work: &Work,
        &OutputPart { frame, ref attempts }: &OutputPart,
    ) -> Result<Vec<(Format, BlobGuard)>> {
        let blocks = Assembly::blocks_of(work, frame);
        let assembly = self.gather(job_id, spec, work, blocks, attempts).await?;
        let finish = || {
            crash_point("assembly");
            assembly.finish()
        };
        self.keep(spawn_blocking(finish).await??).await
    }

    /// Reads the accepted results of some `blocks`, from the `attempts` with these ids.
    async fn gather(
        &self,
        job_id: JobId,
        spec: &JobSpec,
        work: &Work,
        blocks: BlockRange,
        attempts: &RangeInclusive<u64>,
    ) -> Result<Assembly> {
        let spec = spec.clone();
        let copy = work.clone();
        let drafts = self.blobs.drafts();
        // Each result is added on another thread while the next is read.
        let mut adding = spawn_blocking(move || Assembly::of_blocks(spec, copy, blocks, &drafts));
        let mut first = *attempts.start();
        let mut reader = ResultReader::new(&self.blobs);
        loop {
            let page = self.store.results(job_id, first..=*attempts.end(), blocks, PAGE).await?;
            let Some((last, _)) = page.last() else { break };
            first = last.id + 1;
            for (attempt, result) in
                page.into_iter().filter(|(attempt, _)| !attempt.accepted.is_empty())
            {
                let length = attempt.range.len() as usize * work.result_bytes();
                let result = reader.read(result, length).await?.ok_or_else(|| {
                    JobError::Invalid(format!(
                        "the result of blocks {} is missing from the blob store, or damaged",
                        attempt.range
                    ))
                })?;
                let mut assembly = adding.await??;
                let add = move || {
                    assembly.add(attempt.range, &result, &attempt.accepted).map(|()| assembly)
                };
                adding = spawn_blocking(add);
            }
        }
        Ok(adding.await??)
    }

    async fn keep(&self, outputs: Vec<(Format, Content)>) -> Result<Vec<(Format, BlobGuard)>> {
        let stored = outputs.into_iter().map(|(format, file)| async move {
            anyhow::Ok((format, self.blobs.keep(file).await?))
        });
        try_join_all(stored).await
    }
}
