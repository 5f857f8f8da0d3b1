//! `--rule` and `--param`, wherever they are taken.

use anyhow::Result;
use clap::Args;
use idlegrid_api::spec::{Rule, RuleParams};
use idlegrid_console::WrongCall;

#[derive(Args)]
pub struct RuleChoice {
    /// How chunks are sized: adaptive, static, pss, css, fsc, gss, tss, fac, fac2, tfss, wf, awf-b,
    /// awf-c or af [default: adaptive]
    #[arg(long, value_name = "R")]
    rule: Option<Rule>,
    /// A parameter of the rule: k (css), h and sigma (fsc), min (gss), mu and sigma (fac), or
    /// weights (wf), as in weights=4,2,1,1
    #[arg(long = "param", value_name = "NAME=VALUE")]
    params: Vec<String>,
}

impl RuleChoice {
    pub fn get(&self) -> Result<(Rule, RuleParams)> {
        self.over(Rule::default(), RuleParams::default())
    }

    /// The choice, laid over that of a job file. Another rule drops the file's parameters.
    pub fn over(&self, rule: Rule, params: RuleParams) -> Result<(Rule, RuleParams)> {
        let (rule, mut params) = match self.rule {
            Some(other) if other != rule => (other, RuleParams::default()),
            _ => (rule, params),
        };
        let set = self.params.iter().try_for_each(|setting| params.set(setting));
        set.and_then(|()| params.check(rule))
            .map_err(|error| WrongCall(format!("--param: {error}")))?;
        Ok((rule, params))
    }
}
