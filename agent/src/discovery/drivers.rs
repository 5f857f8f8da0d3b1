//! Asks each OpenCL driver for its devices in a child process of its own, because a driver may
//! crash or hang.
//!
//! An OpenCL loader opens every driver that it knows of, so on Linux each child's loader is told of
//! only one.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt, fs};

use anyhow::{Context, Result};
use futures_util::future::join_all;
use idlegrid_common::decode_text;
use idlegrid_kernels::self_test::SelfTest;
use idlegrid_kernels::{ADVICE, DeviceDescription, NO_DRIVER};
use tokio::time::timeout;

use crate::executor::kernel::process::{DeviceSetup, KernelProcess, Reply, Request};
use crate::hardware::{Icd, ListedDevice, ProcessOptions};

/// How long a driver may take to list its devices.
const LISTING_TIME: Duration = Duration::from_secs(15);
const MAX_PLATFORMS: usize = 16;

/// Why there are fewer devices than there might be.
#[derive(Clone, PartialEq)]
pub enum DriverProblem {
    /// There is no OpenCL, and this says how to get it.
    Missing(String),
    /// A driver crashed or hung when it was asked for its devices.
    Failed { driver: String, cause: String },
}

impl fmt::Display for DriverProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(advice) => f.write_str(advice),
            Self::Failed { driver, cause } => write!(f, "{driver} is set aside: {cause}"),
        }
    }
}

/// The devices of the drivers that answer, and why each other driver is set aside.
pub async fn list(process_options: &ProcessOptions) -> (Vec<ListedDevice>, Vec<DriverProblem>) {
    let each = icds()
        .into_iter()
        .map(|icd| list_through(ProcessOptions { icd, ..process_options.clone() }));
    let (found, notes): (Vec<_>, Vec<_>) = join_all(each).await.into_iter().unzip();
    let mut notes = notes.concat();
    notes.dedup();
    let found = found.concat();
    if found.is_empty() && notes.is_empty() {
        notes
            .push(DriverProblem::Missing(format!("no OpenCL: no driver lists a device; {ADVICE}")));
    }
    (found, notes)
}

async fn list_through(process_options: ProcessOptions) -> (Vec<ListedDevice>, Vec<DriverProblem>) {
    let mut found = Vec::new();
    let mut notes = Vec::new();
    let mut names = None;
    let mut platform = 0;
    while platform < names.as_ref().map_or(1, Vec::len).min(MAX_PLATFORMS) {
        match within(LISTING_TIME, ask(&process_options, platform, &mut names)).await {
            Ok(devices) => {
                found.extend(devices.into_iter().map(|description| ListedDevice {
                    description,
                    icd: process_options.icd.clone(),
                }))
            }
            // Systems install drivers for hardware that is not there, and those list nothing.
            Err(error)
                if process_options.icd.is_some() && error.to_string().contains(NO_DRIVER) => {}
            Err(error) if error.to_string().contains(ADVICE) => {
                notes.push(DriverProblem::Missing(error.to_string()))
            }
            Err(error) => {
                let file = process_options.icd.as_ref().map(|icd| icd.library.clone());
                let name = names.as_ref().and_then(|names| names.get(platform).cloned()).or(file);
                let driver =
                    name.map_or("OpenCL".into(), |name| format!("the OpenCL driver {name}"));
                notes.push(DriverProblem::Failed { driver, cause: format!("{error:#}") });
            }
        }
        platform += 1;
    }
    (found, notes)
}

/// Lists one platform's devices. It fills in `names` first, so that a platform that then crashes
/// can be named.
async fn ask(
    process_options: &ProcessOptions,
    platform: usize,
    names: &mut Option<Vec<String>>,
) -> Result<Vec<DeviceDescription>> {
    let mut child = KernelProcess::spawn(process_options, None)?;
    child.send(Request::FindPlatforms, Vec::new());
    if let (Reply::Platforms(listed), _) = child.receive().await? {
        *names = Some(listed);
    }
    child.devices_of(platform).await
}

/// Runs self-tests on a device, in one process, and fails unless all pass. Returns a description of
/// how close the last one's results were.
pub async fn self_test(
    process_options: &ProcessOptions,
    device: &ListedDevice,
    tests: &[SelfTest],
) -> Result<String> {
    let process_options = ProcessOptions { icd: device.icd.clone(), ..process_options.clone() };
    let setup = DeviceSetup {
        place: device.description.place,
        threads: process_options.threads,
        kernel_cache: Some(process_options.kernel_cache.clone()),
    };
    let mut child = KernelProcess::open(&process_options, setup, None)?;
    let mut verdict = String::new();
    for &test in tests {
        child.send(Request::SelfTest(test), Vec::new());
        verdict = String::from_utf8_lossy(&child.receive_done().await?.1).into_owned();
    }
    Ok(verdict)
}

pub async fn within<T>(limit: Duration, step: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, step)
        .await
        .ok()
        .with_context(|| format!("it does not answer within {} s", limit.as_secs()))?
}

/// The ICD file of each driver that the loader would open. Where drivers cannot be loaded singly,
/// the list is `[None]`.
fn icds() -> Vec<Option<Icd>> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let named = variable("OCL_ICD_VENDORS").or_else(|| variable("OPENCL_VENDOR_PATH"));
    let folder = named.map_or("/etc/OpenCL/vendors".into(), PathBuf::from);
    let mut files: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    files.sort();
    let icds: Vec<_> = files.iter().filter_map(|file| read_icd(file)).map(Some).collect();
    let is_listed_elsewhere = !cfg!(target_os = "linux") || variable("OCL_ICD_FILENAMES").is_some();
    if icds.is_empty() || is_listed_elsewhere { vec![None] } else { icds }
}

fn read_icd(file: &Path) -> Option<Icd> {
    let file = std::path::absolute(file)
        .ok()
        .filter(|file| file.extension().is_some_and(|ending| ending == "icd"))?;
    let library = decode_text(&fs::read(&file).ok()?).lines().next()?.trim().to_owned();
    Some(Icd { file, library })
}
