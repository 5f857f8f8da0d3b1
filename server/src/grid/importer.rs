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

const AT_ONCE: u32 = 4;
/// Imports get this part of the server's memory. The rest is for outputs, checks, previews and connections.
const SHARE: u64 = 2;

pub struct Importer {
    bytes: u64,
    turns: Arc<Semaphore>,
}

impl Importer {
    /// For a server that may use so much memory in all.
    pub fn new(memory: u64) -> Self {
        Self { bytes: memory / SHARE, turns: Semaphore::new(AT_ONCE as usize).into() }
    }

    /// The permit stands for the memory, and is to be held for as long as the prepared job is.
    pub async fn prepare(
        &self,
        spec: JobSpec,
        upload: &Upload,
        drafts: PathBuf,
    ) -> Result<(Prepared, OwnedSemaphorePermit), ApiError> {
        let with_turns = async |turns: u32| {
            let permit = Arc::clone(&self.turns).acquire_many_owned(turns).await?;
            let upload =
                upload.clone().with_memory(self.bytes / u64::from(AT_ONCE) * u64::from(turns));
            let spec = spec.clone();
            let drafts = drafts.clone();
            // The thread has the permit, since it goes on if the caller hangs up.
            let prepare =
                move || idlegrid_jobs::prepare(spec, &upload, &drafts).map(|job| (job, permit));
            anyhow::Ok(spawn_blocking(prepare).await?)
        };
        match with_turns(1).await? {
            Err(JobError::OutOfMemory(_)) => Ok(with_turns(AT_ONCE).await??),
            outcome => Ok(outcome?),
        }
    }
}

/// The least of the machine's memory, and of the limits on this process and on its control group.
pub fn memory_limit() -> u64 {
    let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let mut limits = Vec::new();
    if let (Ok(mut system), Ok(own)) = (System::new_with_specifics(ram), sysinfo::get_current_pid())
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
