//! Carries out the dispatcher's decisions about jobs. They need I/O, so it cannot do them under its lock.

use std::sync::Arc;

use anyhow::Result;
use idlegrid_common::JobId;
use tokio::sync::mpsc;

use super::frames::FrameMaker;
use super::{Assembler, GarbageCollector, Lifecycle};
use crate::background::{Spawner, retry};
use crate::blobs::Blobs;
use crate::dispatch::{Dispatcher, FollowUp, LOST_INPUT, OutputPart};
use crate::store::{Ending, Store};

pub struct FollowUps {
    pub store: Arc<Store>,
    pub blobs: Blobs,
    pub dispatcher: Arc<Dispatcher>,
    pub assembler: Arc<Assembler>,
    pub lifecycle: Arc<Lifecycle>,
    pub collector: Arc<GarbageCollector>,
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
            FollowUp::DropCheckpoints(id, first_needed) => {
                self.collector.drop_checkpoints(id, first_needed).await
            }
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
