//! Whole jobs on simulated fleets.

mod cheats;
mod loops;
mod placement;
mod power;
mod tasks;

use idlegrid_sim::Scenario;
use serde_json::Value;

fn stored(name: &str) -> Value {
    let path = format!("{}/../../tests/scenarios/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn read(scenario: &Value) -> Result<Scenario, String> {
    Scenario::read(scenario.to_string().as_bytes()).map_err(|error| error.to_string())
}
