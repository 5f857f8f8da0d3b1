//! The chunk rules by name, and the numbers that an owner can give them.

use std::fmt;

use idlegrid_common::Order;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::spec::SpecError;

const MAX_WEIGHTS: usize = 4096;
/// Times in this range keep every rule's arithmetic finite.
const TIMES: (f64, f64) = (1e-12, 1e12);

/// How the size of the next chunk is chosen. All but `adaptive` are the textbook rules, which take
/// the loop in its own order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    /// Factoring weighted by measured rates, with guards and an end game, in scattered order.
    #[default]
    Adaptive,
    /// One equal piece for each device.
    Static,
    /// Pure self-scheduling: one block at a time.
    Pss,
    /// Chunk self-scheduling: `k` blocks at a time.
    Css,
    /// Fixed-size chunking, from `h` and `sigma`.
    Fsc,
    /// Guided self-scheduling, down to `min`.
    Gss,
    /// Trapezoid self-scheduling.
    Tss,
    /// Factoring, from `mu` and `sigma`.
    Fac,
    /// Factoring by halves. Also `fss`.
    #[serde(alias = "fss")]
    Fac2,
    /// Trapezoid factoring.
    Tfss,
    /// Factoring by fixed `weights`.
    Wf,
    /// Adaptive weighted factoring, with weights measured for each batch.
    AwfB,
    /// Adaptive weighted factoring, with weights measured for each chunk.
    AwfC,
    /// Adaptive factoring.
    Af,
}

impl Rule {
    /// Every rule.
    pub const ALL: [Self; 14] = {
        use Rule::*;
        [Adaptive, Static, Pss, Css, Fsc, Gss, Tss, Fac, Fac2, Tfss, Wf, AwfB, AwfC, Af]
    };

    /// The order in which it visits a loop of `blocks`, of which each `group_size` share inputs.
    pub fn order(self, blocks: u64, group_size: u64) -> Order {
        match self {
            Self::Adaptive => Order::scattered(blocks, group_size),
            _ => Order::sequential(blocks, group_size),
        }
    }

    /// The order for an animation's frames. If costs are to be learnt, each frame is visited
    /// in its own order: a chunk's time says what a part of it costs only if its blocks lie together.
    pub fn order_of_frames(self, blocks: u64, frames: u32, is_learning: bool) -> Order {
        if is_learning { Order::sequential(blocks, 1) } else { self.order(blocks, 1) }
            .repeated(frames)
    }

    /// The names of its parameters.
    pub fn params(self) -> &'static [&'static str] {
        match self {
            Self::Css => &["k"],
            Self::Fsc => &["h", "sigma"],
            Self::Gss => &["min"],
            Self::Fac => &["mu", "sigma"],
            Self::Wf => &["weights"],
            _ => &[],
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The parameters of a rule. Times may be in any one unit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RuleParams {
    /// `css`: blocks in a chunk. By default, enough for 20 chunks a device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub k: Option<u64>,
    /// `gss`: the smallest chunk. By default 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<u64>,
    /// `fsc`: the overhead of one request. By default 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub h: Option<f64>,
    /// `fac`: the mean of one block's time. By default 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mu: Option<f64>,
    /// `fsc` and `fac`: the standard deviation of one block's time. By default 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sigma: Option<f64>,
    /// `wf`: the weight of host 1, host 2 and so on. Any other has 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights: Option<Vec<u32>>,
}

impl RuleParams {
    /// Whether none is given.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the parameter of this name is given.
    pub fn has(&self, name: &str) -> bool {
        self.by_name().contains_key(name)
    }

    /// Sets a parameter from `NAME=VALUE`, as the command line writes it.
    pub fn set(&mut self, setting: &str) -> Result<(), SpecError> {
        let wrong = |expected: &str| SpecError(format!("{setting:?}: expected {expected}"));
        let (name, value) = setting.split_once('=').ok_or_else(|| wrong("NAME=VALUE"))?;
        let count = || value.trim().parse().map(Some).map_err(|_| wrong("a whole number"));
        let time = || value.trim().parse().map(Some).map_err(|_| wrong("a number"));
        match name.trim() {
            "k" => self.k = count()?,
            "min" => self.min = count()?,
            "h" => self.h = time()?,
            "mu" => self.mu = time()?,
            "sigma" => self.sigma = time()?,
            "weights" => {
                let weights: Result<_, _> = value.split(',').map(|w| w.trim().parse()).collect();
                self.weights = Some(weights.map_err(|_| wrong("whole numbers, as in 4,2,1,1"))?);
            }
            _ => return Err(wrong("one of k, min, h, mu, sigma and weights")),
        }
        Ok(())
    }

    /// Checks that each belongs to `rule`, and is in range.
    pub fn check(&self, rule: Rule) -> Result<(), SpecError> {
        let known = rule.params();
        if let Some(name) = self.by_name().keys().find(|name| !known.contains(&name.as_str())) {
            let takes = if known.is_empty() { "none".into() } else { known.join(" and ") };
            return Err(SpecError(format!("{rule} has no parameter {name}; it takes {takes}")));
        }
        let (least, most) = TIMES;
        for (name, time, least) in
            [("h", self.h, 0.0), ("mu", self.mu, least), ("sigma", self.sigma, 0.0)]
        {
            if time.is_some_and(|time| !(least..=most).contains(&time)) {
                return Err(SpecError(format!("{name} must be from {least:e} to {most:e}")));
            }
        }
        let weights = self.weights.as_deref().unwrap_or_default();
        if self.k == Some(0) || self.min == Some(0) || weights.contains(&0) {
            return Err(SpecError(format!("{} must be at least 1", known.join(" and "))));
        }
        if weights.len() > MAX_WEIGHTS {
            return Err(SpecError(format!("there are at most {MAX_WEIGHTS} weights")));
        }
        Ok(())
    }

    fn by_name(&self) -> Map<String, Value> {
        match serde_json::to_value(self) {
            Ok(Value::Object(given)) => given,
            _ => Map::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_reads_back() {
        let names = Rule::ALL.map(|rule| rule.to_string());
        assert_eq!(
            names.join(" "),
            "adaptive static pss css fsc gss tss fac fac2 tfss wf awf-b awf-c af"
        );
        assert_eq!(names.map(|name| name.parse::<Rule>().unwrap()), Rule::ALL);
    }

    #[test]
    fn each_wrong_parameter_is_named() {
        for (rule, setting, expected) in [
            (Rule::Css, "k", "NAME=VALUE"),
            (Rule::Css, "k=1.5", "a whole number"),
            (Rule::Css, "k=0", "k must be at least 1"),
            (Rule::Css, "size=4", "one of k, min"),
            (Rule::Gss, "k=4", "gss has no parameter k; it takes min"),
            (Rule::Adaptive, "k=4", "it takes none"),
            (Rule::Fac, "mu=0", "mu must be from"),
            (Rule::Fsc, "sigma=NaN", "sigma must be from"),
            (Rule::Fsc, "h=-1", "h must be from"),
            (Rule::Wf, "weights=1,,2", "4,2,1,1"),
            (Rule::Wf, "weights=1,0", "weights must be at least 1"),
        ] {
            let mut params = RuleParams::default();
            let error = params.set(setting).and_then(|()| params.check(rule)).unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
}
