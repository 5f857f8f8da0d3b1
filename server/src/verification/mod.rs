//! Carries out the comparisons of results that the scheduler asks for. The scheduler draws the conclusions.

mod comparer;
mod pricer;
mod tasks;
#[cfg(test)]
mod tests;
mod wasi_referee;

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_common::{AttemptId, Backoff, JobId};
use idlegrid_jobs::Prepared;
use idlegrid_scheduler::Comparison;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use self::comparer::{BlockResults, Comparer, Outcome};
pub use self::pricer::{Pricer, Unpriced};
use self::tasks::TaskComparer;
use crate::blobs::Blobs;
use crate::dispatch::Dispatcher;
use crate::jobs::Lifecycle;
use crate::store::{Ending, Store, StoredResult};
use crate::supervisor::{crash_point, is_crash};

/// A job stays loaded for this long after its last comparison.
const KEPT_FOR: Duration = Duration::from_secs(10);

/// A file is gone, and no retry will bring it back.
#[derive(Debug, thiserror::Error)]
#[error("a file that is needed to check it is missing from the server's blob store, or damaged")]
struct LostFile;

/// Makes one comparison at a time, and so takes at most one core.
pub struct Verifier {
    store: Arc<Store>,
    blobs: Blobs,
    dispatcher: Arc<Dispatcher>,
    /// The job of the last comparison.
    loaded: Option<Comparer>,
    tasks: TaskComparer,
}

impl Verifier {
    pub fn new(store: Arc<Store>, blobs: Blobs, dispatcher: Arc<Dispatcher>) -> Self {
        let tasks = TaskComparer::new(Arc::clone(&store), blobs.clone());
        Self { store, blobs, dispatcher, loaded: None, tasks }
    }

    /// Reports each comparison's outcome to the dispatcher. A job that can never be checked is failed.
    pub async fn run(
        mut self,
        mut queue: mpsc::UnboundedReceiver<Comparison>,
        lifecycle: Arc<Lifecycle>,
    ) {
        let mut backoff = Backoff::new(0);
        loop {
            let asked = match timeout(KEPT_FOR, queue.recv()).await {
                Ok(Some(asked)) => asked,
                Ok(None) => return,
                Err(_) => {
                    self.loaded = None;
                    self.tasks.end_referees();
                    continue;
                }
            };
            loop {
                match self.compare(asked).await {
                    Ok(Some(outcome)) => break self.dispatcher.on_compared(asked, outcome),
                    Ok(None) => break,
                    Err(error) => {
                        if let Some(cause) = lasting_cause(&error) {
                            break lifecycle
                                .end_with_retries(asked.job_id, &Ending::Failed(cause))
                                .await;
                        }
                        tracing::error!("cannot compare results, and will try again: {error:#}");
                        tokio::time::sleep(backoff.next_delay()).await;
                    }
                }
            }
        }
    }

    /// Returns `None` if the job has ended.
    async fn compare(&mut self, asked: Comparison) -> Result<Option<Outcome>> {
        let open = self
            .dispatcher
            .state()
            .jobs
            .get(&asked.job_id)
            .map(|job| (Arc::clone(&job.work), job.ended.clone()));
        if let Some((work, ended)) = open.filter(|(work, _)| work.command().is_some()) {
            return ended.run_until_cancelled(self.tasks.compare(asked, &work)).await.transpose();
        }
        let Some(mut comparer) = self.take_comparer(asked.job_id).await? else { return Ok(None) };
        let Self { store, blobs, .. } = self;
        let block_bytes = comparer.job.work.result_bytes();
        let own = read_results(store, blobs, asked.attempt, asked, block_bytes).await?;
        let other = match asked.other {
            Some(other) => Some(read_results(store, blobs, other, asked, block_bytes).await?),
            None => None,
        };
        let mut used: Vec<_> = other.iter().chain([&own]).filter_map(|each| each.blob).collect();
        let comparing = spawn_blocking(move || {
            crash_point("comparison");
            (comparer.compare(asked, &own, other), comparer)
        });
        let (outcome, comparer) = comparing.await?;
        let outcome = outcome?;
        // Before a host is blamed for a difference, make sure that the server's own files are intact.
        if outcome.iter().any(|(_, likeness)| !likeness.agrees()) {
            if asked.other.is_none() {
                used.extend(&comparer.job.work.inputs);
            }
            for blob in used {
                anyhow::ensure!(blobs.is_intact(blob).await?, LostFile);
            }
        }
        self.loaded = Some(comparer);
        Ok(Some(outcome))
    }

    /// The loaded comparer if it is this job's, and otherwise a new one; `None` if the job has ended.
    async fn take_comparer(&mut self, job_id: JobId) -> Result<Option<Comparer>> {
        let loaded = self.loaded.take().filter(|loaded| loaded.job_id == job_id);
        let (spec, work) = {
            let state = self.dispatcher.state();
            let Some(job) = state.jobs.get(&job_id) else { return Ok(None) };
            if loaded.is_some() {
                return Ok(loaded);
            }
            (job.stored.spec.clone(), (*job.work).clone())
        };
        let mut files = Vec::new();
        for file in work.files().collect::<Vec<_>>() {
            files.push(self.blobs.find(file).await?.ok_or(LostFile)?);
        }
        Ok(Some(Comparer::new(job_id, Prepared::new(spec, work, files))))
    }
}

/// Reads one attempt's results for the blocks of a comparison.
async fn read_results(
    store: &Store,
    blobs: &Blobs,
    id: AttemptId,
    asked: Comparison,
    block_bytes: usize,
) -> Result<BlockResults> {
    let (attempt, result) = store.result(asked.job_id, id).await?;
    let skip = (asked.range.start - attempt.range.start) as usize * block_bytes;
    let length = asked.range.len() as usize * block_bytes;
    let (bytes, blob) = match result {
        StoredResult::Inline(all) => {
            (all.slice_ref(all.get(skip..skip + length).ok_or(LostFile)?), None)
        }
        StoredResult::Blob(digest, start) => {
            let content = blobs.find(digest).await?.ok_or(LostFile)?;
            let mut bytes = vec![0; length];
            let read =
                move || content.open(start + skip as u64)?.read_exact(&mut bytes).map(|()| bytes);
            (spawn_blocking(read).await??.into(), Some(digest))
        }
    };
    Ok(BlockResults { bytes, device: attempt.device, blob })
}

/// If a comparison would fail with this error every time, the cause for which its job fails.
fn lasting_cause(error: &anyhow::Error) -> Option<String> {
    let is_missing = |error: &io::Error| {
        matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof)
    };
    if error.is::<LostFile>() || error.downcast_ref().is_some_and(is_missing) {
        return Some(LostFile.to_string());
    }
    is_crash(error).then(|| "the server has crashed in checking it, and its log says where".into())
}
