//! The flags that choose how chunks are sized.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;
use idlegrid_api::spec::{Rule, RuleParams};
use idlegrid_console::UsageError;
use serde_json::Value;

use super::params::set_constant;

/// `--rule` and `--param`.
#[derive(Args)]
pub struct RuleFlags {
    /// How chunks are sized: adaptive, static, pss, css, fsc, gss, tss, fac, fac2, tfss, wf, awf-b,
    /// awf-c or af [default: adaptive]
    #[arg(long, value_name = "R")]
    rule: Option<Rule>,
    /// One of the `params` of a job file's kernel, as in SCALE=0.5; or a parameter of the rule: k (css),
    /// h and sigma (fsc), min (gss), mu and sigma (fac), or weights (wf), as in weights=4,2,1,1
    #[arg(long = "param", value_name = "NAME=VALUE")]
    params: Vec<String>,
}

impl RuleFlags {
    /// The chosen rule and its parameters, or the defaults.
    pub fn get(&self) -> Result<(Rule, RuleParams)> {
        self.applied_to(Rule::default(), RuleParams::default(), None)
    }

    /// Overrides a job file's rule and parameters. Choosing another rule drops the file's parameters.
    /// A `--param` that the rule does not have sets one of the `constants`, if the job has a kernel.
    pub(crate) fn applied_to(
        &self,
        rule: Rule,
        params: RuleParams,
        mut constants: Option<&mut BTreeMap<String, Value>>,
    ) -> Result<(Rule, RuleParams)> {
        let (rule, mut params) = match self.rule {
            Some(other) if other != rule => (other, RuleParams::default()),
            _ => (rule, params),
        };
        let wrong = |error| UsageError(format!("--param: {error}"));
        for setting in &self.params {
            match (setting.split_once('='), constants.as_deref_mut()) {
                (Some((name, value)), Some(constants)) if !rule.params().contains(&name.trim()) => {
                    set_constant(constants, name.trim(), value)?;
                }
                _ => params.set(setting).map_err(wrong)?,
            }
        }
        params.check(rule).map_err(wrong)?;
        Ok((rule, params))
    }
}
