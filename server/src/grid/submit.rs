//! From an owner's files to a job that is on offer.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use idlegrid_apps::{Prepared, Upload};
use idlegrid_common::RoundId;
use idlegrid_common::api::JobStatus;
use idlegrid_common::spec::JobSpec;
use idlegrid_scheduler::Costs;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::spawn_blocking;

use super::{Grid, to_the_end};
use crate::quotas::Room;
use crate::refusal::Refusal;
use crate::store::{NewJob, Person, Price};

impl Grid {
    /// Returns once the job is durable and on offer. `turn` is held for as long as the import runs, even if
    /// the caller hangs up.
    pub async fn submit(
        self: &Arc<Self>,
        person: &Person,
        spec: JobSpec,
        upload: Upload,
        turn: OwnedSemaphorePermit,
    ) -> Result<JobStatus, Refusal> {
        let (files, drafts) = (upload.clone(), self.blobs.drafts());
        let preparing = spawn_blocking(move || {
            let prepared = idlegrid_apps::prepare(spec, &files, &drafts);
            (prepared.map(|job| (idlegrid_apps::operations(&job), job)), turn)
        });
        let (prepared, _turn) = preparing.await.map_err(anyhow::Error::from)?;
        let (operations, prepared) = prepared?;
        let price = Price::of_block(operations, prepared.work.order.blocks);
        let Prepared { spec, work, files, costs, warnings } = prepared;
        // A sliced input may be the uploaded file itself, and must be moved only once.
        let (mut uploads, mut distinct) = (Vec::new(), HashMap::new());
        for (name, file) in upload.files() {
            let digest = file.digest().map_err(anyhow::Error::from)?;
            uploads.push((name.to_owned(), digest));
            distinct.insert(digest, file.clone());
        }
        distinct.extend(work.files().zip(files));
        let sizes: Vec<_> = distinct.iter().map(|(&digest, file)| (digest, file.length)).collect();

        let result_bytes = work.order.blocks * work.shape.result_bytes() as u64;
        Room::of(&self.store, person).await?.for_whole_job(&sizes, result_bytes).await?;
        try_join_all(distinct.into_values().map(|file| self.blobs.keep(file))).await?;
        let cost_map = match &costs {
            Some(costs) => Some(
                self.blobs.put(costs.iter().flat_map(|cost| cost.to_le_bytes()).collect()).await?,
            ),
            None => None,
        };

        let (grid, person) = (Arc::clone(self), person.clone());
        let job = to_the_end(async move {
            // Another of its jobs may have come in meanwhile.
            let _turn = grid.changes.lock().await;
            if let Err(refusal) =
                Room::of(&grid.store, &person).await?.for_whole_job(&sizes, result_bytes).await
            {
                return Ok(Err(refusal));
            }
            let account = person.id;
            let (warnings, uploads, files) = (&warnings, &uploads, &sizes);
            let job = NewJob {
                spec: &spec,
                work: &work,
                warnings,
                uploads,
                cost_map,
                account,
                files,
                price,
            };
            let job = grid.store.add_job(job).await?;
            tracing::info!("job {} submitted: {:?}, {} blocks", job.id, spec.title(), job.blocks);
            grid.open(
                job.clone(),
                RoundId::first(job.id),
                work,
                costs.map(Costs::mapped),
                Vec::new(),
            );
            Ok(Ok(job))
        });
        Ok(self.describe(job.await??))
    }
}
