//! From an owner's files to a job that is on offer.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use idlegrid_api::JobStatus;
use idlegrid_api::spec::JobSpec;
use idlegrid_common::Digest;
use idlegrid_files::Upload;
use idlegrid_jobs::Prepared;
use idlegrid_scheduler::Costs;

use super::open::Past;
use super::{Grid, to_the_end};
use crate::api_error::ApiError;
use crate::blobs::BlobGuard;
use crate::quotas::Room;
use crate::store::{IdempotencyKey, NewJob, Person, Price};

/// A job, as it came.
pub struct Submission {
    pub spec: JobSpec,
    pub upload: Upload,
    /// Those of its files that are blobs already.
    pub held: Vec<BlobGuard>,
    /// Its `Idempotency-Key`.
    pub key: Option<String>,
}

pub enum Submitted {
    New(JobStatus),
    /// The job that the same submission made before.
    Again(JobStatus),
}

impl Submission {
    fn request(&self) -> anyhow::Result<Option<IdempotencyKey>> {
        let Some(key) = self.key.clone() else { return Ok(None) };
        let files = self.upload.files().map(|(name, file)| Ok((name, file.digest()?)));
        let whole = serde_json::to_vec(&(&self.spec, files.collect::<anyhow::Result<Vec<_>>>()?))?;
        Ok(Some(IdempotencyKey { key, hash: Digest::of(&whole) }))
    }
}

impl Grid {
    async fn repeated(
        &self,
        person: &Person,
        request: Option<&IdempotencyKey>,
    ) -> Result<Option<Submitted>, ApiError> {
        let Some(IdempotencyKey { key, hash }) = request else { return Ok(None) };
        match self.store.job_for_key(person.id, key).await? {
            Some((job, earlier)) if earlier != *hash => Err(ApiError::BadJob(format!(
                "the Idempotency-Key {key:?} is that of job {}, which has another spec or other files",
                job.id
            ))),
            found => Ok(found.map(|(job, _)| Submitted::Again(self.describe(job)))),
        }
    }

    /// Returns once the job is durable and on offer.
    pub async fn submit(
        self: &Arc<Self>,
        person: &Person,
        submission: Submission,
    ) -> Result<Submitted, ApiError> {
        let request = submission.request()?;
        if let Some(again) = self.repeated(person, request.as_ref()).await? {
            return Ok(again);
        }
        let Submission { mut spec, upload, mut held, .. } = submission;
        let name = spec.name.take();
        spec.hosts.get_or_insert(self.settings().hosts);
        let (prepared, _turn) = self.importer.prepare(spec, &upload, self.blobs.drafts()).await?;
        let operations = idlegrid_jobs::operations(&prepared);
        let price = Price::of_block(operations, prepared.work.order.blocks);
        let Prepared { spec, work, files, costs, warnings, arrays } = prepared;
        // A sliced input may be the uploaded file itself, and must be moved only once.
        let mut uploads = Vec::new();
        let mut distinct = HashMap::new();
        for (name, file) in upload.files() {
            let digest = file.digest().map_err(anyhow::Error::from)?;
            uploads.push((name.to_owned(), digest));
            distinct.insert(digest, file.clone());
        }
        distinct.extend(work.files().zip(files));
        let sizes: Vec<_> = distinct.iter().map(|(&digest, file)| (digest, file.length)).collect();

        let result_bytes = work.stored_bytes();
        Room::of(&self.store, person).await?.for_whole_job(&sizes, result_bytes).await?;
        held.extend(try_join_all(distinct.into_values().map(|file| self.blobs.keep(file))).await?);
        let mut cost_map = None;
        if let Some(costs) = &costs {
            let map =
                self.blobs.put(costs.iter().flat_map(|cost| cost.to_le_bytes()).collect()).await?;
            cost_map = Some(map.digest);
            held.push(map);
        }

        let past =
            Past { spawned_items: self.spawned_items(&spec, &work).await?, ..Past::default() };

        let grid = Arc::clone(self);
        let person = person.clone();
        let add = async move {
            // The same submission, or another of its owner's, may have come in meanwhile.
            let _turn = grid.changes.lock().await;
            let _held = held;
            if let Some(again) = grid.repeated(&person, request.as_ref()).await? {
                return Ok(again);
            }
            Room::of(&grid.store, &person).await?.for_whole_job(&sizes, result_bytes).await?;
            let account = person.id;
            let warnings = &warnings;
            let uploads = &uploads;
            let files = &sizes;
            let job = NewJob {
                spec: &spec,
                name: name.as_ref(),
                request: request.as_ref(),
                work: &work,
                warnings,
                arrays: &arrays,
                uploads,
                cost_map,
                account,
                files,
                price,
            };
            let added = grid.store.add_job(job).await;
            let job = added.inspect_err(|_| grid.spawn(Arc::clone(&grid).resume_unheard_of()))?;
            tracing::info!("job {} submitted: {:?}, {} blocks", job.id, spec.title(), job.blocks);
            grid.open(job.clone(), job.id, work, costs.map(Costs::mapped), past);
            Ok(Submitted::New(grid.describe(job)))
        };
        // Whatever was kept for a job that is not added must go.
        to_the_end(async { Ok(add.await) }).await?.inspect_err(|_| self.untidy.notify_one())
    }
}
