//! `idlegrid hosts show` and `idlegrid hosts logs`.

use anyhow::{Context, Result};
use idlegrid_api::{FleetLimits, HostDiagnosis, HostStatus};
use idlegrid_client::rest::{Client, Method};
use idlegrid_common::{HostId, words};
use idlegrid_console::{Outcome, note};
use idlegrid_runner::terminal::{printable, printable_lines};
use serde_json::json;

pub async fn show(client: &Client, id: HostId) -> Result<Outcome> {
    let host: HostStatus = client.get(&format!("hosts/{id}")).await?;
    let mut facts = facts_of(&host);
    let mut diagnosis = None;
    if let Some(agent) = host.agent.as_ref().filter(|agent| agent.is_managed) {
        let limits = client.get::<FleetLimits>("limits").await?.of(host.site.as_ref());
        facts.extend(limits.iter().map(|(key, value)| {
            let own = if agent.own_limits.contains(key) {
                ", unless the PC's own value is stricter"
            } else {
                ""
            };
            ("limit", format!("{key} = {value}{own}"))
        }));
        diagnosis = ask(client, id).await?.diagnosis;
    }
    let findings = diagnosis.map(|diagnosis| diagnosis.findings);
    let mut lines = vec![format!("{} (host {id})", host.name)];
    lines.extend(facts.iter().map(|(label, text)| format!("  {label:<10}{text}")));
    if let Some(findings) = &findings {
        lines.extend([String::new(), "What `doctor` finds there:".into()]);
        lines.extend(findings.iter().map(|finding| format!("  {finding}")));
    }
    let text = lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n");
    Ok(Outcome { text, json: json!({"host": host, "findings": findings}) })
}

pub async fn logs(client: &Client, id: HostId, count: usize) -> Result<Outcome> {
    let log = ask(client, id)
        .await?
        .diagnosis
        .with_context(|| format!("host {id} has never sent its log"))?
        .log;
    let all: Vec<_> = log.lines().collect();
    let lines = &all[all.len().saturating_sub(count)..];
    Ok(Outcome { text: printable_lines(&lines.join("\n")), json: json!({"lines": lines}) })
}

async fn ask(client: &Client, id: HostId) -> Result<HostDiagnosis> {
    note(format_args!("Asking host {id}"));
    let answer: HostDiagnosis =
        client.send(Method::POST, &format!("hosts/{id}/diagnosis"), &()).await?;
    if !answer.fresh {
        let last = answer
            .answered_ms
            .map(|at| format!("; this is what it said {}", ago(at)))
            .unwrap_or_default();
        note(format_args!("warning: it has not answered yet{last}"));
    }
    Ok(answer)
}

fn facts_of(host: &HostStatus) -> Vec<(&'static str, String)> {
    let agent = host.agent.as_ref();
    let platform = agent.map(|agent| format!(" for {}", agent.platform)).unwrap_or_default();
    let known = [
        ("state", Some(host.state.to_string())),
        ("because", host.why.clone()),
        ("advice", host.reason.as_ref().and_then(|reason| reason.advice.clone())),
        ("seen", host.seen_ms.map(ago)),
        ("lent by", Some(format!("{} ({})", host.volunteer, host.trust))),
        ("site", host.site.as_ref().map(ToString::to_string)),
        ("release", host.release.as_ref().map(|release| format!("{release}{platform}"))),
        ("update", agent.and_then(|agent| agent.update.as_ref()).map(ToString::to_string)),
        ("credit", Some(format!("{}; blocks: {}", words::rough(host.credit), host.sent))),
    ];
    let devices = host.devices.iter().map(|device| {
        let problem =
            device.program_problem.as_ref().map(|why| format!("; it refuses programs: {why}"));
        (
            "device",
            format!("{} ({}){}", device.info.name, device.info.driver, problem.unwrap_or_default()),
        )
    });
    known.into_iter().filter_map(|(label, text)| Some((label, text?))).chain(devices).collect()
}

fn ago(time_ms: u64) -> String {
    let now_ms = jiff::Timestamp::now().as_millisecond().cast_unsigned();
    format!("{} ago", words::duration(now_ms.saturating_sub(time_ms) as f64 / 1e3))
}
