//! Asks each OpenCL driver for its devices, in a child of its own, because one may crash or hang.
//!
//! A loader opens every driver that it knows of, so on Linux each child's loader is told of only one.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use futures_util::future::join_all;
use idlegrid_common::decode_text;
use idlegrid_kernels::{ADVICE, DeviceDescription, NO_DRIVER, Place};
use tokio::time::timeout;

use crate::child::{Child, Icd, Reply, Request, Setup, Start};

/// How long a driver may take to list its devices, and to compile and run the known-answer kernel.
pub const LISTING_TIME: Duration = Duration::from_secs(15);
const ANSWER_TIME: Duration = Duration::from_secs(120);
const MAX_PLATFORMS: usize = 16;

/// A device, and how a child reaches its driver.
#[derive(Clone, PartialEq)]
pub struct Found {
    pub description: DeviceDescription,
    pub icd: Option<Icd>,
}

/// The devices of the drivers that answer, and why each other driver is set aside.
pub async fn list(start: &Start) -> (Vec<Found>, Vec<String>) {
    let each = icds().into_iter().map(|icd| list_through(Start { icd, ..start.clone() }));
    let (found, notes): (Vec<_>, Vec<_>) = join_all(each).await.into_iter().unzip();
    let mut notes = notes.concat();
    notes.dedup();
    let found = found.concat();
    if found.is_empty() && notes.is_empty() {
        notes.push(format!("no OpenCL: no driver lists a device; {ADVICE}"));
    }
    (found, notes)
}

async fn list_through(start: Start) -> (Vec<Found>, Vec<String>) {
    let (mut found, mut notes, mut names, mut platform) = (Vec::new(), Vec::new(), None, 0);
    while platform < names.as_ref().map_or(1, Vec::len).min(MAX_PLATFORMS) {
        match within(LISTING_TIME, ask(&start, platform, &mut names)).await {
            Ok(devices) => found.extend(
                devices
                    .into_iter()
                    .map(|description| Found { description, icd: start.icd.clone() }),
            ),
            // Systems install drivers for hardware that is not there, and those list nothing.
            Err(error) if start.icd.is_some() && error.to_string().contains(NO_DRIVER) => {}
            Err(error) if error.to_string().contains(ADVICE) => notes.push(error.to_string()),
            Err(error) => {
                let file = start.icd.as_ref().map(|icd| icd.library.clone());
                let name = names.as_ref().and_then(|names| names.get(platform).cloned()).or(file);
                let which =
                    name.map_or("OpenCL".into(), |name| format!("the OpenCL driver {name}"));
                notes.push(format!("{which} is set aside: {error:#}"));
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

/// Fails unless the device computes the known answer.
pub async fn check(start: &Start, device: &Found) -> Result<()> {
    let (start, place) =
        (Start { icd: device.icd.clone(), ..start.clone() }, device.description.place);
    if !matches!(place, Place::OpenCl { .. }) {
        return Ok(());
    }
    let setup =
        Setup { place, threads: start.threads, kernel_cache: Some(start.kernel_cache.clone()) };
    let mut child = Child::open(&start, setup, None)?;
    child.send(Request::CheckKnownAnswer, Vec::new());
    match within(ANSWER_TIME, child.receive()).await? {
        (Reply::Done { .. }, _) => Ok(()),
        _ => bail!("the kernel process answered out of turn"),
    }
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
