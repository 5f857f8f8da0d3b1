//! `bench devices`: tests and times every device of this PC, under every driver that lists it, and with both forms
//! of the path tracer.
//!
//! Each step runs in a process of its own and has a share of the time, so one that crashes or hangs
//! hides no other.

mod report;
mod stub_server;
mod timing;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::LocalBoxFuture;
use futures_util::future::join_all;
use idlegrid_console::{Failed, Outcome, note};
use idlegrid_kernels::self_test::SelfTest;
use idlegrid_kernels::{DeviceDescription, Form, Place};
use tokio::time::Instant;

use self::report::{Check, DeviceReport, Report};
use crate::discovery::drivers::{DriverProblem, within};
use crate::discovery::{drivers, prove_sandbox};
use crate::hardware::{ListedDevice, ProcessOptions};
use crate::{Hardware, Priority, cores};

/// The devices are tested in parallel until `TESTING_ENDS`, and then timed one by one until
/// `TIMING_ENDS`. Both count from the start of the command.
const TESTING_ENDS: Duration = Duration::from_secs(125);
const TIMING_ENDS: Duration = Duration::from_secs(170);
const SANDBOX_CHECK: &str = "owner's kernel";

/// Tests and times all devices. If any fails, so does this, with the report in its error.
pub fn devices() -> LocalBoxFuture<'static, Result<Outcome>> {
    Box::pin(test_and_time())
}

async fn test_and_time() -> Result<Outcome> {
    let began = Instant::now();
    let scratch = tempfile::Builder::new().prefix("idlegrid-bench-").tempdir()?;
    let process_options = ProcessOptions {
        threads: cores(),
        icd: None,
        kernel_cache: scratch.path().join("kernels"),
        priority: Priority::Normal,
    };
    let secret = scratch.path().join("secret");
    std::fs::write(&secret, "")?;

    let (mut found, problems) = drivers::list(&process_options).await;
    let staged = found.iter().filter_map(|device| {
        Some(ListedDevice { description: device.description.staged()?, ..device.clone() })
    });
    found.extend(staged.collect::<Vec<_>>());
    found.push(ListedDevice {
        description: DeviceDescription::native(process_options.threads),
        icd: None,
    });
    note("Testing each device. This takes up to three minutes, mostly for compiling.");
    let testing =
        found.iter().map(|device| test(&process_options, device, &secret, began + TESTING_ENDS));
    let mut devices = join_all(testing).await;

    for (index, (device, report)) in found.iter().zip(&mut devices).enumerate() {
        if !report.has_passed(SelfTest::FullRender.name()) {
            continue;
        }
        note(format_args!("Timing {} ({})", report.name, report.driver));
        let time_left = (began + TIMING_ENDS).saturating_duration_since(Instant::now());
        let limit = time_left / (found.len() - index) as u32;
        let hardware = Hardware::for_built_in_kernels(device, &process_options);
        let folder = scratch.path().join(index.to_string());
        report.set_timing(within(limit, timing::measure(hardware, &folder, limit)).await);
    }

    let mut notes: Vec<_> = idlegrid_system::gpu_obstacle().into_iter().collect();
    for problem in problems {
        match problem {
            DriverProblem::Missing(advice) => notes.push(advice),
            DriverProblem::Failed { driver, cause } => {
                devices.push(DeviceReport::unlisted(driver, cause))
            }
        }
    }
    let report = Report::new(devices, notes, began.elapsed());
    let outcome = Outcome { text: report.to_string(), json: serde_json::to_value(&report)? };
    match report.failed()[..] {
        [] => Ok(outcome),
        ref failed => bail!(Failed { cause: format!("failed: {}", failed.join("; ")), outcome }),
    }
}

async fn test(
    process_options: &ProcessOptions,
    device: &ListedDevice,
    secret: &Path,
    deadline: Instant,
) -> DeviceReport {
    let description = &device.description;
    let is_native = description.place == Place::Native;
    // Each step but the last may take half of the time that is left.
    let limit = |is_last: bool| {
        deadline.saturating_duration_since(Instant::now()) / if is_last { 1 } else { 2 }
    };
    let mut checks = Vec::new();
    let is_staged = matches!(description.place, Place::OpenCl { form: Form::Staged, .. });
    if !is_native && !is_staged {
        let proof = prove_sandbox(process_options, device, secret, limit(false));
        let proof = async { proof.await.map(|()| "right, in the sandbox".into()) };
        checks.push(Check::run(SANDBOX_CHECK, proof).await);
    }
    let applies = |test: &SelfTest| match test {
        SelfTest::LambertianRender | SelfTest::FullRender => true,
        _ if is_staged => false,
        SelfTest::KnownAnswer => !is_native,
        _ => description.doubles || !test.needs_doubles(),
    };
    for test in SelfTest::ALL.into_iter().filter(applies) {
        let tests = [test];
        let limit = limit(SelfTest::ALL.ends_with(&tests));
        let running = within(limit, drivers::self_test(process_options, device, &tests));
        checks.push(Check::run(test.name(), running).await);
    }
    DeviceReport::new(description, checks)
}
