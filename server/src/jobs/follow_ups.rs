//! Carries out the dispatcher's decisions about jobs. They need I/O, so it cannot do them under its lock.

use std::sync::Arc;

use anyhow::Result;
use idlegrid_common::words::{count, runs, whole};
use idlegrid_common::{BlockRange, JobId, RangeSet};
use idlegrid_scheduler::Findings;
use tokio::sync::mpsc;

use super::frames::FrameMaker;
use super::{Assembler, BlenderFrames, GarbageCollector, Lifecycle};
use crate::background::{Spawner, retry};
use crate::blobs::Blobs;
use crate::commit::CommitQueue;
use crate::dispatch::{Dispatcher, FollowUp, LOST_INPUT, OutputPart};
use crate::quotas::Quota;
use crate::store::{Ending, Store};
use crate::verification::Pricer;

pub struct FollowUps {
    pub store: Arc<Store>,
    pub blobs: Blobs,
    pub dispatcher: Arc<Dispatcher>,
    pub assembler: Arc<Assembler>,
    pub lifecycle: Arc<Lifecycle>,
    pub blender: Arc<BlenderFrames>,
    pub collector: Arc<GarbageCollector>,
    pub commits: Arc<CommitQueue>,
    pub pricer: Pricer,
    pub spawner: Spawner,
}

impl FollowUps {
    /// Starts each follow-up as it comes. None waits for another.
    pub async fn run(self, mut follow_ups: mpsc::UnboundedReceiver<FollowUp>) {
        let this = Arc::new(self);
        while let Some(follow_up) = follow_ups.recv().await {
            this.spawner.spawn(Arc::clone(&this).carry_out(follow_up));
        }
    }

    async fn carry_out(self: Arc<Self>, follow_up: FollowUp) {
        match follow_up {
            FollowUp::Finish(id) => self.finish(id).await,
            FollowUp::Fail(id, cause) => {
                self.lifecycle.end_with_retries(id, &Ending::Failed(cause)).await
            }
            FollowUp::CheckInputs(id) => {
                retry("check a job's inputs", || self.check_inputs(id)).await
            }
            FollowUp::CheckQuota(id) => retry("check a quota", || self.check_quota(id)).await,
            FollowUp::DropCheckpoints(id, first_needed) => {
                self.collector.drop_checkpoints(id, first_needed).await
            }
            FollowUp::CollectFromBlender(id) => self.blender.collect(id).await,
            FollowUp::Price(job) => self.pricer.price(job).await,
            FollowUp::MakeFrames(animation) => {
                let id = animation.job_id;
                let maker =
                    FrameMaker::new(*animation, &self.store, &self.assembler, &self.collector);
                if let Some(ending) = maker.run().await {
                    self.lifecycle.end_with_retries(id, &ending).await;
                }
            }
        }
    }

    /// Makes a job's outputs, and ends it. If the server stops meanwhile, this is done again at the next start.
    async fn finish(&self, id: JobId) {
        let (spec, work, findings) = {
            let state = self.dispatcher.state();
            let Some((job, findings)) = state.jobs.get(&id).zip(state.scheduler.findings(id))
            else {
                return;
            };
            if let Some(frames) = &job.frames {
                return frames.on_job_finished(findings);
            }
            (job.stored.spec.clone(), Arc::clone(&job.work), findings)
        };
        if work.command().is_some() {
            let ending =
                retry("read a job's failures", || self.ending_of_tasks(id, &findings)).await;
            return self.lifecycle.end_with_retries(id, &ending).await;
        }
        // The outputs' guards must live until the job's end refers to their blobs.
        let outputs = self.assembler.make_outputs(id, &spec, &work, &OutputPart::WHOLE).await;
        let ending = match &outputs {
            Ok(files) => Ending::Done(
                files.iter().map(|(format, blob)| (*format, blob.digest)).collect(),
                findings,
            ),
            Err(cause) => Ending::Failed(cause.clone()),
        };
        self.lifecycle.end_with_retries(id, &ending).await;
    }

    /// How a job ends whose tasks all have their results. It also warns of any that differed when they were checked.
    async fn ending_of_tasks(&self, id: JobId, findings: &Findings) -> Result<Ending> {
        // A failure that a check has revoked must not be counted.
        self.commits.flush_verdicts().await?;
        let Some(mut job) = self.store.job(id).await? else { return Ok(Ending::Cancelled) };
        let numbers = |tasks: RangeSet| {
            tasks.iter().map(|it| BlockRange::new(it.start + 1, it.end + 1)).collect()
        };
        let mismatches = self.store.mismatches(id).await?;
        let warning = format!(
            "{} gave another result on a second PC: {}. The program's output may differ from run to run, or a host \
             may be wrong",
            count(mismatches.len(), "task"),
            runs(&numbers(mismatches.clone()))
        );
        // The differences between runs of a module have been settled.
        if !mismatches.is_empty() && !job.spec.kind.is_module() && !job.warnings.contains(&warning)
        {
            job.warnings.push(warning);
            self.store.set_warnings(id, &job.warnings).await?;
        }
        Ok(match job.failed_tasks {
            0 => Ending::Done(Vec::new(), findings.clone()),
            failed => Ending::Failed(format!(
                "{} of its {} failed",
                whole(failed),
                count(job.blocks, "task")
            )),
        })
    }

    /// Fails a job if its account has no storage left.
    async fn check_quota(&self, id: JobId) -> Result<()> {
        let account = self.dispatcher.state().jobs.get(&id).map(|job| job.stored.account);
        let Some(account) = account else { return Ok(()) };
        let Some(owner) = self.store.person(account).await? else { return Ok(()) };
        let quota = Quota::of(&self.store, &owner).await?;
        if quota.storage_left() == 0 {
            self.lifecycle.end(id, &Ending::Failed(quota.storage_exceeded().to_string())).await?;
        }
        Ok(())
    }

    /// Fails a job if the server has lost one of its inputs. Otherwise another device may succeed where one failed.
    async fn check_inputs(&self, id: JobId) -> Result<()> {
        let work = self.dispatcher.state().jobs.get(&id).map(|job| Arc::clone(&job.work));
        let inputs: Vec<_> = work.map(|work| work.files().collect()).unwrap_or_default();
        for digest in inputs {
            if !self.blobs.is_intact(digest).await? {
                return self.lifecycle.end(id, &Ending::Failed(LOST_INPUT.into())).await;
            }
        }
        self.dispatcher.on_inputs_checked(id);
        Ok(())
    }
}
