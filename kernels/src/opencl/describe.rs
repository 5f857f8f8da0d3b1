//! Queries a device's properties, and derives the compiler's options from them.

use idlegrid_common::Digest;
use ocl::enums::{DeviceInfo, DeviceInfoResult};
use ocl::flags::{DeviceFpConfig, DeviceType};
use ocl::{Device, Platform};
use sysinfo::System;

use crate::description::{SOURCES_HASH, UNIT_WIDTH};
use crate::{DeviceDescription, DeviceKind, KernelError, Place};

/// The vendor id of Windows's software rasteriser. It is listed as a CPU or as a GPU, and is far slower
/// than a CPU's own driver.
const MICROSOFT: u32 = 0x1414;
/// Other software rasterisers, which some drivers list as GPUs.
const ON_THE_CPU: [&str; 2] = ["llvmpipe", "SwiftShader"];

/// Queries one property of a device, and unwraps the result's variant of the same name.
macro_rules! device_info {
    ($device:expr, $name:ident) => {
        match $device.info(DeviceInfo::$name)? {
            DeviceInfoResult::$name(value) => value,
            _ => return Err(KernelError::Driver("the device does not describe itself".into())),
        }
    };
}

/// The compiler's options. With correct rounding and `fma`, a device gives the native build's bits.
pub(super) fn build_options(device: Device) -> Result<String, KernelError> {
    let floats = device_info!(device, SingleFpConfig);
    let mut options = String::from("-cl-std=CL1.2");
    if floats.contains(DeviceFpConfig::CORRECTLY_ROUNDED_DIVIDE_SQRT) {
        options += " -cl-fp32-correctly-rounded-divide-sqrt";
    }
    if floats.contains(DeviceFpConfig::FMA) {
        options += " -DIG_HAS_FMA";
    }
    Ok(options)
}

/// Describes a device. `None` if it is unavailable or emulated, and so is never used.
pub(super) fn describe(
    platform: Platform,
    device: Device,
    place: Place,
) -> Result<Option<DeviceDescription>, KernelError> {
    let kind = device_info!(device, Type);
    let vendor = device_info!(device, VendorId);
    // On desktops, "accelerators" are emulators that run on the CPU, which would then be used
    // twice.
    let is_hardware = kind.intersects(DeviceType::CPU | DeviceType::GPU) && vendor != MICROSOFT;
    if !is_hardware || !device_info!(device, Available) {
        return Ok(None);
    }
    let name = device.name()?;
    let is_cpu = kind.contains(DeviceType::CPU) || ON_THE_CPU.iter().any(|it| name.contains(it));
    let extensions = device_info!(device, Extensions);
    let has = |extension| extensions.split_whitespace().any(|listed| listed == extension);
    let driver = format!("{} {}", platform.name()?, device_info!(device, DriverVersion));
    // Apple's driver reports the same version on every macOS, so the system's version is hashed
    // too.
    let versions = (platform.version()?, System::name(), System::os_version());
    let arithmetic =
        format!("{:?}", (&name, &driver, versions, build_options(device)?, SOURCES_HASH));
    Ok(Some(DeviceDescription {
        place,
        kind: if is_cpu { DeviceKind::Cpu } else { DeviceKind::Gpu { vendor } },
        bus: pci_bus(device, has),
        name,
        driver,
        arithmetic: Digest::of(arithmetic.as_bytes()),
        width: u64::from(device_info!(device, MaxComputeUnits)).max(1) * UNIT_WIDTH,
        doubles: has("cl_khr_fp64"),
        memory: device_info!(device, GlobalMemSize),
        buffer: device_info!(device, MaxMemAllocSize),
    }))
}

/// A device's PCI bus number, from the Khronos extension, or else NVIDIA's, or else AMD's.
fn pci_bus(device: Device, has: impl Fn(&'static str) -> bool) -> Option<u32> {
    let ways = [
        ("cl_khr_pci_bus_info", 0x410f, 4..8),
        ("cl_nv_device_attribute_query", 0x4008, 0..4),
        ("cl_amd_device_attribute_query", 0x4037, 21..22),
    ];
    ways.into_iter().filter(|(name, ..)| has(name)).find_map(|(_, query, bytes)| {
        let answer = device.info_raw(query).ok()?;
        Some(answer.get(bytes)?.iter().rfold(0, |bus, &byte| bus << 8 | u32::from(byte)))
    })
}
