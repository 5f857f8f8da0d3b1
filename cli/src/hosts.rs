//! `idlegrid hosts`.

use anyhow::Result;
use clap::{Args, Subcommand};
use idlegrid_agent::process::Outcome;
use idlegrid_common::HostId;
use idlegrid_common::api::HostStatus;
use reqwest::Method;
use serde_json::json;

use crate::client::Remote;
use crate::table::listing;

#[derive(Args)]
pub struct Hosts {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only those whose agent is older than the server
    #[arg(long)]
    outdated: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Action {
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
        let client = self.remote.required()?;
        Ok(match self.action {
            None => {
                let mut hosts: Vec<HostStatus> = client.all("hosts").await?;
                hosts.retain(|host| !self.outdated || (host.outdated && host.left_ms.is_none()));
                let heading =
                    ["name", "host", "lent by", "standing", "credit", "blocks", "release", ""];
                Outcome {
                    text: listing(heading, hosts.iter().map(row), "No hosts"),
                    json: json!({"hosts": hosts}),
                }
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

fn row(host: &HostStatus) -> [String; 8] {
    let remark = match host {
        HostStatus { left_ms: Some(_), .. } => "left".to_owned(),
        HostStatus { strikes: 1, .. } => "one strike".to_owned(),
        HostStatus { outdated: true, .. } => "outdated".to_owned(),
        HostStatus { copy_of: Some(original), .. } => format!("copied from {original}"),
        _ => String::new(),
    };
    let HostStatus { id, name, volunteer, trust, credit, blocks, release, .. } = host.clone();
    let release = release.unwrap_or("-".into());
    [
        name,
        id.to_string(),
        volunteer,
        trust.to_string(),
        format!("{credit:.1}"),
        blocks.to_string(),
        release,
        remark,
    ]
}
