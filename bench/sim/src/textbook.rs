//! The parameters that an owner who knew a scenario in advance would give the textbook rules.

use idlegrid_api::spec::{Rule, RuleParams};
use idlegrid_common::BlockId;

use crate::run::Policy;
use crate::scenario::{Profile, Scenario};

/// The fixed-size baseline cuts the loop into this many chunks for each host.
const BASELINE_CHUNKS: u64 = 20;
/// The weight of the fastest host.
const TOP_WEIGHT: f64 = 1000.0;
/// Block costs are sampled at no more places than this.
const SAMPLES: u64 = 100_000;

impl Scenario {
    /// `rule` with no cost map, and with those of its parameters filled in that are not `given`.
    pub fn informed_policy(&self, rule: Rule, given: RuleParams) -> Policy {
        Policy { rule, params: self.informed_params(rule, given), ..Policy::default() }
    }

    fn informed_params(&self, rule: Rule, given: RuleParams) -> RuleParams {
        let profile = Profile::new(self);
        let hosts = self.hosts.len() as u64;
        let speeds = || self.hosts.iter().map(|host| host.speed);
        let speed = speeds().sum::<f64>() / hosts as f64;
        let blocks = (0..profile.blocks()).step_by(profile.blocks().div_ceil(SAMPLES) as usize);
        let times: Vec<f64> = blocks.map(|block| profile.cost(BlockId(block)) / speed).collect();
        let mean = |values: &mut dyn ExactSizeIterator<Item = f64>| {
            let count = values.len();
            values.sum::<f64>() / count as f64
        };
        let mu = mean(&mut times.iter().copied()).max(f64::MIN_POSITIVE);
        let sigma = given.sigma.or(Some(mean(&mut times.iter().map(|t| (t - mu).powi(2))).sqrt()));
        match rule {
            Rule::Css => {
                let k = profile.blocks().div_ceil(BASELINE_CHUNKS * hosts);
                RuleParams { k: given.k.or(Some(k)), ..given }
            }
            Rule::Fsc => {
                let h = mean(&mut self.hosts.iter().map(|host| host.rtt));
                RuleParams { h: given.h.or(Some(h)), sigma, ..given }
            }
            Rule::Fac => RuleParams { mu: given.mu.or(Some(mu)), sigma, ..given },
            Rule::Wf if given.weights.is_none() => {
                let fastest = speeds().fold(0.0, f64::max);
                let weights = speeds().map(|speed| (TOP_WEIGHT * speed / fastest).ceil() as u32);
                RuleParams { weights: Some(weights.collect()), ..given }
            }
            _ => given,
        }
    }
}
