//! Runs a scenario's job from its submission to its end, or to the proof that it has none.

use std::cell::RefCell;
use std::time::Duration;

use idlegrid_api::spec::{Balancer, Flow, Placement, Rule, RuleParams, SiteName, Verify};
use idlegrid_common::{BlockId, Digest, HostId, JobId};
use idlegrid_scheduler::{Arrangement, Checks, Costs, Due, Event, Frames, JobSetup, Share};

use crate::cheats::Store;
use crate::host::{Session, Truth};
use crate::scenario::{HORIZON, HostSpec, Profile, Scenario, ScenarioError, Window};
use crate::trace::{EarlierRun, Fate, Trace};
use crate::workload::SpawnedTree;
use crate::world::{SimHost, World};

/// A run in which this many calls in a row bring no new block is taken never to end.
const MAX_FRUITLESS_CALLS: u64 = 5_000_000;

/// How the scenario's job is to be scheduled.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// The chunk rule.
    pub rule: Rule,
    /// The rule's parameters.
    pub params: RuleParams,
    /// Which blocks a device gets by preference.
    pub placement: Placement,
    /// How work is moved.
    pub balancer: Balancer,
    /// A cost map: what each block is expected to cost, in any unit. With frames, it covers one
    /// frame.
    pub cost_map: Option<Vec<u32>>,
    /// Its frames, if it is an animation. Their size must divide the loop's.
    pub frames: Option<Frames>,
    /// How its results are checked.
    pub verify: Verify,
    /// Decides which blocks are checked, and which are spoiled.
    pub seed: u64,
    /// Whether to run as if the job had no deadline.
    pub is_flat_out: bool,
}

impl Policy {
    /// Returns an error if the policy does not suit the scenario's job.
    pub fn check(&self, scenario: &Scenario) -> Result<(), ScenarioError> {
        let fits = self.balancer.check(self.placement, scenario.flow());
        let fits = fits.and_then(|()| scenario.flow().check(self.rule, self.verify));
        fits.map_err(|error| ScenarioError(error.to_string()))
    }
}

/// Runs a scenario until every block of its job has reached the server.
pub fn simulate(scenario: &Scenario, policy: &Policy) -> Result<Trace, ScenarioError> {
    policy.check(scenario)?;
    let profile = Profile::new(scenario);
    let work = scenario.describe(|group| match policy.frames {
        Some(Frames { blocks, learning, .. }) => policy.rule.order_of_frames(
            blocks,
            (profile.blocks() / blocks) as u32,
            learning.is_some(),
        ),
        None => policy.rule.order(profile.blocks(), group),
    });
    // Hosts that are there at the start already have a call waiting, as on any running grid.
    let start = Duration::from_secs_f64(scenario.hosts.iter().map(|h| h.rtt).fold(1e-3, f64::max));
    let zero = start + Duration::from_secs_f64(scenario.earlier.unwrap_or(0.0));
    let tree = scenario.tree.map(|tree| SpawnedTree::new(tree, scenario.iterations, policy.seed));
    let has_tasks = scenario.tasks;
    let truth =
        Truth { profile, has_tasks, work: work.into(), tree, traffic: RefCell::default(), zero };
    let mut world = World::new(scenario, &truth, policy.seed);
    for (spec, id) in scenario.hosts.iter().zip(1..) {
        world.handle(Event::StandingLoaded(HostId(id), spec.standing()));
        world.handle(Event::SiteChanged(HostId(id), spec.site.as_ref().map(SiteName::id)));
    }
    world.handle(Event::CapsChanged(scenario.caps(zero)));
    let mut earlier = None;
    if scenario.earlier.is_some() {
        world.run_job(JobId(1), start, policy)?;
        let makespan = (world.now - start).as_secs_f64();
        if world.now >= zero {
            return Err(ScenarioError(format!(
                "earlier: that job takes {makespan:.0} s, and is not over"
            )));
        }
        earlier = Some(EarlierRun { makespan, traffic: world.trace.traffic });
        world.handle(Event::Closed(world.job_id));
    }
    world.run_job(JobId(1 + u64::from(earlier.is_some())), zero, policy)?;
    let findings = world.scheduler.findings(world.job_id).unwrap_or_default();
    world.trace.honesty = world.store.honesty(findings.checking);
    world.trace.earlier = earlier;
    for session in world.hosts.into_iter().filter_map(|host| host.session) {
        session.end(world.now, Fate::Cancelled, &mut world.trace.pieces);
    }
    Ok(world.trace.ended_at(world.now))
}

impl World<'_> {
    fn run_job(
        &mut self,
        job_id: JobId,
        start: Duration,
        policy: &Policy,
    ) -> Result<(), ScenarioError> {
        while self.next_time().is_some_and(|time| time < start) {
            self.step();
        }
        self.now = start;
        self.job_id = job_id;
        self.is_finished = false;
        self.fruitless_calls = 0;
        self.store = Store::new(self.scenario, policy.seed);
        self.trace = Trace::new(self.truth);
        self.truth.traffic.take();
        let blocks = Box::new(self.blocks(policy));
        let span =
            self.scenario.deadline.filter(|_| !policy.is_flat_out && start == self.truth.zero);
        let due = span.map(Duration::from_secs_f64).map(|span| Due { at: start + span, span });
        self.handle(Event::Opened {
            job_id,
            blocks,
            share: Share { due, ..Share::default() },
            stored: Vec::new(),
        });
        let has_work_stealing =
            policy.rule == Rule::Adaptive && self.scenario.flow() != Flow::Stepped;
        while !self.is_finished {
            if let Some(problem) = self.dead_end(job_id) {
                return Err(ScenarioError(problem.into()));
            } else if self.next_time().is_none_or(|time| time.as_secs_f64() > HORIZON) {
                return Err(ScenarioError(
                    "the hosts leave for good before the job has ended".into(),
                ));
            } else if self.fruitless_calls > MAX_FRUITLESS_CALLS
                || (!has_work_stealing && self.is_stuck())
            {
                return Err(ScenarioError(
                    "the job does not end: a host keeps blocks that it never finishes, or a cap leaves no room".into(),
                ));
            }
            self.step();
        }
        self.trace.traffic = self.truth.traffic.take();
        self.trace.traffic.migrations =
            self.scheduler.progress(job_id).map_or(0, |it| it.migrations);
        Ok(())
    }

    fn blocks(&self, policy: &Policy) -> JobSetup {
        let work = &self.truth.work;
        let key = Digest::of(&policy.seed.to_le_bytes());
        let order = work.order;
        let costs = policy.cost_map.as_ref().map_or(Costs::even(order.blocks), |map| {
            let cost = |BlockId(block)| map.get(block as usize).copied().unwrap_or(0);
            Costs::mapped((0..order.frame(0).end).map(|position| cost(order.block_at(position))))
                .repeated_over(order.blocks)
        });
        let roots = self.truth.tree.as_ref().map_or(0, SpawnedTree::reset);
        let server_can_compute = self.scenario.server_speed.is_some();
        // Honest runs of a program can differ, so tasks on trusted hosts get no spot checks.
        let is_trusted = self.scenario.hosts.iter().all(|host| host.volunteer.is_none());
        let is_exempt = self.scenario.tasks && is_trusted && policy.verify == Verify::Spot;
        let verify = if is_exempt { Verify::None } else { policy.verify };
        JobSetup {
            group_size: order.group_size,
            block_bytes: work.block_slice_bytes(),
            checks: Checks { verify, server_can_compute, key },
            frames: policy.frames,
            tasks: self.scenario.tasks.then(Default::default),
            arrangement: Arrangement::new(
                work,
                policy.rule,
                policy.placement,
                &policy.balancer,
                roots,
            ),
            ..JobSetup::new(costs, policy.rule, policy.params.clone())
        }
    }

    /// Why verification will never let the job end, if that is so.
    fn dead_end(&self, job_id: JobId) -> Option<&'static str> {
        const LACKS: &str = "the job does not end: it needs the opinion of another volunteer";
        let will_come = |(host, spec): (&SimHost, &HostSpec)| {
            spec.online.len() > host.window as usize + usize::from(host.session.is_some())
        };
        let is_alone = self.fruitless_calls > 0 || self.agenda.is_empty();
        let waits =
            is_alone && self.scheduler.progress(job_id).is_some_and(|own| own.stall.is_some());
        match self.has_failed {
            true => Some("the job fails: its results have no majority"),
            false => (waits && !self.hosts.iter().zip(&self.scenario.hosts).any(will_come))
                .then_some(LACKS),
        }
    }

    /// Whether the job can never end without work stealing. To save time, it checks only now and
    /// then.
    fn is_stuck(&self) -> bool {
        let is_for_ever =
            |(host, spec): (&SimHost, &HostSpec)| match spec.online.get(host.window as usize) {
                Some(Window(_, end, _)) => {
                    end.is_none() && host.session.as_ref().is_some_and(Session::is_at_rest)
                }
                None => true,
            };
        (self.fruitless_calls + 1).is_multiple_of(100 * self.hosts.len() as u64)
            && self.hosts.iter().zip(&self.scenario.hosts).all(is_for_ever)
            && self.hosts.iter().filter_map(|host| host.session.as_ref()).any(Session::is_computing)
    }
}
