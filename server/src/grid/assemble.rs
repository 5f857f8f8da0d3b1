//! From a finished round's attempts to the job's output files.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::try_join_all;
use idlegrid_apps::Assembly;
use idlegrid_common::spec::JobSpec;
use idlegrid_common::{RoundId, Work};

use super::{Grid, persevere};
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
        };
        let Some((spec, work)) = open else { return };
        let ending = persevere("assemble a job's output", || self.assemble(of, &spec, &work)).await;
        persevere("store a job's end", || self.end(of.job, &ending)).await;
    }

    /// An error is one of storage, and may pass; a job that cannot be assembled has failed.
    async fn assemble(&self, of: RoundId, spec: &JobSpec, work: &Work) -> Result<Ending> {
        let mut assembly = Assembly::new(spec.clone(), work.clone());
        let mut after = 0;
        loop {
            let page = self.store.results(of.job, after, PAGE).await?;
            let Some((last, _)) = page.last() else { break };
            after = last.id;
            for (attempt, result) in page
                .into_iter()
                .filter(|(attempt, _)| attempt.round == of.round && !attempt.accepted.is_empty())
            {
                let result = match result {
                    StoredResult::Inline(result) => Some(result),
                    StoredResult::Blob(digest) => self.blobs.get(digest).await?,
                };
                let Some(result) = result else {
                    return Ok(Ending::Failed(format!(
                        "the result of blocks {} is missing from the blob store, or damaged",
                        attempt.range
                    )));
                };
                if let Err(error) = assembly.add(attempt.range, &result, &attempt.accepted) {
                    return Ok(Ending::Failed(error.to_string()));
                }
            }
        }
        let outputs = match tokio::task::spawn_blocking(|| assembly.finish()).await? {
            Ok(outputs) => outputs,
            Err(error) => return Ok(Ending::Failed(error.to_string())),
        };
        let stored = outputs.into_iter().map(|(format, file)| async move {
            anyhow::Ok((format, self.blobs.put(file.into()).await?))
        });
        Ok(Ending::Done(try_join_all(stored).await?))
    }
}
