//! The flags that choose how chunks are sized.

use anyhow::Result;
use clap::Args;
use idlegrid_api::spec::{Rule, RuleParams};
use idlegrid_console::UsageError;

/// `--rule` and `--param`.
#[derive(Args)]
pub struct RuleFlags {
    /// How chunks are sized: adaptive, static, pss, css, fsc, gss, tss, fac, fac2, tfss, wf, awf-b,
    /// awf-c or af [default: adaptive]
    #[arg(long, value_name = "R")]
    rule: Option<Rule>,
    /// A parameter of the rule: k (css), h and sigma (fsc), min (gss), mu and sigma (fac), or
    /// weights (wf), as in weights=4,2,1,1
    #[arg(long = "param", value_name = "NAME=VALUE")]
    params: Vec<String>,
}

impl RuleFlags {
    /// The chosen rule and its parameters, or the defaults.
    pub fn get(&self) -> Result<(Rule, RuleParams)> {
        self.applied_to(Rule::default(), RuleParams::default())
    }

    /// Overrides a job file's rule and parameters. Choosing another rule drops the file's parameters.
    pub(crate) fn applied_to(&self, rule: Rule, params: RuleParams) -> Result<(Rule, RuleParams)> {
        let (rule, mut params) = match self.rule {
            Some(other) if other != rule => (other, RuleParams::default()),
            _ => (rule, params),
        };
        let set = self.params.iter().try_for_each(|setting| params.set(setting));
        set.and_then(|()| params.check(rule))
            .map_err(|error| UsageError(format!("--param: {error}")))?;
        Ok((rule, params))
    }
}
