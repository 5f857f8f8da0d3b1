//! From a finished round's attempts to the job's output files.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::try_join_all;
use idlegrid_api::spec::JobSpec;
use idlegrid_api::{Format, JobStatus};
use idlegrid_common::{Digest, JobId, Work};
use idlegrid_files::JobError;
use idlegrid_jobs::Assembly;
use tokio::task::spawn_blocking;

use super::{Grid, no_such_job, retry};
use crate::api_error::ApiError;
use crate::blobs::BlobGuard;
use crate::store::{Ending, StoredResult};
use crate::supervisor::{crash_point, is_crash};

/// Attempts read at a time.
const PAGE: u32 = 64;
/// How many outputs are made at a time. Each takes up to about 100 MiB, whatever its size.
pub(super) const AT_ONCE: usize = 2;
/// A job fails once the server has died this often while it made the job's output.
const MOST_DEATHS: u64 = 8;

/// The blocks that make one set of output files.
#[derive(Clone, PartialEq)]
pub(super) struct Part {
    /// From 0.
    pub frame: u32,
    /// Its accepted attempts are among these.
    pub attempts: RangeInclusive<u64>,
}

impl Part {
    /// All of a job that has no frames.
    pub const WHOLE: Self = Self { frame: 0, attempts: 0..=u64::MAX };
}

impl Grid {
    /// If the server stops meanwhile, this is done again at the next start.
    pub(super) async fn finish(self: Arc<Self>, job_id: JobId) {
        let open = {
            let live = self.live();
            live.jobs
                .get(&job_id)
                .map(|job| job.stored.spec.clone())
                .zip(live.rounds.get(&job_id).cloned())
                .zip(live.scheduler.findings(job_id))
        };
        let Some(((spec, work), findings)) = open else { return };
        if let Some(frame_tracker) = self.live().frame_tracker(job_id) {
            return frame_tracker.on_finish(findings);
        }
        let outputs = self.outputs(job_id, &spec, &work, &Part::WHOLE).await;
        let ending = match &outputs {
            Ok(files) => Ending::Done(
                files.iter().map(|(format, held)| (*format, held.digest)).collect(),
                findings,
            ),
            Err(cause) => Ending::Failed(cause.clone()),
        };
        retry("store a job's end", || self.end(job_id, &ending)).await;
    }

    /// A failure of storage may pass, and is waited out. The error is why they cannot be made.
    pub(super) async fn outputs(
        &self,
        job_id: JobId,
        spec: &JobSpec,
        work: &Work,
        part: &Part,
    ) -> Result<Vec<(Format, BlobGuard)>, String> {
        // The store must know which attempts have been revoked.
        retry("store rulings", || async { Ok(self.commit_verdicts().await?) }).await;
        let deaths = retry("read a job", || self.store.unfinished_assemblies(job_id)).await;
        if deaths >= MOST_DEATHS {
            return Err(format!(
                "the server has died {deaths} times while it made this job's output; it may have too little memory"
            ));
        }
        // If this job is what kills the server, others get their turn first. If it is not, the trouble may pass.
        tokio::time::sleep(self.timing.lease_timeout * deaths.saturating_sub(1) as u32).await;
        let _turn = self.assemblies.acquire().await;
        let assemble = || async {
            self.store.set_unfinished_assemblies(job_id, deaths + 1).await?;
            let outputs = self.assemble(job_id, spec, work, part).await;
            if outputs.is_err() || spec.frames().is_some() {
                // The server has outlived it, and the job goes on.
                self.store.set_unfinished_assemblies(job_id, 0).await.ok();
            }
            outputs.map(Ok).or_else(|error| match error.downcast_ref() {
                Some(JobError::Invalid(cause)) => Ok(Err(cause.clone())),
                _ if is_crash(&error) => {
                    Ok(Err("the server has crashed in making its output, and its log says where"
                        .into()))
                }
                _ => {
                    self.cannot_store(&error);
                    Err(error)
                }
            })
        };
        retry("assemble a job's output", assemble).await
    }

    /// The blob of an output that can be sent. One that is lost or damaged is made again from the blocks.
    /// With `is_checked_by_caller`, a blob in a bucket is not read through first.
    pub async fn sound_output(
        &self,
        job: &JobStatus,
        frame: u32,
        format: Format,
        blob: Digest,
        is_checked_by_caller: bool,
    ) -> Result<Digest, ApiError> {
        let is_sound = match is_checked_by_caller && self.blobs.bucket().is_some() {
            true => self.blobs.size(blob).await?.is_some(),
            false => self.blobs.is_intact(blob).await?,
        };
        if is_sound {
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
        let _turn = self.assemblies.acquire().await;
        let outputs = self.assemble(job_id, &job.spec, &work, &Part { frame, ..Part::WHOLE }).await;
        let outputs = outputs.map_err(|error| match error.downcast_ref() {
            Some(JobError::Invalid(cause)) => lost(cause),
            _ => error.into(),
        })?;
        let made = outputs.iter().find(|(made, _)| *made == format).map(|(_, held)| held.digest);
        let made = made.ok_or_else(|| lost(&"it has no such format"))?;
        self.store.replace_output(job.id, blob, made).await?;
        Ok(made)
    }

    async fn assemble(
        &self,
        job_id: JobId,
        spec: &JobSpec,
        work: &Work,
        &Part { frame, ref attempts }: &Part,
    ) -> Result<Vec<(Format, BlobGuard)>> {
        let spec = spec.clone();
        let copy = work.clone();
        let drafts = self.blobs.drafts();
        // One result is put in its place while the next is read.
        let mut adding = spawn_blocking(move || Assembly::of_frame(spec, copy, frame, &drafts));
        let mut first = *attempts.start();
        let blocks = Assembly::blocks_of(work, frame);
        let mut blob = None;
        loop {
            let page = self.store.results(job_id, first..=*attempts.end(), blocks, PAGE).await?;
            let Some((last, _)) = page.last() else { break };
            first = last.id + 1;
            for (attempt, result) in
                page.into_iter().filter(|(attempt, _)| !attempt.accepted.is_empty())
            {
                let length = attempt.range.len() as usize * work.result_bytes();
                let result = self.read(result, length, &mut blob).await?.ok_or_else(|| {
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
        let assembly = adding.await??;
        let finish = || {
            crash_point("assembly");
            assembly.finish()
        };
        let outputs = spawn_blocking(finish).await??;
        let stored = outputs.into_iter().map(|(format, file)| async move {
            anyhow::Ok((format, self.blobs.keep(file).await?))
        });
        try_join_all(stored).await
    }

    /// The attempts of one call follow each other and share a blob, which stays in `last`.
    pub(super) async fn read(
        &self,
        result: StoredResult,
        length: usize,
        last: &mut Option<(Digest, Bytes)>,
    ) -> Result<Option<Bytes>> {
        let (digest, start) = match result {
            StoredResult::Inline(result) => return Ok(Some(result)),
            StoredResult::Blob(digest, start) => (digest, start as usize),
        };
        if last.as_ref().is_none_or(|(held, _)| *held != digest) {
            *last = self.blobs.get(digest).await?.map(|blob| (digest, blob));
        }
        Ok(last
            .as_ref()
            .and_then(|(_, blob)| Some(blob.slice_ref(blob.get(start..start + length)?))))
    }
}
