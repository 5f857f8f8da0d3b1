//! Group commit: the results that arrive during one commit all go into the next.

use std::collections::BTreeSet;
use std::sync::Arc;

use idlegrid_common::protocol::Receipt;
use idlegrid_common::{RangeSet, RoundId};
use idlegrid_scheduler::Event;
use tokio::sync::{mpsc, oneshot};

use super::{Grid, persevere};
use crate::refusal::Refusal;
use crate::store::NewAttempt;

/// The most calls that wait for a commit; more are told to come back.
pub const QUEUE_LENGTH: usize = 4096;
/// The most calls in one commit.
const GROUP_SIZE: usize = 512;

/// The attempts of one call. If they cannot be stored, `done` is dropped.
pub struct Request {
    attempts: Vec<NewAttempt>,
    done: oneshot::Sender<Vec<Receipt>>,
}

impl Grid {
    /// Returns once the attempts are durable and the scheduler knows of them.
    pub(super) async fn commit(&self, attempts: Vec<NewAttempt>) -> Result<Vec<Receipt>, Refusal> {
        if attempts.is_empty() {
            return Ok(Vec::new());
        }
        let (done, receipts) = oneshot::channel();
        self.commits
            .try_send(Request { attempts, done })
            .map_err(|_| Refusal::Unavailable("the server cannot take more results now"))?;
        receipts.await.map_err(|_| Refusal::Unavailable("the server could not store the results"))
    }

    /// The only place where attempts are judged and stored, so no block is accepted twice.
    pub(super) async fn commit_groups(self: Arc<Self>, mut queue: mpsc::Receiver<Request>) {
        let mut group = Vec::new();
        while queue.recv_many(&mut group, GROUP_SIZE).await > 0 {
            let attempts = || group.iter().flat_map(|request: &Request| &request.attempts);
            let verdicts =
                self.live().scheduler.judge(attempts().map(|attempt| (attempt.of, attempt.range)));
            let rows: Vec<_> = attempts().zip(&verdicts).collect();
            if let Err(error) = self.store.append(&rows).await {
                tracing::error!("cannot store results: {error:#}");
                self.cannot_store(&error);
                let rounds = attempts().map(|attempt| attempt.of).collect();
                group.clear();
                self.reread(rounds).await;
                continue;
            }
            self.live().storage_failure = None;
            for (attempt, accepted) in rows {
                self.stored(attempt.of, accepted.clone());
            }
            let mut receipts = verdicts.iter().map(|accepted| {
                if accepted.is_empty() { Receipt::Duplicate } else { Receipt::Accepted }
            });
            for request in group.drain(..) {
                // A caller that has gone will send the same results again.
                request.done.send(receipts.by_ref().take(request.attempts.len()).collect()).ok();
            }
        }
    }

    /// Has every open job's status say so.
    pub(super) fn cannot_store(&self, error: &anyhow::Error) {
        let cause = error.root_cause();
        self.live().storage_failure =
            Some(format!("the server cannot store results, and will go on when it can: {cause}"));
    }

    /// A commit that reported an error may have gone through, so ask before judging any more.
    async fn reread(self: &Arc<Self>, rounds: BTreeSet<RoundId>) {
        for of in rounds {
            self.stored(of, persevere("read the stored results", || self.store.accepted(of)).await);
        }
    }

    fn stored(self: &Arc<Self>, of: RoundId, blocks: RangeSet) {
        let mut live = self.live();
        if let Some(job) = live.jobs.get_mut(&of.job).filter(|_| !blocks.is_empty()) {
            job.failures = Default::default();
        }
        self.handle(&mut live, Event::Stored(of, blocks));
    }
}
