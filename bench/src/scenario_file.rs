//! Reads a scenario: one job on one fleet, in JSON.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use idlegrid_sim::Scenario;

const MAX_SCENARIO_BYTES: u64 = 1 << 30;

pub fn read_scenario(path: &Path) -> Result<Scenario> {
    let read = || {
        let mut json = Vec::new();
        File::open(path)?.take(MAX_SCENARIO_BYTES + 1).read_to_end(&mut json)?;
        ensure!(json.len() as u64 <= MAX_SCENARIO_BYTES, "a scenario has at most 1 GiB");
        Ok(Scenario::read(&json)?)
    };
    read().with_context(|| path.display().to_string())
}
