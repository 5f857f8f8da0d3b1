//! The scheduler against the agent's real logic, over a link that loses, repeats and delays.

use std::sync::Arc;
use std::time::Duration;

use idlegrid_common::holdings::{Holdings, Run};
use idlegrid_common::protocol::{DeviceInfo, Grant, LONG_POLL, SyncReply, SyncRequest};
use idlegrid_common::spec::Rule;
use idlegrid_common::{BlockShape, Digest, HostId, Order, RangeSet, SplitMix64, Work};

use super::bench::{Bench, blocks, round};
use crate::{Effect, Event, Scheduler, Ticket, Timing};

const STEP: Duration = Duration::from_millis(50);
const JOBS: [(Rule, u64); 2] = [(Rule::Adaptive, 1500), (Rule::Fac2, 700)];

struct Host {
    holdings: Holdings,
    blocks_a_step: u64,
    running: Option<Run>,
    /// The call under way, and when it is given up.
    call: Option<(Ticket, Duration)>,
    asleep_until: Duration,
}

struct World {
    bench: Bench,
    random: SplitMix64,
    hosts: Vec<Host>,
    in_transit: Vec<(Duration, Ticket, usize, SyncRequest)>,
    /// The store: the accepted blocks of each job.
    accepted: [RangeSet; 2],
    tickets: u64,
}

impl World {
    fn chance(&mut self, chance: f64) -> bool {
        self.random.fraction() < chance
    }

    fn new_host(&mut self) -> Host {
        Host {
            holdings: Holdings::new(DeviceInfo::default(), self.random.next_u64()),
            blocks_a_step: 1 + self.random.next_u64() % 4,
            running: None,
            call: None,
            asleep_until: Duration::ZERO,
        }
    }

    fn restart_server(&mut self) {
        self.bench.scheduler = Scheduler::new(Timing::default(), self.random.next_u64());
        for (job, (rule, blocks)) in JOBS.into_iter().enumerate() {
            self.bench.send(Event::Opened {
                of: round(job as u64),
                blocks,
                rule,
                accepted: self.accepted[job].clone(),
            });
        }
    }

    fn step_host(&mut self, index: usize) {
        let now = self.bench.now;
        if self.chance(0.001) {
            self.hosts[index] = self.new_host();
        } else if self.chance(0.002) {
            self.hosts[index].asleep_until = now + Duration::from_secs(20);
        }
        let (fails, copies) =
            (self.chance(0.003), [0, 1, 1, 1, 1, 1, 2][self.random.next_u64() as usize % 7]);
        let host = &mut self.hosts[index];
        if host.asleep_until > now {
            return;
        }
        match host.running.take() {
            Some(run) if fails => host.holdings.fail(run.of, "fault"),
            Some(run) => host.holdings.finish(&run, STEP, &vec![0; 4 * run.range.len() as usize]),
            None => {}
        }
        host.running = host.holdings.start(|_| host.blocks_a_step);
        if host.call.take_if(|(_, give_up)| *give_up <= now).is_some() {
            host.holdings.on_no_reply(now);
        }
        if host.holdings.call_due().is_some_and(|due| due <= now) {
            let (request, _) = host.holdings.begin_call(now, Vec::new());
            self.tickets += 1;
            host.call = Some((
                Ticket(self.tickets),
                now + if request.claims.is_empty() { LONG_POLL } else { 10 * STEP },
            ));
            for copy in 0..copies {
                let delay = STEP * (self.random.next_u64() % (3 + 100 * copy)) as u32;
                self.in_transit.push((
                    now + delay,
                    Ticket(self.tickets + (copy << 32)),
                    index,
                    request.clone(),
                ));
            }
        }
    }

    fn deliver(&mut self, ticket: Ticket, host: usize, request: SyncRequest) {
        for report in &request.reports {
            let of = request.claim(report.lease).unwrap().lease.of;
            let verdict = self.bench.scheduler.judge([(of, report.range)]).remove(0);
            let accepted = &mut self.accepted[of.job.0 as usize];
            assert!(verdict.intersection(accepted).is_empty(), "a block was accepted twice");
            accepted.extend(verdict.iter());
            self.bench.send(Event::Stored(of, verdict));
        }
        self.bench.send(Event::Called {
            ticket,
            host: HostId(host as u64),
            request: Box::new(request),
        });
    }

    fn answer(&mut self) {
        for effect in std::mem::take(&mut self.bench.effects) {
            let Effect::Answer(ticket, answer) = effect else { continue };
            let lost = self.chance(0.1);
            let waiting =
                self.hosts.iter_mut().find(|host| host.call.is_some_and(|(own, _)| own == ticket));
            let Some(host) = waiting.filter(|_| !lost) else { continue };
            let grants = answer.granted.into_iter().map(|lease| {
                let order = Order::sequential(JOBS[lease.of.job.0 as usize].1, 1);
                let shape = BlockShape { parts: 1, items: 1, floats: 1 };
                let work =
                    Work { kernel: String::new(), params: vec![], inputs: vec![], order, shape };
                Grant { lease, mac: Digest::of(b""), work: Arc::new(work) }
            });
            let reply = SyncReply {
                kept: answer.kept,
                grants: grants.collect(),
                next_call: answer.next_call.into(),
                ..SyncReply::default()
            };
            host.call = None;
            host.holdings.on_reply(self.bench.now, reply);
        }
    }
}

#[test]
fn every_block_is_accepted_once_and_every_job_ends() {
    for seed in 0..60 {
        let (random, accepted) = (SplitMix64::new(seed), Default::default());
        let mut world = World {
            bench: Bench::new(),
            random,
            hosts: vec![],
            in_transit: vec![],
            accepted,
            tickets: 0,
        };
        world.hosts = (0..4).map(|_| world.new_host()).collect();
        world.restart_server();
        while world.accepted != JOBS.map(|(_, count)| blocks(0, count)) {
            assert!(world.bench.now < Duration::from_secs(600), "seed {seed} never ends");
            world.bench.wait(STEP);
            if world.chance(0.002) {
                world.restart_server();
            }
            (0..world.hosts.len()).for_each(|host| world.step_host(host));
            let now = world.bench.now;
            for (_, ticket, host, request) in
                world.in_transit.extract_if(.., |call| call.0 <= now).collect::<Vec<_>>()
            {
                world.deliver(ticket, host, request);
            }
            world.answer();
        }
    }
}
