//! Finds the PC's devices, tests them, and works out what each can run.
//!
//! Drivers are loaded only in child processes, because they may crash or hang.

mod choice;
pub mod drivers;
mod forms;
mod sandbox_probe;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use idlegrid_common::protocol::MAX_DEVICES;
use idlegrid_common::{Abilities, Capacity, Custom};
use idlegrid_kernels::self_test::SelfTest;
use idlegrid_kernels::{CPU_ADVICE, DeviceDescription, DeviceKind, Place};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use self::drivers::within;
pub(crate) use self::sandbox_probe::prove_sandbox;
use crate::hardware::{Hardware, ListedDevice, Priority, ProcessOptions, cores};
use idlegrid_limits::{DeviceChoice, DeviceLabel, Limits};

/// What an OpenCL device must pass before it is lent.
pub const ADMISSION_TESTS: [SelfTest; 3] =
    [SelfTest::KnownAnswer, SelfTest::LambertianRender, SelfTest::FullRender];
/// The time limits for a device's self-tests, with compiling, and for the probe of its sandbox.
const TESTING_TIME: Duration = Duration::from_secs(300);
const PROBE_TIME: Duration = Duration::from_secs(120);

/// What decides which devices are used, and how.
pub struct DiscoveryOptions {
    pub limits: Limits,
    pub priority: Priority,
    pub kernel_cache: PathBuf,
    /// A file of the agent's, which a sandbox must be shown to hide.
    pub secret: PathBuf,
    /// What an OpenCL device must pass.
    pub tests: &'static [SelfTest],
}

/// The devices that were found, and any problems.
#[derive(Default)]
pub struct Discovery {
    /// The usable devices, including those with a share of 0.
    pub devices: Vec<Hardware>,
    /// Problems, with advice for the volunteer.
    pub notes: Vec<String>,
    /// Whether a driver that works, or that has not been tried, offers the CPU.
    pub has_cpu_driver: bool,
}

impl Discovery {
    /// No devices, and this error as the reason.
    pub fn failed(error: anyhow::Error) -> Self {
        Self { notes: vec![format!("{error:#}")], ..Self::default() }
    }
}

/// Finds and tests the devices. Fails if none can be used.
pub async fn find(options: &DiscoveryOptions) -> Result<Discovery> {
    let Limits { device: choice, threads, .. } = options.limits;
    let threads = threads.map(|threads| threads.0 as usize);
    let process_options = ProcessOptions {
        threads: threads.unwrap_or_else(cores),
        icd: None,
        kernel_cache: options.kernel_cache.clone(),
        // On a busy PC, a driver at the lowest priority would be taken for one that hangs.
        priority: Priority::Normal,
    };
    let mut listed = Vec::new();
    let mut notes = Vec::new();
    if choice != DeviceChoice::Native {
        let (found, problems) = drivers::list(&process_options).await;
        listed = found;
        notes.extend(problems.iter().map(ToString::to_string));
        notes.extend(idlegrid_system::gpu_obstacle());
    }
    let chosen = choose_working(options, &process_options, &mut listed, &mut notes).await;
    if chosen.is_empty() {
        bail!("no device can be used: {}", notes.join("; "));
    }

    // Leave one core for each GPU, so that a GPU never waits for its next launch.
    let is_lent_gpu =
        |label: DeviceLabel| label != DeviceLabel::Cpu && options.limits.shares.of(label).0 > 0;
    let gpus = chosen.iter().filter(|(label, _)| is_lent_gpu(*label)).count();
    let threads = threads.unwrap_or(cores().saturating_sub(gpus).max(1));
    let customs = join_all(
        chosen.iter().map(|(_, device)| for_custom(options, &process_options, device, &listed)),
    )
    .await;
    let mut devices = Vec::new();
    for ((label, device), custom) in chosen.into_iter().zip(customs) {
        let description = match is_lent_gpu(label) {
            true => forms::in_faster_form(&process_options, &device).await,
            false => device.description,
        };
        let icd = device.icd;
        if let (Err((_, why)), true) = (&custom, options.limits.allow_custom) {
            notes.push(format!("owners' kernels are refused on {}: {why}", description.name));
        }
        let abilities = abilities(&options.limits, &description, &custom);
        let process_options =
            ProcessOptions { threads, icd, priority: options.priority, ..process_options.clone() };
        devices.push(Hardware {
            label,
            description,
            abilities,
            custom: custom.map_err(|(_, why)| why),
            process_options,
        });
    }
    let has_cpu_driver = listed.iter().any(|found| found.description.kind == DeviceKind::Cpu);
    Ok(Discovery { devices, notes, has_cpu_driver })
}

/// Chooses devices and tests them, until all that would be used have passed. A device that fails is
/// removed from `listed`, so that another driver for the same hardware may be chosen.
async fn choose_working(
    options: &DiscoveryOptions,
    process_options: &ProcessOptions,
    listed: &mut Vec<ListedDevice>,
    notes: &mut Vec<String>,
) -> Vec<(DeviceLabel, ListedDevice)> {
    let mut passed = Vec::new();
    loop {
        let chosen = choice::choose(
            options.limits.device,
            listed,
            DeviceDescription::native(process_options.threads),
        );
        let label = |(number, found): (usize, ListedDevice)| match found.description.kind {
            DeviceKind::Cpu => (DeviceLabel::Cpu, found),
            DeviceKind::Gpu { .. } if !notes.is_empty() => (DeviceLabel::UnsureGpu(number), found),
            DeviceKind::Gpu { .. } => (DeviceLabel::Gpu(number), found),
        };
        let chosen: Vec<_> = (1..=MAX_DEVICES).zip(chosen).map(label).collect();
        let lent = chosen.iter().filter(|(label, _)| options.limits.shares.of(*label).0 > 0);
        let used = lent.filter_map(|(_, device)| {
            if options.limits.allow_custom { opencl_device(device, listed) } else { Some(device) }
        });
        let is_untried = |device: &&ListedDevice| {
            device.description.place != Place::Native && !passed.contains(*device)
        };
        let untried: Vec<_> = used.filter(is_untried).cloned().collect();
        if untried.is_empty() {
            return chosen;
        }
        let test = |device| {
            within(TESTING_TIME, drivers::self_test(process_options, device, options.tests))
        };
        let outcomes = join_all(untried.iter().map(test)).await;
        for (device, outcome) in untried.into_iter().zip(outcomes) {
            let Err(error) = outcome else {
                passed.push(device);
                continue;
            };
            let DeviceDescription { name, driver, .. } = &device.description;
            notes.push(format!("{name} is set aside under the driver {driver}: {error:#}"));
            listed.retain(|other| *other != device);
        }
    }
}

/// The same hardware under an OpenCL driver, which owners' kernels need.
fn opencl_device<'a>(
    device: &'a ListedDevice,
    listed: &'a [ListedDevice],
) -> Option<&'a ListedDevice> {
    match device.description.place {
        Place::Native => choice::best_cpu(listed),
        _ => Some(device),
    }
}

/// Where a device runs owners' kernels, or why it does not.
type ForCustom = Result<ListedDevice, (Custom, String)>;

async fn for_custom(
    options: &DiscoveryOptions,
    process_options: &ProcessOptions,
    device: &ListedDevice,
    listed: &[ListedDevice],
) -> ForCustom {
    if !options.limits.allow_custom {
        return Err((
            Custom::NoConsent,
            "its volunteer has not allowed them (--allow-custom)".into(),
        ));
    }
    let lack = match options.limits.device {
        DeviceChoice::Native => "they need OpenCL, and the device is set to native".to_owned(),
        _ => format!("no OpenCL driver offers the CPU; {CPU_ADVICE}"),
    };
    let opencl_device = opencl_device(device, listed).ok_or((Custom::NoOpencl, lack))?;
    match prove_sandbox(process_options, opencl_device, &options.secret, PROBE_TIME).await {
        Ok(()) => Ok(opencl_device.clone()),
        Err(error) => Err((Custom::NoSandbox, format!("in the sandbox: {error:#}"))),
    }
}

fn abilities(limits: &Limits, device: &DeviceDescription, custom: &ForCustom) -> Abilities {
    let own @ Capacity { doubles, memory, buffer } = capacity(limits, device);
    let for_custom =
        custom.as_ref().ok().map(|opencl_device| capacity(limits, &opencl_device.description));
    Abilities {
        features: idlegrid_kernels::features(),
        custom: custom.as_ref().map_or_else(|&(status, _)| status, |_| Custom::Runs),
        gpu: device.kind != DeviceKind::Cpu,
        doubles,
        memory,
        buffer,
        custom_capacity: for_custom.filter(|&capacity| capacity != own),
        disk: limits.disk.0,
        ..Abilities::default()
    }
}

fn capacity(limits: &Limits, device: &DeviceDescription) -> Capacity {
    let memory = device.memory.min(ram());
    let memory = limits.memory.map_or(rough(memory / 4 * 3), |most| most.0.min(memory));
    Capacity { doubles: device.doubles, memory, buffer: rough(device.buffer).min(memory) }
}

/// The memory of this PC, or of its container.
fn ram() -> u64 {
    let system = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    let total = |system: System| {
        system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
    };
    system.ok().map(total).filter(|&total| total > 0).unwrap_or(u64::MAX)
}

/// Rounds down to four significant bits, so that similar PCs report equal abilities and the server
/// groups them.
pub(crate) fn rough(bytes: u64) -> u64 {
    let dropped = bytes.max(8).ilog2() - 3;
    bytes >> dropped << dropped
}
