//! The virtual clock, and what happens to hosts on it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::time::Duration;

use idlegrid_common::protocol::{SyncReply, SyncRequest};
use idlegrid_common::stencil::Halo;
use idlegrid_common::{BlockRange, JobId, LeaseId, Likeness};
use idlegrid_scheduler::{Comparison, Event, Scheduler, Ticket, Timing};

use crate::cheats::Store;
use crate::host::{Session, Truth};
use crate::line::Cache;
use crate::scenario::{Departure, HORIZON, Scenario, Window};
use crate::trace::{Fate, Piece, Trace};

/// A run in which no host does anything for this long, or ever will, is taken never to end.
const PATIENCE: Duration = Duration::from_secs(3600);

/// What can be due for a host. Each is about one of its windows, and is void in any other.
pub(crate) enum Happening {
    Comes,
    Goes(Departure),
    Alarm,
    Call(Box<SyncRequest>),
    Reply(Box<SyncReply>),
    /// A lease's halos reach the server; others' reach it; and so does the word that its epoch is over.
    Sent(LeaseId, Vec<Halo>),
    Heard(LeaseId, Vec<Halo>),
    CalledOff(LeaseId),
    /// This one is the server's own.
    Compared(Box<(Comparison, Vec<(BlockRange, Likeness)>)>),
}

#[derive(Clone, Copy)]
pub(crate) struct Visit {
    pub host: u32,
    pub window: u32,
}

#[derive(Default)]
pub(crate) struct Host<'a> {
    pub window: u32,
    pub session: Option<Session<'a>>,
    alarm: Option<Duration>,
    /// While it has no session.
    cache: Cache,
}

pub(crate) struct World<'a> {
    pub scenario: &'a Scenario,
    pub truth: &'a Truth<'a>,
    pub now: Duration,
    /// When anything last happened, other than to the scheduler alone.
    last_step: Duration,
    /// When, in what order among equals, and where in `happenings`.
    pub agenda: BinaryHeap<Reverse<(u64, u64, usize)>>,
    happenings: Vec<Option<(Visit, Happening)>>,
    vacant: Vec<usize>,
    planned: u64,
    pub hosts: Vec<Host<'a>>,
    pub scheduler: Scheduler,
    pub store: Store<'a>,
    /// The latest job.
    pub job_id: JobId,
    /// The host and the lease of each tile, during an epoch.
    pub owners: BTreeMap<u32, (u32, LeaseId)>,
    /// Calls that await an answer, and since when.
    pub calls: HashMap<Ticket, (Visit, Duration)>,
    pub tickets: u64,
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
            happenings: Vec::new(),
            vacant: Vec::new(),
            planned: 0,
            hosts: scenario.hosts.iter().map(|_| Host::default()).collect(),
            scheduler: Scheduler::new(Timing::default(), seed),
            store: Store::new(scenario, seed),
            has_failed: false,
            calls: HashMap::new(),
            fruitless_calls: 0,
            is_finished: false,
            trace: Trace::new(truth),
        };
        (0..scenario.hosts.len() as u32).for_each(|host| world.expect(Visit { host, window: 0 }));
        world
    }

    pub fn plan(&mut self, time: Duration, visit: Visit, happening: Happening) {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.happenings.push(None);
            self.happenings.len() - 1
        });
        self.happenings[slot] = Some((visit, happening));
        self.planned += 1;
        self.agenda.push(Reverse((time.as_nanos() as u64, self.planned, slot)));
    }

    /// Plans a host's coming and going, if it has such a window.
    fn expect(&mut self, visit: Visit) {
        let host = &mut self.hosts[visit.host as usize];
        (host.window, host.alarm) = (visit.window, None);
        let windows = &self.scenario.hosts[visit.host as usize].online;
        let Some(&Window(start, end, how)) = windows.get(visit.window as usize) else { return };
        let at = |time: f64| self.truth.zero + Duration::from_secs_f64(time.min(2.0 * HORIZON));
        let comes = if start == 0.0 { self.now } else { at(start) };
        let goes = end.map(at).zip(how);
        self.plan(comes, visit, Happening::Comes);
        if let Some((time, how)) = goes {
            self.plan(time, visit, Happening::Goes(how));
        }
    }

    pub fn next_time(&self) -> Option<Duration> {
        let planned = self.agenda.peek().map(|&Reverse((time, ..))| Duration::from_nanos(time));
        // With nobody left to come, a round's own timer would go on for ever.
        let has_hope = planned.is_some() || self.now < self.last_step + PATIENCE;
        planned.into_iter().chain(self.scheduler.next_deadline().filter(|_| has_hope)).min()
    }

    pub fn step(&mut self) {
        self.now = self.next_time().unwrap_or(self.now).max(self.now);
        if self.scheduler.next_deadline().is_some_and(|deadline| deadline <= self.now) {
            return self.handle(Event::Tick);
        }
        let Some(Reverse((.., slot))) = self.agenda.pop() else { return };
        let Some((visit, happening)) = self.happenings[slot].take() else { return };
        self.vacant.push(slot);
        self.last_step = self.now;
        let now = self.now;
        let host = &mut self.hosts[visit.host as usize];
        match happening {
            Happening::Call(request) => return self.serve(visit, request),
            Happening::Sent(lease, halos) => return self.relay(lease, halos),
            Happening::Compared(done) => return self.handle(Event::Compared(done.0, done.1)),
            _ if host.window != visit.window => return,
            Happening::Alarm if host.alarm != Some(now) => return,
            Happening::Alarm => host.alarm = None,
            Happening::Comes => {
                let spec = &self.scenario.hosts[visit.host as usize];
                let cache = std::mem::take(&mut host.cache);
                host.session =
                    Some(Session::new(visit.host, spec, self.truth, self.planned, cache));
            }
            Happening::Heard(lease, halos) => {
                let Some(session) = &mut host.session else { return };
                session.tiles.heard.extend(halos.into_iter().map(|halo| (lease, halo)));
            }
            Happening::CalledOff(lease) => host.session.iter_mut().for_each(|it| it.abandon(lease)),
            Happening::Reply(reply) => {
                let Some(session) = &mut host.session else { return };
                session.on_reply(now, *reply);
            }
            Happening::Goes(how) => return self.leave(visit, how),
        }
        self.work(visit);
    }

    /// Lets a host compute and call, and sets its alarm.
    fn work(&mut self, visit: Visit) {
        let now = self.now;
        let host = &mut self.hosts[visit.host as usize];
        let Some(session) = &mut host.session else { return };
        let busy_until = session.advance(now, &mut self.trace.pieces);
        let halos = Some(std::mem::take(&mut session.tiles.to_send)).filter(|it| !it.is_empty());
        let halos = halos.zip(self.truth.work.tiling()).zip(session.tiles.lease()).map(
            |((halos, tiling), lease)| {
                let bytes = tiling.bytes_of(&halos) as u64;
                let spec = &self.scenario.hosts[visit.host as usize];
                self.truth.traffic.borrow_mut().uploaded += bytes;
                (Happening::Sent(lease, halos), session.line.up.carry(spec, now, bytes))
            },
        );
        let is_due = session.call_due().is_some_and(|due| due <= now);
        let request = is_due.then(|| session.begin_call(now, &mut self.trace.pieces));
        if let Some(alarm) = busy_until.into_iter().chain(session.call_due()).min()
            && host.alarm.is_none_or(|set| alarm < set)
        {
            host.alarm = Some(alarm);
            self.plan(alarm, visit, Happening::Alarm);
        }
        let call = request.map(|(request, time)| (Happening::Call(Box::new(request)), time));
        halos.into_iter().chain(call).for_each(|(message, time)| self.send(time, visit, message));
    }

    fn leave(&mut self, visit: Visit, how: Departure) {
        if let Some(mut session) = self.hosts[visit.host as usize].session.take() {
            let pieces: &mut Vec<Piece> = &mut self.trace.pieces;
            session.advance(self.now, pieces);
            let request = (how == Departure::Yield).then(|| session.begin_call(self.now, pieces));
            self.hosts[visit.host as usize].cache = session.end(self.now, Fate::Lost, pieces);
            if let Some((request, time)) = request {
                let request = Box::new(SyncRequest { leaving: true, ..request });
                self.send(time, visit, Happening::Call(request));
            }
        }
        self.expect(Visit { window: visit.window + 1, ..visit });
    }

    /// Sends something to or from a host, the last of which leaves at `time`.
    pub fn send(&mut self, time: Duration, visit: Visit, message: Happening) {
        let one_way = Duration::from_secs_f64(self.scenario.hosts[visit.host as usize].rtt / 2.0);
        self.plan(time + one_way, visit, message);
    }

    /// A host's present window.
    pub fn visit(&self, host: u32) -> Visit {
        Visit { host, window: self.hosts[host as usize].window }
    }
}
