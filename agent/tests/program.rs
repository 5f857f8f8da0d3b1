//! The agent's own program. Its work on a grid is tested end to end under `tests/`.

use std::process::Command;

#[test]
fn without_a_grid_it_says_how_to_join_one() {
    let folder = tempfile::tempdir().unwrap();
    let data = folder.path().join("data");
    let output = Command::new(env!("CARGO_BIN_EXE_idlegrid-agent"))
        .args(["run", "--json", "--data"])
        .arg(&data)
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(report["error"].as_str().unwrap().contains("`join LINK` or `run --join LINK`"));
    assert!(!data.exists(), "a usage error leaves nothing behind");
}
