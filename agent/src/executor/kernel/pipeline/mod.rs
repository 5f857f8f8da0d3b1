//! Keeps a device's kernel process busy, with the next launch queued behind the current one.
//!
//! One process serves all built-in kernels, and each owner's kernel has one to itself. A device has
//! only one process at a time.

mod replies;

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use idlegrid_common::{BlockRange, JobId, SliceId, Work};
use idlegrid_kernels::Superstep;
use idlegrid_leases::{LeaseTable, Run, Stage, UNWANTED_LAUNCH_LIMIT};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::clock::StepClock;
use super::epoch::Epochs;
use super::fault_locator::FaultLocator;
use super::loaded::Loaded;
use crate::context::DeviceContext;
use crate::executor::Assignment;
use crate::executor::kernel::process::{KernelProcess, Reply, Request};
use crate::inputs::Inputs;

/// How many jobs stay in the device's memory, unless more than that are leased.
const MAX_LOADED: usize = 4;
/// A launch of a built-in kernel, or a load, that takes longer than this has hung.
const LAUNCH_LIMIT: Duration = Duration::from_secs(30);
const LOAD_LIMIT: Duration = Duration::from_secs(300);
/// With nothing to do for this long, the child is ended and its memory is free.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// A request that awaits its reply.
enum Step {
    Load(JobId),
    Launch { run: Run, launch: Launch },
}

enum Launch {
    Parts(Range<u64>),
    /// One superstep of some tiles. The range of its `Run` starts at the first tile's position, and
    /// its length is the number of tiles.
    Tiles(Superstep),
}

/// What the pipeline was waiting for.
pub enum Progress {
    Replied(Result<(Reply, Bytes)>),
    /// The current request has passed this time limit.
    Hung(Duration),
    /// The process has had nothing to do for `IDLE_TIMEOUT`.
    Idle,
    /// The duty cycle allows the next launch.
    SleepEnded,
    /// A request is still running although its blocks have been computed elsewhere, or cancelled.
    Unwanted,
}

pub struct Pipeline {
    pub epochs: Epochs,
    device: DeviceContext,
    assignment: Assignment,
    child: Option<KernelProcess>,
    /// The jobs that are loaded in the child, with the most recently used last.
    loaded: Vec<Loaded>,
    /// One for each owner's kernel that is leased or loaded. They outlive the child.
    fault_locators: HashMap<JobId, FaultLocator>,
    /// The requests that await replies, oldest first.
    steps: VecDeque<Step>,
    clock: StepClock,
    /// While the duty cycle forbids new launches, when it allows them again.
    sleep_ends: Option<Instant>,
    /// A run of one heavy block that takes several launches, and its parts that are yet to be sent.
    unsent: Option<(Run, Range<u64>)>,
    /// The time spent on the run that is being computed.
    busy: Duration,
}

impl Pipeline {
    pub fn new(device: DeviceContext, assignment: Assignment, epochs: Epochs) -> Self {
        Self {
            epochs,
            clock: StepClock::new(device.agent.availability.clone()),
            device,
            assignment,
            child: None,
            loaded: Vec::new(),
            fault_locators: HashMap::new(),
            steps: VecDeque::new(),
            sleep_ends: None,
            unsent: None,
            busy: Duration::ZERO,
        }
    }

    fn find(&self, job_id: JobId) -> Option<usize> {
        self.loaded.iter().position(|loaded| loaded.job_id == job_id)
    }

    pub fn is_loaded(&self, job_id: JobId) -> bool {
        self.find(job_id).is_some()
    }

    pub fn has_slice(&self, job_id: JobId, slice: SliceId) -> bool {
        self.find(job_id).is_some_and(|at| self.loaded[at].slots.holds(slice))
    }

    /// Whether no request is under way, and the duty cycle is not delaying one.
    pub fn is_idle(&self) -> bool {
        self.steps.is_empty() && self.sleep_ends.is_none()
    }

    /// Sends requests until two are queued, or as many as the duty cycle allows.
    pub fn fill_queue(&mut self, lease_table: &mut LeaseTable, inputs: &mut Inputs) {
        self.epochs.sync_with_leases(lease_table);
        let now = self.device.time_origin.elapsed();
        let duty_cycle = &lease_table.duty_cycle;
        self.sleep_ends =
            duty_cycle.sleeping_until(now).map(|until| self.device.time_origin + until);
        let queue_depth = match self.sleep_ends.is_some() || duty_cycle.is_stopped(now) {
            true => 0,
            false => 1 + usize::from(duty_cycle.may_queue()),
        };
        while self.steps.len() < queue_depth {
            let needs_new_process =
                self.assignment.jobs(lease_table).next().is_some_and(|(job_id, work)| {
                    !self.is_loaded(job_id)
                        && inputs.has(job_id, None)
                        && !self.may_share(work, lease_table)
                });
            if needs_new_process && self.steps.is_empty() {
                self.end_child(lease_table);
            } else if needs_new_process {
                break;
            }
            let next = self.next_tiles().or_else(|| self.next_launch(lease_table, inputs));
            let Some(step) = next.or_else(|| self.next_load(lease_table, inputs)) else { break };
            if self.steps.is_empty() {
                self.clock.restart();
            }
            self.steps.push_back(step);
        }
    }

    /// Whether the current child, if there is one, could load this job beside those that are
    /// leased.
    fn may_share(&self, work: &Work, lease_table: &LeaseTable) -> bool {
        let held = self.loaded.iter().filter(|loaded| is_leased(lease_table, loaded.job_id));
        let memory =
            held.fold(work.needs.memory, |sum, held| sum.saturating_add(held.work.needs.memory));
        let is_built_in =
            !work.needs.custom && !self.loaded.iter().any(|loaded| loaded.work.needs.custom);
        self.child.is_none() || (is_built_in && memory <= self.device.hardware.abilities.memory)
    }

    /// Sends the next launch of the current epoch, if any of its tiles is ready.
    fn next_tiles(&mut self) -> Option<Step> {
        let (epoch, child) = self.epochs.current.as_mut().zip(self.child.as_ref())?;
        let job_id = epoch.job_id;
        let positions = epoch.tiling.positions(epoch.number);
        let most = self.loaded.iter().find(|loaded| loaded.job_id == job_id)?.size.parts();
        let has_suspects =
            self.fault_locators.get(&job_id).is_some_and(|locator| locator.has_suspects(positions));
        let (superstep, tiles) = epoch.wavefront.start(if has_suspects { 1 } else { most })?;
        // An owner's kernel may crash, and is then tried again from the cells that it last returned.
        let may_crash = self.fault_locators.contains_key(&job_id);
        let (superstep, input) = epoch.begin_superstep(superstep, tiles, may_crash);
        child.send_bytes(Request::Superstep(job_id, superstep.clone()), input);
        let tiles = &superstep.tiles;
        let start = positions.start + u64::from(*tiles.first()?);
        let run = Run {
            lease: epoch.lease,
            job_id,
            range: BlockRange::new(start, start + tiles.len() as u64),
        };
        Some(Step::Launch { run, launch: Launch::Tiles(superstep) })
    }

    /// Sends the next launch of a loaded job that is not stepped.
    fn next_launch(&mut self, lease_table: &mut LeaseTable, inputs: &mut Inputs) -> Option<Step> {
        let unsent = self.unsent.take().filter(|(run, _)| lease_table.is_wanted(run));
        let (run, left) = unsent.or_else(|| {
            let run = lease_table.start(|job_id, range| {
                let most = self
                    .fault_locators
                    .get(&job_id)
                    .map_or(range.len(), |locator| locator.most_blocks(range));
                let range = BlockRange::new(range.start, range.start + most);
                self.find(job_id).map_or(0, |at| self.loaded[at].run_length(range, inputs))
            })?;
            let at = self.find(run.job_id)?;
            let parts = self.loaded[at].begin(&run, self.child.as_ref()?, inputs);
            Some((run, parts))
        })?;
        let loaded = self.loaded.remove(self.find(run.job_id)?);
        let parts = left.start..left.end.min(left.start + loaded.size.parts());
        self.loaded.push(loaded);
        self.unsent = (parts.end < left.end).then(|| (run.clone(), parts.end..left.end));
        let job_id = run.job_id;
        let child = self.child.as_ref()?;
        match lease_table.items_of(&run) {
            Some(items) => {
                let blocks = parts.clone().map(|block| block as u32).collect();
                child.send_bytes(Request::LaunchItems { job_id, blocks }, items.to_vec());
            }
            None => child.send(Request::Launch { job_id, parts: parts.clone() }, Vec::new()),
        }
        Some(Step::Launch { run, launch: Launch::Parts(parts) })
    }

    /// Loads the next job whose inputs are ready, starting a child and unloading unused jobs if
    /// need be.
    fn next_load(&mut self, lease_table: &mut LeaseTable, inputs: &mut Inputs) -> Option<Step> {
        let is_ready = |&(job_id, work): &(JobId, &Arc<Work>)| {
            !self.is_loaded(job_id) && inputs.has(job_id, None) && self.may_share(work, lease_table)
        };
        let (job_id, work) = self
            .assignment
            .jobs(lease_table)
            .find(is_ready)
            .map(|(job_id, work)| (job_id, Arc::clone(work)))?;
        let opened = self.device.hardware.device_for(&work).and_then(|device| {
            Ok((
                device,
                self.child
                    .take()
                    .map_or_else(|| KernelProcess::for_work(&self.device.hardware, &work), Ok)?,
            ))
        });
        let (device, child) = match opened {
            Ok((device, child)) => (device, self.child.insert(child)),
            Err(error) => {
                self.device.agent.give_up(lease_table, job_id, Stage::Preparing, &error);
                return None;
            }
        };
        let spare_memory = self.device.hardware.abilities.memory.saturating_sub(work.needs.memory);
        while (self.loaded.len() >= MAX_LOADED
            || self.loaded.iter().map(|loaded| loaded.work.needs.memory).sum::<u64>()
                > spare_memory)
            && let Some(unused) =
                self.loaded.iter().position(|loaded| !is_leased(lease_table, loaded.job_id))
        {
            child.send(Request::Unload(self.loaded.remove(unused).job_id), Vec::new());
        }
        self.loaded.push(Loaded::new((job_id, &work), device, child, inputs));
        self.fault_locators.retain(|&job_id, _| is_leased(lease_table, job_id));
        if work.needs.custom {
            self.fault_locators.entry(job_id).or_insert_with(|| FaultLocator::new(&work));
        }
        Some(Step::Load(job_id))
    }

    /// Waits for the child's next reply, or for a time limit. Cancel-safe.
    pub async fn progress(&mut self, lease_table: &LeaseTable) -> Progress {
        if let Some(until) = self
            .sleep_ends
            .filter(|_| self.steps.is_empty() && self.assignment.jobs(lease_table).next().is_some())
        {
            sleep_until(until).await;
            return Progress::SleepEnded;
        }
        let Some(child) = &mut self.child else { return std::future::pending().await };
        let (limit, otherwise) = match self.steps.front() {
            Some(Step::Load(job_id))
                if !is_leased(lease_table, *job_id) && self.fault_locators.contains_key(job_id) =>
            {
                (UNWANTED_LAUNCH_LIMIT, Progress::Unwanted)
            }
            Some(Step::Load(_)) => (LOAD_LIMIT, Progress::Hung(LOAD_LIMIT)),
            Some(Step::Launch { run, .. }) if lease_table.is_wanted(run) => {
                let limit = self
                    .fault_locators
                    .get(&run.job_id)
                    .map_or(LAUNCH_LIMIT, |locator| locator.time_for(run.range));
                (limit, Progress::Hung(limit))
            }
            Some(Step::Launch { .. }) => (UNWANTED_LAUNCH_LIMIT, Progress::Unwanted),
            // A loaded job is still leased, and may be waiting for a slow transfer, so keep the
            // child.
            None if self.loaded.iter().any(|loaded| is_leased(lease_table, loaded.job_id)) => {
                return std::future::pending().await;
            }
            None => {
                sleep_until(self.clock.since + IDLE_TIMEOUT).await;
                return Progress::Idle;
            }
        };
        let reply = match otherwise {
            Progress::Hung(_) => self.clock.within(limit, child.receive()).await,
            _ => timeout_at(self.clock.since + limit, child.receive()).await.ok(),
        };
        reply.map_or(otherwise, Progress::Replied)
    }

    /// Kills the child, and queues its unfinished blocks again.
    fn end_child(&mut self, lease_table: &mut LeaseTable) {
        self.child = None;
        self.unsent = None;
        self.loaded.clear();
        self.steps.clear();
        if let Some(epoch) = &mut self.epochs.current {
            epoch.on_tiles_lost(lease_table);
        }
        self.assignment.restart(lease_table);
    }
}

fn is_leased(lease_table: &LeaseTable, job_id: JobId) -> bool {
    lease_table.jobs().any(|(held, _)| held == job_id)
}
