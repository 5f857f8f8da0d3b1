//! Group commit: the results and verdicts that arrive during one commit all go into the next.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use idlegrid_common::protocol::Receipt;
use idlegrid_common::{DeviceId, JobId};
use idlegrid_scheduler::{Delivery, Event, Judgement, Offer, Verdict};
use tokio::sync::{mpsc, oneshot};

use super::spawned_items::SpawnBatch;
use super::{Grid, Live, retry};
use crate::api_error::ApiError;
use crate::blobs::BlobGuard;
use crate::store::NewAttempt;
use crate::supervisor::crash_point;

/// The most calls that wait for a commit; more are told to come back.
pub const QUEUE_LENGTH: usize = 4096;
/// The most calls in one commit.
const GROUP_SIZE: usize = 256;
/// After a commit of so many calls, the next waits this long for more. A small one costs as much as dozens of calls.
const BUSY: Range<usize> = 8..GROUP_SIZE / 2;
const GATHERING: Duration = Duration::from_millis(4);
/// How long verdicts that could not be stored wait for the next try.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// The attempts of one call. If they cannot be stored, `done` is dropped.
pub struct Request {
    attempts: Vec<NewAttempt>,
    done: oneshot::Sender<Vec<Receipt>>,
    /// Their blob, which must be there even if the caller hangs up.
    _held: Option<BlobGuard>,
}

impl Grid {
    /// Returns once the attempts and all earlier verdicts are durable, and the scheduler knows of them.
    pub(super) async fn commit(
        &self,
        attempts: Vec<NewAttempt>,
        held: Option<BlobGuard>,
    ) -> Result<Vec<Receipt>, ApiError> {
        let (done, receipts) = oneshot::channel();
        self.commits
            .try_send(Request { attempts, done, _held: held })
            .map_err(|_| self.retry_times.turn_away())?;
        receipts.await.map_err(|_| ApiError::Unavailable("the server could not store the results"))
    }

    /// Refuses a call before it is read, if its results could not be queued.
    pub fn require_room(&self) -> Result<(), ApiError> {
        if self.commits.capacity() > 0 { Ok(()) } else { Err(self.retry_times.turn_away()) }
    }

    /// Returns once all earlier verdicts are durable.
    pub(super) async fn commit_verdicts(&self) -> Result<(), ApiError> {
        let (done, receipts) = oneshot::channel();
        // Unlike an agent's call, this waits for room in the queue.
        self.commits.send(Request { attempts: Vec::new(), done, _held: None }).await.ok();
        receipts
            .await
            .map(drop)
            .map_err(|_| ApiError::Unavailable("the server could not store the results"))
    }

    /// Has a verdict stored.
    pub(super) fn rule(&self, live: &mut Live, verdict: Verdict) {
        match &verdict {
            Verdict::Struck(host, standing) if standing.is_quarantined() => {
                tracing::warn!("host {host} has been wrong more than once, and is in quarantine");
            }
            Verdict::Struck(host, _) => {
                tracing::warn!("host {host} was wrong on a block, and has a strike")
            }
            Verdict::Revoked { job_id, host, blocks, .. } if !blocks.is_empty() => {
                tracing::info!(
                    "job {}: {} blocks of host {host} are done again",
                    job_id,
                    blocks.len()
                );
                live.frame_tracker(*job_id)
                    .into_iter()
                    .for_each(|frame_tracker| frame_tracker.on_revoked(blocks));
            }
            _ => {}
        }
        if live.verdicts.is_empty() {
            self.wake_committer();
        }
        live.verdicts.push(verdict);
    }

    /// If the queue is full, it is awake.
    fn wake_committer(&self) {
        self.commits
            .try_send(Request { attempts: Vec::new(), done: oneshot::channel().0, _held: None })
            .ok();
    }

    /// The only place where attempts are judged and stored, so no block is accepted twice.
    pub(super) async fn commit_groups(self: Arc<Self>, mut queue: mpsc::Receiver<Request>) {
        let mut group = Vec::new();
        while queue.recv_many(&mut group, GROUP_SIZE).await > 0 {
            let attempts = || group.iter().flat_map(|request: &Request| &request.attempts);
            crash_point("commit");
            let (verdicts, judgements) = {
                let mut live = self.live();
                (std::mem::take(&mut live.verdicts), live.scheduler.judge(attempts().map(offer)))
            };
            let rows: Vec<_> = attempts().zip(&judgements).collect();
            let ids = match self.store.append(&verdicts, &rows).await {
                Ok(ids) => ids,
                Err(error) => {
                    tracing::error!("cannot store results: {error:#}");
                    self.cannot_store(&error);
                    let rounds = attempts().map(|attempt| attempt.job_id).collect();
                    group.clear();
                    self.untidy.notify_one();
                    self.recover_from_failure(rounds, verdicts).await;
                    continue;
                }
            };
            for verdict in &verdicts {
                if let Verdict::Revoked { job_id, .. } = verdict {
                    self.views.forget(*job_id);
                }
            }
            let mut receipts = Vec::new();
            for ((attempt, judged), id) in rows.into_iter().zip(ids) {
                let &NewAttempt { job_id, host, range, .. } = attempt;
                let Judgement { accepted, checks, earned } =
                    id.map(|_| judged.clone()).unwrap_or_default();
                receipts.push(if accepted.is_empty() {
                    Receipt::Duplicate
                } else {
                    Receipt::Accepted
                });
                let mut live = self.live();
                live.storage_failure = None;
                if let Some(job) = live.jobs.get_mut(&job_id) {
                    job.unrecapped += 1;
                    *job.workers.entry(host).or_default() += range.len() - earned;
                    if earned > 0 {
                        job.failures = Default::default();
                    }
                }
                if let Some(id) = id {
                    live.on_stored(attempt, judged);
                    self.metrics.blocks_accepted.inc_by(accepted.len());
                    self.metrics.blocks_repeated.inc_by(range.len() - accepted.len());
                    let device = offer(attempt).device;
                    let result = &attempt.result;
                    self.take_spawn_batch(
                        &mut live,
                        job_id,
                        &SpawnBatch { id, device, range, accepted: &accepted, result },
                    );
                    let delivery = Delivery { id, host, range, accepted, checks, is_void: false };
                    self.handle(&mut live, Event::Stored(job_id, delivery));
                }
            }
            let mut receipts = receipts.into_iter();
            let is_busy = BUSY.contains(&group.len());
            for request in group.drain(..) {
                // A caller that has gone will send the same results again.
                request.done.send(receipts.by_ref().take(request.attempts.len()).collect()).ok();
            }
            if is_busy {
                tokio::time::sleep(GATHERING).await;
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
    async fn recover_from_failure(
        self: &Arc<Self>,
        rounds: BTreeSet<JobId>,
        verdicts: Vec<Verdict>,
    ) {
        for job_id in rounds {
            let stored = retry("read the stored results", || self.store.deliveries(job_id)).await;
            if self.live().jobs.get(&job_id).is_some_and(|job| job.spawned_items.is_some()) {
                let take = |spawn_batch: &SpawnBatch| {
                    self.take_spawn_batch(&mut self.live(), job_id, spawn_batch)
                };
                retry("read the stored results", || self.each_spawn_batch(job_id, take)).await;
            }
            for delivery in stored {
                self.handle(&mut self.live(), Event::Stored(job_id, delivery));
            }
        }
        if !verdicts.is_empty() {
            self.live().verdicts.splice(..0, verdicts);
            tokio::time::sleep(RETRY_PAUSE).await;
            self.wake_committer();
        }
    }
}

fn offer(attempt: &NewAttempt) -> Offer {
    let device = DeviceId { host: attempt.host, index: attempt.device.index };
    Offer { job_id: attempt.job_id, range: attempt.range, device, lease: attempt.lease }
}
