//! `idlegrid plan chunks`.

use anyhow::{Result, bail, ensure};
use clap::Args;
use idlegrid_api::spec::Rule;
use idlegrid_console::{Outcome, UsageError, count_parser, say};
use idlegrid_runner::flags::RuleFlags;
use serde_json::json;

const MAX_WORKERS: u64 = 1_000_000;
const MAX_CHUNKS: usize = 10_000_000;
const DEFAULT_RATE: f64 = 1000.0;

#[derive(Args)]
pub struct Chunks {
    #[command(flatten)]
    rule: RuleFlags,
    /// The length of the loop
    #[arg(long, value_name = "N")]
    iterations: u64,
    /// How many workers ask
    #[arg(long, value_name = "P", value_parser = count_parser(MAX_WORKERS))]
    workers: usize,
    /// Each worker's iterations a second, for the rules that measure them [default: 1000 each]
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', value_parser = parse_rate)]
    rates: Vec<f64>,
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.trim().parse().ok().filter(|rate| (1e-6..=1e9).contains(rate));
    rate.ok_or("expected a number from 1e-6 to 1e9")
}

impl Chunks {
    pub fn run(self, is_json: bool) -> Result<Outcome> {
        let Self { rule, iterations, workers, mut rates } = self;
        let (rule, params) = rule.get()?;
        // In a real job these rules' parameters have defaults. Here there is no job to take them from.
        if matches!(rule, Rule::Css | Rule::Fsc | Rule::Fac)
            && let Some(name) = rule.params().iter().find(|name| !params.has(name))
        {
            bail!(UsageError(format!("{rule} needs --param {name}=VALUE")));
        }
        if rates.is_empty() {
            rates = vec![DEFAULT_RATE; workers];
        }
        let weights = params.weights.as_ref().map_or(workers, Vec::len);
        for (what, given) in [("rates", rates.len()), ("weights", weights)] {
            ensure!(
                given == workers,
                UsageError(format!("there are {given} {what} for {workers} workers"))
            );
        }
        let sizes = idlegrid_scheduler::chunk_sizes(rule, &params, iterations, &rates);
        let sizes: Vec<u64> = sizes.take(MAX_CHUNKS + 1).collect();
        ensure!(sizes.len() <= MAX_CHUNKS, "that is over {MAX_CHUNKS} chunks, too many to print");
        if is_json {
            return Ok(Outcome {
                text: String::new(),
                json: json!({"rule": rule, "sizes": sizes}),
            });
        }
        // Printed here, so that a loop of no iterations gives an empty line.
        say(sizes.iter().map(u64::to_string).collect::<Vec<_>>().join(" "));
        Ok(Outcome { text: String::new(), json: json!({}) })
    }
}
