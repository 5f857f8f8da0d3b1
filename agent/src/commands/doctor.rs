//! `devices` and `doctor`.

use anyhow::{Result, bail};
use idlegrid_common::ByteSize;
use idlegrid_common::protocol::{Finding, Severity};
use idlegrid_console::{Failed, Outcome};
use serde_json::json;

use super::install::Installation;
use crate::diagnosis::{self, discover};
use crate::discovery::Discovery;
use crate::limits_file::LimitsFile;
use crate::{DataFolder, Priority};

pub async fn devices(folder: &DataFolder) -> Result<Outcome> {
    let limits = LimitsFile::read(folder)?.limits(folder)?;
    let Discovery { devices, notes, .. } = discover(&limits, Priority::Normal).await?;
    let mut lines = Vec::new();
    let mut listed = Vec::new();
    for device in &devices {
        let label = device.label.to_string();
        let share = limits.shares.of(device.label).0;
        let name = &device.description.name;
        let driver = &device.description.driver;
        let memory = device.abilities.memory;
        let custom = device.custom_device().is_ok();
        let terms = match (share, custom) {
            (0, _) => "not lent".to_owned(),
            (_, true) => format!("{share} % of its time and {}, for any kernel", ByteSize(memory)),
            (_, false) => {
                format!("{share} % of its time and {}, for built-in kernels", ByteSize(memory))
            }
        };
        lines.push(format!("{label:<6}{name} ({driver}): {terms}"));
        listed.push(json!({"label": label, "name": name, "driver": driver, "share": share, "memory": memory, "custom": custom}));
    }
    lines.extend(notes.iter().map(|note| format!("note  {note}")));
    Ok(Outcome { text: lines.join("\n"), json: json!({"devices": listed, "notes": notes}) })
}

pub async fn run(folder: &DataFolder, installation: &Installation) -> Result<Outcome> {
    let findings = diagnosis::findings(folder, None, installation.mode(), Priority::Normal).await?;
    let outcome = Outcome {
        text: findings.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n"),
        json: json!({"checks": findings}),
    };
    if findings.iter().any(|finding| finding.verdict == Severity::Problem) {
        bail!(Failed {
            cause: "the agent cannot work until each problem is mended".into(),
            outcome
        });
    }
    Ok(outcome)
}
