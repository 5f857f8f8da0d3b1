//! A host while it is online: the agent's own `LeaseTable`, and a device that only takes time.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use idlegrid_api::Traffic;
use idlegrid_common::protocol::{DeviceInfo, LONGEST_SUSPENSION, SyncReply, SyncRequest};
use idlegrid_common::{BlockRange, BlockShape, JobId, LeaseId, MAX_RESULT_BYTES, Work};
use idlegrid_leases::{
    LAUNCH_TIME, LaunchSize, LeaseTable, Run, SuspendedTasks, UNWANTED_LAUNCH_LIMIT,
};

use crate::link::{Cache, Link};
use crate::scenario::{HORIZON, HostSpec, Profile};
use crate::tiles::{HostParts, Tiles};
use crate::trace::{Fate, Piece};
use crate::workload::SpawnedTree;

pub(crate) const SHAPE: BlockShape = BlockShape::summed(1, 1, 1);
/// Stands in for the bytes of any result.
pub(crate) static RESULTS: [u8; MAX_RESULT_BYTES] = [0; _];

/// The facts about the job that are hidden from both the scheduler and the agents.
pub(crate) struct Truth<'a> {
    pub profile: Profile<'a>,
    pub has_tasks: bool,
    pub work: Arc<Work>,
    pub tree: Option<SpawnedTree>,
    pub traffic: RefCell<Traffic>,
    /// The scenario's time 0 on the simulator's clock.
    pub zero: Duration,
}

impl Truth<'_> {
    /// The seconds that some blocks take at speed 1.
    pub fn cost(&self, range: BlockRange) -> f64 {
        let block = |at| match &self.tree {
            Some(tree) => tree.iteration_at(at),
            None => self.work.order.block_at(at),
        };
        (range.start..range.end).map(|at| self.profile.cost(block(at))).sum()
    }

    /// How long `work` takes a host that begins it at `start`.
    pub fn time_for(&self, spec: &HostSpec, start: Duration, work: f64) -> Duration {
        spec.time_for(start.saturating_sub(self.zero).as_secs_f64(), work)
    }
}

struct Launch {
    run: Run,
    start: Duration,
    end: Duration,
    is_cut_short: bool,
    /// How long a task had run before it was suspended.
    earlier: Duration,
}

/// A task that a host keeps frozen between two of its windows.
pub(crate) struct Frozen {
    task: SuspendedTasks,
    run: Run,
    since: Duration,
    ran_for: Duration,
    /// The seconds that it still needs at speed 1.
    work_left: f64,
}

/// One host, for one of the windows in which it is online.
pub(crate) struct Session<'a> {
    index: u32,
    spec: &'a HostSpec,
    truth: &'a Truth<'a>,
    lease_table: LeaseTable,
    pub link: Link,
    pub tiles: Tiles,
    size: LaunchSize,
    /// As in the agent, one more launch is queued behind the one that is running.
    running: Option<Launch>,
    queued: Option<Run>,
    loaded: Option<JobId>,
    /// Finished blocks that no call has carried yet.
    unsent: VecDeque<Piece>,
    /// How many blocks the call under way carries.
    in_call: u64,
}

impl<'a> Session<'a> {
    pub fn new(index: u32, spec: &'a HostSpec, truth: &'a Truth, run: u64, cache: Cache) -> Self {
        let mut link = Link::default();
        link.cache = cache;
        Self {
            link,
            tiles: Tiles::default(),
            index,
            spec,
            truth,
            lease_table: LeaseTable::new(DeviceInfo::default(), run),
            size: LaunchSize::new(SHAPE, 1),
            running: None,
            queued: None,
            loaded: None,
            unsent: VecDeque::new(),
            in_call: 0,
        }
    }

    /// Computes up to `now`, and returns when it next has something to do.
    pub fn advance(&mut self, now: Duration, trace: &mut Vec<Piece>) -> Option<Duration> {
        let host = self.index;
        let spec = self.spec;
        let truth = self.truth;
        if truth.work.tiling().is_some() {
            let lease_table = &mut self.lease_table;
            let down = &mut self.link.down;
            return self.tiles.advance(
                now,
                HostParts { host, spec, truth, lease_table, down },
                trace,
            );
        }
        self.link.fetch(now, &mut self.lease_table, spec, truth);
        let computing = self.compute(now, trace);
        computing.into_iter().chain(self.link.fetch(now, &mut self.lease_table, spec, truth)).min()
    }

    fn compute(&mut self, now: Duration, trace: &mut Vec<Piece>) -> Option<Duration> {
        loop {
            if let Some(launch) = self.running.take_if(|launch| launch.end <= now) {
                self.finish(&launch, trace);
            }
            // A heavy block takes several launches, and the next block is queued behind its last.
            let queue_at =
                self.running.as_ref().map_or(now, |Launch { run, start, end, .. }| {
                    if run.range.len() == 1 { end.saturating_sub(LAUNCH_TIME) } else { *start }
                });
            let pace = &self.lease_table.duty_cycle;
            let rest = pace.sleeping_until(now).filter(|_| self.running.is_none());
            let may_start = rest.is_none()
                && !pace.is_stopped(now)
                && (self.running.is_none() || pace.may_queue());
            if self.queued.is_none() && queue_at <= now && may_start {
                let most = if self.truth.has_tasks { 1 } else { self.size.parts() };
                self.queued = self
                    .lease_table
                    .start(|_, range| self.link.ready_blocks(self.truth, range, most));
            }
            if let Some(launch) = &self.running {
                return Some(if queue_at > now { queue_at } else { launch.end });
            }
            let Some(run) = self.queued.take() else { return rest };
            let end = now + self.time_for(run.range, now);
            self.loaded = Some(run.job_id);
            self.running =
                Some(Launch { run, start: now, end, is_cut_short: false, earlier: Duration::ZERO });
            self.cut_short_if_unwanted(now);
        }
    }

    /// Freezes the running task, if the job has tasks and one is running. Call it before the host's last call.
    pub fn suspend(&mut self, now: Duration, trace: &mut Vec<Piece>) -> Option<Frozen> {
        let launch = self.running.as_ref().filter(|it| self.truth.has_tasks && !it.is_cut_short)?;
        let run = launch.run.clone();
        let task = Some(self.lease_table.suspend(std::slice::from_ref(&run)))
            .filter(|it| !it.is_empty())?;
        let launch = self.running.take()?;
        let on_scenarios_clock =
            |time: Duration| time.saturating_sub(self.truth.zero).as_secs_f64();
        let work_left = self.spec.capacity(on_scenarios_clock(now), on_scenarios_clock(launch.end));
        // A host that has stopped for good has no capacity to measure by, and would never finish.
        let work_left = if launch.end.as_secs_f64() > HORIZON {
            self.truth.cost(launch.run.range)
        } else {
            work_left
        };
        let ran_for = launch.earlier + (now - launch.start);
        let fate = Fate::Suspended(launch.run.range.start);
        trace
            .push(Piece { fate, ..self.piece(&Launch { end: now, is_cut_short: true, ..launch }) });
        Some(Frozen { task, run, since: now, ran_for, work_left })
    }

    /// Goes on with a frozen task, unless it has been frozen for too long.
    pub fn resume(
        &mut self,
        now: Duration,
        Frozen { task, run, since, ran_for, work_left }: Frozen,
    ) {
        if now - since <= LONGEST_SUSPENSION {
            self.lease_table.resume(task);
            let end = now + self.truth.time_for(self.spec, now, work_left);
            self.loaded = Some(run.job_id);
            self.running =
                Some(Launch { run, start: now, end, is_cut_short: false, earlier: ran_for });
        }
    }

    pub fn is_computing(&self) -> bool {
        self.running.is_some()
    }

    /// Whether it has nothing to send, and nothing under way that will ever end.
    pub fn is_at_rest(&self) -> bool {
        let never_ends = |launch: &Launch| launch.end.as_secs_f64() > HORIZON;
        !self.lease_table.has_undelivered() && self.running.as_ref().is_none_or(never_ends)
    }

    pub fn call_due(&self) -> Option<Duration> {
        self.lease_table.call_due()
    }

    /// The server has aborted the epoch of this lease.
    pub fn abandon(&mut self, lease: LeaseId) {
        self.lease_table.abandon(lease);
    }

    /// Returns the request, and when its last byte will have left the host.
    pub fn begin_call(&mut self, now: Duration, trace: &mut Vec<Piece>) -> (SyncRequest, Duration) {
        let (request, payload) =
            self.lease_table.begin_call(now, self.loaded.into_iter().collect());
        self.truth.traffic.borrow_mut().uploaded += payload.len() as u64;
        let carried: u64 = request.reports.iter().map(|report| report.range.len()).sum();
        // The call that says that a host is leaving repeats the reports of the call that it
        // abandons.
        let mut fresh = carried - std::mem::replace(&mut self.in_call, carried).min(carried);
        while fresh > 0
            && let Some(mut piece) = self.unsent.pop_front()
        {
            if piece.range.len() > fresh {
                let rest = BlockRange::new(piece.range.start + fresh, piece.range.end);
                let whole = piece;
                let sent = BlockRange::new(piece.range.start, rest.start);
                let end = (piece.start + self.time_for(sent, piece.start)).min(whole.end);
                self.unsent.push_front(Piece { start: end, range: rest, ..whole });
                piece = Piece { end, range: sent, ..whole };
            }
            fresh -= piece.range.len();
            trace.push(Piece { fate: Fate::Sent(now), ..piece });
        }
        let request = SyncRequest { draw: self.spec.draw(), ..request };
        (request, self.link.up.carry(self.spec, now, payload.len() as u64))
    }

    pub fn on_reply(&mut self, now: Duration, reply: SyncReply) {
        self.lease_table.on_reply(now, reply);
        self.in_call = 0;
        self.cut_short_if_unwanted(now);
    }

    /// Ends the session, and returns the host's cache. Work that it has not sent gets this `fate`.
    pub fn end(mut self, now: Duration, fate: Fate, trace: &mut Vec<Piece>) -> Cache {
        trace.extend(self.unsent.iter().map(|&piece| Piece { fate, ..piece }));
        if let Some(launch) = self.running.take() {
            let launch = Launch { end: launch.end.min(now), is_cut_short: true, ..launch };
            trace.push(Piece { fate, ..self.piece(&launch) });
        }
        self.link.cache
    }

    /// Ends a launch early if it is no longer wanted. A heavy block stops after its current launch,
    /// and a launch that is stuck is killed.
    fn cut_short_if_unwanted(&mut self, now: Duration) {
        if let Some(launch) = self.running.as_mut().filter(|l| !self.lease_table.is_wanted(&l.run))
        {
            let stop = match launch.run.range.len() {
                1 => now + 2 * LAUNCH_TIME,
                _ => now.max(launch.start + UNWANTED_LAUNCH_LIMIT),
            };
            launch.is_cut_short |= stop < launch.end;
            launch.end = launch.end.min(stop);
        }
    }

    fn finish(&mut self, launch: &Launch, trace: &mut Vec<Piece>) {
        let run = &launch.run;
        let piece = self.piece(launch);
        let busy = self.lease_table.on_launch(run.job_id, launch.end - launch.start, launch.end);
        if !launch.is_cut_short {
            self.size.measure(run.range.len(), busy);
        }
        if launch.is_cut_short || !self.lease_table.is_wanted(run) {
            return trace.push(piece);
        }
        self.lease_table.finish(
            run,
            launch.earlier + busy,
            &RESULTS[..4 * run.range.len() as usize],
        );
        match self.unsent.back_mut() {
            Some(last)
                if (last.lease, last.end, last.range.end)
                    == (piece.lease, piece.start, piece.range.start) =>
            {
                last.end = piece.end;
                last.range.end = piece.range.end;
            }
            _ => self.unsent.push_back(piece),
        }
    }

    fn piece(&self, &Launch { ref run, start, end, is_cut_short, .. }: &Launch) -> Piece {
        let range = if is_cut_short { BlockRange::new(0, 0) } else { run.range };
        Piece { host: self.index, lease: run.lease, start, end, range, fate: Fate::Cancelled }
    }

    fn time_for(&self, range: BlockRange, start: Duration) -> Duration {
        self.truth.time_for(self.spec, start, self.truth.cost(range))
    }
}
