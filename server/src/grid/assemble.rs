//! From a finished round's attempts to the job's output files.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::try_join_all;
use idlegrid_apps::{Assembly, JobError};
use idlegrid_common::api::Format;
use idlegrid_common::spec::JobSpec;
use idlegrid_common::{Digest, RoundId, Work};
use tokio::task::spawn_blocking;

use super::{Grid, persevere};
use crate::blobs::Held;
use crate::store::{Ending, StoredResult};

/// Attempts read at a time.
const PAGE: u32 = 64;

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
    pub(super) async fn finish(self: Arc<Self>, of: RoundId) {
        let open = {
            let live = self.live();
            live.jobs
                .get(&of.job)
                .map(|job| job.stored.spec.clone())
                .zip(live.rounds.get(&of).cloned())
                .zip(live.scheduler.findings(of))
        };
        let Some(((spec, work), findings)) = open else { return };
        if let Some(reel) = self.live().reel(of) {
            return reel.on_finish(findings);
        }
        let outputs = self.outputs(of, &spec, &work, &Part::WHOLE).await;
        let ending = match &outputs {
            Ok(files) => Ending::Done(
                files.iter().map(|(format, held)| (*format, held.digest)).collect(),
                findings,
            ),
            Err(cause) => Ending::Failed(cause.clone()),
        };
        persevere("store a job's end", || self.end(of.job, &ending)).await;
    }

    /// A failure of storage may pass, and is waited out. The error is why they cannot be made.
    pub(super) async fn outputs(
        &self,
        of: RoundId,
        spec: &JobSpec,
        work: &Work,
        part: &Part,
    ) -> Result<Vec<(Format, Held)>, String> {
        // The store must know which attempts have been revoked.
        persevere("store rulings", || async { Ok(self.commit_rulings().await?) }).await;
        let assemble = || async {
            let outputs = self.assemble(of, spec, work, part).await;
            outputs.map(Ok).or_else(|error| match error.downcast_ref() {
                Some(JobError::Mistake(cause)) => Ok(Err(cause.clone())),
                _ => {
                    self.cannot_store(&error);
                    Err(error)
                }
            })
        };
        persevere("assemble a job's output", assemble).await
    }

    async fn assemble(
        &self,
        of: RoundId,
        spec: &JobSpec,
        work: &Work,
        &Part { frame, ref attempts }: &Part,
    ) -> Result<Vec<(Format, Held)>> {
        let (spec, copy, drafts) = (spec.clone(), work.clone(), self.blobs.drafts());
        // One result is put in its place while the next is read.
        let mut adding = spawn_blocking(move || Assembly::of_frame(spec, copy, frame, &drafts));
        let (mut first, blocks, mut blob) =
            (*attempts.start(), Assembly::blocks_of(work, frame), None);
        loop {
            let page = self.store.results(of.job, first..=*attempts.end(), blocks, PAGE).await?;
            let Some((last, _)) = page.last() else { break };
            first = last.id + 1;
            for (attempt, result) in page
                .into_iter()
                .filter(|(attempt, _)| attempt.round == of.round && !attempt.accepted.is_empty())
            {
                let length = attempt.range.len() as usize * work.shape.result_bytes();
                let result = self.read(result, length, &mut blob).await?.ok_or_else(|| {
                    JobError::Mistake(format!(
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
        let outputs = spawn_blocking(|| assembly.finish()).await??;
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
