//! Compares the outcomes of tasks.
//!
//! Honest runs of a native program can differ, so a difference is only recorded for the job's owner. Those of a
//! WebAssembly module differ only if it computes a NaN, or meets a host's limit. So a host is blamed only once the
//! server has run the task, and has ruled both out.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_common::task::Ending;
use idlegrid_common::task::wasi::{Build, RefereeResult};
use idlegrid_common::{AttemptId, BlockRange, JobId, Likeness, Work};
use idlegrid_scheduler::{Comparison, SERVER_BLOCK_LIMIT};

use super::comparer::{Outcome, extend};
use super::wasi_referee::{NoResult, WasiReferee};
use crate::blobs::Blobs;
use crate::jobs::tasks::report::{self, HostsRun};
use crate::store::Store;

/// The longest that the server runs a task on which hosts disagree.
const DISPUTE_LIMIT: Duration = Duration::from_secs(300);
/// Every host is taken to give a module this much memory.
const CERTAIN_MEMORY: u64 = 64 << 20;

pub struct TaskComparer {
    store: Arc<Store>,
    blobs: Blobs,
    /// Those of the last job that the server has run tasks of.
    referees: Vec<WasiReferee>,
}

impl TaskComparer {
    pub fn new(store: Arc<Store>, blobs: Blobs) -> Self {
        Self { store, blobs, referees: Vec::new() }
    }

    pub fn end_referees(&mut self) {
        self.referees.clear();
    }

    /// The outcome is empty if the server was to run the tasks, and cannot.
    pub async fn compare(&mut self, asked: Comparison, work: &Work) -> Result<Outcome> {
        let is_module = work.command().is_some_and(|command| command.wasi.is_some());
        let own = self.runs(asked, asked.attempt, is_module).await?;
        let mut outcome = Outcome::new();
        if let Some(other) = asked.other {
            let other = self.runs(asked, other, is_module).await?;
            let pairs = (asked.range.start..).zip(own.iter().zip(&other));
            let differing: Vec<_> = pairs
                .filter(|(_, (a, b))| !a.fingerprint.matches(&b.fingerprint))
                .map(|(at, _)| at)
                .collect();
            if !differing.is_empty() {
                self.store.add_mismatches(asked.job_id, &differing).await?;
            }
            if !is_module {
                return Ok(vec![(asked.range, Likeness::Close)]);
            }
            for position in asked.range.start..asked.range.end {
                let is_same = differing.binary_search(&position).is_err();
                extend(
                    &mut outcome,
                    position,
                    if is_same { Likeness::Same } else { Likeness::Apart },
                );
            }
            return Ok(outcome);
        }
        let disputed = self.store.mismatches(asked.job_id).await?;
        for (position, run) in (asked.range.start..).zip(&own) {
            let is_disputed = disputed.covers(BlockRange::new(position, position + 1));
            let limit = if is_disputed { DISPUTE_LIMIT } else { SERVER_BLOCK_LIMIT };
            let Some(likeness) = self.judge(asked.job_id, work, position, run, limit).await? else {
                return Ok(Outcome::new());
            };
            extend(&mut outcome, position, likeness);
        }
        Ok(outcome)
    }

    async fn runs(
        &self,
        asked: Comparison,
        attempt: AttemptId,
        is_module: bool,
    ) -> Result<Vec<HostsRun>> {
        let range = self.store.result(asked.job_id, attempt).await?.0.range;
        let mut all = report::runs(asked.range, range, &self.store.outcomes_of(attempt).await?);
        // The files of a native program have modes on some systems only.
        for file in all.iter_mut().flat_map(|task| &mut task.fingerprint.files) {
            file.executable &= is_module;
        }
        Ok(all)
    }

    /// Compares a host's run of a task with the server's own, which may take up to `limit`.
    async fn judge(
        &mut self,
        job: JobId,
        work: &Work,
        position: u64,
        HostsRun { fingerprint: hosts, memory }: &HostsRun,
        limit: Duration,
    ) -> Result<Option<Likeness>> {
        // To confirm that a host has stopped an endless task, the server need only run it for as long.
        let time_limit = work.command().and_then(|command| command.time_limit).map(Duration::from);
        let time_limit =
            time_limit.filter(|&it| it <= limit && matches!(hosts.ending, Ending::Stopped(_)));
        let (own, needed) = match self
            .run(job, work, Build::Plain, position, time_limit.unwrap_or(limit))
            .await?
        {
            Ok(RefereeResult { fingerprint: Some(own), memory, .. }) => (own, memory),
            Err(NoResult::TimedOut) if time_limit.is_some() => return Ok(Some(Likeness::Same)),
            // Even the server's stack is too small for it.
            Ok(_) if matches!(hosts.ending, Ending::Stopped(_)) => return Ok(Some(Likeness::Same)),
            _ => return Ok(None),
        };
        // A browser can refuse a module memory, and its tab cannot tell.
        let may_have_lacked_memory = needed > CERTAIN_MEMORY.max(*memory);
        if own.matches(hosts) {
            return Ok(Some(Likeness::Same));
        } else if may_have_lacked_memory || !(own.ending.is_success() && hosts.ending.is_success())
        {
            return Ok(Some(Likeness::Apart));
        }
        let without_nans = self.run(job, work, Build::TrapsOnNan, position, DISPUTE_LIMIT).await?;
        let is_certain = without_nans.is_ok_and(|run| run.fingerprint == Some(own));
        Ok(Some(if is_certain { Likeness::Different } else { Likeness::Apart }))
    }

    async fn run(
        &mut self,
        job: JobId,
        work: &Work,
        build: Build,
        position: u64,
        limit: Duration,
    ) -> Result<Result<RefereeResult, NoResult>> {
        self.referees.retain(|referee| referee.job == job);
        let mut referee = match self.referees.iter().position(|referee| referee.build == build) {
            Some(at) => self.referees.swap_remove(at),
            None => WasiReferee::new(job, work, build, &self.store, &self.blobs).await?,
        };
        let result = referee.run(position, limit).await?;
        self.referees.push(referee);
        Ok(result)
    }
}
