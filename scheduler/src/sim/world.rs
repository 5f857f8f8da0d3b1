//! The virtual clock, the lines, and a server whose store takes no time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use idlegrid_common::protocol::{Grant, Report, SyncReply, SyncRequest};
use idlegrid_common::spec::{Rule, RuleParams, Verify};
use idlegrid_common::{
    BlockId, BlockRange, DeviceId, Digest, HostId, JobId, Likeness, RoundId, Work,
};

use super::cheats::Store;
use super::host::{SHAPE, Session, Truth};
use super::scenario::{Departure, HORIZON, HostSpec, Profile, Scenario, ScenarioError, Window};
use super::trace::{Fate, Piece, Trace};
use crate::{
    Answer, Checks, Comparison, Costs, Effect, Event, Frames, Loop, Offer, Scheduler, Share,
    Ticket, Timing,
};

/// A run in which this many calls in a row bring no new block is taken never to end.
const MAX_FRUITLESS_CALLS: u64 = 5_000_000;
/// So is one in which no host does anything for this long, or ever will.
const PATIENCE: Duration = Duration::from_secs(3600);

/// How the scenario's job is to be scheduled.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// Its rule.
    pub rule: Rule,
    /// The rule's parameters.
    pub params: RuleParams,
    /// A cost map: what each block is expected to cost, in any unit. With frames, each of one.
    pub cost_map: Option<Vec<u32>>,
    /// Its frames, if it is an animation. Their size must divide the loop's.
    pub frames: Option<Frames>,
    /// How its results are checked.
    pub verify: Verify,
    /// Decides which blocks are checked, and which are spoiled.
    pub seed: u64,
}

/// What can be due for a host. Each is about one of its windows, and is void in any other.
enum Happening {
    Comes,
    Goes(Departure),
    Alarm,
    Call(Box<SyncRequest>),
    Reply(Box<SyncReply>),
    /// This one is the server's own.
    Compared(Box<(Comparison, Vec<(BlockRange, Likeness)>)>),
}

#[derive(Clone, Copy)]
struct Visit {
    host: u32,
    window: u32,
}

struct Host<'a> {
    window: u32,
    session: Option<Session<'a>>,
    alarm: Option<Duration>,
}

struct World<'a> {
    scenario: &'a Scenario,
    truth: &'a Truth<'a>,
    /// A grant but for its lease. Claims are not checked here, so any MAC will do.
    grant: (Arc<Work>, Digest),
    now: Duration,
    /// When anything last happened, other than to the scheduler alone.
    last_step: Duration,
    /// When, in what order among equals, and where in `happenings`.
    agenda: BinaryHeap<Reverse<(u64, u64, usize)>>,
    happenings: Vec<Option<(Visit, Happening)>>,
    vacant: Vec<usize>,
    planned: u64,
    hosts: Vec<Host<'a>>,
    scheduler: Scheduler,
    store: Store<'a>,
    /// Calls that await an answer, and since when.
    calls: HashMap<Ticket, (Visit, Duration)>,
    fruitless_calls: u64,
    is_finished: bool,
    has_failed: bool,
    trace: Trace,
}

/// Runs a scenario until every block of its job has reached the server.
pub fn simulate(scenario: &Scenario, policy: &Policy) -> Result<Trace, ScenarioError> {
    let profile = Profile::new(scenario);
    let order = match policy.frames {
        Some(Frames { blocks, learning, .. }) => policy.rule.order_of_frames(
            blocks,
            (profile.blocks() / blocks) as u32,
            learning.is_some(),
        ),
        None => policy.rule.order(profile.blocks(), 1),
    };
    let costs = policy.cost_map.as_ref().map_or(Costs::even(order.blocks), |map| {
        let cost = |BlockId(block)| map.get(block as usize).copied().unwrap_or(0);
        Costs::mapped((0..order.frame(0).end).map(|position| cost(order.block_at(position))))
            .repeated_over(order.blocks)
    });
    // Hosts that are there at time 0 already have a call waiting, as on any running grid.
    let zero = Duration::from_secs_f64(scenario.hosts.iter().map(|h| h.rtt).fold(1e-3, f64::max));
    let truth = Truth { profile, order, zero };
    let mut world = World::new(scenario, &truth, policy.seed);
    for (spec, id) in scenario.hosts.iter().zip(1..) {
        world.handle(Event::Met(HostId(id), spec.standing()));
    }
    while world.next_time().is_some_and(|time| time < zero) {
        world.step();
    }
    world.now = zero;
    let (of, key) = (RoundId::first(JobId(1)), Digest::of(&policy.seed.to_le_bytes()));
    let checks =
        Checks { verify: policy.verify, server_can_compute: scenario.server_speed.is_some(), key };
    let blocks = Box::new(Loop {
        checks,
        frames: policy.frames,
        ..Loop::new(costs, policy.rule, policy.params.clone())
    });
    world.handle(Event::Opened { of, blocks, share: Share::default(), stored: Vec::new() });
    while !world.is_finished {
        if let Some(problem) = world.dead_end(of) {
            return Err(ScenarioError(problem.into()));
        } else if world.next_time().is_none_or(|time| time.as_secs_f64() > HORIZON) {
            return Err(ScenarioError("the hosts leave for good before the job has ended".into()));
        } else if world.fruitless_calls > MAX_FRUITLESS_CALLS
            || (policy.rule != Rule::Adaptive && world.is_stuck())
        {
            return Err(ScenarioError(
                "the job does not end: a host keeps blocks that it never finishes".into(),
            ));
        }
        world.step();
    }
    let findings = world.scheduler.findings(of).unwrap_or_default();
    world.trace.honesty = world.store.honesty(findings.checking);
    for session in world.hosts.into_iter().filter_map(|host| host.session) {
        session.end(world.now, Fate::Cancelled, &mut world.trace.pieces);
    }
    Ok(world.trace.ended_at(world.now))
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario, truth: &'a Truth, seed: u64) -> Self {
        let work = Work::bare("", truth.order, SHAPE);
        let offline = |_| Host { window: 0, session: None, alarm: None };
        let mut world = Self {
            scenario,
            truth,
            grant: (Arc::new(work), Digest::of(b"")),
            now: Duration::ZERO,
            last_step: Duration::ZERO,
            agenda: BinaryHeap::new(),
            happenings: Vec::new(),
            vacant: Vec::new(),
            planned: 0,
            hosts: scenario.hosts.iter().map(offline).collect(),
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

    fn plan(&mut self, time: Duration, visit: Visit, happening: Happening) {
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
        self.hosts[visit.host as usize] = Host { window: visit.window, session: None, alarm: None };
        let windows = &self.scenario.hosts[visit.host as usize].online;
        let Some(&Window(start, end, how)) = windows.get(visit.window as usize) else { return };
        let at = |time: f64| self.truth.zero + Duration::from_secs_f64(time.min(2.0 * HORIZON));
        let (comes, goes) = (if start == 0.0 { self.now } else { at(start) }, end.map(at).zip(how));
        self.plan(comes, visit, Happening::Comes);
        if let Some((time, how)) = goes {
            self.plan(time, visit, Happening::Goes(how));
        }
    }

    /// Why checking will never let the job end, if that is so.
    fn dead_end(&self, of: RoundId) -> Option<&'static str> {
        const LACKS: &str = "the job does not end: it needs the opinion of another volunteer";
        let will_come = |(host, spec): (&Host, &HostSpec)| {
            spec.online.len() > host.window as usize + usize::from(host.session.is_some())
        };
        let is_alone = self.fruitless_calls > 0 || self.agenda.is_empty();
        let waits = is_alone && self.scheduler.progress(of).is_some_and(|own| own.lacks_volunteer);
        match self.has_failed {
            true => Some("the job fails: its results have no majority"),
            false => (waits && !self.hosts.iter().zip(&self.scenario.hosts).any(will_come))
                .then_some(LACKS),
        }
    }

    /// Whether nothing would ever change without an end game. It looks only now and then.
    fn is_stuck(&self) -> bool {
        let is_for_ever =
            |(host, spec): (&Host, &HostSpec)| match spec.online.get(host.window as usize) {
                Some(Window(_, end, _)) => {
                    end.is_none() && host.session.as_ref().is_some_and(Session::is_at_rest)
                }
                None => true,
            };
        (self.fruitless_calls + 1).is_multiple_of(100 * self.hosts.len() as u64)
            && self.hosts.iter().zip(&self.scenario.hosts).all(is_for_ever)
            && self.hosts.iter().filter_map(|host| host.session.as_ref()).any(Session::is_computing)
    }

    fn next_time(&self) -> Option<Duration> {
        let planned = self.agenda.peek().map(|&Reverse((time, ..))| Duration::from_nanos(time));
        // With nobody left to come, a round's own timer would go on for ever.
        let has_hope = planned.is_some() || self.now < self.last_step + PATIENCE;
        planned.into_iter().chain(self.scheduler.next_deadline().filter(|_| has_hope)).min()
    }

    fn step(&mut self) {
        self.now = self.next_time().unwrap_or(self.now).max(self.now);
        if self.scheduler.next_deadline().is_some_and(|deadline| deadline <= self.now) {
            return self.handle(Event::Tick);
        }
        let Some(Reverse((.., slot))) = self.agenda.pop() else { return };
        let Some((visit, happening)) = self.happenings[slot].take() else { return };
        self.vacant.push(slot);
        self.last_step = self.now;
        let (now, host) = (self.now, &mut self.hosts[visit.host as usize]);
        match happening {
            Happening::Call(request) => return self.serve(visit, request),
            Happening::Compared(done) => return self.handle(Event::Compared(done.0, done.1)),
            _ if host.window != visit.window => return,
            Happening::Alarm if host.alarm != Some(now) => return,
            Happening::Alarm => host.alarm = None,
            Happening::Comes => {
                let spec = &self.scenario.hosts[visit.host as usize];
                host.session = Some(Session::new(visit.host, spec, self.truth, self.planned));
            }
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
        let (now, host) = (self.now, &mut self.hosts[visit.host as usize]);
        let Some(session) = &mut host.session else { return };
        let busy_until = session.advance(now, &mut self.trace.pieces);
        let is_due = session.call_due().is_some_and(|due| due <= now);
        let request = is_due.then(|| session.begin_call(now, &mut self.trace.pieces));
        if let Some(alarm) = busy_until.into_iter().chain(session.call_due()).min()
            && host.alarm.is_none_or(|set| alarm < set)
        {
            host.alarm = Some(alarm);
            self.plan(alarm, visit, Happening::Alarm);
        }
        if let Some(request) = request {
            self.send(visit, Happening::Call(Box::new(request)));
        }
    }

    fn leave(&mut self, visit: Visit, how: Departure) {
        if let Some(mut session) = self.hosts[visit.host as usize].session.take() {
            let pieces: &mut Vec<Piece> = &mut self.trace.pieces;
            session.advance(self.now, pieces);
            let request = (how == Departure::Yield).then(|| session.begin_call(self.now, pieces));
            session.end(self.now, Fate::Lost, pieces);
            if let Some(request) = request {
                self.send(
                    visit,
                    Happening::Call(Box::new(SyncRequest { leaving: true, ..request })),
                );
            }
        }
        self.expect(Visit { window: visit.window + 1, ..visit });
    }

    fn send(&mut self, visit: Visit, message: Happening) {
        let one_way = Duration::from_secs_f64(self.scenario.hosts[visit.host as usize].rtt / 2.0);
        self.plan(self.now + one_way, visit, message);
    }

    fn serve(&mut self, visit: Visit, request: Box<SyncRequest>) {
        self.trace.calls += 1;
        self.fruitless_calls =
            if request.reports.is_empty() { self.fruitless_calls + 1 } else { 0 };
        let (ticket, host) = (Ticket(self.trace.calls), HostId(u64::from(visit.host) + 1));
        let (of, device) =
            (RoundId::first(JobId(1)), DeviceId { host, index: request.device.index });
        let time = self.now.saturating_sub(self.truth.zero).as_secs_f64();
        for &Report { range, lease, .. } in &request.reports {
            for judged in self.scheduler.judge([Offer { of, range, device, lease }]) {
                let delivery = self.store.append(host, range, judged, time);
                self.handle(Event::Stored(of, delivery));
            }
        }
        self.calls.insert(ticket, (visit, self.now));
        self.handle(Event::Called { ticket, host, request });
    }

    fn handle(&mut self, event: Event) {
        for effect in self.scheduler.handle(event, self.now) {
            match effect {
                Effect::Answer(ticket, answer) => self.answer(ticket, answer),
                Effect::Finished(_) => self.is_finished = true,
                Effect::Compare(asked) => {
                    let (outcome, time) = self.store.compare(asked, self.truth);
                    let done = Happening::Compared(Box::new((asked, outcome)));
                    self.plan(self.now + time, Visit { host: 0, window: 0 }, done);
                }
                Effect::Ruled(ruling) => self.store.rule(ruling),
                Effect::Failed(..) => self.has_failed = true,
                Effect::Expired(_) | Effect::FrameEnded(..) => {}
            }
        }
    }

    fn answer(&mut self, ticket: Ticket, Answer { kept, granted, next_call }: Answer) {
        let Some((visit, since)) = self.calls.remove(&ticket) else { return };
        self.trace.chunks += granted.len() as u64;
        let (work, mac) = &self.grant;
        let grant =
            |lease| Grant { lease, mac: *mac, work: Arc::clone(work), label: Default::default() };
        let reply = SyncReply {
            kept,
            grants: granted.into_iter().map(grant).collect(),
            next_call: next_call.into(),
            waited: (self.now - since).into(),
            ..SyncReply::default()
        };
        self.send(visit, Happening::Reply(Box::new(reply)));
    }
}
