//! A real scheduler, behind the same checks as the server makes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use idlegrid_common::protocol::{Grant, Lease, Report, SyncReply, SyncRequest, checks};
use idlegrid_common::{
    AccountId, AttemptId, BlockInput, DeviceId, Digest, HostId, JobId, LeaseId, Likeness, Packed,
    Work,
};
use idlegrid_scheduler::{
    Answer, Caps, Delivery, Effect, Event, Judgement, Offer, Scheduler, Standing, TaskEvent,
    Ticket, Timing,
};
use serde::Deserialize;

use crate::jobs::Job;

pub const HOSTS: u64 = 4;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Grid {
    jobs: Vec<Job>,
    /// How many of the hosts belong to volunteers.
    volunteers: u64,
    /// How many checks each volunteer's host has passed.
    passed: u16,
    /// The grid's cap on power, in watts.
    cap: Option<u16>,
}

pub struct Server {
    pub now: Duration,
    /// The replies that no device has taken yet.
    pub replies: Vec<(Ticket, SyncReply)>,
    scheduler: Scheduler,
    open_jobs: BTreeMap<JobId, Arc<Work>>,
    /// Who made each call, by its ticket.
    callers: Vec<HostId>,
    /// The leases that each host has been granted.
    signed: BTreeMap<HostId, Vec<Lease>>,
    stored: BTreeSet<(HostId, LeaseId, u64, u64)>,
    /// The attempts whose results match no other attempt's.
    wrong: BTreeSet<AttemptId>,
    /// For each job of tasks, how many are still to be added, if it is open.
    unadded_tasks: BTreeMap<JobId, Option<u64>>,
}

impl Server {
    pub fn new(grid: &Grid) -> Self {
        let mut server = Self {
            now: Duration::ZERO,
            replies: Vec::new(),
            scheduler: Scheduler::new(Timing::default(), 1),
            open_jobs: BTreeMap::new(),
            callers: Vec::new(),
            signed: BTreeMap::new(),
            stored: BTreeSet::new(),
            wrong: BTreeSet::new(),
            unadded_tasks: BTreeMap::new(),
        };
        let steps = grid.cap.map(|watts| vec![(Duration::ZERO, watts.into())]);
        server.handle(Event::CapsChanged(Caps { grid: steps, ..Caps::default() }));
        for host in 1..=grid.volunteers.min(HOSTS) {
            let volunteer = Some(AccountId(host));
            let passed = grid.passed.into();
            let standing = Standing { volunteer, passed, ..Standing::default() };
            server.handle(Event::StandingLoaded(HostId(host), standing));
        }
        for (id, job) in (1..=3).zip(&grid.jobs) {
            let Some(work) = job.work() else { continue };
            let job_id = JobId(id);
            let blocks = Box::new(job.blocks(&work));
            if job.has_tasks() {
                server
                    .unadded_tasks
                    .insert(job_id, job.is_open().then(|| work.order.blocks.div_ceil(2)));
            }
            server.open_jobs.insert(job_id, Arc::new(work));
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
        let unadded =
            self.unadded_tasks.iter_mut().find_map(|(&id, count)| Some((id, count.take()?)));
        if let Some((job_id, count)) = unadded {
            self.handle(Event::Tasks(job_id, TaskEvent::Added { count, most_in_lease: 4 }));
            self.handle(Event::Tasks(job_id, TaskEvent::Closed));
        }
        // The web pages may make these queries in any state, so they must not panic.
        for &job_id in self.open_jobs.keys() {
            self.scheduler.progress(job_id);
            self.scheduler.findings(job_id);
            self.scheduler.prospect(job_id);
            self.scheduler.explain().obstacles(job_id);
        }
    }

    /// Returns the ticket of the reply, or `None` if the call is refused. There is no payload, so the sizes of
    /// results are not checked. `is_wrong` says whether the results differ from all others, or for
    /// tasks whether they have failed.
    pub fn sync(
        &mut self,
        host: HostId,
        mut request: SyncRequest,
        is_wrong: bool,
    ) -> Option<Ticket> {
        let work_of = |job_id: JobId| self.open_jobs.get(&job_id).map(|work| &**work);
        self.make_genuine(host, &mut request);
        checks::check_limits(&request).ok()?;
        checks::check_claims(&request, work_of).ok()?;
        checks::trim_inventories(&mut request, work_of);
        let device = DeviceId { host, index: request.device.index };
        let mut offers = Vec::new();
        for report @ Report { lease, range, .. } in std::mem::take(&mut request.reports) {
            if let Some(claim) = request.claim(lease)
                && self.open_jobs.contains_key(&claim.lease.job_id)
                && checks::is_within_lease(&report, claim)
            {
                let job_id = claim.lease.job_id;
                let has_failed = is_wrong && self.unadded_tasks.contains_key(&job_id);
                let retriable = has_failed.then_some(range).into_iter().collect();
                offers.push(Offer { job_id, range, device, lease, retriable });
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

    /// Replaces each unknown lease with one that was granted to the host, since the fuzzer cannot
    /// guess a signature. An unknown id is used as an index, counting back from the host's latest
    /// lease.
    fn make_genuine(&self, host: HostId, request: &mut SyncRequest) {
        let Some(own) = self.signed.get(&host) else { return request.claims.clear() };
        let genuine = |id: LeaseId| {
            let counted = &own[own.len() - 1 - id.0 as usize % own.len()];
            own.iter().find(|lease| lease.id == id).unwrap_or(counted)
        };
        for claim in &mut request.claims {
            claim.lease = genuine(claim.lease.id).clone();
        }
        for report in &mut request.reports {
            report.lease = genuine(report.lease).id;
        }
        for failure in &mut request.failures {
            failure.lease = genuine(failure.lease).id;
        }
    }

    fn store(
        &mut self,
        offer: &Offer,
        Judgement { accepted, checks, unpaid, retried, .. }: Judgement,
        is_wrong: bool,
    ) {
        let &Offer { job_id, range, device, lease, .. } = offer;
        if !self.stored.insert((device.host, lease, range.start, range.end)) {
            return;
        }
        let id = AttemptId(self.stored.len() as u64);
        let host = device.host;
        self.wrong.extend(is_wrong.then_some(id));
        for position in retried.positions() {
            self.handle(Event::Tasks(job_id, TaskEvent::Failed(position, host)));
        }
        if let Some((work, progress)) =
            self.open_jobs.get(&job_id).zip(self.scheduler.progress(job_id))
            && let Some(BlockInput::Items { .. }) = work.block_input()
            && let children @ 1.. = (3 * accepted.len()).min(work.order.blocks - progress.blocks)
        {
            self.handle(Event::Spawned(job_id, device, children));
        }
        self.handle(Event::Stored(
            job_id,
            Delivery { id, host, range, accepted, checks, is_void: false, unpaid },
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
                        events
                            .extend(self.open_jobs.remove(&job_id).map(|_| Event::Closed(job_id)));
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
            let Some(work) = self.open_jobs.get(&lease.job_id).cloned() else { continue };
            let end = lease.ranges.iter().next_back().map(|last| last.end);
            assert!(end.is_some_and(|end| end <= work.order.blocks), "{lease:?} is not of its job");
            self.signed.entry(self.callers[ticket.0 as usize]).or_default().push(lease.clone());
            let has_items = matches!(work.block_input(), Some(BlockInput::Items { .. }));
            let items = Packed(vec![0; if has_items { lease.ranges.len() as usize } else { 0 }]);
            let mac = Digest([0; 32].into());
            let label = Default::default();
            grants.push(Grant { lease, mac, work, label, items, tasks: Vec::new() });
        }
        let next_call = next_call.into();
        let reply =
            SyncReply { kept, grants, next_call, wants_inventory, duty, ..Default::default() };
        self.replies.push((ticket, reply));
    }
}
