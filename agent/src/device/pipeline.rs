//! Keeps a device's child process busy, with the next launch always queued behind the current one.
//!
//! One child serves all built-in kernels, and each owner's kernel has one to itself. Only one of
//! them lives at a time.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, ensure};
use bytes::Bytes;
use idlegrid_common::holdings::{Holdings, Run, Stage, UNWANTED_LAUNCH_LIMIT};
use idlegrid_common::protocol::{MAX_FAILURE_BYTES, plain_text};
use idlegrid_common::{BlockRange, RoundId, SliceId, Work};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::clock::StepClock;
use super::inputs::Inputs;
use super::loaded::Loaded;
use super::pace::Pace;
use super::watch::Watch;
use crate::child::{Child, Reply, Request, Unsent};
use crate::hardware::Hardware;
use crate::host::Host;

/// How many rounds stay in the device's memory, unless more than that are held.
const MAX_LOADED: usize = 4;
/// A launch of a built-in kernel, or a load, that takes longer than this has hung.
const LAUNCH_LIMIT: Duration = Duration::from_secs(30);
const LOAD_LIMIT: Duration = Duration::from_secs(300);
/// With nothing to do for this long, the child is ended and its memory is free.
const LINGER: Duration = Duration::from_secs(5);

/// A request that awaits its reply.
enum Step {
    Load(RoundId),
    Launch { run: Run, parts: Range<u64> },
}

pub enum Progress {
    Stepped(Result<(Reply, Bytes)>),
    Hung(Duration),
    Idle,
    Rested,
    /// A launch drags on although its blocks have been computed elsewhere, or cancelled.
    Stuck,
}

pub struct Pipeline {
    host: Arc<Host>,
    hardware: Hardware,
    child: Option<Child>,
    /// Most recently used last.
    loaded: Vec<Loaded>,
    /// One for each owner's kernel that is held or loaded. It outlives the child.
    watches: HashMap<RoundId, Watch>,
    steps: VecDeque<Step>,
    clock: StepClock,
    pace: Pace,
    /// When the rest ends that kept the queue from being topped up.
    rest: Option<Instant>,
    /// A run of one heavy block that takes several launches, and its parts that are yet to be sent.
    unsent: Option<(Run, Range<u64>)>,
    /// The time spent on the run that is being computed.
    busy: Duration,
}

impl Pipeline {
    pub fn new(host: Arc<Host>, hardware: Hardware) -> Self {
        let (child, loaded, watches, steps, rest, unsent, busy) = Default::default();
        let (clock, pace) = (StepClock::new(host.welcome.clone()), Pace::new());
        Self { host, hardware, child, loaded, watches, steps, clock, pace, rest, unsent, busy }
    }

    fn find(&self, of: RoundId) -> Option<usize> {
        self.loaded.iter().position(|loaded| loaded.of == of)
    }

    pub fn has(&self, of: RoundId) -> bool {
        self.find(of).is_some()
    }

    pub fn holds(&self, of: RoundId, slice: SliceId) -> bool {
        self.find(of).is_some_and(|at| self.loaded[at].slots.holds(slice))
    }

    /// Whether it has nothing that it can compute.
    pub fn is_still(&self) -> bool {
        self.steps.is_empty() && self.rest.is_none()
    }

    /// Tops up the child's queue.
    pub fn feed(&mut self, holdings: &mut Holdings, inputs: &mut Inputs) {
        self.pace.set_share(self.host.limits.borrow().shares.of(self.hardware.label));
        self.rest = self.pace.resting_until(Instant::now());
        while self.rest.is_none() && self.steps.len() < self.pace.queue_length() {
            let is_due_elsewhere = holdings.rounds().next().is_some_and(|(of, work)| {
                !self.has(of) && inputs.has(of, None) && !self.may_share(work, holdings)
            });
            if is_due_elsewhere && self.steps.is_empty() {
                self.end_child(holdings);
            } else if is_due_elsewhere {
                break;
            }
            let next = self.next_launch(holdings, inputs);
            let Some(step) = next.or_else(|| self.next_load(holdings, inputs)) else { break };
            if self.steps.is_empty() {
                self.clock.restart();
            }
            self.steps.push_back(step);
        }
    }

    /// Whether the child that there is could take this too, beside the rounds that are held.
    fn may_share(&self, work: &Work, holdings: &Holdings) -> bool {
        let held = self.loaded.iter().filter(|loaded| is_held(holdings, loaded.of));
        let memory =
            held.fold(work.needs.memory, |sum, held| sum.saturating_add(held.work.needs.memory));
        let is_built_in =
            !work.needs.custom && !self.loaded.iter().any(|loaded| loaded.work.needs.custom);
        self.child.is_none() || (is_built_in && memory <= self.hardware.abilities.memory)
    }

    fn next_launch(&mut self, holdings: &mut Holdings, inputs: &mut Inputs) -> Option<Step> {
        let unsent = self.unsent.take().filter(|(run, _)| holdings.is_wanted(run));
        let (run, left) = unsent.or_else(|| {
            let run = holdings.start(|of, range| {
                let most =
                    self.watches.get(&of).map_or(range.len(), |watch| watch.most_blocks(range));
                let range = BlockRange::new(range.start, range.start + most);
                self.find(of).map_or(0, |at| self.loaded[at].run_length(range, inputs))
            })?;
            let at = self.find(run.of)?;
            let parts = self.loaded[at].begin(&run, self.child.as_ref()?, inputs);
            Some((run, parts))
        })?;
        let loaded = self.loaded.remove(self.find(run.of)?);
        let parts = left.start..left.end.min(left.start + loaded.size.parts());
        self.loaded.push(loaded);
        self.unsent = (parts.end < left.end).then(|| (run.clone(), parts.end..left.end));
        self.child.as_ref()?.send(Request::Launch { of: run.of, parts: parts.clone() }, Vec::new());
        Some(Step::Launch { run, parts })
    }

    fn next_load(&mut self, holdings: &mut Holdings, inputs: &mut Inputs) -> Option<Step> {
        let is_ready = |&(of, work): &(RoundId, &Arc<Work>)| {
            !self.has(of) && inputs.has(of, None) && self.may_share(work, holdings)
        };
        let (of, work) =
            holdings.rounds().find(is_ready).map(|(of, work)| (of, Arc::clone(work)))?;
        let opened = self.hardware.device_for(&work).and_then(|device| {
            Ok((device, self.child.take().map_or_else(|| self.hardware.open(&work), Ok)?))
        });
        let (device, child) = match opened {
            Ok((device, child)) => (device, self.child.insert(child)),
            Err(error) => {
                self.host.give_up(holdings, of, Stage::Preparing, &error);
                return None;
            }
        };
        let room = self.hardware.abilities.memory - work.needs.memory;
        while (self.loaded.len() >= MAX_LOADED
            || self.loaded.iter().map(|loaded| loaded.work.needs.memory).sum::<u64>() > room)
            && let Some(unused) =
                self.loaded.iter().position(|loaded| !is_held(holdings, loaded.of))
        {
            child.send(Request::Unload(self.loaded.remove(unused).of), Vec::new());
        }
        self.loaded.push(Loaded::new((of, &work), device, child, inputs));
        self.watches.retain(|&of, _| is_held(holdings, of));
        if work.needs.custom {
            self.watches.entry(of).or_insert_with(|| Watch::new(&work));
        }
        Some(Step::Load(of))
    }

    /// Waits for the child. Nothing is lost if this is cancelled.
    pub async fn progress(&mut self, holdings: &Holdings) -> Progress {
        if let Some(until) = self.rest.filter(|_| self.steps.is_empty()) {
            sleep_until(until).await;
            return Progress::Rested;
        }
        let Some(child) = &mut self.child else { return std::future::pending().await };
        let (limit, otherwise) = match self.steps.front() {
            Some(Step::Load(of)) if !is_held(holdings, *of) && self.watches.contains_key(of) => {
                (UNWANTED_LAUNCH_LIMIT, Progress::Stuck)
            }
            Some(Step::Load(_)) => (LOAD_LIMIT, Progress::Hung(LOAD_LIMIT)),
            Some(Step::Launch { run, .. }) if holdings.is_wanted(run) => {
                let limit = self
                    .watches
                    .get(&run.of)
                    .map_or(LAUNCH_LIMIT, |watch| watch.time_for(run.range));
                (limit, Progress::Hung(limit))
            }
            Some(Step::Launch { .. }) => (UNWANTED_LAUNCH_LIMIT, Progress::Stuck),
            // It may be waiting for a slow line.
            None if self.loaded.iter().any(|loaded| is_held(holdings, loaded.of)) => {
                return std::future::pending().await;
            }
            None => {
                sleep_until(self.clock.since + LINGER).await;
                return Progress::Idle;
            }
        };
        let reply = match otherwise {
            Progress::Hung(_) => self.clock.within(limit, child.receive()).await,
            _ => timeout_at(self.clock.since + limit, child.receive()).await.ok(),
        };
        reply.map_or(otherwise, Progress::Stepped)
    }

    pub fn take(&mut self, progress: Progress, holdings: &mut Holdings, inputs: &Inputs) {
        self.clock.restart();
        match (progress, self.steps.pop_front()) {
            (Progress::Rested, _) => return,
            (Progress::Idle, _) => {
                self.end_child(holdings);
                return idlegrid_system::trim_memory();
            }
            (Progress::Stepped(reply), Some(step)) => {
                match reply.and_then(|reply| self.complete(&step, reply, holdings, inputs)) {
                    Ok(()) => return,
                    Err(error) => self.blame(&step, &error, false, holdings),
                }
            }
            (Progress::Hung(limit), Some(step)) => {
                let is_custom =
                    matches!(&step, Step::Launch { run, .. } if self.watches.contains_key(&run.of));
                let advice = if is_custom {
                    "; if it needs longer, raise `time_limit`, or lower a reduction's `batch`"
                } else {
                    ""
                };
                let error =
                    anyhow!("the kernel hung, and was ended after {} s{advice}", limit.as_secs());
                self.blame(&step, &error, true, holdings);
            }
            (Progress::Stuck, _) => {
                let name = &self.hardware.description.name;
                tracing::info!("ending a launch on {name} that is no longer wanted");
            }
            _ => {}
        }
        // After any error the driver's state is unknown, so the next launch gets a new child.
        self.end_child(holdings);
    }

    fn complete(
        &mut self,
        step: &Step,
        (reply, results): (Reply, Bytes),
        holdings: &mut Holdings,
        inputs: &Inputs,
    ) -> Result<()> {
        let out_of_turn = || anyhow!("the kernel process answered out of turn");
        let Reply::Done { busy } = reply else { return Err(out_of_turn()) };
        let busy = Duration::from(busy).min(LOAD_LIMIT * 2);
        let (run, parts) = match step {
            Step::Launch { run, parts } => (run, parts),
            Step::Load(of) => {
                let (name, seconds) = (&self.hardware.description.name, busy.as_secs_f64());
                tracing::info!("loaded job {} on {name} in {seconds:.2} s", of.job);
                return Ok(());
            }
        };
        self.watches.entry(run.of).and_modify(|watch| watch.on_launch(busy));
        let cost = self.pace.on_launch(busy, self.clock.since);
        let Some(at) = self.find(run.of) else { return Ok(()) };
        let Loaded { work, size, .. } = &mut self.loaded[at];
        size.measure(parts.end - parts.start, busy);
        let (per_block, blocks) = (u64::from(work.shape.parts), run.range.len());
        self.busy =
            if parts.start == run.range.start * per_block { cost } else { self.busy + cost };
        if parts.end == run.range.end * per_block {
            ensure!(results.len() == blocks as usize * work.shape.result_bytes(), out_of_turn());
            // A fast device on a slow line is as fast as the line.
            let fetching = inputs.fetch_time((blocks * work.block_slice_bytes()) as f64);
            holdings.finish(run, self.busy.max(fetching), &results);
        }
        Ok(())
    }

    fn blame(&mut self, step: &Step, error: &Error, has_hung: bool, holdings: &mut Holdings) {
        match step {
            Step::Load(of) | Step::Launch { run: Run { of, .. }, .. } if error.is::<Unsent>() => {
                self.host.give_up(holdings, *of, Stage::Preparing, error);
            }
            Step::Load(of) if self.host.cache.is_disk_full() => {
                self.host.give_up(holdings, *of, Stage::Preparing, &anyhow!("the disk is full"));
            }
            Step::Load(of) => self.host.give_up(holdings, *of, Stage::Building, error),
            Step::Launch { run, .. } => {
                if self
                    .watches
                    .get_mut(&run.of)
                    .is_some_and(|watch| watch.retries(run.range, has_hung))
                {
                    let (job, cause) =
                        (run.of.job, plain_text(&error.to_string(), MAX_FAILURE_BYTES));
                    tracing::info!("job {job}: {cause}; trying the launch's blocks singly");
                } else {
                    self.host.give_up(holdings, run.of, Stage::Computing(run), error);
                }
            }
        }
    }

    fn end_child(&mut self, holdings: &mut Holdings) {
        (self.child, self.unsent) = (None, None);
        self.loaded.clear();
        self.steps.clear();
        holdings.restart();
    }
}

fn is_held(holdings: &Holdings, of: RoundId) -> bool {
    holdings.rounds().any(|(held, _)| held == of)
}
