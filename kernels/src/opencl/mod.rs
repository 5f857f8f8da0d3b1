//! Runs kernels through an OpenCL driver.

mod known_answer;
mod launcher;
#[cfg(not(target_os = "macos"))]
mod loader;
mod plain;
mod program;

use std::collections::hash_map::{Entry, HashMap};
use std::path::PathBuf;

use idlegrid_common::Work;
use ocl::enums::{DeviceInfo, DeviceInfoResult};
use ocl::flags::DeviceType;
use ocl::{Context, Platform, Program, Queue};

use self::launcher::Loaded;
pub use self::plain::run_plainly;
use crate::builtin::Builtin;
use crate::device::CPU_THREAD_WIDTH;
use crate::session::Launcher;
use crate::{DeviceDescription, DeviceKind, Input, KernelError, Place, custom};

/// Work-items that keep one compute unit of a GPU busy.
const GPU_UNIT_WIDTH: u64 = 1024;

impl From<ocl::Error> for KernelError {
    fn from(error: ocl::Error) -> Self {
        Self::Driver(match error.api_status() {
            // The crate's own text for these is a page of banners and links.
            Some(status) => format!("{status:?}"),
            None => error.to_string(),
        })
    }
}

impl From<ocl::OclCoreError> for KernelError {
    fn from(error: ocl::OclCoreError) -> Self {
        ocl::Error::from(error).into()
    }
}

fn platforms() -> Result<Vec<Platform>, KernelError> {
    #[cfg(not(target_os = "macos"))]
    loader::require_driver()?;
    Ok(ocl::core::get_platform_ids()?.into_iter().map(Platform::new).collect())
}

pub(crate) fn platform_names() -> Result<Vec<String>, KernelError> {
    Ok(platforms()?.iter().map(|platform| platform.name().unwrap_or_default()).collect())
}

/// A driver whose hardware is absent answers with an error, which is taken for an empty list.
pub(crate) fn describe_all(platform: usize) -> Result<Vec<DeviceDescription>, KernelError> {
    let Some(&driver) = platforms()?.get(platform) else { return Ok(Vec::new()) };
    let devices = ocl::Device::list_all(driver).unwrap_or_default().into_iter().enumerate();
    let found = |(device, id)| describe(driver, id, Place::OpenCl { platform, device }).ok();
    Ok(devices.filter_map(found).collect())
}

/// Asks by the common extension, then by NVIDIA's, then by AMD's.
fn pci_bus(device: ocl::Device, extensions: &str) -> Option<u32> {
    let ways = [
        ("cl_khr_pci_bus_info", 0x410f, 4..8),
        ("cl_nv_device_attribute_query", 0x4008, 0..4),
        ("cl_amd_device_attribute_query", 0x4037, 21..22),
    ];
    ways.into_iter().filter(|(name, ..)| extensions.contains(name)).find_map(|(_, query, bytes)| {
        let answer = device.info_raw(query).ok()?;
        Some(answer.get(bytes)?.iter().rfold(0, |bus, &byte| bus << 8 | u32::from(byte)))
    })
}

fn describe(
    platform: Platform,
    device: ocl::Device,
    place: Place,
) -> Result<DeviceDescription, KernelError> {
    let facts = (
        device.info(DeviceInfo::Type)?,
        device.info(DeviceInfo::VendorId)?,
        device.info(DeviceInfo::MaxComputeUnits)?,
        device.info(DeviceInfo::GlobalMemSize)?,
        device.info(DeviceInfo::MaxMemAllocSize)?,
    );
    let (
        DeviceInfoResult::Type(kind),
        DeviceInfoResult::VendorId(vendor),
        DeviceInfoResult::MaxComputeUnits(units),
        DeviceInfoResult::GlobalMemSize(memory),
        DeviceInfoResult::MaxMemAllocSize(buffer),
    ) = facts
    else {
        return Err(KernelError::Driver("the device does not describe itself".into()));
    };
    let is_cpu = kind.contains(DeviceType::CPU);
    if !is_cpu && !kind.contains(DeviceType::GPU) {
        // What desktops list as accelerators are emulators, which would take the CPU a second time.
        return Err(KernelError::Driver("the device is neither a CPU nor a GPU".into()));
    }
    let extensions = device.info(DeviceInfo::Extensions)?.to_string();
    Ok(DeviceDescription {
        place,
        bus: pci_bus(device, &extensions),
        kind: if is_cpu { DeviceKind::Cpu } else { DeviceKind::Gpu { vendor } },
        name: device.name()?.trim().to_owned(),
        driver: format!("{} {}", platform.name()?, device.info(DeviceInfo::DriverVersion)?),
        width: u64::from(units) * if is_cpu { CPU_THREAD_WIDTH } else { GPU_UNIT_WIDTH },
        doubles: extensions.contains("cl_khr_fp64"),
        memory,
        buffer,
    })
}

/// An open OpenCL device.
pub(crate) struct Opened {
    queue: Queue,
    description: DeviceDescription,
    cache: Option<PathBuf>,
    /// By their source.
    programs: HashMap<String, Program>,
}

impl Opened {
    pub fn open(
        platform: usize,
        device: usize,
        cache: Option<PathBuf>,
    ) -> Result<Self, KernelError> {
        let gone = || KernelError::Driver("the device is no longer listed".into());
        let driver = *platforms()?.get(platform).ok_or_else(gone)?;
        let id = *ocl::Device::list_all(driver)?.get(device).ok_or_else(gone)?;
        let context = Context::builder().platform(driver).devices(id).build()?;
        Ok(Self {
            queue: Queue::new(&context, id, None)?,
            description: describe(driver, id, Place::OpenCl { platform, device })?,
            cache,
            programs: HashMap::new(),
        })
    }

    pub fn load(
        &mut self,
        builtin: &Builtin,
        work: &Work,
        inputs: Vec<Input>,
    ) -> Result<Box<dyn Launcher>, KernelError> {
        let program = match self.programs.entry(builtin.source_for(work)) {
            Entry::Occupied(built) => built.into_mut(),
            Entry::Vacant(source) => {
                let cache = self.cache.as_deref();
                let program = program::cached(&self.queue, &self.description, source.key(), cache)?;
                source.insert(program)
            }
        };
        let kernel = (&*program, builtin.function);
        let kind = self.description.kind;
        Ok(Box::new(Loaded::new(&self.queue, kind, kernel, work, inputs.into_iter())?))
    }

    /// Also returns the compiler's log.
    pub fn load_custom(
        &self,
        work: &Work,
        inputs: Vec<Input>,
    ) -> Result<(Box<dyn Launcher>, String), KernelError> {
        let mut inputs = inputs.into_iter();
        let (program, log) =
            program::compile(&self.queue, inputs.next().unwrap_or_default().bytes())?;
        let (kernel, kind) = ((&program, custom::FUNCTION), self.description.kind);
        Ok((Box::new(Loaded::new(&self.queue, kind, kernel, work, inputs)?), log))
    }
}
