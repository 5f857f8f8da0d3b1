//! Finding devices, and opening one.

use std::path::PathBuf;
use std::sync::Arc;

use idlegrid_common::protocol::{DeviceInfo, plain_text};
use idlegrid_common::{DeviceIndex, Digest, Work};
use serde::{Deserialize, Serialize};

use crate::adaptive_sampling::AdaptiveSampling;
use crate::builtin::Builtin;
use crate::self_test::known_answer;
use crate::session::part_words;
use crate::{Input, KernelError, Session, custom, integrator, native, opencl, sleep};

/// How many work-items one CPU thread, or one compute unit of a GPU, counts for in a device's
/// width.
pub const UNIT_WIDTH: u64 = 64;
/// A hash of every kernel's source, and of the options of the native build.
pub(crate) const SOURCES_HASH: &str = env!("SOURCES_HASH");
/// How much of a driver's name is reported, so that the server's length limit never cuts off the
/// build hash that follows it.
const REPORTED_DRIVER_BYTES: usize = 160;

/// How to reach a device.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Place {
    /// The CPU, through the kernels compiled into the binary.
    Native,
    /// A device of an OpenCL driver.
    OpenCl {
        /// The driver's index in the loader's list.
        platform: usize,
        /// The device's index in the driver's list.
        device: usize,
    },
    /// A simulated device that only [sleeps](crate::sleep).
    Sleeper {
        /// The seconds of work that it does in one second.
        speed: f64,
    },
}

/// What sort of hardware a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceKind {
    /// The PC's processor.
    Cpu,
    /// A graphics card.
    Gpu {
        /// Its PCI vendor id.
        vendor: u32,
    },
}

/// A device that was found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceDescription {
    /// How to open it.
    pub place: Place,
    /// Whether it is a CPU or a GPU.
    pub kind: DeviceKind,
    /// Its PCI bus number, if the driver reports one.
    pub bus: Option<u32>,
    /// Its model.
    pub name: String,
    /// Its driver and version; for the native build, the release, vector width and system.
    pub driver: String,
    /// A hash of everything that affects its rounding: the kernels' sources, the compiler's
    /// options, and the versions of driver, platform and system. Devices with the same hash give
    /// the same bits.
    pub arithmetic: Digest,
    /// A launch of fewer work-items than this leaves some of its threads or compute units idle.
    pub width: u64,
    /// Whether it supports double precision.
    pub doubles: bool,
    /// Its memory in bytes; `u64::MAX` if no driver reports a limit.
    pub memory: u64,
    /// The size in bytes of the largest buffer that it can allocate.
    pub buffer: u64,
}

impl DeviceDescription {
    /// The CPU through the native build, which is always available.
    pub fn native(threads: usize) -> Self {
        let name = format!("{} CPU", std::env::consts::ARCH);
        let driver = format!(
            "native {} {} {}",
            env!("CARGO_PKG_VERSION"),
            native::VectorWidth::best().name(),
            std::env::consts::OS
        );
        Self {
            place: Place::Native,
            kind: DeviceKind::Cpu,
            bus: None,
            // The native build calls no library, so the system's version has no bearing on it.
            arithmetic: Digest::of(format!("{name} {driver} {SOURCES_HASH}").as_bytes()),
            name,
            driver,
            width: UNIT_WIDTH * threads as u64,
            doubles: true,
            memory: u64::MAX,
            buffer: u64::MAX,
        }
    }

    /// A simulated device that does `speed` seconds of work in one second, by
    /// [sleeping](crate::sleep).
    pub fn sleeper(speed: f64) -> Self {
        let name = format!("sleeper of speed {speed}");
        let driver = "none".into();
        Self { place: Place::Sleeper { speed }, name, driver, width: 1, ..Self::native(1) }
    }

    /// The description that is sent to the server. The start of `arithmetic` is appended to the
    /// driver, because the server expects the same bits from all devices with the same name and
    /// driver.
    pub fn info(&self, index: DeviceIndex) -> DeviceInfo {
        let driver = plain_text(&self.driver, REPORTED_DRIVER_BYTES);
        let build = &self.arithmetic.to_string()[..12];
        DeviceInfo { index, name: self.name.clone(), driver: format!("{driver}, build {build}") }
    }
}

/// Every device of every OpenCL driver. One piece of hardware may be listed by several.
pub fn find_devices() -> Result<Vec<DeviceDescription>, KernelError> {
    let each = (0..find_platforms()?.len()).map(devices_of);
    Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
}

/// The names of the OpenCL drivers, in the loader's order.
pub fn find_platforms() -> Result<Vec<String>, KernelError> {
    opencl::platform_names()
}

/// The devices of the driver at this index of [`find_platforms`].
pub fn devices_of(platform: usize) -> Result<Vec<DeviceDescription>, KernelError> {
    opencl::describe_all(platform)
}

/// An open device.
pub struct Device(Backend);

enum Backend {
    Native(native::Cpu),
    OpenCl(opencl::OpenClDevice),
    Sleeper { speed: f64 },
}

impl Device {
    /// Opens a device. The native build uses `threads` threads, and OpenCL keeps compiled kernels
    /// in the folder `cache`.
    pub fn open(place: Place, threads: usize, cache: Option<PathBuf>) -> Result<Self, KernelError> {
        Ok(Self(match place {
            Place::Native => {
                Backend::Native(native::Cpu::new(threads, native::VectorWidth::best())?)
            }
            Place::OpenCl { platform, device } => {
                Backend::OpenCl(opencl::OpenClDevice::open(platform, device, cache)?)
            }
            Place::Sleeper { speed } => Backend::Sleeper { speed },
        }))
    }

    /// Opens the CPU with the build that uses no optional instructions, which rounds slightly
    /// differently.
    pub fn open_baseline(threads: usize) -> Result<Self, KernelError> {
        Ok(Self(Backend::Native(native::Cpu::new(threads, native::VectorWidth::Baseline)?)))
    }

    pub(crate) fn is_native(&self) -> bool {
        matches!(self.0, Backend::Native(_))
    }

    /// Loads the known-answer kernel as a built-in one, so that its compiled binary is cached.
    pub(crate) fn load_known_answer(&mut self) -> Result<Session, KernelError> {
        let Backend::OpenCl(device) = &mut self.0 else {
            return Err(KernelError::NoOpenCl("the known-answer kernel needs OpenCL".into()));
        };
        let work = Work { needs: Default::default(), ..known_answer::work() };
        let source = known_answer::SOURCE.into();
        let launcher = device.load(source, custom::FUNCTION, &work, Vec::new())?;
        Session::new(Arc::new(work), launcher, String::new())
    }

    /// Compiles the kernel of `work` if need be, and moves its inputs to the device.
    pub fn load(&mut self, work: Arc<Work>, inputs: Vec<Input>) -> Result<Session, KernelError> {
        work.check().map_err(|error| KernelError::Mismatch(error.to_string()))?;
        // Callers choose the sandbox by `needs.custom`, so it must agree with the kernel's name.
        if inputs.len() != work.inputs.len()
            || work.needs.custom != (work.kernel().name == custom::KERNEL)
        {
            return Err(KernelError::Mismatch("the job's description contradicts itself".into()));
        }
        let (launcher, log) = match &mut self.0 {
            Backend::OpenCl(device) if work.needs.custom => device.load_custom(&work, inputs)?,
            Backend::OpenCl(device) => {
                let builtin = Builtin::for_work(&work)?;
                let source = builtin.source_for(&work);
                (device.load(source, builtin.function, &work, inputs)?, String::new())
            }
            Backend::Native(cpu) => {
                (cpu.load(Builtin::for_work(&work)?, &work, inputs), String::new())
            }
            Backend::Sleeper { speed } => (sleep::load(*speed, &work, &inputs)?, String::new()),
        };
        let launcher = match integrator::Params::of(&work)
            .filter(|params| params.noise > 0.0 && params.fit(&work))
        {
            Some(params) => Box::new(AdaptiveSampling::new(launcher, params, part_words(&work))),
            None => launcher,
        };
        Session::new(work, launcher, log)
    }
}
