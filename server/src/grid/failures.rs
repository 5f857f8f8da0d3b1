//! Why a job does not get on: telling the owner, and ending one that no device can finish.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use idlegrid_api::Trouble;
use idlegrid_common::protocol::{
    DeviceInfo, MAX_FAILURE_BYTES, SyncRequest, indented, plain_lines,
};
use idlegrid_common::{DeviceId, JobId, Lack};
use idlegrid_scheduler::Fault;

use super::{Grid, Live, retry};
use crate::store::{Ending, Host};

pub const LOST_INPUT: &str =
    "its input is missing from the server's blob store, or damaged; submit it again";

/// What has gone wrong with a job since a block of it was last stored.
#[derive(Default)]
pub struct Failures {
    count: u32,
    devices: HashSet<DeviceId>,
    latest: String,
}

impl Failures {
    pub fn summary(&self) -> Option<Trouble> {
        (self.count > 0).then(|| Trouble {
            failures: self.count,
            devices: self.devices.len() as u32,
            latest: self.latest.clone(),
        })
    }
}

/// What keeps a job from every device, given how many lack what.
pub fn obstacle(lacks: BTreeMap<Lack, u64>) -> Option<String> {
    let clause = |(lack, devices)| match devices {
        1 => format!("1 device lacks {lack}"),
        _ => format!("{devices} devices lack {lack}"),
    };
    let clauses: Vec<_> = lacks.into_iter().map(clause).collect();
    (!clauses.is_empty()).then(|| format!("no connected device can run it: {}", clauses.join("; ")))
}

impl Grid {
    pub(super) fn note_failures(self: &Arc<Self>, host: &Host, request: &SyncRequest) {
        for failure in &request.failures {
            let Some(claim) = request.claim(failure.lease) else {
                continue;
            };
            let job_id = claim.lease.job_id;
            let cause = plain_lines(&failure.message, MAX_FAILURE_BYTES);
            let mut live = self.live();
            let DeviceInfo { name, driver, .. } = live.device_for(job_id, request);
            let latest = format!("{name} ({driver}) on {} (host {}): {cause}", host.name, host.id);
            tracing::warn!("job {}: {}", job_id, indented(&latest));
            let Some(job) = live.jobs.get_mut(&job_id) else { continue };
            job.failures.count = job.failures.count.saturating_add(1);
            job.failures.devices.insert(DeviceId { host: host.id, index: request.device.index });
            if failure.range.is_some() || failure.in_build {
                job.failed_launch.clone_from(&latest);
            }
            job.failures.latest = latest;
            if job.failures.count == 1 && !std::mem::replace(&mut job.checking_inputs, true) {
                let grid = Arc::clone(self);
                self.spawn(async move {
                    retry("check a job's inputs", || grid.check_inputs(job_id)).await
                });
            }
        }
    }

    /// Fails a job on the scheduler's word.
    pub(super) fn give_up(self: &Arc<Self>, live: &Live, job_id: JobId, fault: Fault) {
        let (Some(job), Some(work)) = (live.jobs.get(&job_id), live.rounds.get(&job_id)) else {
            return;
        };
        let name = |position| idlegrid_jobs::name_block(&job.stored.spec, work, position);
        let what = match fault {
            Fault::Disagreement(position) => format!(
                "hosts disagree on {}, with no majority. A kernel must give the same result every time; if \
                 its floats differ by more than rounding between devices, raise its `tolerance`",
                name(position)
            ),
            Fault::Build => "the kernel fails before its first iteration".to_owned(),
            Fault::Block(position) if work.needs.custom => {
                format!("the kernel fails in {}", name(position))
            }
            Fault::Everywhere(range) if work.needs.custom => {
                format!("the kernel fails wherever it runs, most lately in {}", name(range.start))
            }
            Fault::Block(position) => {
                format!("{} fails on several hosts that are otherwise sound", name(position))
            }
            Fault::Everywhere(range) => {
                format!(
                    "it fails on every device, most lately in a launch from {}",
                    name(range.start)
                )
            }
        };
        let cause = match fault {
            Fault::Disagreement(_) => what,
            _ => format!("{what}; {}", job.failed_launch),
        };
        self.fail(job_id, cause);
    }

    /// Ends a job without a result, as soon as that can be stored.
    pub(super) fn fail(self: &Arc<Self>, id: JobId, cause: String) {
        let grid = Arc::clone(self);
        let ending = Ending::Failed(cause);
        self.spawn(async move { retry("store a job's end", || grid.end(id, &ending)).await });
    }

    /// Another device may succeed where one failed, but none can if the server has lost an input.
    async fn check_inputs(self: &Arc<Self>, job_id: JobId) -> Result<()> {
        let inputs = self.live().rounds.get(&job_id).map(|work| work.files().collect::<Vec<_>>());
        for digest in inputs.unwrap_or_default() {
            if !self.blobs.is_intact(digest).await? {
                return self.end(job_id, &Ending::Failed(LOST_INPUT.into())).await;
            }
        }
        if let Some(job) = self.live().jobs.get_mut(&job_id) {
            job.checking_inputs = false;
        }
        Ok(())
    }
}
