//! `idlegrid hosts`.

use anyhow::Result;
use clap::Args;
use idlegrid_agent::process::Outcome;
use idlegrid_common::api::HostStatus;
use serde_json::json;

use crate::client::Remote;
use crate::table::table;

#[derive(Args)]
pub struct Hosts {
    /// Only those whose agent is older than the server
    #[arg(long)]
    outdated: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Hosts {
    pub async fn run(self) -> Result<Outcome> {
        let (client, mut hosts, mut cursor) = (self.remote.required()?, Vec::new(), Some(0));
        while let Some(after) = cursor {
            let page = client.hosts(after).await?;
            hosts.extend(page.items);
            cursor = page.next.filter(|&next| next > after);
        }
        hosts.retain(|host| !self.outdated || (host.outdated && host.left_ms.is_none()));
        let heading = ["name", "host", "blocks", "release", ""].map(String::from).to_vec();
        let rows: Vec<_> = [heading].into_iter().chain(hosts.iter().map(row)).collect();
        let text = if hosts.is_empty() { "No hosts".to_owned() } else { table(&rows) };
        Ok(Outcome { text, json: json!({"hosts": hosts}) })
    }
}

fn row(host: &HostStatus) -> Vec<String> {
    let remark = match host {
        HostStatus { left_ms: Some(_), .. } => "left".to_owned(),
        HostStatus { outdated: true, .. } => "outdated".to_owned(),
        HostStatus { copy_of: Some(original), .. } => format!("copied from {original}"),
        _ => String::new(),
    };
    let release = host.release.as_deref().unwrap_or("-");
    let cells = [&*host.name, &host.id.to_string(), &host.blocks.to_string(), release, &remark];
    cells.map(crate::progress::printable).to_vec()
}
