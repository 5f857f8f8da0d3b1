//! `idlegrid hosts`.

use anyhow::Result;
use clap::{Args, Subcommand};
use idlegrid_api::spec::{Owner, SiteName};
use idlegrid_api::{Alert, HostChange, HostState, HostStatus};
use idlegrid_client::rest::Method;
use idlegrid_common::protocol::UpdateStage;
use idlegrid_common::{HostId, words};
use idlegrid_console::Outcome;
use idlegrid_runner::flags::RemoteFlags;
use idlegrid_runner::terminal::{advice_below, listing, print_warnings};
use serde_json::json;

use super::host_details;

#[derive(Args)]
pub struct Hosts {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only those whose agent is older than the server
    #[arg(long)]
    outdated: bool,
    /// Only those that are working, waiting, resting, unknown, offline, disabled, quarantined or left
    #[arg(long)]
    state: Option<HostState>,
    #[command(flatten)]
    remote: RemoteFlags,
}

#[derive(Subcommand)]
enum Action {
    /// Show all that is known of a host, with what `doctor` finds on a trusted PC
    Show {
        /// The host's number
        id: HostId,
    },
    /// Show the end of a trusted PC's log
    Logs {
        /// The host's number
        id: HostId,
        /// How many lines
        #[arg(short = 'n', long, value_name = "N", default_value_t = 40)]
        lines: usize,
    },
    /// Give a host a name that stays
    Rename {
        /// The host's number
        id: HostId,
        /// Its new name
        name: Owner,
    },
    /// Give a host no work; its agent stays joined, and waits
    Disable {
        /// The host's number
        id: HostId,
    },
    /// Give a disabled host work again
    Enable {
        /// The host's number
        id: HostId,
    },
    /// Move a host to a site, whose limits and power cap then apply to it
    Site {
        /// The host's number
        id: HostId,
        /// The site [default: none]
        site: Option<SiteName>,
    },
    /// Make a host's secret stop working
    Remove {
        /// The host's number
        id: HostId,
    },
    /// Clear a host's strikes, and so end its quarantine
    Pardon {
        /// The host's number
        id: HostId,
    },
}

impl Hosts {
    pub async fn run(self) -> Result<Outcome> {
        let client = self.remote.require_client()?;
        Ok(match self.action {
            None => {
                let mut hosts: Vec<HostStatus> = client.get_all("hosts").await?;
                hosts.retain(|host| !self.outdated || (host.outdated && host.left_ms.is_none()));
                hosts.retain(|host| self.state.is_none_or(|state| host.state == state));
                // Only an admin has alerts.
                let alerts: Vec<Alert> = client.get("alerts").await.unwrap_or_default();
                print_warnings(&Vec::from_iter(alerts.into_iter().map(|alert| alert.text)));
                let heading = [
                    "name", "host", "lent by", "standing", "credit", "blocks", "pending",
                    "refused", "release", "state", "site", "energy", "notes",
                ];
                Outcome {
                    text: listing(heading, hosts.iter().map(row), "No hosts")
                        + &advice_below(hosts.iter().flat_map(|host| &host.reason)),
                    json: json!({"hosts": hosts}),
                }
            }
            Some(Action::Show { id }) => host_details::show(&client, id).await?,
            Some(Action::Logs { id, lines }) => host_details::logs(&client, id, lines).await?,
            Some(Action::Rename { id, name }) => {
                let text = format!("Host {id} is called {name}");
                let change = HostChange { name: Some(name), ..HostChange::default() };
                let host: HostStatus =
                    client.send(Method::PATCH, &format!("hosts/{id}"), &change).await?;
                Outcome { text, json: json!(host) }
            }
            Some(action @ (Action::Disable { id } | Action::Enable { id })) => {
                let is_disabled = matches!(action, Action::Disable { .. });
                let change = HostChange { disabled: Some(is_disabled), ..HostChange::default() };
                let host: HostStatus =
                    client.send(Method::PATCH, &format!("hosts/{id}"), &change).await?;
                let done = if is_disabled { "disabled" } else { "enabled" };
                Outcome { text: format!("Host {id} is {done}"), json: json!(host) }
            }
            Some(Action::Site { id, site }) => {
                let text = site.as_ref().map_or(format!("Host {id} is in no site"), |it| {
                    format!("Host {id} is in the site {it}")
                });
                let change = HostChange { site: Some(site), ..HostChange::default() };
                let host: HostStatus =
                    client.send(Method::PATCH, &format!("hosts/{id}"), &change).await?;
                Outcome { text, json: json!(host) }
            }
            Some(Action::Remove { id }) => {
                client.delete(&format!("hosts/{id}")).await?;
                Outcome { text: format!("Host {id} is removed"), json: json!({"removed": id}) }
            }
            Some(Action::Pardon { id }) => {
                let host: HostStatus =
                    client.send(Method::POST, &format!("hosts/{id}/pardon"), &()).await?;
                Outcome { text: format!("Host {id} is pardoned"), json: json!(host) }
            }
        })
    }
}

fn row(host: &HostStatus) -> [String; 13] {
    let remarks = [
        host.why.clone(),
        host.devices
            .iter()
            .find_map(|it| Some(format!("refuses programs: {}", it.program_problem.as_ref()?))),
        (host.strikes > 0).then(|| words::count(host.strikes, "strike")),
        host.outdated.then(|| "outdated".to_owned()),
        host.agent
            .as_ref()
            .and_then(|agent| agent.update.as_ref())
            .filter(|it| it.stage != UpdateStage::Installed)
            .map(ToString::to_string),
        host.copy_of.map(|original| format!("copied from {original}")),
    ];
    let remarks: Vec<_> =
        remarks.into_iter().flatten().filter(|_| host.left_ms.is_none()).collect();
    let HostStatus { id, name, volunteer, trust, credit, blocks, release, .. } = host.clone();
    let release = release.unwrap_or("-".into());
    [
        name,
        id.to_string(),
        volunteer,
        trust.to_string(),
        words::rough(credit),
        blocks.to_string(),
        host.sent.pending.to_string(),
        host.sent.refused.to_string(),
        release,
        host.state.to_string(),
        host.site.as_ref().map_or("-".into(), SiteName::to_string),
        host.energy.amount(),
        remarks.join("; "),
    ]
}
