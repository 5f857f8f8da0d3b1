//! How long balancing a large stepped job delays the calls of its agents.
//!
//! The server answers no call while the scheduler handles an event, but does answer them while a balancer
//! runs on another thread. Both are timed here, over a few epochs, with fake hosts that report made-up times.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use idlegrid_api::spec::{Balancer, Cut, Flow, Placement, Rule};
use idlegrid_common::protocol::{Claim, Lease, MAX_ENTRIES, Micros, Paces, Report, SyncRequest};
use idlegrid_common::stencil::Tiling;
use idlegrid_common::{AttemptId, BlockInput, BlockRange, Digest, HostId, JobId, Scalar, Work};
use idlegrid_console::{Outcome, count_parser};
use idlegrid_runner::terminal::table;
use idlegrid_scheduler::{
    Arrangement, Costs, Delivery, Effect, Event, JobSetup, Scheduler, Ticket, Timing,
};
use serde_json::json;

#[derive(Args)]
pub struct Balance {
    /// Tiles along each side of the square plate
    #[arg(long, value_name = "N", default_value = "100", value_parser = count_parser(128))]
    across: usize,
    /// How many hosts
    #[arg(long, value_name = "N", default_value = "16", value_parser = count_parser(1000))]
    hosts: usize,
}

/// One job with one balancer.
struct BalancedJob {
    tiling: Tiling,
    scheduler: Scheduler,
    events: VecDeque<Event>,
    attempts: u64,
    longest_event: Duration,
    longest_balancing: Duration,
}

impl Balance {
    pub fn run(self) -> Result<Outcome> {
        let cut = Cut { tile: Some(128), depth: None, checkpoint: Some(800) };
        let tiling = cut.tiling([128 * self.across as u64; 2], 4, 3000)?;
        let heading = ["balancer", "balancing, ms", "longest event, ms"];
        let mut rows = vec![heading.map(String::from).to_vec()];
        let mut all = Vec::new();
        for (name, balancer) in Balancer::all_for(Flow::Stepped) {
            let [event, balancing] =
                self.time_job(tiling, &balancer)?.map(|time| time.as_secs_f64() * 1e3);
            rows.push(vec![name.into(), format!("{balancing:.1}"), format!("{event:.2}")]);
            all.push(
                json!({"balancer": name, "balancing_ms": balancing, "longest_event_ms": event}),
            );
        }
        Ok(Outcome {
            text: table(&rows),
            json: json!({"blocks": tiling.tiles(), "balancers": all}),
        })
    }

    /// Runs a job to its end. Returns the longest event, and the longest run of the balancer.
    fn time_job(&self, tiling: Tiling, balancer: &Balancer) -> Result<[Duration; 2]> {
        let block_input = BlockInput::Tiles { tiling, first: Digest::of(b"") };
        let work = Work::of_kernel("", tiling.order(), tiling.shape(Scalar::F32))
            .with_block_input(block_input);
        let arrangement = Arrangement::new(&work, Rule::Adaptive, Placement::Auto, balancer, 0);
        let plain =
            JobSetup::new(Costs::even(work.order.blocks), Rule::Adaptive, Default::default());
        let job_id = JobId(1);
        let blocks = Box::new(JobSetup { arrangement, ..plain });
        let opened =
            Event::Opened { job_id, blocks, share: Default::default(), stored: Vec::new() };
        let calls = (1..=self.hosts as u64).map(|host| call(host, SyncRequest::default()));
        let scheduler = Scheduler::new(Timing::default(), 0);
        let events = calls.chain([opened]).collect();
        let mut run = BalancedJob {
            tiling,
            scheduler,
            events,
            attempts: 0,
            longest_event: Duration::ZERO,
            longest_balancing: Duration::ZERO,
        };
        while let Some(event) = run.events.pop_front() {
            run.handle(event);
        }
        ensure!(
            run.scheduler.progress(job_id).is_some_and(|it| it.stored == it.blocks),
            "the job did not end"
        );
        Ok([run.longest_event, run.longest_balancing])
    }
}

fn call(host: u64, request: SyncRequest) -> Event {
    let request =
        SyncRequest { wants_work: true, latency: Micros(2000), bandwidth: 50_000_000, ..request };
    Event::Called { ticket: Ticket(host), host: HostId(host), request: Box::new(request) }
}

impl BalancedJob {
    fn handle(&mut self, event: Event) {
        let began = Instant::now();
        let effects = self.scheduler.handle(event, Duration::ZERO);
        self.longest_event = self.longest_event.max(began.elapsed());
        for effect in effects {
            match effect {
                Effect::Plan(planning_request) => {
                    let began = Instant::now();
                    self.events.push_back(Event::Planned(planning_request.solve()));
                    self.longest_balancing = self.longest_balancing.max(began.elapsed());
                }
                Effect::Answer(Ticket(host), answer) => {
                    for lease in &answer.granted {
                        self.compute(host, lease);
                    }
                }
                _ => {}
            }
        }
    }

    /// Reports a lease in as many calls as it takes, and asks for the next. Hosts are up to eight times apart in
    /// speed, and a disc of tiles costs five times the others.
    fn compute(&mut self, host: u64, lease: &Lease) {
        let tiling = self.tiling;
        let mut open = lease.ranges.clone();
        while !open.is_empty() {
            let mut reports = Vec::new();
            for range @ BlockRange { start, .. } in
                std::iter::from_fn(|| open.take_first(1)).take(MAX_ENTRIES)
            {
                let (epoch, tile) = tiling.at(start);
                let is_costly = (tile % tiling.across).pow(2) + (tile / tiling.across).pow(2)
                    < tiling.tiles() / 3;
                let superstep_micros = if is_costly { 5000 } else { 1000 } / (1 + host % 8);
                let busy = Micros(superstep_micros * tiling.supersteps_of(epoch).len() as u64);
                reports.push(Report {
                    lease: lease.id,
                    range,
                    busy,
                    bytes: 0,
                    paces: Paces::default(),
                });
                self.attempts += 1;
                let id = AttemptId(self.attempts);
                let accepted = range.into();
                let checks = Default::default();
                let delivery = Delivery {
                    id,
                    host: HostId(host),
                    range,
                    accepted,
                    checks,
                    is_void: false,
                    unpaid: Default::default(),
                };
                self.events.push_back(Event::Stored(lease.job_id, delivery));
            }
            let claims =
                vec![Claim { lease: lease.clone(), mac: Digest::of(b""), open: open.clone() }];
            // Each call needs a new number, or the scheduler takes it for a retry.
            self.events.push_back(call(
                host,
                SyncRequest { call: self.attempts, claims, reports, ..Default::default() },
            ));
        }
        self.events
            .push_back(call(host, SyncRequest { call: self.attempts, ..Default::default() }));
    }
}
