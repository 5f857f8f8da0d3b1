//! Asks each OpenCL driver for its devices, in a child of its own, because one may crash or hang.
//!
//! A loader opens every driver that it knows of, so on Linux each child's loader is told of only one.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt, fs};

use anyhow::{Context, Result};
use futures_util::future::join_all;
use idlegrid_common::decode_text;
use idlegrid_kernels::self_test::SelfTest;
use idlegrid_kernels::{ADVICE, DeviceDescription, NO_DRIVER};
use tokio::time::timeout;

use crate::executor::kernel::process::{Child, Reply, Request, Setup};
use crate::hardware::{Found, Icd, Start};

/// How long a driver may take to list its devices.
const LISTING_TIME: Duration = Duration::from_secs(15);
const MAX_PLATFORMS: usize = 16;

/// Why there are fewer devices than there might be.
#[derive(Clone, PartialEq)]
pub enum Trouble {
    /// There is no OpenCL, and this says how to get it.
    Missing(String),
    /// A driver crashed or hung when it was asked for its devices.
    Failed { driver: String, cause: String },
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(advice) => f.write_str(advice),
            Self::Failed { driver, cause } => write!(f, "{driver} is set aside: {cause}"),
        }
    }
}

/// The devices of the drivers that answer, and why each other driver is set aside.
pub async fn list(start: &Start) -> (Vec<Found>, Vec<Trouble>) {
    let each = icds().into_iter().map(|icd| list_through(Start { icd, ..start.clone() }));
    let (found, notes): (Vec<_>, Vec<_>) = join_all(each).await.into_iter().unzip();
    let mut notes = notes.concat();
    notes.dedup();
    let found = found.concat();
    if found.is_empty() && notes.is_empty() {
        notes.push(Trouble::Missing(format!("no OpenCL: no driver lists a device; {ADVICE}")));
    }
    (found, notes)
}

async fn list_through(start: Start) -> (Vec<Found>, Vec<Trouble>) {
    let mut found = Vec::new();
    let mut notes = Vec::new();
    let mut names = None;
    let mut platform = 0;
    while platform < names.as_ref().map_or(1, Vec::len).min(MAX_PLATFORMS) {
        match within(LISTING_TIME, ask(&start, platform, &mut names)).await {
            Ok(devices) => found.extend(
                devices
                    .into_iter()
                    .map(|description| Found { description, icd: start.icd.clone() }),
            ),
            // Systems install drivers for hardware that is not there, and those list nothing.
            Err(error) if start.icd.is_some() && error.to_string().contains(NO_DRIVER) => {}
            Err(error) if error.to_string().contains(ADVICE) => {
                notes.push(Trouble::Missing(error.to_string()))
            }
            Err(error) => {
                let file = start.icd.as_ref().map(|icd| icd.library.clone());
                let name = names.as_ref().and_then(|names| names.get(platform).cloned()).or(file);
                let driver =
                    name.map_or("OpenCL".into(), |name| format!("the OpenCL driver {name}"));
                notes.push(Trouble::Failed { driver, cause: format!("{error:#}") });
            }
        }
        platform += 1;
    }
    (found, notes)
}

/// The platforms' `names` come first, so that they are known even if this one then fails.
async fn ask(
    start: &Start,
    platform: usize,
    names: &mut Option<Vec<String>>,
) -> Result<Vec<DeviceDescription>> {
    let mut child = Child::spawn(start, None)?;
    child.send(Request::FindPlatforms, Vec::new());
    if let (Reply::Platforms(listed), _) = child.receive().await? {
        *names = Some(listed);
    }
    child.devices_of(platform).await
}

/// Fails unless the device passes these tests, which share a process. Returns how near the results
/// of the last were, in words.
pub async fn self_test(start: &Start, device: &Found, tests: &[SelfTest]) -> Result<String> {
    let start = Start { icd: device.icd.clone(), ..start.clone() };
    let setup = Setup {
        place: device.description.place,
        threads: start.threads,
        kernel_cache: Some(start.kernel_cache.clone()),
    };
    let mut child = Child::open(&start, setup, None)?;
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

/// The drivers that the loader would open; or `None` alone, where they cannot be told apart.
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
