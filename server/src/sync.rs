//! An agent's `sync` call, from end to end: check it, commit its results, and then ask the scheduler.

use std::sync::Arc;

use bytes::Bytes;
use idlegrid_common::JobId;
use idlegrid_common::protocol::{Receipt, Report, SyncReply, SyncRequest, checks};

use crate::api_error::ApiError;
use crate::blobs::{BlobGuard, Blobs};
use crate::commit::CommitQueue;
use crate::dispatch::Dispatcher;
use crate::jobs::tasks::{TaskTransfers, report};
use crate::store::{FailedTask, Host, NewAttempt, StoredResult};

/// A call's results are stored in their rows up to this size in all. Larger ones share a blob.
const MAX_INLINE_BYTES: usize = 256 << 10;

pub struct SyncService {
    pub dispatcher: Arc<Dispatcher>,
    pub commits: Arc<CommitQueue>,
    pub blobs: Blobs,
    pub task_transfers: Arc<TaskTransfers>,
}

impl SyncService {
    /// Replies only once the call's results are durable. The host must have passed
    /// [`Dispatcher::register_host`]. `can_wait` says whether the call may be held open until there is work.
    pub async fn sync(
        &self,
        host: &Host,
        mut request: SyncRequest,
        payload: Bytes,
        can_wait: bool,
    ) -> Result<SyncReply, ApiError> {
        checks::check_limits(&request)?;
        checks::check_payload(&request, payload.len())?;
        self.dispatcher.begin_call(host, &mut request)?;
        let receipts = self.commit_reports(host, &mut request, payload).await?;
        let claims = request.claims.iter().filter(|_| request.takes_short_grants);
        let claimed: Vec<_> = claims.map(|claim| claim.lease.job_id).collect();
        let mut reply = self.dispatcher.answer(host, request, receipts, can_wait).await?;
        for grant in &mut reply.grants {
            self.task_transfers.add_items(grant).await?;
        }
        reply.shorten_grants(&claimed);
        Ok(reply)
    }

    /// Commits the reports that are fit to be stored, and removes the others from the request. Returns a receipt
    /// for every report, in order.
    async fn commit_reports(
        &self,
        host: &Host,
        request: &mut SyncRequest,
        payload: Bytes,
    ) -> Result<Vec<Receipt>, ApiError> {
        // For each report, its receipt if it was not admitted.
        let mut rejections = Vec::new();
        let mut admitted = Vec::new();
        let mut results = Vec::new();
        let mut rest = payload.clone();
        for report in std::mem::take(&mut request.reports) {
            let result = rest.split_to(report.bytes as usize);
            let admission = match self.dispatcher.admit(host, request, &report) {
                Ok((job_id, true)) => self.admit_tasks(job_id, &report, &result).await?,
                Ok((job_id, false)) => Ok((job_id, None)),
                Err(receipt) => Err(receipt),
            };
            rejections.push(admission.as_ref().err().copied());
            if let Ok((job_id, failed_tasks)) = admission {
                admitted.push((job_id, report, failed_tasks));
                results.push(result);
            }
        }

        // A spawning job's results always stay in their rows, since their items are needed as soon as they are
        // stored. So do the outcomes of tasks, whose large outputs are blobs already.
        let must_inline = payload.len() > MAX_INLINE_BYTES
            && admitted
                .iter()
                .any(|(job_id, _, tasks)| tasks.is_some() || self.is_spawning(*job_id));
        let max_inline = if must_inline { usize::MAX } else { MAX_INLINE_BYTES };
        let (results, blob) = self.place_results(payload, results, max_inline).await?;

        let mut attempts = Vec::new();
        for ((job_id, report, failed_tasks), result) in admitted.into_iter().zip(results) {
            let device = self.dispatcher.device_for(job_id, request).clone();
            let Report { lease, range, busy, .. } = report;
            attempts.push(NewAttempt {
                job_id,
                range,
                lease,
                host: host.id,
                device,
                busy,
                result,
                failed_tasks,
            });
            request.reports.push(report);
        }
        let committed = if attempts.is_empty() {
            Vec::new()
        } else {
            self.commits.commit(attempts, blob).await?
        };
        let mut committed = committed.into_iter();
        Ok(rejections
            .into_iter()
            .filter_map(|receipt| receipt.or_else(|| committed.next()))
            .collect())
    }

    /// Checks the outcomes in a report of tasks. Returns the job and the tasks that have failed, or else the receipt
    /// that refuses the report.
    async fn admit_tasks(
        &self,
        job_id: JobId,
        report: &Report,
        result: &[u8],
    ) -> anyhow::Result<Result<(JobId, Option<Vec<FailedTask>>), Receipt>> {
        Ok(match report::summarise(report.range, result) {
            Some(summary) if self.task_transfers.has_outputs(job_id, &summary.blobs).await? => {
                Ok((job_id, Some(summary.failed)))
            }
            _ => Err(Receipt::Refused),
        })
    }

    fn is_spawning(&self, job_id: JobId) -> bool {
        self.dispatcher.state().jobs.get(&job_id).is_some_and(|job| job.spawned_items.is_some())
    }

    /// Decides where each result is stored. If together they exceed `max_inline` bytes, they are written to one
    /// blob. `results` are slices of `payload`, the rest of which is not stored.
    async fn place_results(
        &self,
        payload: Bytes,
        results: Vec<Bytes>,
        max_inline: usize,
    ) -> anyhow::Result<(Vec<StoredResult>, Option<BlobGuard>)> {
        let all = match results.iter().map(Bytes::len).sum::<usize>() {
            bytes if bytes <= max_inline => {
                return Ok((results.into_iter().map(StoredResult::Inline).collect(), None));
            }
            bytes if bytes == payload.len() => payload,
            _ => results.concat().into(),
        };
        let written = self.blobs.put(all).await;
        let blob = written.inspect_err(|error| self.dispatcher.on_storage_failure(error))?;
        let mut end = 0;
        let place = |result: &Bytes| {
            end += result.len() as u64;
            StoredResult::Blob(blob.digest, end - result.len() as u64)
        };
        Ok((results.iter().map(place).collect(), Some(blob)))
    }
}
