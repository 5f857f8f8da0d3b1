//! Group commit: the results and verdicts that arrive during one transaction all go into the next.
//!
//! Calls hand their attempts to the [`CommitQueue`]. The [`Committer`] is the only code that judges and stores
//! attempts, so no block is accepted twice, and it answers a call only once the call's attempts are durable.

mod overload;
mod queue;
mod reader;
mod snapshots;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use idlegrid_common::{AttemptId, JobId};
use idlegrid_scheduler::Verdict;
use tokio::sync::{Notify, mpsc};

pub use self::queue::CommitQueue;
use self::queue::CommitRequest;
pub use self::reader::ResultReader;
pub use self::snapshots::write_snapshots;
use crate::background::retry;
use crate::dispatch::{Dispatcher, for_each_spawn_batch};
use crate::store::Store;
use crate::supervisor::crash_point;

/// The most calls in one commit. With more, all the calls of a busy grid tend to join one group, and the cores
/// are idle while it is written.
const GROUP_SIZE: usize = 128;
/// After a commit of this many calls, the committer waits `GATHER_TIME` for more to arrive. A commit costs as much
/// as dozens of calls, however small it is.
const WORTH_GATHERING: Range<usize> = 8..GROUP_SIZE / 2;
const GATHER_TIME: Duration = Duration::from_millis(1);
/// How long verdicts that could not be stored wait for the next try.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub struct Committer {
    pub store: Arc<Store>,
    pub dispatcher: Arc<Dispatcher>,
    pub requests: mpsc::Receiver<CommitRequest>,
    /// Wakes the garbage collector, since a failed commit leaves its blobs behind.
    pub garbage: Arc<Notify>,
    /// Called with a job once a revocation of its blocks is durable, and before any call is answered.
    pub on_revoked: Box<dyn Fn(JobId) + Send + Sync>,
}

impl Committer {
    pub async fn run(mut self) {
        let mut group = Vec::new();
        // The scheduler has been told of every attempt up to this one.
        let mut last_known = AttemptId(0);
        loop {
            tokio::select! {
                biased;
                count = self.requests.recv_many(&mut group, GROUP_SIZE) => if count == 0 {
                    return;
                },
                () = self.dispatcher.wait_for_verdicts() => {}
            }
            self.commit(&mut group, &mut last_known).await;
        }
    }

    /// Commits the waiting verdicts and a group of calls in one transaction, and empties the group.
    async fn commit(&self, group: &mut Vec<CommitRequest>, last_known: &mut AttemptId) {
        let attempts = || group.iter().flat_map(|request: &CommitRequest| &request.attempts);
        crash_point("commit");
        let (verdicts, judgements) = self.dispatcher.judge(attempts());
        let rows: Vec<_> = attempts().zip(&judgements).collect();
        let ids = match self.store.append(&verdicts, &rows).await {
            Ok(ids) => ids,
            Err(error) => {
                tracing::error!("cannot store results: {error:#}");
                self.dispatcher.on_storage_failure(&error);
                let jobs = attempts().map(|attempt| attempt.job_id).collect();
                // Dropping the requests tells their callers that the commit failed.
                group.clear();
                self.garbage.notify_one();
                return self.recover(jobs, verdicts, *last_known).await;
            }
        };
        *last_known = ids.iter().flatten().copied().fold(*last_known, AttemptId::max);
        for verdict in &verdicts {
            if let Verdict::Revoked { job_id, .. } = verdict {
                (self.on_revoked)(*job_id);
            }
        }
        let mut receipts = self.dispatcher.on_committed(&rows, ids).into_iter();
        let should_gather = WORTH_GATHERING.contains(&group.len());
        for request in group.drain(..) {
            // A caller that has hung up will send the same results again.
            request.done.send(receipts.by_ref().take(request.attempts.len()).collect()).ok();
        }
        if should_gather {
            tokio::time::sleep(GATHER_TIME).await;
        }
    }

    /// A commit that reported an error may still have gone through. This reads back its jobs' attempts after
    /// `last_known` before any more are judged, and has its verdicts tried again.
    async fn recover(&self, jobs: BTreeSet<JobId>, verdicts: Vec<Verdict>, last_known: AttemptId) {
        let Self { store, dispatcher, .. } = self;
        for job_id in jobs {
            let read = || store.deliveries_after(job_id, last_known);
            let stored = retry("read the stored results", read).await;
            if dispatcher.state().jobs.get(&job_id).is_some_and(|job| job.spawned_items.is_some()) {
                let replay = || {
                    for_each_spawn_batch(store, job_id, move |batch| {
                        dispatcher.replay_spawn_batch(job_id, batch)
                    })
                };
                retry("read the stored results", replay).await;
            }
            for delivery in stored {
                dispatcher.replay_delivery(job_id, delivery);
            }
        }
        if !verdicts.is_empty() {
            dispatcher.requeue_verdicts(verdicts);
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}
