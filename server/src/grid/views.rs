//! A job's preview and its heat map. They are made only when somebody looks.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use idlegrid_api::spec::Flow;
use idlegrid_api::{Format, HeatMap, JobState, JobStatus};
use idlegrid_common::{BlockRange, JobId};
use idlegrid_files::JobError;
use idlegrid_jobs::Preview;
use tokio::sync::{OwnedMutexGuard, Semaphore};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Grid;
use crate::api_error::ApiError;

/// The longest side of a preview, and of a small one.
const SIDES: [u32; 2] = [1280, 320];
/// A finished picture of no more bytes than this is its own preview.
const SMALL_FILE_BYTES: u64 = 8 << 20;
/// The same for a frame, of which a page holds and plays many.
const SMALL_FRAME_BYTES: u64 = 1 << 20;
/// How many unfinished pictures are kept, at up to 33 MB each.
const PREVIEW_BUFFERS: usize = 8;
/// How long a call waits for the newest results. The rest go on being read for the next.
const CATCH_UP_TIME: Duration = Duration::from_millis(60);
const ATTEMPTS_AT_A_TIME: u32 = 128;
/// A result of up to this size is painted without leaving the runtime's thread.
const QUICK_BYTES: usize = 32 << 10;
const AT_ONCE: usize = 2;

pub struct Views {
    /// The latest to be looked at comes last.
    preview_buffers: Mutex<VecDeque<(JobId, Arc<PreviewBuffer>)>>,
    turns: Arc<Semaphore>,
}

struct PreviewBuffer {
    preview: Mutex<Preview>,
    blocks: BlockRange,
    block_bytes: usize,
    /// The last attempt that is painted. Whoever holds this is reading more.
    after: Arc<tokio::sync::Mutex<u64>>,
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Default for Views {
    fn default() -> Self {
        Self { preview_buffers: Mutex::default(), turns: Semaphore::new(AT_ONCE).into() }
    }
}

impl Views {
    /// For when some of a job's blocks are revoked, or all are of no more use.
    pub fn forget(&self, job: JobId) {
        lock(&self.preview_buffers).retain(|&(id, _)| id != job);
    }

    fn preview_buffer(
        &self,
        job: JobId,
        fresh: Option<PreviewBuffer>,
    ) -> Option<Arc<PreviewBuffer>> {
        let mut preview_buffers = lock(&self.preview_buffers);
        let known = preview_buffers
            .iter()
            .position(|&(id, _)| id == job)
            .and_then(|at| preview_buffers.remove(at));
        let preview_buffer =
            known.map(|(_, preview_buffer)| preview_buffer).or(fresh.map(Arc::new))?;
        if preview_buffers.len() == PREVIEW_BUFFERS {
            preview_buffers.pop_front();
        }
        preview_buffers.push_back((job, Arc::clone(&preview_buffer)));
        Some(preview_buffer)
    }

    /// Only a few run at a time, whoever hangs up.
    async fn make<T: Send + 'static>(
        &self,
        steps: impl FnOnce() -> Result<T, JobError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let turn = Arc::clone(&self.turns).acquire_owned().await;
        let made = spawn_blocking(move || (steps(), turn).0).await.map_err(anyhow::Error::from)?;
        made.map_err(|error| match error {
            JobError::Invalid(cause) => ApiError::Conflict(cause),
            other => other.into(),
        })
    }
}

impl Grid {
    /// A PNG of the job's picture, as far as it has come: of an animation, its first frame unless told.
    pub async fn preview(
        self: &Arc<Self>,
        job: &JobStatus,
        frame: Option<u32>,
        is_small: bool,
    ) -> Result<Bytes, ApiError> {
        let id = job.id;
        let side = SIDES[usize::from(is_small)];
        let no_picture = || ApiError::Conflict(format!("the result of job {id} is not a picture"));
        let finished = match (frame, job.spec.frames()) {
            (Some(number), _) => Some(self.frame(job, number, Format::Png).await?.1),
            (None, Some(numbers)) => self.store.frame(id, numbers.first, Format::Png).await?,
            (None, None) if job.state == JobState::Done => {
                Some(self.store.output(id, Format::Png).await?.ok_or_else(no_picture)?)
            }
            (None, None) => None,
        };
        if let Some(output) = finished {
            let file = self.blobs.find(output).await?.ok_or_else(|| lost(id, "picture"))?;
            let (most_bytes, name) = match job.spec.frames() {
                Some(_) => (SMALL_FRAME_BYTES, format!("preview {side} of {output}")),
                None => (SMALL_FILE_BYTES, format!("preview {side}")),
            };
            if !is_small && file.length <= most_bytes {
                return self.blobs.get(output).await?.ok_or_else(|| lost(id, "picture"));
            }
            return self.view(id, &name, move || idlegrid_jobs::shrink_png(&file, side)).await;
        }
        let preview_buffer = match self.views.preview_buffer(id, None) {
            Some(preview_buffer) => preview_buffer,
            None => {
                let work = self.store.work(id).await?.ok_or_else(no_picture)?;
                let blocks = work.order.frame(0);
                let block_bytes = work.result_bytes();
                let fresh = Preview::new(&job.spec, work, SIDES[0]).map(|preview| PreviewBuffer {
                    preview: preview.into(),
                    blocks,
                    block_bytes,
                    after: Arc::default(),
                });
                self.views.preview_buffer(id, fresh).ok_or_else(no_picture)?
            }
        };
        if let Ok(after) = Arc::clone(&preview_buffer.after).try_lock_owned() {
            let grid = Arc::clone(self);
            let preview_buffer = Arc::clone(&preview_buffer);
            self.spawn(async move {
                if let Err(error) = grid.catch_up(id, preview_buffer, after).await {
                    tracing::warn!("cannot paint the preview of job {id}: {error:#}");
                }
            });
        }
        timeout(CATCH_UP_TIME, preview_buffer.after.lock()).await.ok();
        let encode = move || {
            let preview = lock(&preview_buffer.preview).shrunk(side);
            Ok(preview.to_png()?.into())
        };
        self.views.make(encode).await
    }

    pub async fn heat_map(&self, job: &JobStatus) -> Result<HeatMap, ApiError> {
        let id = job.id;
        let spec = job.spec.clone();
        if !job.formats.contains(&Format::Png) {
            let why = match spec.kind.flow() {
                Flow::Loop => "No device has reported on it.",
                Flow::Stepped | Flow::Spawning => "None is made for this kind of job.",
            };
            let none = || HeatMap::new(0, &[], why);
            return Ok(self.reported_heat(id).await?.unwrap_or_else(none));
        }
        let work = self.store.work(id).await?.ok_or_else(|| lost(id, "input"))?;
        let mut files = Vec::new();
        for file in work.files().take(2).collect::<Vec<_>>() {
            files.push(self.blobs.find(file).await?.ok_or_else(|| lost(id, "input"))?);
        }
        let survey = move || {
            let map = idlegrid_jobs::heat_map(&spec, &work, &files)?;
            Ok(serde_json::to_vec(&map).map_err(std::io::Error::from)?)
        };
        Ok(serde_json::from_slice(&self.view(id, "heat map", survey).await?)
            .context("a heat map is damaged")?)
    }

    /// Something that is made from a job once, and kept with it.
    async fn view(
        &self,
        id: JobId,
        name: &str,
        make: impl FnOnce() -> Result<Vec<u8>, JobError> + Send + 'static,
    ) -> Result<Bytes, ApiError> {
        if let Some(blob) = self.store.view(id, name).await?
            && let Some(kept) = self.blobs.get(blob).await?
        {
            return Ok(kept);
        }
        let made = Bytes::from(self.views.make(make).await?);
        // On a full disk it is made again next time.
        if let Ok(held) = self.blobs.put(made.clone()).await {
            self.store.add_view(id, name, held.digest).await.ok();
        }
        Ok(made)
    }

    /// Exits once it holds the last reference to the preview buffer.
    async fn catch_up(
        &self,
        id: JobId,
        preview_buffer: Arc<PreviewBuffer>,
        mut after: OwnedMutexGuard<u64>,
    ) -> Result<()> {
        let mut blob = None;
        while Arc::strong_count(&preview_buffer) > 1 {
            let later = *after + 1..=u64::MAX;
            let page =
                self.store.results(id, later, preview_buffer.blocks, ATTEMPTS_AT_A_TIME).await?;
            let is_last = page.len() < ATTEMPTS_AT_A_TIME as usize;
            for (attempt, stored) in page {
                let length = attempt.range.len() as usize * preview_buffer.block_bytes;
                let result = self.read(stored, length, &mut blob).await?.unwrap_or_default();
                *after = attempt.id;
                let preview_buffer = Arc::clone(&preview_buffer);
                let paint = move || {
                    lock(&preview_buffer.preview).add(attempt.range, &result, &attempt.accepted)
                };
                if length <= QUICK_BYTES { paint() } else { spawn_blocking(paint).await? }
            }
            if is_last {
                break;
            }
        }
        Ok(())
    }
}

fn lost(id: JobId, what: &str) -> ApiError {
    ApiError::Conflict(format!(
        "the {what} of job {id} is missing from the server's blob store, or damaged"
    ))
}
