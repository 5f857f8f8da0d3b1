//! Readings that NVIDIA's driver gives only through `nvidia-smi`. Using the tool also keeps
//! NVIDIA's library out of the agent.

use std::process::{Command, Stdio};

/// Runs `nvidia-smi` and returns its output, which is empty if the tool is missing.
pub fn run_smi(arguments: &[&str]) -> String {
    let output = Command::new("nvidia-smi").args(arguments).stdin(Stdio::null()).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}

#[cfg(not(target_os = "macos"))]
pub fn temperature() -> crate::Sensor<Option<f32>> {
    crate::Sensor::new("nvidia-smi", || {
        let degrees = run_smi(&["--query-gpu=temperature.gpu", "--format=csv,noheader"]);
        Ok(degrees.lines().filter_map(|line| line.trim().parse().ok()).reduce(f32::max))
    })
}
