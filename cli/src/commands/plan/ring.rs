//! `idlegrid plan ring`.

use std::collections::HashSet;
use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use clap::Args;
use idlegrid_common::{ByteSize, decode_text};
use idlegrid_console::{Outcome, UsageError};
use idlegrid_scheduler::Ring;
use serde_json::json;

const MAX_INPUT_BYTES: u64 = 256 << 20;
/// The most groups of points on the ring: those of 100,000 nodes of weight 1.
const MAX_GROUPS: u64 = 4_000_000;

#[derive(Args)]
pub struct RingPlan {
    /// The nodes' names
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', required = true)]
    nodes: Vec<String>,
    /// Their weights, up to 64; at 1 a node has 160 points [default: 1 each]
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', value_parser = parse_weight)]
    weights: Vec<f64>,
    /// Give no node more than 1.25 times its share of the keys
    #[arg(long)]
    bounded: bool,
}

fn parse_weight(text: &str) -> Result<f64, &'static str> {
    let weight = text.trim().parse().ok().filter(|&weight: &f64| weight > 0.0 && weight <= 64.0);
    weight.ok_or("expected a number above 0 and up to 64")
}

impl RingPlan {
    pub fn run(self, is_json: bool) -> Result<Outcome> {
        let nodes = self.weighted_nodes()?;
        let mut input = Vec::new();
        io::stdin()
            .take(MAX_INPUT_BYTES + 1)
            .read_to_end(&mut input)
            .context("cannot read the keys")?;
        ensure!(
            input.len() as u64 <= MAX_INPUT_BYTES,
            "the keys take over {}",
            ByteSize(MAX_INPUT_BYTES)
        );
        let text = decode_text(&input);
        let ring = Ring::new(&nodes);
        let keys: Vec<_> = text.lines().map(str::as_bytes).collect();
        let mut owners: Vec<_> =
            keys.iter().map(|key| ring.owner(key).filter(|_| !self.bounded)).collect();
        ring.place(&keys, &mut owners);
        let names: Vec<_> = owners.into_iter().flatten().map(|node| &*nodes[node].0).collect();
        Ok(match is_json {
            true => Outcome { text: String::new(), json: json!({"owners": names}) },
            false => Outcome { text: names.join("\n"), json: json!({}) },
        })
    }

    /// Each node's name, and how many groups of points its weight gives it on the ring.
    fn weighted_nodes(&self) -> Result<Vec<(String, u32)>> {
        let given = self.weights.len();
        let mut seen = HashSet::new();
        ensure!(
            given == 0 || given == self.nodes.len(),
            UsageError(format!("there are {given} weights for {} nodes", self.nodes.len()))
        );
        let names = self.nodes.iter().map(|name| name.trim().to_owned());
        let weights = self.weights.iter().copied().chain(std::iter::repeat(1.0));
        let nodes: Vec<_> = names.zip(weights.map(Ring::groups)).collect();
        for (name, _) in &nodes {
            ensure!(!name.is_empty(), UsageError("--nodes: a name is empty".into()));
            ensure!(seen.insert(name), UsageError(format!("--nodes: {name:?} comes twice")));
        }
        let groups: u64 = nodes.iter().map(|node| u64::from(node.1)).sum();
        ensure!(
            groups <= MAX_GROUPS,
            UsageError("--nodes: their weights add up to over 100,000".into())
        );
        Ok(nodes)
    }
}
