//! `idlegrid limits`.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;
use idlegrid_api::spec::SiteName;
use idlegrid_api::{FleetLimits, LimitsChange};
use idlegrid_client::rest::Method;
use idlegrid_console::Outcome;
use idlegrid_runner::flags::RemoteFlags;
use idlegrid_runner::terminal::listing;
use serde_json::json;

#[derive(Args)]
#[command(
    after_help = "The keys are those of `idlegrid-agent limits`. A PC's user can set stricter ones, and \
                        volunteers' PCs are never sent any."
)]
pub struct Limits {
    /// Such as allow_programs=true or "hours=mon-fri 19-7; sat-sun". KEY=default takes one away
    #[arg(value_name = "KEY=VALUE", value_parser = parse_change)]
    changes: Vec<(String, Option<String>)>,
    /// The site that they are for [default: every trusted PC]
    #[arg(long, value_name = "NAME")]
    site: Option<SiteName>,
    #[command(flatten)]
    remote: RemoteFlags,
}

fn parse_change(text: &str) -> Result<(String, Option<String>), &'static str> {
    let (key, value) =
        text.split_once('=').ok_or("expected KEY=VALUE, such as allow_programs=true")?;
    Ok((key.trim().into(), (value.trim() != "default").then(|| value.into())))
}

impl Limits {
    pub async fn run(self) -> Result<Outcome> {
        let client = self.remote.require_client()?;
        let change = LimitsChange { site: self.site, limits: self.changes.into_iter().collect() };
        let mut limits: FleetLimits = match change.limits.is_empty() {
            true => client.get("limits").await?,
            false => client.send(Method::PATCH, "limits", &change).await?,
        };
        limits.sites.retain(|site, _| change.site.as_ref().is_none_or(|wanted| wanted == site));
        let rows = |whose: String, limits: &BTreeMap<String, String>| {
            Vec::from_iter(
                limits.iter().map(|(key, value)| [whose.clone(), key.clone(), value.clone()]),
            )
        };
        let of_sites =
            limits.sites.iter().flat_map(|(site, limits)| rows(format!("site {site}"), limits));
        let all = rows("every trusted PC".into(), &limits.all).into_iter().chain(of_sites);
        let text =
            listing(["for", "limit", "value"], all, "No limits are set, so each PC has its own");
        Ok(Outcome { text, json: json!(limits) })
    }
}
