//! From a finished round's attempts to the job's output files.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::try_join_all;
use idlegrid_apps::{Assembly, JobError};
use idlegrid_common::spec::JobSpec;
use idlegrid_common::{Digest, RoundId, Work};
use idlegrid_scheduler::Findings;
use tokio::task::spawn_blocking;

use super::{Grid, persevere};
use crate::blobs::Held;
use crate::store::{Ending, StoredResult};

/// Attempts read at a time.
const PAGE: u32 = 64;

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
        // The store must know which attempts have been revoked.
        persevere("store rulings", || async { Ok(self.commit_rulings().await?) }).await;
        // A failure of storage may pass, but a job that cannot be assembled has failed.
        let assemble = || async {
            self.assemble(of, &spec, &work, &findings).await.or_else(|error| {
                match error.downcast_ref() {
                    Some(JobError::Mistake(cause)) => {
                        Ok((Ending::Failed(cause.clone()), Vec::new()))
                    }
                    _ => {
                        self.cannot_store(&error);
                        Err(error)
                    }
                }
            })
        };
        let (ending, _outputs) = persevere("assemble a job's output", assemble).await;
        persevere("store a job's end", || self.end(of.job, &ending)).await;
    }

    async fn assemble(
        &self,
        of: RoundId,
        spec: &JobSpec,
        work: &Work,
        findings: &Findings,
    ) -> Result<(Ending, Vec<Held>)> {
        let (spec, copy, drafts) = (spec.clone(), work.clone(), self.blobs.drafts());
        // One result is put in its place while the next is read.
        let mut adding = spawn_blocking(move || Assembly::new(spec, copy, &drafts));
        let (mut after, mut blob) = (0, None);
        loop {
            let page = self.store.results(of.job, after, PAGE).await?;
            let Some((last, _)) = page.last() else { break };
            after = last.id;
            for (attempt, result) in page
                .into_iter()
                .filter(|(attempt, _)| attempt.round == of.round && !attempt.accepted.is_empty())
            {
                let length = attempt.range.len() as usize * work.shape.result_bytes();
                let Some(result) = self.read(result, length, &mut blob).await? else {
                    return Ok((
                        Ending::Failed(format!(
                            "the result of blocks {} is missing from the blob store, or damaged",
                            attempt.range
                        )),
                        Vec::new(),
                    ));
                };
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
        let (outputs, held) = try_join_all(stored)
            .await?
            .into_iter()
            .map(|(format, held)| ((format, held.digest), held))
            .unzip();
        Ok((Ending::Done(outputs, findings.clone()), held))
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
