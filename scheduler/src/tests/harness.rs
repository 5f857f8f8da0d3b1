//! A scheduler on a virtual clock, and short ways to talk to it.

use std::collections::BTreeMap;
use std::time::Duration;

use idlegrid_api::spec::{Cut, Placement, Rule, RuleParams};
use idlegrid_common::protocol::{Claim, Lease, Report, SyncRequest};
use idlegrid_common::{
    AttemptId, BlockInput, BlockRange, BlockShape, Digest, HostId, JobId, RangeSet, Scalar,
    SliceStride, Slices, Work,
};

use crate::core::invariants::check_invariants;
use crate::{
    Answer, Arrangement, Costs, Delivery, Effect, Event, JobSetup, Obstacle, Progress, Scheduler,
    Share, Ticket, Timing,
};

pub struct Harness {
    pub scheduler: Scheduler,
    pub now: Duration,
    /// Effects that no test step has taken yet.
    pub effects: Vec<Effect>,
    attempts: u64,
}

pub fn blocks(start: u64, end: u64) -> RangeSet {
    BlockRange::new(start, end).into()
}

pub fn even(rule: Rule, blocks: u64) -> JobSetup {
    JobSetup::new(Costs::even(blocks), rule, RuleParams::default())
}

/// A loop in which each `every` blocks share a slice.
pub fn sliced(rule: Rule, blocks: u64, every: u32) -> Work {
    let file = Digest::of(b"");
    let count = (blocks as u32).div_ceil(every);
    let numbering = vec![SliceStride { every, count, step: 1 }];
    let slices = Slices {
        file,
        start: 0,
        end: count.into(),
        slice_bytes: 1,
        hashes: file,
        numbering,
        slots: 1,
    };
    Work {
        sliced: vec![slices],
        ..Work::of_kernel("", rule.order(blocks, every.into()), BlockShape::summed(1, 1, 1))
    }
}

pub fn placed(work: &Work, rule: Rule, placement: Placement, balancer: &str) -> JobSetup {
    let arrangement = Arrangement::new(work, rule, placement, &balancer.parse().unwrap(), 0);
    JobSetup { arrangement, group_size: work.order.group_size, ..even(rule, work.order.blocks) }
}

/// A stepped job of `tiles` tiles each way, with a checkpoint every ten steps.
pub fn stepped(tiles: u64, steps: u64, balancer: &str) -> (Work, JobSetup) {
    let cut = Cut { tile: Some(4), depth: None, checkpoint: Some(10) };
    let tiling = cut.tiling([4 * tiles; 2], 1, steps).unwrap();
    let block_input = BlockInput::Tiles { tiling, first: Digest::of(b"") };
    let work =
        Work::of_kernel("", tiling.order(), tiling.shape(Scalar::U8)).with_block_input(block_input);
    let blocks = placed(&work, Rule::Adaptive, Placement::Auto, balancer);
    (work, blocks)
}

pub fn claim(lease: &Lease, open: RangeSet) -> Claim {
    Claim { lease: lease.clone(), mac: Digest::of(b""), open }
}

/// A call that wants work and says that `held` is untouched.
pub fn asking(call: u64, held: &[Lease]) -> SyncRequest {
    let claims = held.iter().map(|lease| claim(lease, lease.ranges.clone())).collect();
    SyncRequest { call, claims, wants_work: true, ..SyncRequest::default() }
}

impl Harness {
    pub fn new() -> Self {
        Self {
            scheduler: Scheduler::new(Timing::default(), 1),
            now: Duration::ZERO,
            effects: Vec::new(),
            attempts: 0,
        }
    }

    pub fn with_job(rule: Rule, blocks: u64) -> Self {
        let mut harness = Self::new();
        harness.open(1, rule, blocks);
        harness
    }

    pub fn send(&mut self, event: Event) {
        self.effects.extend(self.scheduler.handle(event, self.now));
        check_invariants(&self.scheduler);
    }

    /// Answers the planning requests that are open.
    pub fn solve(&mut self) {
        while let Some(at) = self.effects.iter().position(|it| matches!(it, Effect::Plan(_)))
            && let Effect::Plan(planning_request) = self.effects.remove(at)
        {
            self.send(Event::Planned(planning_request.solve()));
        }
    }

    pub fn open(&mut self, job: u64, rule: Rule, blocks: u64) {
        self.open_loop(job, even(rule, blocks));
    }

    pub fn open_loop(&mut self, job: u64, blocks: JobSetup) {
        let blocks = Box::new(blocks);
        let share = Share::default();
        self.send(Event::Opened { job_id: JobId(job), blocks, share, stored: Vec::new() });
    }

    /// An attempt of a trusted host, accepted for all of its blocks.
    pub fn delivery(&mut self, range: BlockRange) -> Delivery {
        self.attempts += 1;
        let id = AttemptId(self.attempts);
        let host = HostId(u64::MAX);
        Delivery {
            id,
            host,
            range,
            accepted: range.into(),
            checks: Default::default(),
            is_void: false,
            unpaid: Default::default(),
        }
    }

    pub fn store(&mut self, job_id: JobId, blocks: RangeSet) {
        for range in blocks.iter() {
            let delivery = self.delivery(range);
            self.send(Event::Stored(job_id, delivery));
        }
    }

    pub fn progress(&self, job: u64) -> Progress {
        self.scheduler.progress(JobId(job)).unwrap()
    }

    pub fn obstacles(&self, job: u64) -> Option<BTreeMap<Obstacle, u64>> {
        self.scheduler.explain().obstacles(JobId(job))
    }

    pub fn wait(&mut self, time: Duration) {
        self.now += time;
        self.send(Event::Tick);
    }

    /// Makes a call, whose ticket is the host's number. `None` if it is kept waiting.
    pub fn call(&mut self, host: u64, request: SyncRequest) -> Option<Answer> {
        self.send(Event::Called {
            ticket: Ticket(host),
            host: HostId(host),
            request: Box::new(request),
        });
        self.answer_to(host)
    }

    pub fn answer_to(&mut self, host: u64) -> Option<Answer> {
        let mine =
            |effect: &mut Effect| matches!(effect, Effect::Answer(ticket, _) if ticket.0 == host);
        match self.effects.extract_if(.., mine).last() {
            Some(Effect::Answer(_, answer)) => Some(answer),
            _ => None,
        }
    }

    pub fn lease(&mut self, host: u64, request: SyncRequest) -> Lease {
        self.call(host, request).unwrap().granted.pop().unwrap()
    }

    /// Stores a whole lease, and makes the call that reports it at `rate` blocks a second.
    pub fn finishing(&mut self, call: u64, lease: &Lease, rate: f64) -> SyncRequest {
        self.store(lease.job_id, lease.ranges.clone());
        let report = |range: BlockRange| Report {
            lease: lease.id,
            range,
            busy: Duration::from_secs_f64(range.len() as f64 / rate).into(),
            bytes: 0,
            paces: Default::default(),
        };
        SyncRequest {
            claims: vec![claim(lease, RangeSet::default())],
            reports: lease.ranges.iter().map(report).collect(),
            loaded: vec![lease.job_id],
            ..asking(call, &[])
        }
    }
}
