//! What one event costs the scheduler, on a fleet and a loop far beyond any test.
//!
//! A whole job is run, from its first chunk to the work stealing at its end, on a virtual clock. The
//! hosts are simple fakes. Their speeds differ up to a hundredfold, and some vanish. Only the scheduler is timed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use idlegrid_api::spec::{Rule, RuleParams};
use idlegrid_common::protocol::{Claim, Paces, Report, SyncRequest};
use idlegrid_common::{AttemptId, DeviceId, Digest, HostId, JobId, SplitMix64};
use idlegrid_console::{Outcome, count_parser};
use idlegrid_scheduler::{
    Answer, Costs, Delivery, Effect, Event, JobSetup, Judgement, Offer, Scheduler, Share, Ticket,
    Timing,
};
use serde_json::json;

/// The job's ideal time, if no host vanished.
const SECONDS: f64 = 120.0;
const ROUND_TRIP: Duration = Duration::from_millis(20);
/// The share of hosts that vanish at some time in the job.
const VANISHING: f64 = 0.05;

#[derive(Args)]
pub struct Schedule {
    /// How many hosts
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = count_parser(1_000_000))]
    hosts: usize,
    /// The length of the loop, each iteration a block
    #[arg(long, value_name = "N", default_value_t = 1_000_000_000_000,
          value_parser = clap::value_parser!(u64).range(1..=1_000_000_000_000_000))]
    iterations: u64,
}

struct FakeHost {
    /// Blocks a second.
    rate: f64,
    vanishes_at: Duration,
    calls: u64,
    claims: Vec<Claim>,
    /// The time up to which the host's computing has been reported.
    since: Duration,
}

impl FakeHost {
    fn call(&mut self, now: Duration) -> SyncRequest {
        let mut reports = Vec::new();
        for claim in &mut self.claims {
            let time_for = |blocks: u64| Duration::from_secs_f64(blocks as f64 / self.rate);
            let finished = |since| (now.saturating_sub(since).as_secs_f64() * self.rate) as u64;
            while let Some(range) = claim.open.take_first(finished(self.since)) {
                let lease = claim.lease.id;
                let busy = time_for(range.len());
                self.since += busy;
                reports.push(Report {
                    lease,
                    range,
                    busy: busy.into(),
                    bytes: 0,
                    paces: Paces::default(),
                });
            }
        }
        self.calls += 1;
        SyncRequest {
            call: self.calls,
            claims: self.claims.clone(),
            reports,
            wants_work: self.blocks_left() == 0,
            round_trip: ROUND_TRIP.into(),
            ..SyncRequest::default()
        }
    }

    /// Applies the scheduler's answer, and returns the time of the host's next call.
    fn on_answer(&mut self, now: Duration, answer: Answer, mac: Digest) -> Duration {
        self.claims.retain_mut(|claim| {
            let kept = answer.kept.iter().find(|kept| kept.lease == claim.lease.id);
            kept.inspect(|kept| claim.open = kept.ranges.clone()).is_some()
        });
        if self.claims.is_empty() {
            self.since = now + ROUND_TRIP / 2;
        }
        let granted = answer.granted.into_iter();
        self.claims.extend(granted.map(|lease| Claim { open: lease.ranges.clone(), lease, mac }));
        let ends = self.since + Duration::from_secs_f64(self.blocks_left() as f64 / self.rate);
        ends.clamp(now, now + answer.next_call) + ROUND_TRIP / 2
    }

    fn blocks_left(&self) -> u64 {
        self.claims.iter().map(|claim| claim.open.len()).sum()
    }
}

struct TimedRun {
    scheduler: Scheduler,
    hosts: Vec<FakeHost>,
    mac: Digest,
    /// The time of each host's next call, and the host's index.
    calls: BinaryHeap<Reverse<(Duration, usize)>>,
    now: Duration,
    is_finished: bool,
    events: u64,
    /// The real time spent in the scheduler.
    spent: Duration,
}

impl Schedule {
    pub fn run(self) -> Result<Outcome> {
        let job_id = JobId(1);
        let mut run = self.set_up();
        for host in 0..self.hosts {
            run.call(host);
        }
        let blocks = Box::new(JobSetup::new(
            Costs::even(self.iterations),
            Rule::default(),
            RuleParams::default(),
        ));
        run.send(Event::Opened { job_id, blocks, share: Share::default(), stored: Vec::new() });
        while !run.is_finished {
            let call = run.calls.peek().map(|call| call.0.0);
            let tick = run.scheduler.next_deadline();
            run.now = call.into_iter().chain(tick).min().context("every host has vanished")?;
            if call != Some(run.now) {
                run.send(Event::Tick);
            } else if let Some(Reverse((_, host))) = run.calls.pop() {
                run.call(host);
            }
        }
        let events = run.events;
        let micros = 1e6 * run.spent.as_secs_f64() / run.events as f64;
        let calls: u64 = run.hosts.iter().map(|host| host.calls).sum();
        let per_call = micros * events as f64 / calls as f64;
        Ok(Outcome {
            text: format!(
                "{micros:.2} microseconds an event, and {per_call:.2} a call with its results \
                 ({events} events, {} hosts, {} iterations)",
                self.hosts, self.iterations
            ),
            json: json!({"micros_per_event": micros, "micros_per_call": per_call, "events": events, "makespan": run.now.as_secs_f64()}),
        })
    }

    fn set_up(&self) -> TimedRun {
        let mut random = SplitMix64::new(0);
        let speeds: Vec<f64> = (0..self.hosts).map(|_| 100f64.powf(random.fraction())).collect();
        let scale = self.iterations as f64 / SECONDS / speeds.iter().sum::<f64>();
        let host = |speed: &f64| {
            let draw = random.fraction() / VANISHING;
            let vanishes_at =
                if draw < 1.0 { Duration::from_secs_f64(SECONDS * draw) } else { Duration::MAX };
            FakeHost {
                rate: speed * scale,
                vanishes_at,
                calls: 0,
                claims: Vec::new(),
                since: Duration::ZERO,
            }
        };
        TimedRun {
            scheduler: Scheduler::new(Timing::default(), 0),
            hosts: speeds.iter().map(host).collect(),
            mac: Digest::of(b""),
            calls: BinaryHeap::new(),
            now: Duration::ZERO,
            is_finished: false,
            events: 0,
            spent: Duration::ZERO,
        }
    }
}

impl TimedRun {
    fn call(&mut self, index: usize) {
        if self.hosts[index].vanishes_at <= self.now {
            return;
        }
        let request = Box::new(self.hosts[index].call(self.now));
        let job_id = JobId(1);
        let host = HostId(index as u64 + 1);
        for &Report { range, lease, .. } in &request.reports {
            let device = DeviceId { host, index: request.device.index };
            let began = Instant::now();
            let judged = self.scheduler.judge([Offer {
                job_id,
                range,
                device,
                lease,
                retriable: Default::default(),
            }]);
            self.spent += began.elapsed();
            for Judgement { accepted, checks, .. } in judged {
                let id = AttemptId(self.events + 1);
                self.send(Event::Stored(
                    job_id,
                    Delivery {
                        id,
                        host,
                        range,
                        accepted,
                        checks,
                        is_void: false,
                        unpaid: Default::default(),
                    },
                ));
            }
        }
        self.send(Event::Called { ticket: Ticket(index as u64), host, request });
    }

    fn send(&mut self, event: Event) {
        let began = Instant::now();
        let effects = self.scheduler.handle(event, self.now);
        self.spent += began.elapsed();
        self.events += 1;
        for effect in effects {
            match effect {
                Effect::Answer(Ticket(index), answer) => {
                    let time = self.hosts[index as usize].on_answer(self.now, answer, self.mac);
                    self.calls.push(Reverse((time, index as usize)));
                }
                Effect::Finished(_) => self.is_finished = true,
                _ => {}
            }
        }
    }
}
