//! `idlegrid sim`.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use idlegrid_api::spec::{Balancer, Flow, Placement, Rule, RuleParams, Verify};
use idlegrid_common::{ByteSize, MAX_BLOCKS};
use idlegrid_console::{Outcome, UsageError, note};
use idlegrid_runner::flags::{PolicyFlags, RuleFlags};
use idlegrid_runner::terminal::table;
use idlegrid_sim as sim;
use idlegrid_sim::{Policy, Scenario, Score};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::scenario_file::read_scenario;
use crate::{Running, blocking};

const POLICIES: &str = "Other policies";

/// The arguments of `idlegrid sim`.
#[derive(Args)]
pub struct Sim {
    /// One job on one fleet
    #[arg(value_name = "SCENARIO.json")]
    scenario: PathBuf,
    #[command(flatten)]
    rule: RuleFlags,
    /// Run every rule, or those listed, side by side
    #[arg(long, value_name = "R,R,...", num_args = 0..=1, require_equals = true, value_delimiter = ',',
          conflicts_with_all = ["rule", "params", "trace"])]
    compare: Option<Vec<Rule>>,
    /// Run every placement and balancer that the scenario's job can have, side by side
    #[arg(long, conflicts_with_all = ["compare", "placement", "balancer", "trace", "plot"])]
    compare_policies: bool,
    /// Write a line of JSON for each stretch of computing
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Draw who computed what and when
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,

    #[command(flatten, next_help_heading = POLICIES)]
    policies: PolicyFlags,
    /// How results are checked: none, spot or quorum
    #[arg(long, value_name = "HOW", default_value = "spot", help_heading = POLICIES)]
    verify: Verify,
    /// Decides which blocks are checked, and which a cheat spoils
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = POLICIES)]
    seed: u64,
    /// Run as if the scenario had no deadline
    #[arg(long, help_heading = POLICIES)]
    flat_out: bool,
}

impl Sim {
    /// Simulates the scenario, once or for each rule or policy that is compared.
    pub fn run(self) -> Running {
        blocking(move || match &self.compare {
            None if self.compare_policies => self.compare_policies(),
            None => self.run_one(),
            Some(rules) if rules.is_empty() => self.compare(&Rule::ALL),
            Some(rules) => self.compare(rules),
        })
    }

    fn policy(&self, scenario: &Scenario, rule: Rule, given: RuleParams) -> Policy {
        let placement = self.policies.placement.unwrap_or_default();
        let balancer = self.policies.balancer.clone().unwrap_or_default();
        Policy {
            placement,
            balancer,
            verify: self.verify,
            seed: self.seed,
            is_flat_out: self.flat_out,
            ..scenario.informed_policy(rule, given)
        }
    }

    fn run_one(&self) -> Result<Outcome> {
        let (rule, given) = self.rule.get()?;
        let scenario = read_scenario(&self.scenario)?;
        ensure!(
            self.trace.is_none() || scenario.iterations <= MAX_BLOCKS,
            "a trace lists every iteration, and so takes a loop of at most {MAX_BLOCKS}"
        );
        ensure!(
            self.trace.is_none() || scenario.flow() == Flow::Loop,
            "a trace is of a loop, and this job is stepped or spawning"
        );
        let policy = self.policy(&scenario, rule, given);
        policy.check(&scenario).map_err(|error| UsageError(error.to_string()))?;
        let own = self.scenario.canonicalize().ok();
        ensure!(
            own.is_none() || self.trace.as_ref().and_then(|path| path.canonicalize().ok()) != own,
            "the trace would replace the scenario; choose another --trace"
        );
        let trace = sim::simulate(&scenario, &policy)?;
        if let Some(path) = &self.trace {
            let written = File::create(path).and_then(|file| trace.write(BufWriter::new(file)));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        self.draw(&scenario, &[(rule, &trace)])?;
        let score = trace.score(&scenario);
        let Score { makespan, ideal, over_ideal, wasted, reports_per_host_minute, chunks, .. } =
            score;
        let mut text = format!(
            "{rule} ends after {makespan:.2} s, {over_ideal:.4} times the ideal of {ideal:.2} s\n\
             {chunks} chunks, {:.2} % of the work lost or repeated, \
             {reports_per_host_minute:.1} reports a host a minute",
            100.0 * wasted.max(0.0)
        );
        if !scenario.is_bare() {
            text += &format!("\n{}", score.traffic);
        }
        if let Some(sim::EarlierRun { makespan, traffic }) = score.earlier {
            let bytes = ByteSize(traffic.downloaded);
            text += &format!("\nthe earlier job took {makespan:.2} s, and downloaded {bytes}");
        }
        if let Some(imbalance) = score.imbalance {
            text +=
                &format!("\nthe busiest host computed {imbalance:.3} times as long as the mean");
        }
        if let Some(power) = &score.power {
            text += &format!("\n{power}");
        }
        let sim::Honesty { checking, wrong_blocks, cheats_quarantined, honest_quarantined, .. } =
            score.checking;
        if checking.checked + checking.unchecked + wrong_blocks > 0 {
            text += &format!(
                "\n{}\n{wrong_blocks} wrong blocks in the result; {cheats_quarantined} cheats and \
                 {honest_quarantined} honest hosts in quarantine",
                checking.report().summary
            );
        }
        Ok(Outcome { text, json: score_json(rule, score) })
    }

    fn compare(&self, rules: &[Rule]) -> Result<Outcome> {
        let scenario = read_scenario(&self.scenario)?;
        let run = |&rule: &Rule| {
            let policy = self.policy(&scenario, rule, RuleParams::default());
            let trace = sim::simulate(&scenario, &policy)?;
            anyhow::Ok((trace.score(&scenario), self.plot.is_some().then_some(trace)))
        };
        let runs: Vec<_> = rules.par_iter().with_max_len(1).map(run).collect();
        let heading = ["rule", "seconds", "over ideal", "wasted", "chunks", "reports/host/min"];
        let mut rows = vec![heading.map(String::from).into()];
        let mut scores = vec![];
        let mut traces = vec![];
        for (&rule, run) in rules.iter().zip(&runs) {
            match run {
                Ok((score, trace)) => {
                    rows.push(row(rule, score));
                    scores.push(score_json(rule, *score));
                    traces.extend(trace.as_ref().map(|trace| (rule, trace)));
                }
                Err(error) => {
                    note(format_args!("warning: {rule}: {error}"));
                    rows.push(vec![rule.to_string(), "never".into()]);
                    scores.push(json!({"rule": rule, "error": error.to_string()}));
                }
            }
        }
        self.draw(&scenario, &traces)?;
        Ok(Outcome {
            text: table(&rows),
            json: json!({"ideal": scenario.ideal(), "rules": scores}),
        })
    }

    fn compare_policies(&self) -> Result<Outcome> {
        let (rule, given) = self.rule.get()?;
        let scenario = read_scenario(&self.scenario)?;
        let balancers = Balancer::all_for(scenario.flow()).into_iter();
        let mut choices: Vec<_> =
            balancers.map(|(name, it)| (name.into(), Placement::Auto, it)).collect();
        if scenario.flow() == Flow::Loop {
            // The second entry is the balancer `none`. For a loop, compare each placement in its place.
            choices.splice(1..2, Placement::ALL.map(|it| (it.to_string(), it, Balancer::Auto)));
        }
        let run = |(_, placement, balancer): &(String, Placement, Balancer)| {
            let placement = *placement;
            let balancer = balancer.clone();
            let policy =
                Policy { placement, balancer, ..self.policy(&scenario, rule, given.clone()) };
            anyhow::Ok(sim::simulate(&scenario, &policy)?.score(&scenario))
        };
        let scores: Vec<_> = choices.par_iter().with_max_len(1).map(run).collect::<Result<_>>()?;
        let heading = [
            "policy",
            "seconds",
            "over ideal",
            "downloaded",
            "uploaded",
            "migrations",
            "imbalance",
        ];
        let mut rows = vec![heading.map(String::from).to_vec()];
        let mut all = Vec::new();
        for ((name, ..), score) in choices.into_iter().zip(scores) {
            let Score { makespan, over_ideal, traffic, imbalance, .. } = score;
            let [down, up] =
                [traffic.downloaded, traffic.uploaded].map(|it| ByteSize(it).to_string());
            let time = format!("{makespan:.1}");
            let over = format!("{over_ideal:.3}");
            let imbalance = imbalance.map_or("-".into(), |it| format!("{it:.3}"));
            all.push_mut(score_json(rule, score))["policy"] = json!(name);
            rows.push(vec![name, time, over, down, up, traffic.migrations.to_string(), imbalance]);
        }
        Ok(Outcome {
            text: table(&rows),
            json: json!({"ideal": scenario.ideal(), "policies": all}),
        })
    }

    fn draw(&self, scenario: &Scenario, runs: &[(Rule, &sim::Trace)]) -> Result<()> {
        let Some(path) = &self.plot else { return Ok(()) };
        let written = fs::write(path, sim::plot(scenario, runs));
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}

fn score_json(rule: Rule, score: Score) -> Value {
    let mut json = json!(score);
    json["rule"] = json!(rule);
    json
}

fn row(rule: Rule, score: &Score) -> Vec<String> {
    vec![
        rule.to_string(),
        format!("{:.1}", score.makespan),
        format!("{:.3}", score.over_ideal),
        format!("{:.1} %", 100.0 * score.wasted.max(0.0)),
        score.chunks.to_string(),
        format!("{:.1}", score.reports_per_host_minute),
    ]
}
