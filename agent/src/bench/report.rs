//! What `bench devices` found, as JSON and as text to paste. It names neither the PC nor its user.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use idlegrid_common::protocol::{MAX_FAILURE_BYTES, plain_lines};
use idlegrid_common::{ByteSize, DeviceIndex};
use idlegrid_kernels::{DeviceDescription, DeviceKind, UNIT_WIDTH};
use serde::Serialize;
use sysinfo::System;
use tokio::time::Instant;

use super::timing::Timing;

#[derive(Serialize)]
pub struct Report {
    release: &'static str,
    system: String,
    devices: Vec<DeviceReport>,
    notes: Vec<String>,
    seconds: f64,
}

#[derive(Default, Serialize)]
pub struct DeviceReport {
    pub name: String,
    pub driver: String,
    /// Its kind and size, in words.
    hardware: String,
    passed: bool,
    checks: Vec<Check>,
    /// Its speed on the full path tracer; `None` if that renders a wrong picture.
    paths_per_second: Option<f64>,
    timing: Option<Timing>,
}

#[derive(Serialize)]
pub struct Check {
    name: &'static str,
    passed: bool,
    /// How close its results were to the expected ones, or why it failed.
    detail: String,
    /// Most of this is compiling.
    seconds: f64,
}

impl Check {
    pub async fn run(name: &'static str, check: impl Future<Output = Result<String>>) -> Self {
        let began = Instant::now();
        let outcome = check.await;
        Self { seconds: began.elapsed().as_secs_f64(), ..Self::of(name, outcome) }
    }

    fn of(name: &'static str, outcome: Result<String>) -> Self {
        let passed = outcome.is_ok();
        let detail = outcome.unwrap_or_else(|error| format!("{error:#}"));
        Self { name, passed, detail: plain_lines(&detail, MAX_FAILURE_BYTES), seconds: 0.0 }
    }
}

impl DeviceReport {
    pub fn new(device: &DeviceDescription, checks: Vec<Check>) -> Self {
        let units = device.width / UNIT_WIDTH;
        let hardware = match device.kind {
            DeviceKind::Cpu => {
                format!("a CPU with {}", idlegrid_common::words::count(units, "thread"))
            }
            DeviceKind::Gpu { .. } => {
                format!("a GPU with {units} compute units and {}", ByteSize(device.memory))
            }
        };
        Self {
            name: device.name.clone(),
            driver: device.info(DeviceIndex(0)).driver,
            hardware: hardware + if device.doubles { "" } else { ", and no doubles" },
            passed: checks.iter().all(|check| check.passed),
            checks,
            ..Self::default()
        }
    }

    /// For a driver that failed before it had listed its devices.
    pub fn unlisted(driver: String, cause: String) -> Self {
        let checks = vec![Check::of("listing devices", Err(anyhow::Error::msg(cause)))];
        Self { name: driver.clone(), driver, hardware: "unknown".into(), checks, ..Self::default() }
    }

    pub fn has_passed(&self, check: &str) -> bool {
        self.checks.iter().any(|each| each.name == check && each.passed)
    }

    pub fn set_timing(&mut self, timing: Result<Timing>) {
        match timing {
            Ok(timing) => {
                self.paths_per_second = Some(timing.paths_per_second);
                self.timing = Some(timing);
            }
            Err(error) => {
                self.passed = false;
                self.checks.push(Check::of("timing", Err(error)));
            }
        }
    }
}

impl Report {
    pub fn new(devices: Vec<DeviceReport>, notes: Vec<String>, took: Duration) -> Self {
        let system = format!(
            "{}, kernel {}, {}",
            System::long_os_version().unwrap_or_else(|_| std::env::consts::OS.into()),
            System::kernel_version().unwrap_or_default(),
            std::env::consts::ARCH
        );
        let seconds = took.as_secs_f64();
        Self { release: idlegrid_common::build::release(), system, devices, notes, seconds }
    }

    /// The names of the devices that have not passed.
    pub fn failed(&self) -> Vec<&str> {
        self.devices.iter().filter(|device| !device.passed).map(|device| &*device.name).collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "idlegrid {} on {}", self.release, self.system)?;
        for device in &self.devices {
            write!(f, "\n{device}")?;
        }
        for note in &self.notes {
            writeln!(f, "\nnote: {note}")?;
        }
        let all = self.devices.len();
        let failed = self.failed().len();
        write!(f, "\n{} of {all} passed, in {:.0} s", all - failed, self.seconds)
    }
}

impl fmt::Display for DeviceReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", if self.passed { "passed" } else { "FAILED" }, self.name)?;
        let mut line = |what: &str, text: &str| {
            writeln!(f, "  {what:<18}{}", text.replace('\n', "\n                    "))
        };
        line("driver", &self.driver)?;
        line("hardware", &self.hardware)?;
        for Check { name, passed, detail, seconds } in &self.checks {
            match passed {
                true => line(name, &format!("{detail} ({seconds:.1} s)"))?,
                false => line(name, &format!("FAILED: {detail}"))?,
            }
        }
        let Some(timing) = &self.timing else { return Ok(()) };
        let millions = |paths: f64| format!("{:.2} million paths a second", paths / 1e6);
        let [first, median, longest] =
            [timing.first_launch, timing.median_launch, timing.longest_launch].map(|it| it * 1e3);
        let cores = timing.cores_used;
        let busy = 100.0 * timing.busy;
        line("speed", &format!("{}, using {cores:.2} cores", millions(timing.paths_per_second)))?;
        line(
            "launches",
            &format!("first {first:.1} ms, median {median:.1} ms, longest {longest:.1} ms"),
        )?;
        line(
            "under an agent",
            &format!("{busy:.1} % busy, {}", millions(timing.agent_paths_per_second)),
        )
    }
}
