//! Opens jobs: a new one from its owner's files, or a stored one after a restart.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use idlegrid_api::spec::{CommandSpec, Hosts, JobKind, JobSpec, KindSpec, SpecError, Verify};
use idlegrid_api::{JobStatus, RetryChanges};
use idlegrid_common::words::count;
use idlegrid_common::{Digest, JobId, MAX_BLOCKS, Needs, Program, Work};
use idlegrid_files::Upload;
use idlegrid_jobs::Prepared;
use idlegrid_scheduler::Costs;
use tokio::sync::Notify;

use super::imported::{ImportedJob, JobFiles};
use super::{GridBlenders, Importer, Lifecycle, Statuses, no_such_job, not_started};
use crate::api_error::ApiError;
use crate::background::{Spawner, retry, run_to_completion};
use crate::blobs::{BlobGuard, Blobs};
use crate::dispatch::{Dispatcher, JobProgress, SpawnedItems, StoredTasks, for_each_spawn_batch};
use crate::quotas::Quota;
use crate::settings::SettingsCache;
use crate::store::{
    IdempotencyKey, Job, NewItems, NewJob, NewTasks, Person, Store, WaitingJob, now_ms,
};
use crate::telemetry::History;

/// A job as its owner sent it.
pub struct Submission {
    pub spec: JobSpec,
    pub upload: Upload,
    /// Keeps those of its files that are blobs already from being deleted.
    pub guards: Vec<BlobGuard>,
    /// Its `Idempotency-Key`.
    pub key: Option<String>,
    /// Only a Blender job needs this filled in.
    pub blenders: GridBlenders,
}

/// How a job's tasks are given to a new job.
pub struct Copy {
    pub changes: RetryChanges,
    /// Whether the tasks that are done keep their results.
    pub with_results: bool,
    /// The call's `Idempotency-Key`.
    pub key: Option<String>,
}

/// A job's spec and work, with changes to its tasks' limits. A deadline is dropped, as it may have passed.
fn changed(
    spec: &JobSpec,
    mut work: Work,
    changes: RetryChanges,
) -> Result<(JobSpec, Work), SpecError> {
    let mut spec = JobSpec { deadline: None, ..spec.clone() };
    if let JobKind::Command(own) = &mut spec.kind {
        own.change(changes);
        own.check()?;
        let module = work.command().and_then(|command| Some(command.wasi?.module));
        let (command, memory) = idlegrid_jobs::command::command(own, module)?;
        work.program = Program::Command(Box::new(command));
        work.needs = Needs { cores: own.cores, memory, ..work.needs };
    }
    Ok((spec, work))
}

pub enum Submitted {
    New(JobStatus),
    /// The job that an earlier submission with the same key made.
    Again(JobStatus),
}

impl Submission {
    pub fn new(spec: JobSpec, upload: Upload, guards: Vec<BlobGuard>, key: Option<String>) -> Self {
        Self { spec, upload, guards, key, blenders: GridBlenders::default() }
    }

    /// The key, with a hash of the spec and the files, by which a repeat of this submission is recognised.
    fn idempotency_key(&self) -> anyhow::Result<Option<IdempotencyKey>> {
        let Some(key) = self.key.clone() else { return Ok(None) };
        let files = self.upload.files().map(|(name, file)| Ok((name, file.digest()?)));
        let whole = serde_json::to_vec(&(&self.spec, files.collect::<anyhow::Result<Vec<_>>>()?))?;
        Ok(Some(IdempotencyKey { key, hash: Digest::of(&whole) }))
    }
}

pub struct Intake {
    pub store: Arc<Store>,
    pub blobs: Blobs,
    pub dispatcher: Arc<Dispatcher>,
    pub importer: Importer,
    pub lifecycle: Arc<Lifecycle>,
    pub statuses: Arc<Statuses>,
    pub settings: Arc<SettingsCache>,
    /// Wakes the garbage collector.
    pub garbage: Arc<Notify>,
    pub spawner: Spawner,
}

impl Intake {
    /// Imports and stores a job. Returns once it is durable, and open to devices.
    pub async fn submit(
        self: &Arc<Self>,
        person: &Person,
        submission: Submission,
    ) -> Result<Submitted, ApiError> {
        let request = submission.idempotency_key()?;
        if let Some(again) = self.repeated(person, request.as_ref()).await? {
            return Ok(again);
        }
        let Submission { mut spec, mut upload, mut guards, blenders, .. } = submission;
        if let Some(Err(error)) = spec.deadline.as_ref().map(|it| it.require_future(now_ms())) {
            return Err(ApiError::BadJob(format!("spec: {error}")));
        }
        let name = spec.name.take();
        let hosts = match spec.hosts {
            Some(hosts) => hosts,
            None => *spec.hosts.insert(self.default_hosts(&spec).await?),
        };
        // The results of trusted hosts' tasks are handed over as they come, so a spot check would come too late.
        if spec.kind.has_tasks() && hosts == Hosts::Trusted && spec.verify == Verify::Spot {
            spec.verify = Verify::None;
        }
        if let JobKind::Blender(blender) = &mut spec.kind {
            guards.extend(blenders.complete(blender, hosts, &mut upload, &self.blobs).await?);
        }
        // A job that needs the results of others cannot be prepared, and so checked, until they are done.
        let mut imported = None;
        if spec.from_jobs.is_empty() {
            let checked = self.import(spec.clone(), &upload).await?;
            imported = spec.after.is_empty().then_some(checked);
        }
        let files = JobFiles::of(&upload, imported.as_ref())?;
        let result_bytes = imported.as_ref().map_or(0, ImportedJob::result_bytes);
        Quota::of(&self.store, person)
            .await?
            .check_job_and_files(&files.sizes, result_bytes)
            .await?;
        guards.extend(files.keep(&self.blobs).await?);
        let progress = match &imported {
            Some(job) => job.progress(&self.blobs).await?,
            None => JobProgress::default(),
        };

        let this = Arc::clone(self);
        let person = person.clone();
        let add = async move {
            let _changing = this.lifecycle.lock_changes().await;
            let _guards = guards;
            // Check again: the same submission, or another of this owner's, may have been added meanwhile.
            if let Some(again) = this.repeated(&person, request.as_ref()).await? {
                return Ok(again);
            }
            Quota::of(&this.store, &person)
                .await?
                .check_job_and_files(&files.sizes, result_bytes)
                .await?;
            let name = name.as_ref();
            let request = request.as_ref();
            let Some(imported) = imported else {
                let job = WaitingJob {
                    spec: &spec,
                    name,
                    request,
                    account: person.id,
                    uploads: &files.uploads,
                    files: &files.sizes,
                };
                let added = this.store.add_waiting_job(job).await;
                this.dispatcher.job_changes.send_replace(());
                return Ok(Submitted::New(this.statuses.describe(added?).await));
            };
            let added = this
                .store
                .add_job(NewJob { name, request, ..imported.to_store(person.id, &files) })
                .await;
            let job =
                added.inspect_err(|_| this.spawner.spawn(Arc::clone(&this).resume_unopened()))?;
            this.open(job.clone(), imported, progress);
            Ok(Submitted::New(this.statuses.describe(job).await))
        };
        // If the job is not added, the blobs that were kept for it are garbage.
        run_to_completion(async { Ok(add.await) }).await?.inspect_err(|_| self.garbage.notify_one())
    }

    /// Imports and opens a job that has waited. `upload` has its own files, and the results that it takes. Does nothing
    /// if the job has been changed or cancelled meanwhile.
    pub async fn start_waiting(
        self: &Arc<Self>,
        job: &Job,
        upload: &Upload,
    ) -> Result<(), ApiError> {
        let spec = JobSpec {
            after: Default::default(),
            from_jobs: Default::default(),
            ..job.spec.clone()
        };
        let imported = self.import(spec, upload).await?;
        let files = JobFiles::of(upload, Some(&imported))?;
        if let Some(owner) = self.store.person(job.account).await? {
            Quota::of(&self.store, &owner)
                .await?
                .check_files(&files.sizes, imported.result_bytes())
                .await?;
        }
        let _guards = files.keep(&self.blobs).await?;
        let progress = imported.progress(&self.blobs).await?;
        let _frozen = self.lifecycle.freeze().await;
        if self.store.job(job.id).await?.as_ref() != Some(job) {
            self.dispatcher.job_changes.send_replace(());
            return Ok(());
        }
        let started =
            self.store.start_waiting_job(job.id, imported.to_store(job.account, &files)).await;
        if let Some(job) =
            started.inspect_err(|_| self.spawner.spawn(Arc::clone(self).resume_unopened()))?
        {
            self.open(job, imported, progress);
        }
        Ok(())
    }

    /// The grid's default never gives volunteers tasks whose results cannot be checked, nor the result of a job that
    /// was kept from them.
    async fn default_hosts(&self, spec: &JobSpec) -> Result<Hosts> {
        let sources = self.store.jobs(&Vec::from_iter(spec.from_jobs.values().copied())).await?;
        let is_unchecked =
            matches!(&spec.kind, JobKind::Command(command) if command.cannot_be_checked());
        let is_private = spec.kind.has_native_tasks()
            || is_unchecked
            || sources.iter().any(|job| job.hosts() == Hosts::Trusted);
        Ok(if is_private { Hosts::Trusted } else { self.settings.get().hosts })
    }

    async fn import(&self, spec: JobSpec, upload: &Upload) -> Result<ImportedJob, ApiError> {
        let (prepared, memory) = self.importer.prepare(spec, upload, self.blobs.drafts()).await?;
        Ok(ImportedJob::new(prepared, memory))
    }

    fn open(&self, job: Job, imported: ImportedJob, progress: JobProgress) {
        tracing::info!("job {} submitted: {:?}, {} blocks", job.id, job.spec.title(), job.blocks);
        let Prepared { work, costs, .. } = imported.prepared;
        self.dispatcher.open(job, work, costs.map(Costs::mapped), progress);
        self.dispatcher.job_changes.send_replace(());
    }

    /// Adds the items of a submission to an open job, which must have `after` tasks if that is given.
    pub async fn add_items(
        self: &Arc<Self>,
        id: JobId,
        after: Option<u64>,
        Submission { spec, upload, mut guards, .. }: Submission,
    ) -> Result<JobStatus, ApiError> {
        let (prepared, _memory) = self.importer.prepare(spec, &upload, self.blobs.drafts()).await?;
        let columns = prepared.work.command().map(|command| command.columns.clone());
        let items = prepared.tasks.map(|tasks| tasks.items).unwrap_or_default();
        // The list of the items is not kept, unless one of them names it.
        let mut upload = upload;
        if let JobKind::Command(CommandSpec { list: Some(list), .. }) = &prepared.spec.kind
            && !items.has_file(upload.get(list)?.digest().map_err(anyhow::Error::from)?)
        {
            upload.remove(list);
        }
        let files = JobFiles::of(&upload, None)?;
        guards.extend(files.keep(&self.blobs).await?);
        let sizes = files.sizes;

        let this = Arc::clone(self);
        let add = async move {
            let _changing = this.lifecycle.lock_changes().await;
            let _guards = guards;
            let job = this.store.job(id).await?.ok_or_else(|| no_such_job(id))?;
            let work = this.dispatcher.state().jobs.get(&id).map(|job| Arc::clone(&job.work));
            let closed = || ApiError::Conflict(format!("job {id} is not open, or has ended"));
            let work = work.filter(|_| job.is_open).ok_or_else(closed)?;
            this.lifecycle.offer_stored_items(&job).await?;
            if after.is_some_and(|after| after != job.blocks) {
                return Err(ApiError::Conflict(format!(
                    "job {id} has {}",
                    count(job.blocks, "task")
                )));
            } else if job.blocks + items.count() > MAX_BLOCKS {
                return Err(ApiError::BadJob(format!(
                    "a job has at most {}",
                    count(MAX_BLOCKS, "item")
                )));
            } else if work.command().map(|command| &command.columns) != columns.as_ref() {
                return Err(ApiError::BadJob("table: it has other columns than the job".into()));
            }
            if let Some(owner) = this.store.person(job.account).await? {
                Quota::of(&this.store, &owner).await?.check_files(&sizes, items.bytes()).await?;
            }
            let new = NewItems {
                job: id,
                account: job.account,
                first: job.blocks,
                items: &items,
                files: &sizes,
            };
            this.store.add_items(new).await?.then_some(()).ok_or_else(closed)?;
            this.dispatcher.add_tasks(id, items.count(), items.largest());
            this.statuses.get(id, Duration::ZERO).await
        };
        run_to_completion(async { Ok(add.await) }).await?.inspect_err(|_| self.garbage.notify_one())
    }

    /// Makes a new job with the tasks of one that has ended.
    pub async fn copy(
        self: &Arc<Self>,
        person: &Person,
        id: JobId,
        copy: Copy,
    ) -> Result<Submitted, ApiError> {
        let Copy { changes, with_results, key } = copy;
        let hash = Digest::of(format!("{id} {changes:?} {with_results}").as_bytes());
        let request = key.map(|key| IdempotencyKey { key, hash });
        let this = Arc::clone(self);
        let person = person.clone();
        let add = async move {
            let _changing = this.lifecycle.lock_changes().await;
            if let Some(again) = this.repeated(&person, request.as_ref()).await? {
                return Ok(again);
            }
            let from = this.store.job(id).await?.ok_or_else(|| no_such_job(id))?;
            if from.ended_ms.is_none() && (with_results || from.is_open) {
                return Err(ApiError::Conflict(format!(
                    "job {id} has not ended; wait for it, or cancel it"
                )));
            }
            let work = this.store.work(id).await?.ok_or_else(|| not_started(id))?;
            let (spec, work) = changed(&from.spec, work, changes)
                .map_err(|it| ApiError::BadJob(it.to_string()))?;
            Quota::of(&this.store, &person).await?.check_job_and_files(&[], 1).await?;
            let job = NewJob {
                spec: &spec,
                name: from.name.as_ref(),
                request: request.as_ref(),
                work: &work,
                warnings: &[],
                arrays: &[],
                uploads: &[],
                cost_map: None,
                // The files are counted against that account already.
                account: from.account,
                files: &[],
                price: from.price,
                tasks: Some(NewTasks::Copied { from: &from, with_results }),
            };
            let opening = async {
                let job = this.store.add_job(job).await?;
                this.resume(job.clone(), work.clone()).await.map(|()| job)
            };
            let job = opening
                .await
                .inspect_err(|_| this.spawner.spawn(Arc::clone(&this).resume_unopened()))?;
            Ok(Submitted::New(this.statuses.describe(job).await))
        };
        run_to_completion(async { Ok(add.await) }).await?
    }

    /// Opens the jobs that had not ended when the server stopped. A job that cannot be opened fails, and does not
    /// stop the others. A failure of storage is returned, since it may pass.
    pub async fn resume_all(&self, jobs: Vec<(Job, Work)>) -> Result<()> {
        for (job, work) in jobs {
            let id = job.id;
            let Err(error) = self.resume(job, work).await else { continue };
            if error.chain().any(|it| it.is::<sqlx::Error>() || it.is::<object_store::Error>()) {
                return Err(error);
            }
            self.dispatcher.fail(id, format!("it cannot be taken up again: {error:#}"));
        }
        Ok(())
    }

    /// The job that an earlier submission with this key made, if there is one.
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
            Some((job, _)) => Ok(Some(Submitted::Again(self.statuses.describe(job).await))),
            None => Ok(None),
        }
    }

    /// Opens a stored job, with the blocks that it has already.
    async fn resume(&self, job: Job, work: Work) -> Result<()> {
        let id = job.id;
        for host in self.store.contributors(id).await? {
            self.dispatcher.introduce(&host);
        }
        let deliveries = self.store.deliveries(id).await?;
        let accepted: u64 = deliveries.iter().map(|delivery| delivery.accepted.len()).sum();
        tracing::info!("job {id} resumes with {accepted} of {} blocks", job.blocks);
        let costs = self.stored_costs(id).await?;
        let lanes = self.store.lanes(id, 0, u32::MAX).await?;
        let history = History::resume(self.store.summary(id).await?, lanes);
        let mut spawned_items = SpawnedItems::from_roots(&self.blobs, &job.spec, &work).await?;
        if let Some(items) = &mut spawned_items {
            for_each_spawn_batch(&self.store, id, |batch| items.add(batch)).await?;
        }
        let mut tasks = StoredTasks::default();
        if work.command().is_some() {
            tasks.largest_item = self.store.largest_item(id).await?;
            tasks.retried = self.store.retried_runs(id).await?;
            tasks.failed = self.store.failed_tasks(id, 0, u32::MAX).await?;
        }
        self.dispatcher.open(
            job,
            work,
            costs,
            JobProgress { deliveries, history, spawned_items, tasks },
        );
        Ok(())
    }

    /// Opens any stored job that the dispatcher lacks. Adding a job may report an error, and still go through.
    async fn resume_unopened(self: Arc<Self>) {
        let look = || async {
            let _frozen = self.lifecycle.freeze().await;
            for (job, work) in self.store.open_jobs().await? {
                if !self.dispatcher.state().jobs.contains_key(&job.id) {
                    self.resume(job, work).await?;
                }
            }
            Ok(())
        };
        retry("look for a new job", look).await;
    }

    /// A job's cost map. It only helps to size chunks, so a job whose map is lost goes on without one.
    async fn stored_costs(&self, id: JobId) -> Result<Option<Costs>> {
        let Some(digest) = self.store.cost_map(id).await? else { return Ok(None) };
        let read =
            |map: Bytes| Costs::mapped(map.as_chunks().0.iter().copied().map(u32::from_le_bytes));
        Ok(self.blobs.get(digest).await?.map(read))
    }
}
