//! The scheduler against the agent's real logic, in small steps of time, with several jobs and a
//! link that can lose, repeat, delay and reorder.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use idlegrid_api::spec::{Rule, RuleParams, Verify};
use idlegrid_common::protocol::{DeviceInfo, Grant, LONG_POLL, SyncReply, SyncRequest};
use idlegrid_common::{
    BlockRange, BlockShape, DeviceId, Digest, HostId, JobId, Order, RangeSet, SplitMix64, Work,
};
use idlegrid_leases::{LeaseTable, Run, Stage};

use super::harness::Harness;
use super::store::TestStore;
use crate::core::invariants::job_state;
use crate::{
    Checks, Costs, Effect, Event, Fault, JobSetup, Offer, PlanningRequest, Scheduler, Share,
    Ticket, Timing,
};

pub const STEP: Duration = Duration::from_millis(50);

pub struct TestHost {
    lease_table: LeaseTable,
    pub blocks_a_step: u64,
    /// Every launch on it fails.
    pub is_broken: bool,
    pub failures: u32,
    running: Option<Run>,
    /// The call under way, and when it is given up.
    call: Option<(Ticket, Duration)>,
    pub asleep_until: Duration,
}

pub struct TestJob {
    blocks: JobSetup,
    work: Arc<Work>,
    pub share: Share,
    /// What the store has.
    pub accepted: RangeSet,
    /// Blocks computed, accepted or not.
    pub computed: u64,
    /// A launch that has any of these fails.
    pub poison: RangeSet,
    pub fault: Option<Fault>,
    pub is_finished: bool,
    /// The frames that have ended, and how often one has been taken back.
    pub ended: BTreeSet<u32>,
    pub reopenings: u32,
}

impl TestJob {
    fn revoke(&mut self, blocks: &RangeSet) {
        self.accepted = self.accepted.difference(blocks);
        let Some(frames) = self.blocks.frames else { return };
        for position in blocks.iter().flat_map(|range| range.start..range.end) {
            self.reopenings += u32::from(self.ended.remove(&((position / frames.blocks) as u32)));
        }
    }

    pub fn is_done(&self) -> bool {
        self.accepted.len() == self.blocks.costs.blocks()
    }
}

pub struct TestGrid {
    pub harness: Harness,
    pub random: SplitMix64,
    /// Whether the link, the agents and the server misbehave.
    pub is_chaotic: bool,
    pub hosts: Vec<TestHost>,
    /// Indexed by job id.
    pub jobs: Vec<TestJob>,
    pub store: TestStore,
    in_transit: Vec<(Duration, Ticket, usize, SyncRequest)>,
    /// These are answered one step later.
    planning_requests: Vec<PlanningRequest>,
    tickets: u64,
}

impl TestGrid {
    pub fn new(hosts: usize, seed: u64) -> Self {
        Self::of_volunteers(&vec![None; hosts], seed)
    }

    /// One host for each entry: lent by that volunteer, or trusted if it is `None`.
    pub fn of_volunteers(volunteers: &[Option<u64>], seed: u64) -> Self {
        let hosts = volunteers.len();
        let mut grid = Self {
            harness: Harness::new(),
            random: SplitMix64::new(seed),
            is_chaotic: false,
            hosts: vec![],
            jobs: vec![],
            store: TestStore::new(volunteers),
            in_transit: vec![],
            planning_requests: vec![],
            tickets: 0,
        };
        grid.hosts = (0..hosts).map(|_| grid.new_host(4)).collect();
        grid.restart();
        grid.run_for(2 * STEP);
        grid
    }

    pub fn submit(&mut self, rule: Rule, blocks: u64, share: Share) -> usize {
        self.submit_with(rule, Costs::even(blocks), share)
    }

    pub fn submit_with(&mut self, rule: Rule, costs: Costs, share: Share) -> usize {
        self.submit_loop(JobSetup::new(costs, rule, RuleParams::default()), share)
    }

    pub fn submit_checked(
        &mut self,
        blocks: u64,
        verify: Verify,
        server_can_compute: bool,
    ) -> usize {
        let key = Digest::of(&self.random.next_u64().to_le_bytes());
        let plain = JobSetup::new(Costs::even(blocks), Rule::Adaptive, RuleParams::default());
        let checks = Checks { verify, server_can_compute, key };
        self.submit_loop(JobSetup { checks, ..plain }, Share::default())
    }

    pub fn submit_loop(&mut self, blocks: JobSetup, share: Share) -> usize {
        let order = Order::sequential(blocks.costs.blocks(), 1);
        self.submit_work((Work::of_kernel("", order, BlockShape::summed(1, 1, 1)), blocks), share)
    }

    pub fn submit_work(&mut self, (work, blocks): (Work, JobSetup), share: Share) -> usize {
        let none = RangeSet::default;
        self.jobs.push(TestJob {
            work: work.into(),
            blocks,
            share,
            accepted: none(),
            computed: 0,
            poison: none(),
            fault: None,
            is_finished: false,
            ended: BTreeSet::new(),
            reopenings: 0,
        });
        self.open(self.jobs.len() - 1);
        self.jobs.len() - 1
    }

    pub fn change(&mut self, job: usize, share: Share) {
        self.jobs[job].share = share;
        self.harness.send(Event::ShareChanged(JobId(job as u64), share));
    }

    pub fn run_for(&mut self, time: Duration) {
        (0..time.as_millis() / STEP.as_millis()).for_each(|_| self.step());
    }

    /// Returns how many seconds it took.
    #[track_caller]
    pub fn run_until(&mut self, holds: impl Fn(&Self) -> bool) -> f64 {
        let began = self.harness.now;
        while !holds(self) {
            assert!(self.harness.now - began < Duration::from_secs(900), "it never happens");
            self.step();
        }
        (self.harness.now - began).as_secs_f64()
    }

    pub fn step(&mut self) {
        self.harness.wait(STEP);
        for planning_request in std::mem::take(&mut self.planning_requests) {
            self.harness.send(Event::Planned(planning_request.solve()));
        }
        if self.has_mishap(0.002) {
            self.restart();
        }
        (0..self.hosts.len()).for_each(|host| self.step_host(host));
        let now = self.harness.now;
        for (_, ticket, host, request) in
            self.in_transit.extract_if(.., |call| call.0 <= now).collect::<Vec<_>>()
        {
            self.deliver(ticket, host, request);
        }
        self.carry_out_effects();
    }

    /// Starts the scheduler again from what is stored.
    pub fn restart(&mut self) {
        self.planning_requests.clear();
        self.harness.effects.retain(|effect| !matches!(effect, Effect::Plan(_)));
        self.harness.scheduler = Scheduler::new(Timing::default(), self.random.next_u64());
        for (&standing, host) in self.store.standings.iter().zip(0..) {
            self.harness.send(Event::StandingLoaded(HostId(host), standing));
        }
        (0..self.jobs.len()).for_each(|job| self.open(job));
        self.carry_out_effects();
    }

    pub fn has_mishap(&mut self, chance: f64) -> bool {
        self.is_chaotic && self.random.fraction() < chance
    }

    fn new_host(&mut self, blocks_a_step: u64) -> TestHost {
        TestHost {
            lease_table: LeaseTable::new(DeviceInfo::default(), self.random.next_u64()),
            blocks_a_step,
            is_broken: false,
            failures: 0,
            running: None,
            call: None,
            asleep_until: Duration::ZERO,
        }
    }

    fn open(&mut self, id: usize) {
        let TestJob { blocks, share, is_finished, .. } = &self.jobs[id];
        let job_id = JobId(id as u64);
        if !is_finished {
            let blocks = Box::new(blocks.clone());
            let stored = self.store.deliveries(job_id);
            self.harness.send(Event::Opened { job_id, blocks, share: *share, stored });
        }
    }

    fn step_host(&mut self, index: usize) {
        let now = self.harness.now;
        if self.has_mishap(0.001) {
            let speed = 1 + self.random.next_u64() % 8;
            self.hosts[index] = self.new_host(speed);
        } else if self.has_mishap(0.002) {
            self.hosts[index].asleep_until = now + Duration::from_secs(self.random.next_u64() % 40);
        }
        let is_unlucky = self.has_mishap(0.003);
        let copies = if self.has_mishap(0.15) { 0 } else { 1 + u64::from(self.has_mishap(0.15)) };
        let host = &mut self.hosts[index];
        if host.asleep_until > now {
            return;
        }
        let epoch = host.lease_table.epochs().next().map(|grant| grant.lease.clone());
        if let Some(lease) = epoch {
            let open = host
                .lease_table
                .upcoming()
                .filter(|(job_id, ..)| *job_id == lease.job_id)
                .map(|it| it.2);
            for tile in open.collect::<RangeSet>().positions().take(host.blocks_a_step as usize) {
                host.lease_table.finish_tile(
                    lease.id,
                    tile,
                    STEP / host.blocks_a_step as u32,
                    &[0; 16],
                );
            }
        }
        if let Some(run) = host.running.take() {
            let job = &mut self.jobs[run.job_id.0 as usize];
            if is_unlucky || host.is_broken || job.poison.within(run.range).next().is_some() {
                host.failures += 1;
                host.lease_table.fail(run.job_id, Stage::Computing(&run), "fault");
            } else {
                job.computed += run.range.len();
                host.lease_table.finish(&run, STEP, &vec![0; 4 * run.range.len() as usize]);
            }
        }
        host.running = host.lease_table.start(|_, _| host.blocks_a_step);
        if host.call.take_if(|(_, give_up)| *give_up <= now).is_some() {
            host.lease_table.on_no_reply(now);
        }
        if host.lease_table.call_due().is_some_and(|due| due <= now) {
            let (request, _) = host.lease_table.begin_call(now, Vec::new());
            self.tickets += 1;
            let long_poll = if request.claims.is_empty() { LONG_POLL } else { Duration::ZERO };
            host.call = Some((Ticket(self.tickets), now + long_poll + 10 * STEP));
            for copy in 0..copies {
                let steps =
                    self.random.next_u64() % if self.is_chaotic { 3 + 100 * copy } else { 1 };
                let ticket = Ticket(self.tickets + (copy << 32));
                self.in_transit.push((now + STEP * steps as u32, ticket, index, request.clone()));
            }
        }
    }

    fn deliver(&mut self, ticket: Ticket, host: usize, request: SyncRequest) {
        for report in &request.reports {
            let job_id = request.claim(report.lease).unwrap().lease.job_id;
            let device = DeviceId { host: HostId(host as u64), index: request.device.index };
            let offer = Offer {
                job_id,
                range: report.range,
                device,
                lease: report.lease,
                retriable: Default::default(),
            };
            let judged = self.harness.scheduler.judge([offer.clone()]).remove(0);
            let job = &mut self.jobs[job_id.0 as usize];
            // Whatever has become of its lease, a result is accepted for exactly the blocks that
            // have none, so it can overwrite nothing.
            let state = job_state(&self.harness.scheduler, job_id);
            if !state.is_some_and(|state| state.ledger.is_barred(device.host)) {
                assert_eq!(judged.accepted, RangeSet::from(report.range).difference(&job.accepted));
            }
            if let Some(delivery) = self.store.append(offer, judged) {
                job.accepted.extend(delivery.accepted.iter());
                self.harness.send(Event::Stored(job_id, delivery));
                self.carry_out_effects();
            }
        }
        self.harness.send(Event::Called {
            ticket,
            host: HostId(host as u64),
            request: Box::new(request),
        });
    }

    fn carry_out_effects(&mut self) {
        while !self.harness.effects.is_empty() {
            match self.harness.effects.remove(0) {
                Effect::Answer(ticket, answer) if !self.has_mishap(0.1) => {
                    self.answer(ticket, answer)
                }
                Effect::Finished(job_id) => {
                    let job = &mut self.jobs[job_id.0 as usize];
                    assert!(job.is_done() && !std::mem::replace(&mut job.is_finished, true));
                }
                Effect::FrameEnded(job_id, frame) => {
                    let job = &mut self.jobs[job_id.0 as usize];
                    let size = job.blocks.frames.unwrap().blocks;
                    let first = u64::from(frame) * size;
                    assert!(job.accepted.covers(BlockRange::new(first, first + size)));
                    job.ended.insert(frame);
                }
                Effect::Plan(planning_request) => self.planning_requests.push(planning_request),
                Effect::Failed(job_id, fault) => self.jobs[job_id.0 as usize].fault = Some(fault),
                Effect::Compare(asked) => {
                    self.harness.send(Event::Compared(asked, self.store.compare(asked)));
                }
                Effect::Decided(verdict) => {
                    if let crate::Verdict::Revoked { job_id, blocks, .. } = &verdict {
                        self.jobs[job_id.0 as usize].revoke(blocks);
                    }
                    self.store.apply(verdict);
                }
                _ => {}
            }
        }
    }

    fn answer(&mut self, ticket: Ticket, answer: crate::Answer) {
        let is_caller = |host: &&mut TestHost| host.call.is_some_and(|(own, _)| own == ticket);
        let Some(host) = self.hosts.iter_mut().find(is_caller) else { return };
        let grants = answer.granted.into_iter().map(|lease| {
            let work = Arc::clone(&self.jobs[lease.job_id.0 as usize].work);
            let (label, items) = Default::default();
            Grant { lease, mac: Digest::of(b""), work, label, items, tasks: Vec::new() }
        });
        let kept = answer.kept;
        let next_call = answer.next_call.into();
        let waited =
            host.call.take().filter(|&(_, give_up)| give_up > self.harness.now + 10 * STEP);
        let waited = waited.map(|(_, give_up)| self.harness.now + LONG_POLL + 10 * STEP - give_up);
        let grants = grants.collect();
        let waited = waited.unwrap_or_default().into();
        let reply = SyncReply { kept, grants, next_call, waited, ..SyncReply::default() };
        host.lease_table.on_reply(self.harness.now, reply);
    }
}
