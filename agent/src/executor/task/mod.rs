//! The executor for commands. It works only on a *slot*: a device that stands for one core, and runs one task at a
//! time.
//!
//! - `slots` is what a PC's slots share: its cores and memory, and the tasks that are suspended.
//! - `run` takes one task from its files' download to its output's upload.
//! - `launcher` is the sandboxed child process that starts a job's tasks, and `handle` is the agent's end of it.
//! - `job_files` and `transfer` move files, `runtimes` unpacks them, and `probe` tests the sandbox.
//! - `clearance` decides what the slots may run, and `wasi` has what is particular to a program that is WebAssembly.

pub mod clearance;
mod handle;
mod job_files;
pub mod launcher;
mod messages;
mod probe;
mod run;
mod runtimes;
pub mod slots;
mod transfer;
mod wasi;

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use idlegrid_common::protocol::RunningTask;
use idlegrid_common::{JobId, SliceId, Work};
use idlegrid_leases::{LeaseTable, Run, Stage};
use tokio::time::{Instant, sleep_until};

use self::job_files::Job;
use self::messages::Pace;
use self::run::{Finished, Phase, PhaseCell, Slot, TaskError, TaskRun};
use self::slots::Suspended;
pub use self::transfer::TaskAddress;
use super::{Assignment, Executor};
use crate::context::DeviceContext;
use crate::inputs::Inputs;

/// How many tasks may be waiting to run, or running. The second has its files fetched while the first runs.
const MOST_UNENDED: usize = 2;
/// How many tasks may be under way in all, with those whose outputs are being uploaded.
const MOST_STARTED: usize = 4;
/// A slot that has had no task for this long ends its launcher, and deletes the job's files.
const LINGER: Duration = Duration::from_secs(30);

/// A task that the lease table counts as running.
pub(crate) struct Started {
    run: Run,
    phase: PhaseCell,
    /// It makes progress only while it is polled, so nothing is transferred while it is suspended.
    future: BoxFuture<'static, Result<Finished, TaskError>>,
}

pub struct TaskExecutor {
    device: DeviceContext,
    assignment: Assignment,
    /// `None` on a device that is no slot.
    slot: Option<Arc<Slot>>,
    /// The jobs whose manifests have been fetched.
    jobs: Vec<Arc<Job>>,
    /// Oldest first.
    started: Vec<Started>,
    /// When it last had a task, until it has let go of that task's job.
    worked_at: Option<Instant>,
    /// The time up to which its work has been counted towards its energy.
    metered_at: Instant,
}

pub enum TaskEvent {
    Ended(Run, Result<Finished, TaskError>),
    /// A task has left the launcher, so that another may be started.
    Advanced,
    HasLingered,
}

impl TaskExecutor {
    pub fn new(device: &DeviceContext, assignment: Assignment) -> Self {
        let slot =
            device.slot.as_ref().map(|(slots, number)| Slot::new(Arc::clone(slots), *number));
        Self {
            device: device.clone(),
            assignment,
            slot,
            jobs: Vec::new(),
            started: Vec::new(),
            worked_at: None,
            metered_at: Instant::now(),
        }
    }

    /// Makes the leased jobs whose manifests have arrived ready to run, and gives up those that may not run here.
    fn load_jobs(&mut self, lease_table: &mut LeaseTable, inputs: &mut Inputs) {
        let is_new = |&(id, _): &(JobId, _)| {
            self.jobs.iter().all(|job| job.id != id) && inputs.has(id, None)
        };
        let new: Vec<_> =
            self.assignment.jobs(lease_table).filter(is_new).map(|(id, _)| id).collect();
        for id in new {
            let Some(manifest) = inputs.take_files(id, None).pop() else { continue };
            let Some(grant) = lease_table.grant_for(id) else { continue };
            let slots =
                self.slot.as_ref().map(|slot| &slot.slots).context("only a slot runs tasks");
            match slots
                .and_then(|slots| slots.job(grant, &self.device.hardware.abilities, manifest))
            {
                Ok(job) => self.jobs.push(job),
                Err(error) => self.device.agent.give_up(lease_table, id, Stage::Preparing, &error),
            }
        }
    }

    fn start_tasks(&mut self, slot: &Arc<Slot>, lease_table: &mut LeaseTable) {
        let job_of = |id| self.jobs.iter().find(|job| job.id == id);
        while self.started.len() < MOST_STARTED
            && self.started.iter().filter(|it| it.phase.get() != Phase::Uploading).count()
                < MOST_UNENDED
            && let Some(run) = lease_table.start(|id, _| job_of(id).is_some().into())
        {
            let item =
                lease_table.grant_of(&run).and_then(|grant| grant.item(run.range.start)).cloned();
            let (Some(job), Some(item)) = (job_of(run.job_id), item) else {
                let error = anyhow!("the server has sent a task without its item");
                return self.device.agent.give_up(
                    lease_table,
                    run.job_id,
                    Stage::Preparing,
                    &error,
                );
            };
            let phase = PhaseCell::default();
            let task = TaskRun {
                agent: Arc::clone(&self.device.agent),
                slot: Arc::clone(slot),
                job: Arc::clone(job),
                run: run.clone(),
                item,
                phase: phase.clone(),
            };
            self.started.push(Started { run, phase, future: task.run().boxed() });
        }
    }

    /// Keeps the running task to its share of the CPU, and counts what it has used.
    fn pace(&mut self, slot: &Slot, lease_table: &mut LeaseTable) {
        let share = lease_table.duty_cycle.share(self.device.time_origin.elapsed());
        let share = share * slot.slots.share_beside_kernels(&self.device.agent);
        slot.set_pace(Pace { is_frozen: false, share });
        let worked = std::mem::replace(&mut self.metered_at, Instant::now()).elapsed();
        if let Some(running) = self.started.iter().find(|it| it.phase.get() != Phase::Waiting) {
            let busy = worked.mul_f64(share);
            let cores = self
                .jobs
                .iter()
                .find(|job| job.id == running.run.job_id)
                .map_or(1, |job| job.cores);
            lease_table.telemetry.on_launch(running.run.job_id, busy * cores);
            self.device
                .agent
                .meter
                .on_launch(slot.slots.cpu_index, busy * cores / slot.slots.count as u32);
        }
    }
}

impl Executor for TaskExecutor {
    type Event = TaskEvent;

    fn start_work(&mut self, lease_table: &mut LeaseTable, inputs: &mut Inputs) {
        self.started.retain(|started| lease_table.is_wanted(&started.run));
        self.jobs.iter().for_each(|job| job.traffic.report(job.id, lease_table));
        self.load_jobs(lease_table, inputs);
        let Some(slot) = self.slot.clone() else { return };
        if self.assignment.jobs(lease_table).next().is_some() {
            slot.slots.note_demand();
            self.worked_at = Some(Instant::now());
            self.jobs.retain(|job| self.assignment.jobs(lease_table).any(|(id, _)| id == job.id));
        }
        self.pace(&slot, lease_table);
        if self.device.drain.is_cancelled() {
            self.started.retain(|started| started.phase.get() != Phase::Waiting);
        } else {
            self.start_tasks(&slot, lease_table);
        }
    }

    async fn next_event(&mut self, _: &LeaseTable) -> TaskEvent {
        if let Some(worked_at) = self.worked_at.filter(|_| self.started.is_empty()) {
            sleep_until(worked_at + LINGER).await;
            return TaskEvent::HasLingered;
        }
        std::future::poll_fn(|context| {
            let mut has_advanced = false;
            for (at, started) in self.started.iter_mut().enumerate() {
                let was_uploading = started.phase.get() == Phase::Uploading;
                if let Poll::Ready(outcome) = started.future.poll_unpin(context) {
                    return Poll::Ready(TaskEvent::Ended(self.started.remove(at).run, outcome));
                }
                has_advanced |= !was_uploading && started.phase.get() == Phase::Uploading;
            }
            if has_advanced { Poll::Ready(TaskEvent::Advanced) } else { Poll::Pending }
        })
        .await
    }

    fn on_event(&mut self, event: TaskEvent, lease_table: &mut LeaseTable) {
        match event {
            TaskEvent::Ended(run, Ok(Finished { busy, result })) => {
                lease_table.finish(&run, busy, &result)
            }
            TaskEvent::Ended(run, Err(TaskError::CannotRun(cause))) => {
                self.device.agent.give_up(
                    lease_table,
                    run.job_id,
                    Stage::Starting,
                    &anyhow!(cause),
                );
            }
            TaskEvent::Ended(run, Err(TaskError::Agent(error))) => {
                self.device.agent.give_up(lease_table, run.job_id, Stage::Preparing, &error);
            }
            TaskEvent::Advanced => {}
            TaskEvent::HasLingered => {
                self.worked_at = None;
                self.jobs.clear();
                if let Some(slot) = &self.slot {
                    slot.end_launcher();
                }
            }
        }
    }

    fn has_input(&self, job_id: JobId, _: &Work, _: Option<SliceId>) -> bool {
        self.jobs.iter().any(|job| job.id == job_id)
    }

    fn is_idle(&self) -> bool {
        self.started.iter().all(|started| started.phase.get() != Phase::Running)
    }

    fn has_tasks(&self) -> bool {
        !self.started.is_empty()
    }

    fn running_task(&self) -> Option<RunningTask> {
        let Started { run, .. } =
            self.started.iter().find(|it| it.phase.get() == Phase::Running)?;
        Some(RunningTask {
            lease: run.lease,
            position: run.range.start,
            ..self.slot.as_ref()?.progress()
        })
    }

    fn suspend(&mut self, lease_table: &mut LeaseTable) {
        let Some(slot) = self.slot.take() else { return };
        // A frozen process would keep its memory on the GPU from the PC's user.
        let has_gpu = |id| self.jobs.iter().any(|job| job.id == id && job.gpu);
        self.started.retain(|it| match it.phase.get() {
            Phase::Waiting => false,
            Phase::Running if has_gpu(it.run.job_id) => false,
            _ => lease_table.is_wanted(&it.run),
        });
        slot.end_launcher();
        if self.started.is_empty() {
            return;
        }
        slot.set_pace(Pace { is_frozen: true, share: 1.0 });
        let runs: Vec<_> = self.started.iter().map(|started| started.run.clone()).collect();
        let leases = lease_table.suspend(&runs);
        let started = std::mem::take(&mut self.started);
        let jobs = std::mem::take(&mut self.jobs);
        Arc::clone(&slot.slots).park(Suspended {
            slot,
            started,
            jobs,
            leases,
            since: Instant::now(),
        });
    }

    fn resume(&mut self, lease_table: &mut LeaseTable) {
        let parked = self.slot.as_ref().and_then(|slot| slot.slots.unpark(slot.number));
        if let Some(Suspended { slot, started, jobs, leases, .. }) = parked {
            lease_table.resume(leases);
            self.slot = Some(slot);
            self.started = started;
            self.jobs = jobs;
        }
    }
}
