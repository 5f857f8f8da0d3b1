//! Prepares jobs within a budget of memory. A few are prepared at once, and one that needs more waits to run alone.

use std::path::PathBuf;
use std::sync::Arc;

use idlegrid_api::spec::JobSpec;
use idlegrid_files::{JobError, Upload};
use idlegrid_jobs::Prepared;
use sysinfo::{MemoryRefreshKind, ProcessesToUpdate, RefreshKind, System};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

use crate::api_error::ApiError;

/// How many jobs are prepared at a time, each with an equal part of the budget.
const AT_ONCE: u32 = 4;
/// The budget is the server's memory divided by this. The rest is for outputs, checks, previews and connections.
const MEMORY_DIVISOR: u64 = 2;

pub struct Importer {
    budget_bytes: u64,
    permits: Arc<Semaphore>,
}

impl Importer {
    /// `memory` is the bytes that the whole server may use.
    pub fn new(memory: u64) -> Self {
        Self {
            budget_bytes: memory / MEMORY_DIVISOR,
            permits: Semaphore::new(AT_ONCE as usize).into(),
        }
    }

    /// Prepares a job on other threads. The permit reserves the job's memory, so keep it for as long as the
    /// prepared job.
    pub async fn prepare(
        &self,
        spec: JobSpec,
        upload: &Upload,
        drafts: PathBuf,
    ) -> Result<(Prepared, OwnedSemaphorePermit), ApiError> {
        let with_permits = async |permits: u32| {
            let permit = Arc::clone(&self.permits).acquire_many_owned(permits).await?;
            let upload = upload
                .clone()
                .with_memory(self.budget_bytes / u64::from(AT_ONCE) * u64::from(permits));
            let spec = spec.clone();
            let drafts = drafts.clone();
            // The thread holds the permit, because it keeps running if the caller hangs up.
            let prepare =
                move || idlegrid_jobs::prepare(spec, &upload, &drafts).map(|job| (job, permit));
            anyhow::Ok(spawn_blocking(prepare).await?)
        };
        match with_permits(1).await? {
            Err(JobError::OutOfMemory(_)) => Ok(with_permits(AT_ONCE).await??),
            outcome => Ok(outcome?),
        }
    }
}

/// The least of the machine's memory, and of the limits on this process and on its control group.
pub fn memory_limit() -> u64 {
    let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let mut limits = Vec::new();
    if let Ok(mut system) = System::new_with_specifics(ram)
        && let Ok(own) = sysinfo::get_current_pid()
    {
        system.refresh_processes(ProcessesToUpdate::Some(&[own]), false);
        let group = system.process(own).and_then(|process| process.cgroup_limits());
        limits.extend([Some(system.total_memory()), group.map(|group| group.total_memory)]);
    }
    #[cfg(unix)]
    {
        use rustix::process::{Resource, getrlimit};
        limits.extend([Resource::As, Resource::Data].map(|resource| getrlimit(resource).current));
    }
    limits.into_iter().flatten().filter(|&bytes| bytes > 0).min().unwrap_or(u64::MAX)
}
