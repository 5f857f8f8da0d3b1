//! Puts a job on offer: a new one, or one that had not ended when the server stopped.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use idlegrid_api::spec::{Hosts, JobSpec};
use idlegrid_common::{JobId, Needs, Work};
use idlegrid_jobs::Referee;
use idlegrid_scheduler::{Arrangement, Checks, Costs, Delivery, Event, Loop};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::epochs::Epochs;
use super::failures::Failures;
use super::history::History;
use super::spawned_items::SpawnedItems;
use super::{Grid, OpenJob, frames, retry};
use crate::store::{Job, now_ms};

/// How far a job has come.
#[derive(Default)]
pub struct Past {
    pub stored: Vec<Delivery>,
    pub history: History,
    pub spawned_items: Option<SpawnedItems>,
}

impl Grid {
    pub(super) async fn resume(
        self: &Arc<Self>,
        job: Job,
        job_id: JobId,
        work: Work,
    ) -> Result<()> {
        for host in self.store.contributors(job.id).await? {
            self.meet(&host);
        }
        let stored = self.store.deliveries(job_id).await?;
        let accepted: u64 = stored.iter().map(|delivery| delivery.accepted.len()).sum();
        tracing::info!("job {} resumes with {accepted} of {} blocks", job.id, job.blocks);
        let costs = self.stored_costs(job_id).await?;
        let lanes = self.store.lanes(job.id, 0, u32::MAX).await?;
        let history = History::resume(self.store.summary(job.id).await?, lanes);
        let mut spawned_items = self.spawned_items(&job.spec, &work).await?;
        if let Some(spawned_items) = &mut spawned_items {
            self.each_spawn_batch(job_id, |spawn_batch| spawned_items.add(spawn_batch)).await?;
        }
        self.open(job, job_id, work, costs, Past { stored, history, spawned_items });
        Ok(())
    }

    /// For after a job's commit reported an error, and yet may have gone through.
    pub(super) async fn resume_unheard_of(self: Arc<Self>) {
        let look = || async {
            // No job begins or ends meanwhile.
            let _turns = (self.changes.lock().await, self.noting.lock().await);
            for (job, work) in self.store.open_jobs().await? {
                let job_id = job.id;
                if !self.live().jobs.contains_key(&job.id) {
                    self.resume(job, job_id, work).await?;
                }
            }
            Ok(())
        };
        retry("look for a new job", look).await;
    }

    /// A map only sizes chunks, so a job whose map is lost goes on without.
    async fn stored_costs(&self, job_id: JobId) -> Result<Option<Costs>> {
        let Some(digest) = self.store.cost_map(job_id).await? else { return Ok(None) };
        let read =
            |map: Bytes| Costs::mapped(map.as_chunks().0.iter().copied().map(u32::from_le_bytes));
        Ok(self.blobs.get(digest).await?.map(read))
    }

    pub(super) fn open(
        self: &Arc<Self>,
        job: Job,
        job_id: JobId,
        work: Work,
        costs: Option<Costs>,
        Past { stored, history, spawned_items }: Past,
    ) {
        let count = work.order.blocks;
        let costs = costs.map_or(Costs::even(count), |costs| costs.repeated_over(count));
        let JobSpec { rule, placement, ref balancer, .. } = job.spec;
        let spawned = spawned_items.as_ref().map_or(0, SpawnedItems::blocks);
        let blocks = Box::new(Loop {
            arrangement: Arrangement::new(&work, rule, placement, balancer, spawned),
            group_size: work.order.group_size,
            block_bytes: work.block_slice_bytes() + work.result_bytes() as u64,
            needs: Needs { is_private: job.hosts() == Hosts::Trusted, ..work.needs.clone() },
            frames: frames::for_scheduler(&job.spec, &work),
            checks: Checks {
                verify: job.spec.verify,
                server_can_compute: Referee::can_compute(&job.spec.kind, &work),
                key: self.signer.checking_key(),
            },
            ..Loop::new(costs, rule, job.spec.rule_params.clone())
        });
        let frame_tracker = self.start_frame_tracker(job_id, &job.spec, &work, &stored);
        let mut epochs = work.tiling().map(|_| Epochs::default());
        epochs
            .iter_mut()
            .for_each(|epochs| stored.iter().for_each(|delivery| epochs.on_stored(delivery)));
        let id = job.id;
        let fault = spawned_items.as_ref().and_then(|spawned_items| spawned_items.fault.clone());
        let unrecapped = stored.len();
        let opened = Event::Opened { job_id, blocks, share: self.share_of(&job), stored };
        let mut live = self.live();
        live.storage_failure = None;
        live.rounds.insert(job_id, Arc::new(work));
        live.jobs.insert(
            job.id,
            OpenJob {
                opened: (
                    Instant::now(),
                    (now_ms().saturating_sub(job.submitted_ms) as f64 / 1e3)
                        .max(history.summary().total.end),
                ),
                history,
                book: Default::default(),
                frame_tracker,
                epochs,
                spawned_items,
                stored: job,
                workers: HashMap::new(),
                failures: Failures::default(),
                checking_inputs: false,
                unrecapped,
                failed_launch: String::new(),
                ended: CancellationToken::new(),
            },
        );
        match fault {
            None => self.handle(&mut live, opened),
            Some(fault) => self.fail(id, fault),
        }
    }
}
