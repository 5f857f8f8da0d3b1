//! The virtual clock, and what happens to hosts on it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::time::Duration;

use idlegrid_common::protocol::{SyncReply, SyncRequest};
use idlegrid_common::stencil::Halo;
use idlegrid_common::{BlockRange, JobId, LeaseId, Likeness};
use idlegrid_scheduler::{Comparison, Event, Scheduler, Ticket, Timing};

use crate::cheats::Store;
use crate::host::{Frozen, Session, Truth};
use crate::link::Cache;
use crate::scenario::{Departure, HORIZON, Scenario, Window};
use crate::trace::{Fate, Piece, Trace};

/// A run in which no host has done anything for this long, and none is going to, is taken never to
/// end.
const IDLE_LIMIT: Duration = Duration::from_secs(3600);

/// Something that is scheduled to happen. A host's own events apply to one of its windows, and are
/// ignored in any other.
pub(crate) enum SimEvent {
    Arrives,
    Leaves(Departure),
    /// A host has something to do: a launch or a download ends, or a call is due.
    Alarm,
    Call(Box<SyncRequest>),
    Reply(Box<SyncReply>),
    /// A lease's halos reach the server.
    HalosSent(LeaseId, Vec<Halo>),
    /// Halos from other hosts reach the host of a lease.
    HalosReceived(LeaseId, Vec<Halo>),
    /// A host hears that the epoch of its lease is over.
    EpochEnded(LeaseId),
    /// The server has finished a comparison.
    Compared(Box<(Comparison, Vec<(BlockRange, Likeness)>)>),
}

/// A host's index, and the index of one of its windows.
#[derive(Clone, Copy)]
pub(crate) struct HostWindow {
    pub host: u32,
    pub window: u32,
}

#[derive(Default)]
pub(crate) struct SimHost<'a> {
    pub window: u32,
    pub session: Option<Session<'a>>,
    alarm: Option<Duration>,
    /// Its cache, while it is offline.
    cache: Cache,
    frozen: Option<Frozen>,
}

pub(crate) struct World<'a> {
    pub scenario: &'a Scenario,
    pub truth: &'a Truth<'a>,
    pub now: Duration,
    /// When anything other than a tick of the scheduler last happened.
    last_step: Duration,
    /// For each scheduled event: its time, its sequence number and its index in `events`.
    pub agenda: BinaryHeap<Reverse<(u64, u64, usize)>>,
    events: Vec<Option<(HostWindow, SimEvent)>>,
    vacant: Vec<usize>,
    planned: u64,
    pub hosts: Vec<SimHost<'a>>,
    pub scheduler: Scheduler,
    pub store: Store<'a>,
    /// The latest job.
    pub job_id: JobId,
    /// The host and the lease of each tile, during an epoch.
    pub owners: BTreeMap<u32, (u32, LeaseId)>,
    /// Calls that await an answer, and since when.
    pub calls: HashMap<Ticket, (HostWindow, Duration)>,
    pub tickets: u64,
    /// How many calls in a row have brought no result.
    pub fruitless_calls: u64,
    pub is_finished: bool,
    pub has_failed: bool,
    pub trace: Trace,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario, truth: &'a Truth, seed: u64) -> Self {
        let mut world = Self {
            scenario,
            truth,
            job_id: JobId(1),
            owners: BTreeMap::new(),
            tickets: 0,
            now: Duration::ZERO,
            last_step: Duration::ZERO,
            agenda: BinaryHeap::new(),
            events: Vec::new(),
            vacant: Vec::new(),
            planned: 0,
            hosts: scenario.hosts.iter().map(|_| SimHost::default()).collect(),
            scheduler: Scheduler::new(Timing::default(), seed),
            store: Store::new(scenario, seed),
            has_failed: false,
            calls: HashMap::new(),
            fruitless_calls: 0,
            is_finished: false,
            trace: Trace::new(truth),
        };
        (0..scenario.hosts.len() as u32)
            .for_each(|host| world.expect(HostWindow { host, window: 0 }));
        world
    }

    pub fn plan(&mut self, time: Duration, host_window: HostWindow, event: SimEvent) {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.events.push(None);
            self.events.len() - 1
        });
        self.events[slot] = Some((host_window, event));
        self.planned += 1;
        self.agenda.push(Reverse((time.as_nanos() as u64, self.planned, slot)));
    }

    /// Schedules a host's arrival and departure, if it has such a window.
    fn expect(&mut self, host_window: HostWindow) {
        let host = &mut self.hosts[host_window.host as usize];
        host.window = host_window.window;
        host.alarm = None;
        let windows = &self.scenario.hosts[host_window.host as usize].online;
        let Some(&Window(start, end, how)) = windows.get(host_window.window as usize) else {
            return;
        };
        let at = |time: f64| self.truth.zero + Duration::from_secs_f64(time.min(2.0 * HORIZON));
        let comes = if start == 0.0 { self.now } else { at(start) };
        let goes = end.map(at).zip(how);
        self.plan(comes, host_window, SimEvent::Arrives);
        if let Some((time, how)) = goes {
            self.plan(time, host_window, SimEvent::Leaves(how));
        }
    }

    pub fn next_time(&self) -> Option<Duration> {
        let planned = self.agenda.peek().map(|&Reverse((time, ..))| Duration::from_nanos(time));
        // With no host left to come, a job's own timer would go on firing for ever.
        let has_hope = planned.is_some() || self.now < self.last_step + IDLE_LIMIT;
        planned.into_iter().chain(self.scheduler.next_deadline().filter(|_| has_hope)).min()
    }

    pub fn step(&mut self) {
        self.now = self.next_time().unwrap_or(self.now).max(self.now);
        if self.scheduler.next_deadline().is_some_and(|deadline| deadline <= self.now) {
            return self.handle(Event::Tick);
        }
        let Some(Reverse((.., slot))) = self.agenda.pop() else { return };
        let Some((host_window, event)) = self.events[slot].take() else { return };
        self.vacant.push(slot);
        self.last_step = self.now;
        let now = self.now;
        let host = &mut self.hosts[host_window.host as usize];
        match event {
            SimEvent::Call(request) => return self.serve(host_window, request),
            SimEvent::HalosSent(lease, halos) => return self.relay(lease, halos),
            SimEvent::Compared(done) => return self.handle(Event::Compared(done.0, done.1)),
            _ if host.window != host_window.window => return,
            SimEvent::Alarm if host.alarm != Some(now) => return,
            SimEvent::Alarm => host.alarm = None,
            SimEvent::Arrives => {
                let spec = &self.scenario.hosts[host_window.host as usize];
                let cache = std::mem::take(&mut host.cache);
                let mut session =
                    Session::new(host_window.host, spec, self.truth, self.planned, cache);
                if let Some(frozen) = host.frozen.take() {
                    session.resume(now, frozen);
                }
                host.session = Some(session);
            }
            SimEvent::HalosReceived(lease, halos) => {
                let Some(session) = &mut host.session else { return };
                session.tiles.received.extend(halos.into_iter().map(|halo| (lease, halo)));
            }
            SimEvent::EpochEnded(lease) => {
                let Some(session) = &mut host.session else { return };
                session.abandon(lease);
            }
            SimEvent::Reply(reply) => {
                let Some(session) = &mut host.session else { return };
                session.on_reply(now, *reply);
            }
            SimEvent::Leaves(how) => return self.leave(host_window, how),
        }
        self.work(host_window);
    }

    /// Lets a host compute and call, and sets its alarm.
    fn work(&mut self, host_window: HostWindow) {
        let now = self.now;
        let host = &mut self.hosts[host_window.host as usize];
        let Some(session) = &mut host.session else { return };
        let busy_until = session.advance(now, &mut self.trace.pieces);
        let halos = Some(std::mem::take(&mut session.tiles.to_send)).filter(|it| !it.is_empty());
        let halos = halos.zip(self.truth.work.tiling()).zip(session.tiles.lease()).map(
            |((halos, tiling), lease)| {
                let bytes = tiling.bytes_of(&halos) as u64;
                let spec = &self.scenario.hosts[host_window.host as usize];
                self.truth.traffic.borrow_mut().uploaded += bytes;
                (SimEvent::HalosSent(lease, halos), session.link.up.carry(spec, now, bytes))
            },
        );
        let is_due = session.call_due().is_some_and(|due| due <= now);
        let request = is_due.then(|| session.begin_call(now, &mut self.trace.pieces));
        if let Some(alarm) = busy_until.into_iter().chain(session.call_due()).min()
            && host.alarm.is_none_or(|set| alarm < set)
        {
            host.alarm = Some(alarm);
            self.plan(alarm, host_window, SimEvent::Alarm);
        }
        let call = request.map(|(request, time)| (SimEvent::Call(Box::new(request)), time));
        halos
            .into_iter()
            .chain(call)
            .for_each(|(message, time)| self.send(time, host_window, message));
    }

    fn leave(&mut self, host_window: HostWindow, how: Departure) {
        if let Some(mut session) = self.hosts[host_window.host as usize].session.take() {
            let pieces: &mut Vec<Piece> = &mut self.trace.pieces;
            session.advance(self.now, pieces);
            if how == Departure::Yield {
                self.hosts[host_window.host as usize].frozen = session.suspend(self.now, pieces);
            }
            let request = (how == Departure::Yield).then(|| session.begin_call(self.now, pieces));
            self.hosts[host_window.host as usize].cache = session.end(self.now, Fate::Lost, pieces);
            if let Some((request, time)) = request {
                let request = Box::new(SyncRequest { leaving: true, ..request });
                self.send(time, host_window, SimEvent::Call(request));
            }
        }
        self.expect(HostWindow { window: host_window.window + 1, ..host_window });
    }

    /// Sends a message to or from a host. Its last byte leaves at `time`.
    pub fn send(&mut self, time: Duration, host_window: HostWindow, message: SimEvent) {
        let one_way =
            Duration::from_secs_f64(self.scenario.hosts[host_window.host as usize].rtt / 2.0);
        self.plan(time + one_way, host_window, message);
    }

    /// A host's present window.
    pub fn host_window(&self, host: u32) -> HostWindow {
        HostWindow { host, window: self.hosts[host as usize].window }
    }
}
