//! `idlegrid jobs report`.

use anyhow::{Context, Result};
use idlegrid_api::Contribution;
use idlegrid_client::rest::Client;
use idlegrid_common::JobId;
use idlegrid_console::Outcome;
use idlegrid_runner::results::energy_summary;
use idlegrid_runner::terminal::{listing, printable};
use serde_json::json;

pub async fn report(client: &Client, id: JobId) -> Result<Outcome> {
    let job = client.status(id).await?;
    let checking = job
        .checking
        .clone()
        .with_context(|| format!("job {id} has no report: its state is {}", job.state))?;
    let hosts: Vec<Contribution> = client.get_all(&format!("jobs/{id}/hosts")).await?;
    let heading = ["lent by", "host", "blocks", "checked", "checks done", "credit", "notes"];
    let mut lines = vec![printable(&checking.summary)];
    lines.extend(job.warnings.iter().map(|warning| format!("warning: {}", printable(warning))));
    let traffic = client.traffic(id).await?;
    lines.push(format!("Traffic: {traffic}."));
    lines.push(energy_summary(&job));
    lines.push(format!("\n{}", listing(heading, hosts.iter().map(row), "No hosts")));
    let json = json!({"job": id, "checking": checking, "flagged": job.flagged, "warnings": job.warnings, "hosts": hosts, "traffic": traffic,
        "energy": job.energy, "oead": job.oead});
    Ok(Outcome { text: lines.join("\n"), json })
}

fn row(part: &Contribution) -> [String; 7] {
    let remark = match part {
        Contribution { flagged: true, .. } => "found wrong",
        Contribution { trusted: true, .. } => "trusted",
        _ => "",
    };
    let [host, blocks, checked, vouched] =
        [part.host.0, part.blocks, part.checked, part.vouched].map(|n| n.to_string());
    [
        part.volunteer.clone(),
        host,
        blocks,
        checked,
        vouched,
        format!("{:.1}", part.credit),
        remark.into(),
    ]
}
