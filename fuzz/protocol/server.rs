//! A real scheduler, behind no more checks than `server/src/grid/sync.rs` makes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use idlegrid_common::protocol::{
    Grant, Lease, MAX_DEVICES, MAX_ENTRIES, Report, SyncReply, SyncRequest,
};
use idlegrid_common::{
    AccountId, AttemptId, BlockInput, DeviceId, Digest, HostId, JobId, LeaseId, Likeness, Packed,
    Work,
};
use idlegrid_scheduler::{
    Answer, Caps, Delivery, Effect, Event, Judgement, Offer, Scheduler, Standing, Ticket, Timing,
};
use serde::Deserialize;

use crate::jobs::Job;

pub const HOSTS: u64 = 4;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Grid {
    jobs: Vec<Job>,
    /// So many hosts are lent by volunteers, and have passed so many checks.
    volunteers: u64,
    passed: u16,
    /// In watts.
    cap: Option<u16>,
}

pub struct Server {
    pub now: Duration,
    /// Those that no device has taken yet.
    pub replies: Vec<(Ticket, SyncReply)>,
    scheduler: Scheduler,
    rounds: BTreeMap<JobId, Arc<Work>>,
    /// Who made each call, by its ticket.
    callers: Vec<HostId>,
    signed: BTreeMap<HostId, Vec<Lease>>,
    stored: BTreeSet<(HostId, LeaseId, u64, u64)>,
    wrong: BTreeSet<AttemptId>,
}

impl Server {
    pub fn new(grid: &Grid) -> Self {
        let (now, replies, rounds, callers, signed, stored, wrong) = Default::default();
        let scheduler = Scheduler::new(Timing::default(), 1);
        let mut server = Self { now, replies, scheduler, rounds, callers, signed, stored, wrong };
        let steps = grid.cap.map(|watts| vec![(Duration::ZERO, watts.into())]);
        server.handle(Event::Capped(Caps { grid: steps, ..Caps::default() }));
        for host in 1..=grid.volunteers.min(HOSTS) {
            let volunteer = Some(AccountId(host));
            let passed = grid.passed.into();
            let standing = Standing { volunteer, passed, ..Standing::default() };
            server.handle(Event::Met(HostId(host), standing));
        }
        for (id, job) in (1..=3).zip(&grid.jobs) {
            let Some(work) = job.work() else { continue };
            let job_id = JobId(id);
            let blocks = Box::new(job.blocks(&work));
            server.rounds.insert(job_id, Arc::new(work));
            server.handle(Event::Opened { job_id, blocks, share: job.share(), stored: Vec::new() });
        }
        server
    }

    pub fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(deadline) = self.scheduler.next_deadline().filter(|&at| at <= end) {
            self.now = self.now.max(deadline);
            self.handle(Event::Tick);
        }
        self.now = end;
        // The pages ask these at any time.
        for &job_id in self.rounds.keys() {
            self.scheduler.progress(job_id);
            self.scheduler.findings(job_id);
            self.scheduler.prospect(job_id);
        }
    }

    /// `None` if the call is refused.
    pub fn sync(
        &mut self,
        host: HostId,
        mut request: SyncRequest,
        is_wrong: bool,
    ) -> Option<Ticket> {
        let SyncRequest { claims, reports, failures, loaded, usage, cache_inventories, .. } =
            &request;
        let lists = [
            claims.len(),
            reports.len(),
            failures.len(),
            loaded.len(),
            usage.len(),
            cache_inventories.len(),
        ];
        let ranges = claims.iter().map(|claim| claim.open.iter().count());
        if lists.into_iter().chain(ranges).any(|length| length > MAX_ENTRIES)
            || usize::from(request.device.index.0) >= MAX_DEVICES
        {
            return None;
        }
        self.make_genuine(host, &mut request);
        self.trim_inventories(&mut request);
        let device = DeviceId { host, index: request.device.index };
        let mut offers = Vec::new();
        for report @ Report { lease, range, .. } in std::mem::take(&mut request.reports) {
            if let Some(Lease { job_id, ranges, .. }) = request.claim(lease).map(|it| &it.lease)
                && self.rounds.contains_key(job_id)
                && !range.is_empty()
                && ranges.covers(range)
            {
                offers.push(Offer { job_id: *job_id, range, device, lease });
                request.reports.push(report);
            }
        }
        for (offer, judged) in offers.iter().zip(self.scheduler.judge(offers.clone())) {
            self.store(offer, judged, is_wrong);
        }
        let ticket = Ticket(self.callers.len() as u64);
        self.callers.push(host);
        self.handle(Event::Called { ticket, host, request: Box::new(request) });
        Some(ticket)
    }

    /// No MAC can be guessed, so an unknown lease stands for one that the host has had, counted from its last.
    fn make_genuine(&self, host: HostId, request: &mut SyncRequest) {
        let Some(own) = self.signed.get(&host) else { return request.claims.clear() };
        let genuine = |id: LeaseId| {
            let counted = &own[own.len() - 1 - id.0 as usize % own.len()];
            own.iter().find(|lease| lease.id == id).unwrap_or(counted)
        };
        request.claims.iter_mut().for_each(|it| it.lease = genuine(it.lease.id).clone());
        request.reports.iter_mut().for_each(|it| it.lease = genuine(it.lease).id);
        request.failures.iter_mut().for_each(|it| it.lease = genuine(it.lease).id);
    }

    fn trim_inventories(&self, SyncRequest { cache_inventories, claims, .. }: &mut SyncRequest) {
        cache_inventories.retain_mut(|cache_inventory| {
            let works = claims.iter().filter_map(|claim| self.rounds.get(&claim.lease.job_id));
            let input =
                works.flat_map(|work| &work.sliced).find(|it| it.hashes == cache_inventory.hashes);
            input
                .inspect(|it| cache_inventory.slices.0.truncate(it.count().div_ceil(8) as usize))
                .is_some()
        });
    }

    fn store(
        &mut self,
        offer: &Offer,
        Judgement { accepted, checks, .. }: Judgement,
        is_wrong: bool,
    ) {
        let &Offer { job_id, range, device, lease } = offer;
        if !self.stored.insert((device.host, lease, range.start, range.end)) {
            return;
        }
        let id = AttemptId(self.stored.len() as u64);
        let host = device.host;
        self.wrong.extend(is_wrong.then_some(id));
        if let Some((work, progress)) =
            self.rounds.get(&job_id).zip(self.scheduler.progress(job_id))
            && let Some(BlockInput::Items { .. }) = work.block_input()
            && let children @ 1.. = (3 * accepted.len()).min(work.order.blocks - progress.blocks)
        {
            self.handle(Event::Spawned(job_id, device, children));
        }
        self.handle(Event::Stored(
            job_id,
            Delivery { id, host, range, accepted, checks, is_void: false },
        ));
    }

    fn handle(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for effect in self.scheduler.handle(event, self.now) {
                match effect {
                    Effect::Answer(ticket, answer) => self.answer(ticket, answer),
                    Effect::Plan(planning_request) => {
                        events.push_back(Event::Planned(planning_request.solve()))
                    }
                    Effect::Compare(asked) => {
                        let mut both = asked.other.into_iter().chain([asked.attempt]);
                        let differ = both.any(|attempt| self.wrong.contains(&attempt));
                        let likeness = if differ { Likeness::Different } else { Likeness::Same };
                        events.push_back(Event::Compared(asked, vec![(asked.range, likeness)]));
                    }
                    Effect::Finished(job_id) | Effect::Failed(job_id, _) => {
                        events.extend(self.rounds.remove(&job_id).map(|_| Event::Closed(job_id)));
                    }
                    _ => {}
                }
            }
        }
    }

    fn answer(&mut self, ticket: Ticket, answer: Answer) {
        let Answer { kept, granted, next_call, wants_inventory, duty } = answer;
        let mut grants = Vec::new();
        for lease in granted {
            let Some(work) = self.rounds.get(&lease.job_id).cloned() else { continue };
            let end = lease.ranges.iter().next_back().map(|last| last.end);
            assert!(end.is_some_and(|end| end <= work.order.blocks), "{lease:?} is not of its job");
            self.signed.entry(self.callers[ticket.0 as usize]).or_default().push(lease.clone());
            let has_tasks = matches!(work.block_input(), Some(BlockInput::Items { .. }));
            let tasks = Packed(vec![0; if has_tasks { lease.ranges.len() as usize } else { 0 }]);
            let mac = Digest([0; 32].into());
            let label = Default::default();
            grants.push(Grant { lease, mac, work, label, tasks });
        }
        let next_call = next_call.into();
        let reply =
            SyncReply { kept, grants, next_call, wants_inventory, duty, ..Default::default() };
        self.replies.push((ticket, reply));
    }
}
