//! What checking catches and what it costs, on seeded fleets of volunteers in the simulator.

use anyhow::{Result, ensure};
use clap::Args;
use idlegrid_api::Trust;
use idlegrid_api::spec::Verify;
use idlegrid_common::MAX_BLOCKS;
use idlegrid_console::{Outcome, UsageError, count_parser, note};
use idlegrid_runner::terminal::table;
use idlegrid_sim as sim;
use idlegrid_sim::{Crowd, Policy, Score};
use rayon::prelude::*;
use serde_json::json;

/// The cost of checking varies little, so it is measured on this many of the fleets.
const COSTED_JOBS: usize = 10;
const VOLUNTEERS: &str = "Volunteers";

#[derive(Args)]
pub struct Checking {
    /// How many jobs of each sort, each on a fleet of its own
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = count_parser(100_000))]
    jobs: usize,
    /// The size of each job
    #[arg(long, value_name = "N", default_value_t = 500_000, value_parser = count_parser(MAX_BLOCKS))]
    blocks: usize,
    /// Jobs are owners' kernels, which the server cannot compute itself
    #[arg(long)]
    custom: bool,
    /// How results are checked: spot or quorum
    #[arg(long, value_name = "HOW", default_value = "spot")]
    verify: Verify,
    /// The first job's seed
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u32,

    /// How many volunteers there are, with a host each
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = count_parser(10_000), help_heading = VOLUNTEERS)]
    volunteers: usize,
    /// How many of them cheat
    #[arg(long, value_name = "N", default_value_t = 10, help_heading = VOLUNTEERS)]
    cheats: usize,
    /// The share of its blocks that a cheat spoils
    #[arg(long, value_name = "SHARE", default_value_t = 0.1, help_heading = VOLUNTEERS)]
    spoils: f64,
}

impl Checking {
    pub fn run(self) -> Result<Outcome> {
        ensure!(
            self.cheats < self.volunteers,
            UsageError("--cheats must be fewer than --volunteers".into())
        );
        ensure!((0.0..=1.0).contains(&self.spoils), UsageError("--spoils is from 0 to 1".into()));
        let heading = [
            "fleet",
            "right",
            "cheats caught",
            "honest struck",
            "honest quarantined",
            "more work",
            "more time",
        ];
        let mut rows = vec![heading.map(String::from).to_vec()];
        let mut fleets = Vec::new();
        for standing in [Trust::New, Trust::Proven, Trust::Trusted] {
            note(format_args!("Simulating {} hosts that are {standing}", self.volunteers));
            let costed = self.jobs.min(COSTED_JOBS);
            let honest = self.scores(costed, standing, 0, self.verify)?;
            let unchecked = self.scores(costed, standing, 0, Verify::None)?;
            // Nobody cheats on the admin's own PCs, so only the cost is measured there.
            let (jobs, cheats) =
                if standing == Trust::Trusted { (costed, 0) } else { (self.jobs, self.cheats) };
            let cheated = self.scores(jobs, standing, cheats, self.verify)?;
            let count =
                |each: fn(&Score) -> u64| cheated.iter().chain(&honest).map(each).sum::<u64>();
            let right = cheated.iter().filter(|score| score.checking.wrong_blocks == 0).count();
            let caught = count(|score| score.checking.cheats_quarantined);
            let struck = count(|score| score.checking.honest_struck);
            let quarantined = count(|score| score.checking.honest_quarantined);
            // How much more checking costs than no checking: the mean over the fleets, and the most.
            let extra = |of: fn(&Score) -> f64| {
                let ratios = honest
                    .iter()
                    .zip(&unchecked)
                    .map(|(with, without)| of(with) / of(without) - 1.0);
                (ratios.clone().sum::<f64>() / costed as f64, ratios.fold(f64::MIN, f64::max))
            };
            let work = extra(|score| 1.0 + score.wasted);
            let time = extra(|score| score.makespan);
            let percent = |(mean, most): (f64, f64)| {
                format!("{:.2} % (at most {:.2})", 100.0 * mean, 100.0 * most)
            };
            rows.push(vec![
                standing.to_string(),
                format!("{right} of {jobs}"),
                format!("{caught} of {}", jobs * cheats),
                struck.to_string(),
                quarantined.to_string(),
                percent(work),
                percent(time),
            ]);
            fleets.push(json!({
                "standing": standing, "jobs": jobs, "right_jobs": right, "cheats_quarantined": caught,
                "honest_struck": struck, "honest_quarantined": quarantined,
                "more_work": work.0, "most_work": work.1, "more_time": time.0, "most_time": time.1,
            }));
        }
        Ok(Outcome { text: table(&rows), json: json!({"jobs": self.jobs, "fleets": fleets}) })
    }

    /// Simulates `jobs` jobs, each on a fleet drawn from its own seed.
    fn scores(
        &self,
        jobs: usize,
        standing: Trust,
        cheats: usize,
        verify: Verify,
    ) -> Result<Vec<Score>> {
        let crowd = Crowd {
            blocks: self.blocks as u64,
            volunteers: self.volunteers as u64,
            cheats: cheats as u64,
            spoils: self.spoils,
            is_proven: standing == Trust::Proven,
            is_trusted: standing == Trust::Trusted,
            is_built_in: !self.custom,
        };
        let run = |job: usize| {
            let seed = u64::from(self.seed) + job as u64;
            let scenario = crowd.draw(seed);
            Ok(sim::simulate(&scenario, &Policy { verify, seed, ..Policy::default() })?
                .score(&scenario))
        };
        (0..jobs).into_par_iter().map(run).collect()
    }
}
